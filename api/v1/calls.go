package v1

// Annotations that let a namespace's routes call into the rest of the cluster.
// docs/reference/calls.md gives their values.
const (
	// AnnotationAllowCallsFrom, on a Service, lists the namespaces that may call the Service and its pods.
	AnnotationAllowCallsFrom = "berth.dev/allow-calls-from"
	// AnnotationAllowNodeCallsFrom, on Berth's namespace, lists the namespaces that may call the nodes' addresses.
	AnnotationAllowNodeCallsFrom = "berth.dev/allow-node-calls-from"
)

// AnnotationTLSVerify, on a Service, sets whether the backend's certificate must come from a public CA.
// The default is true for a Service of type ExternalName.
const AnnotationTLSVerify = "berth.dev/tls-verify"

// Annotations that set how the certificate of an auth URL or a mirror URL is verified. They go on the Ingress that has
// the URL. For a URL in a claim's annotationDefaults, they go on the claim.
const (
	AnnotationAuthURLCASecret = "berth.dev/auth-url-ca-secret"
	AnnotationAuthURLVerify   = "berth.dev/auth-url-verify"
	AnnotationMirrorCASecret  = "berth.dev/mirror-ca-secret"
	AnnotationMirrorVerify    = "berth.dev/mirror-verify"
)
