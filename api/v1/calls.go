package v1

// The grants that let a namespace's routes call into the rest of the cluster. docs/reference/calls.md gives their values.
const (
	// AnnotationAllowCallsFrom, on a Service, lists the namespaces that may call it and its pods.
	AnnotationAllowCallsFrom = "berth.dev/allow-calls-from"
	// AnnotationAllowNodeCallsFrom, on Berth's namespace, lists the namespaces that may call the nodes' addresses.
	AnnotationAllowNodeCallsFrom = "berth.dev/allow-node-calls-from"
)

// AnnotationTLSVerify, on a Service, says whether its certificate must be from a public CA. It defaults to true for type ExternalName.
const AnnotationTLSVerify = "berth.dev/tls-verify"

// These say how the certificate of an auth or mirror URL is verified. They go on the Ingress that has the URL,
// or on the claim for a URL in its annotationDefaults.
const (
	AnnotationAuthURLCASecret = "berth.dev/auth-url-ca-secret"
	AnnotationAuthURLVerify   = "berth.dev/auth-url-verify"
	AnnotationMirrorCASecret  = "berth.dev/mirror-ca-secret"
	AnnotationMirrorVerify    = "berth.dev/mirror-verify"
)
