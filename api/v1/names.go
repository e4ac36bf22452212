package v1

// Labels on what Berth creates.
const (
	// LabelClaimNamespace and LabelClaimName are on proxy pods, for tenants' NetworkPolicies.
	LabelClaimNamespace = "berth.dev/claim-namespace"
	LabelClaimName      = "berth.dev/claim-name"
	// LabelLoadBalancer is on every child of a LoadBalancer. Its value is the children's common name.
	LabelLoadBalancer = "berth.dev/load-balancer"
	// LabelManagedBy with the value ManagedByBerth tells what Berth made from what a person made.
	LabelManagedBy = "app.kubernetes.io/managed-by"
	ManagedByBerth = "berth"
)

const (
	// AnnotationDefaultClass, set to "true" on a class, gives it the claims that name none.
	AnnotationDefaultClass = "berth.dev/is-default-class"
	// DefaultClassName is the default class when no class carries AnnotationDefaultClass.
	DefaultClassName = "builtin"
	// Finalizer holds a claim until its load balancer is recycled, and a LoadBalancer while it is bound.
	Finalizer = "berth.dev/recycle"
	// IngressController is the spec.controller of the IngressClasses that Berth creates.
	IngressController = "berth.dev/ingress"
	// GatewayController is the spec.controllerName of the GatewayClasses that Berth serves.
	GatewayController = "berth.dev/gateway"
	// AnnotationUninstalling makes a Gateway let go of the LoadBalancer on which `berth uninstall` has set it to "true".
	AnnotationUninstalling = "berth.dev/uninstalling"
	// LogsAccount is the ServiceAccount of a claim's namespace that may read its proxies' logs. It need not exist.
	LogsAccount = "berth-logs"
	// ServiceClass is the spec.loadBalancerClass of the Services that Berth serves.
	ServiceClass = "berth.dev/berth"
)

// Annotations on a Service of type LoadBalancer. Each wins over MetalLB's of the same meaning.
const (
	// AnnotationAddresses asks for addresses, separated by a comma.
	AnnotationAddresses = "berth.dev/addresses"
	// AnnotationPool names the pool to take a free address from.
	AnnotationPool = "berth.dev/pool"
	// AnnotationSharingKey lets Services with the same value, and different ports, share an address.
	AnnotationSharingKey = "berth.dev/sharing-key"
)

// AnnotationPrefix starts every annotation of Berth's.
const AnnotationPrefix = Group + "/"

// Annotations on a Service that is a backend. docs/reference/ingress.md gives their values.
const (
	AnnotationBalance       = "berth.dev/balance"
	AnnotationHashBy        = "berth.dev/hash-by"
	AnnotationProxyProtocol = "berth.dev/proxy-protocol"
	AnnotationTLSServerName = "berth.dev/tls-server-name"
	AnnotationTLSCASecret   = "berth.dev/tls-ca-secret"
	// CAKey is the entry that is read from the Secret that AnnotationTLSCASecret names.
	CAKey = "ca.crt"
)

// Annotations on an Ingress. docs/reference/ingress.md gives their values.
const (
	AnnotationTLSPassthrough  = "berth.dev/tls-passthrough"
	AnnotationSourceRanges    = "berth.dev/source-ranges"
	AnnotationHTTPSRedirect   = "berth.dev/https-redirect"
	AnnotationReplacePrefix   = "berth.dev/replace-prefix"
	AnnotationRequestHeaders  = "berth.dev/request-headers"
	AnnotationResponseHeaders = "berth.dev/response-headers"
	AnnotationIdleTimeout     = "berth.dev/idle-timeout"
)

// AnnotationShareHostsWith, on an Ingress or a Gateway API route, lists the namespaces that may route its hosts on a shared claim.
const AnnotationShareHostsWith = "berth.dev/share-hosts-with"

// AnnotationPauseAllocation, set to "true" on Berth's namespace, stops new addresses from being handed out, as during a restore.
const AnnotationPauseAllocation = "berth.dev/pause-allocation"

// The older form of a claim. A field of the spec wins over its annotation.
const (
	LegacyPrefix           = "ingress.alpha.k8s.io/"
	AnnotationCPU          = LegacyPrefix + "ingress-cpu"
	AnnotationMemory       = LegacyPrefix + "ingress-mem"
	AnnotationVIP          = LegacyPrefix + "ingress-vip"
	AnnotationClass        = LegacyPrefix + "ingress-class"
	AnnotationProvisioning = LegacyPrefix + "provisioning-required"
)

// Condition types.
const (
	// ConditionReady sums up: a request to the address is answered with the current routes.
	ConditionReady = "Ready"
	// ConditionStalled is present, and true, only while a person must act.
	ConditionStalled = "Stalled"
	// ConditionReconciling is present, and true, only while proxies are being replaced.
	ConditionReconciling = "Reconciling"
	// ConditionHighlyAvailable is true while two nodes or more can serve.
	ConditionHighlyAvailable = "HighlyAvailable"
	// ConditionServiceReady is Ready as it appears in the status of a Service or a Gateway.
	ConditionServiceReady = "berth.dev/Ready"
	// ConditionOutsidePools is present, and true, only while an address that came from a pool is in use and in no pool.
	ConditionOutsidePools = "AddressOutsidePools"
	// ConditionServiceOutsidePools is that condition as it appears in the status of a Service or a Gateway.
	ConditionServiceOutsidePools = AnnotationPrefix + ConditionOutsidePools
	// ConditionRoutesAccepted is false while some Ingress, or a backend of the claim itself, has a fault.
	ConditionRoutesAccepted = "RoutesAccepted"
	// ConditionCertificateIssued is true while the class's CA has issued a certificate for the claim's addresses and names.
	ConditionCertificateIssued = "CertificateIssued"
)
