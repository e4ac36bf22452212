package v1

// Labels on the objects that Berth creates.
const (
	// LabelClaimNamespace and LabelClaimName are on proxy pods, so that a team's NetworkPolicy can select
	// its proxies.
	LabelClaimNamespace = "berth.dev/claim-namespace"
	LabelClaimName      = "berth.dev/claim-name"
	// LabelLoadBalancer is on every object that Berth creates for a LoadBalancer, such as its Deployment.
	// The value is the name that plan.ChildName returns for the LoadBalancer.
	LabelLoadBalancer = "berth.dev/load-balancer"
	// LabelManagedBy has the value ManagedByBerth on objects that Berth created, and not on objects that a
	// person created.
	LabelManagedBy = "app.kubernetes.io/managed-by"
	ManagedByBerth = "berth"
)

const (
	// AnnotationDefaultClass, set to "true" on a class, makes it the class for claims that name no class.
	AnnotationDefaultClass = "berth.dev/is-default-class"
	// DefaultClassName is the default class when no class carries AnnotationDefaultClass.
	DefaultClassName = "builtin"
	// Finalizer delays the deletion of a claim until its load balancer is recycled. It also delays the
	// deletion of a LoadBalancer while that is bound.
	Finalizer = "berth.dev/recycle"
	// IngressController is the spec.controller of the IngressClasses that Berth creates.
	IngressController = "berth.dev/ingress"
	// GatewayController is the spec.controllerName of the GatewayClasses that Berth serves.
	GatewayController = "berth.dev/gateway"
	// AnnotationUninstalling, set to "true" on a LoadBalancer, unbinds its Gateway. `berth uninstall` sets
	// it.
	AnnotationUninstalling = "berth.dev/uninstalling"
	// LogsAccount names the ServiceAccount in a claim's namespace that may read the logs of the claim's
	// proxies. `berth logs` impersonates the account, so it need not exist.
	LogsAccount = "berth-logs"
	// ServiceClass is the spec.loadBalancerClass of the Services that Berth serves.
	ServiceClass = "berth.dev/berth"
)

// Annotations on a Service of type LoadBalancer. Each wins over MetalLB's annotation of the same meaning.
const (
	// AnnotationAddresses asks for specific addresses, separated by a comma.
	AnnotationAddresses = "berth.dev/addresses"
	// AnnotationPool names the pool to take a free address from.
	AnnotationPool = "berth.dev/pool"
	// AnnotationSharingKey lets Services share an address, if they have the same key and different ports.
	AnnotationSharingKey = "berth.dev/sharing-key"
)

// AnnotationPrefix is the prefix of all of Berth's own annotations.
const AnnotationPrefix = Group + "/"

// Annotations on a Service that is a backend. docs/reference/ingress.md gives their values.
const (
	AnnotationBalance       = "berth.dev/balance"
	AnnotationHashBy        = "berth.dev/hash-by"
	AnnotationProxyProtocol = "berth.dev/proxy-protocol"
	AnnotationTLSServerName = "berth.dev/tls-server-name"
	AnnotationTLSCASecret   = "berth.dev/tls-ca-secret"
	// CAKey is the key of the CA certificate in a Secret, such as the Secret that AnnotationTLSCASecret
	// names.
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

// AnnotationShareHostsWith, on an Ingress or a Gateway API route, lists the other namespaces that may
// route its hosts on a shared claim.
const AnnotationShareHostsWith = "berth.dev/share-hosts-with"

// AnnotationPauseAllocation, set to "true" on Berth's namespace, stops Berth from handing out new
// addresses. An admin sets it during a restore.
const AnnotationPauseAllocation = "berth.dev/pause-allocation"

// Legacy annotations, which a claim can use in place of its spec. If a claim has both, the spec wins.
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
	// ConditionReady is the summary. It is true while a request to the address is answered with the
	// current routes.
	ConditionReady = "Ready"
	// ConditionServing is true while a request to each address is answered, even with earlier settings or routes.
	// It is Unknown while a new load balancer starts.
	ConditionServing = "Serving"
	// ConditionServiceServing is Serving as it appears in the status of a Service or a Gateway.
	ConditionServiceServing = AnnotationPrefix + ConditionServing
	// ConditionStalled is present, and true, only while a person must act.
	ConditionStalled = "Stalled"
	// ConditionReconciling is present, and true, only while proxies are being replaced.
	ConditionReconciling = "Reconciling"
	// ConditionHighlyAvailable is true while at least two nodes can serve.
	ConditionHighlyAvailable = "HighlyAvailable"
	// ConditionServiceReady is Ready as it appears in the status of a Service or a Gateway.
	ConditionServiceReady = "berth.dev/Ready"
	// ConditionOutsidePools is present, and true, only while an address that came from a pool is still in
	// use and no pool lists it.
	ConditionOutsidePools = "AddressOutsidePools"
	// ConditionServiceOutsidePools is AddressOutsidePools as it appears in the status of a Service or a
	// Gateway.
	ConditionServiceOutsidePools = AnnotationPrefix + ConditionOutsidePools
	// ConditionRoutesAccepted is false while an Ingress, or a backend in the claim's own spec, has a
	// fault.
	ConditionRoutesAccepted = "RoutesAccepted"
	// ConditionCertificateIssued is true while the class's CA has issued a certificate for the claim's addresses and names.
	ConditionCertificateIssued = "CertificateIssued"
)
