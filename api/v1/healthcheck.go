package v1

// Annotations on a Service whose endpoints the proxies check. docs/reference/ingress.md gives their values.
const (
	AnnotationHealthCheck         = "berth.dev/health-check"
	AnnotationHealthCheckInterval = "berth.dev/health-check-interval"
)
