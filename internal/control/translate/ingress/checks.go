package ingress

import (
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

const (
	// shortestCheckInterval is also the default.
	shortestCheckInterval = time.Second
	longestCheckInterval  = time.Hour
	longestCheckPath      = 1024
)

// readHealthCheck leaves a backend unchecked on a fault, as it was before the annotation.
func readHealthCheck(a *annotationReader, service *corev1.Service, secrets *secretIndex) *routing.HealthCheck {
	value, set := a.get(berthv1.AnnotationHealthCheck)
	if !set {
		if a.has(berthv1.AnnotationHealthCheckInterval) {
			a.ignore(berthv1.AnnotationHealthCheckInterval, fault.Remedyf("set %s too, or remove it", berthv1.AnnotationHealthCheck))
		}
		return nil
	}
	scheme, path, _ := strings.Cut(value, ":")
	if value != "tcp" && (scheme != "http" && scheme != "https" || !isCheckPath(path)) {
		a.ignore(berthv1.AnnotationHealthCheck, fault.Remedyf("write tcp, http:PATH or https:PATH, such as https:/readyz"))
		return nil
	}
	check := &routing.HealthCheck{Path: path, Interval: shortestCheckInterval}
	if scheme == "https" {
		check.TLS = readBackendTLS(a, service, corev1.ServicePort{AppProtocol: &scheme}, secrets)
	}
	if text, set := a.get(berthv1.AnnotationHealthCheckInterval); set {
		if interval, err := time.ParseDuration(text); err == nil && interval >= shortestCheckInterval && interval <= longestCheckInterval {
			check.Interval = interval
		} else {
			a.ignore(berthv1.AnnotationHealthCheckInterval, fault.Remedyf("write a time from 1s to 1h, such as 5s"))
		}
	}
	return check
}

// isCheckPath admits only what can stand in a request line as it is. Two slashes would be a URL's host, written by mistake.
func isCheckPath(path string) bool {
	_, err := url.ParseRequestURI(path)
	return err == nil && len(path) <= longestCheckPath && strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "//") &&
		!strings.ContainsFunc(path, func(r rune) bool { return r <= ' ' || r > '~' || r == '#' })
}

func checksOverTLS(a *annotationReader) bool {
	value, _ := a.get(berthv1.AnnotationHealthCheck)
	return strings.HasPrefix(value, "https:")
}
