package doctor

// The checks. Programs match on their names, so they never change.
const (
	ServiceCIDROverlap      = "ServiceCIDROverlap"
	PodCIDROverlap          = "PodCIDROverlap"
	NodeAddressStale        = "NodeAddressStale"
	NodeAddressChanged      = "NodeAddressChanged"
	PoolOverlap             = "PoolOverlap"
	AddressReserved         = "AddressReserved"
	AddressOutsidePools     = "AddressOutsidePools"
	NodeUnreachable         = "NodeUnreachable"
	OperatorDown            = "OperatorDown"
	SpeakerNotReporting     = "SpeakerNotReporting"
	StrictARP               = "StrictARP"
	ForeignMachine          = "ForeignMachine"
	HeartbeatsBlocked       = "HeartbeatsBlocked"
	PortClash               = "PortClash"
	NetworkPolicyBlocks     = "NetworkPolicyBlocks"
	PodUnreachable          = "PodUnreachable"
	PoolNotReady            = "PoolNotReady"
	ClassNotReady           = "ClassNotReady"
	ClaimNotReady           = "ClaimNotReady"
	GatewayNotReady         = "GatewayNotReady"
	ServiceNotReady         = "ServiceNotReady"
	IngressUnserved         = "IngressUnserved"
	RouteFault              = "RouteFault"
	WrongPort               = "WrongPort"
	NoReadyEndpoint         = "NoReadyEndpoint"
	CertificateNotIssued    = "CertificateNotIssued"
	CertificateExpiring     = "CertificateExpiring"
	CertificateHostMismatch = "CertificateHostMismatch"
	HostNotResolving        = "HostNotResolving"
	NodeOnDHCP              = "NodeOnDHCP"
	SinglePointOfFailure    = "SinglePointOfFailure"
	ExternalIPInUse         = "ExternalIPInUse"
	ClaimOverLimit          = "ClaimOverLimit"
	RoutesOverLimit         = "RoutesOverLimit"
	HostNotGranted          = "HostNotGranted"
	CallNotGranted          = "CallNotGranted"
	CertificateNotVerified  = "CertificateNotVerified"
	AccessRuleNotApplied    = "AccessRuleNotApplied"
	ScraperHasNoCredential  = "ScraperHasNoCredential"
)

// Checks lists them in the order of a report: each may be the cause of those after it.
func Checks() []string {
	return []string{
		ServiceCIDROverlap, PodCIDROverlap, NodeAddressStale, NodeAddressChanged, PoolOverlap,
		AddressReserved, AddressOutsidePools, NodeUnreachable, OperatorDown,
		SpeakerNotReporting, StrictARP, ForeignMachine, HeartbeatsBlocked, PortClash, NetworkPolicyBlocks, PodUnreachable,
		ExternalIPInUse, ClaimOverLimit, RoutesOverLimit, HostNotGranted,
		CallNotGranted, CertificateNotVerified, AccessRuleNotApplied, ScraperHasNoCredential,
		PoolNotReady, ClassNotReady, ClaimNotReady, GatewayNotReady, ServiceNotReady, IngressUnserved, RouteFault, WrongPort, NoReadyEndpoint,
		CertificateNotIssued, CertificateExpiring, CertificateHostMismatch, HostNotResolving, NodeOnDHCP, SinglePointOfFailure,
	}
}

// judge runs every check that the evidence allows.
func (e *evidence) judge(r *Report) {
	checks := []func(*evidence, *Report){
		checkObjects, checkPooledAddresses, checkRoutes, checkEndpoints, checkCertificates,
		checkExternalIPs, checkQuotas, checkRouteLimits, checkHostOwners, checkCalls, checkAccessRules,
	}
	if e.live {
		checks = append(checks,
			checkRanges, checkAddresses, checkComponents, checkStrictARP, checkHostPorts, checkPolicies, checkHops, checkHosts, checkScrapers)
	}
	for _, check := range checks {
		check(e, r)
	}
}
