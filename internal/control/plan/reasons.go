package plan

// The reasons of the faults that a plan reports. Users' programs match on them, so they must never change.
const (
	ReasonInvalidValue        = "InvalidValue"
	ReasonUnsupported         = "Unsupported"
	ReasonClassNotFound       = "ClassNotFound"
	ReasonNotAllowed          = "NotAllowed"
	ReasonLimitExceeded       = "LimitExceeded"
	ReasonIngressClassTaken   = "IngressClassTaken"
	ReasonPoolNotFound        = "PoolNotFound"
	ReasonNoDefaultPool       = "NoDefaultPool"
	ReasonWrongClass          = "WrongClass"
	ReasonPoolExhausted       = "PoolExhausted"
	ReasonRangeClash          = "RangeClash"
	ReasonAddressInvalid      = "AddressInvalid"
	ReasonAddressReserved     = "AddressReserved"
	ReasonNetworksUnknown     = "NetworksUnknown"
	ReasonAddressTaken        = "AddressTaken"
	ReasonAddressOutsidePools = "AddressOutsidePools"
	ReasonAddressLingering    = "AddressLingering"
	ReasonAddressKept         = "AddressKept"
	ReasonExternalIPInUse     = "ExternalIPInUse"
	ReasonBalancerNotFound    = "LoadBalancerNotFound"
	ReasonBalancerTaken       = "LoadBalancerTaken"
	ReasonBalancerMismatch    = "LoadBalancerMismatch"
	ReasonWaitingForBalancer  = "WaitingForLoadBalancer"
	ReasonSharingRefused      = "SharingRefused"
	ReasonPaused              = "AllocationPaused"
	ReasonRecycling           = "Recycling"

	ReasonCertificateNameTaken = "CertificateNameTaken"
)
