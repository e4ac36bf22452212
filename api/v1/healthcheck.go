package v1

// Annotations on a backend Service that make the proxies run health checks on its endpoints.
// docs/reference/ingress.md gives their values.
const (
	AnnotationHealthCheck         = "berth.dev/health-check"
	AnnotationHealthCheckInterval = "berth.dev/health-check-interval"
)
