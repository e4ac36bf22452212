package doctor

// These are the names of the checks. Users' programs match on the names, so they must never change.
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
	RequestsFailing         = "RequestsFailing"
)

// Checks lists the names of all checks, in the order of a report. A finding may be the cause of the findings of later checks.
func Checks() []string {
	return []string{
		ServiceCIDROverlap, PodCIDROverlap, NodeAddressStale, NodeAddressChanged, PoolOverlap,
		AddressReserved, AddressOutsidePools, NodeUnreachable, OperatorDown,
		SpeakerNotReporting, StrictARP, ForeignMachine, HeartbeatsBlocked, PortClash, NetworkPolicyBlocks, PodUnreachable,
		ExternalIPInUse, ClaimOverLimit, RoutesOverLimit, HostNotGranted,
		CallNotGranted, CertificateNotVerified, AccessRuleNotApplied, ScraperHasNoCredential,
		PoolNotReady, ClassNotReady, ClaimNotReady, GatewayNotReady, ServiceNotReady,
		IngressUnserved, RouteFault, WrongPort, NoReadyEndpoint, RequestsFailing,
		CertificateNotIssued, CertificateExpiring, CertificateHostMismatch, HostNotResolving, NodeOnDHCP, SinglePointOfFailure,
	}
}

// runChecks runs the checks, and adds their findings to the report. Some checks need a cluster, and are left out for manifest files.
func (e *examination) runChecks(r *Report) {
	checks := []func(*examination, *Report){
		checkObjects, checkAddressesInUse, checkRoutes, checkEndpoints, checkCertificates,
		checkExternalIPs, checkQuotas, checkRouteLimits, checkHostOwners, checkCalls, checkAccessRules,
	}
	if e.isCluster {
		checks = append(checks,
			checkRanges, checkNodeAddresses, checkComponents, checkStrictARP, checkHostPorts,
			checkPolicies, checkReachability, checkDNS, checkScrapers)
	}
	for _, check := range checks {
		check(e, r)
	}
	checkTraffic(e, r) // It reads the other checks' findings.
}
