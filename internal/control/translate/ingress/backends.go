package ingress

import (
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// readBackend says how to speak to a port of a Service, from its appProtocol and the Service's annotations.
func readBackend(service *corev1.Service, port corev1.ServicePort, carried traffic, secrets *secretIndex) (routing.Backend, *annotationReader) {
	a := &annotationReader{values: service.Annotations}
	a.reportUnknown("a Service", berthv1.AnnotationBalance, berthv1.AnnotationHashBy, berthv1.AnnotationProxyProtocol, berthv1.AnnotationTLSServerName,
		berthv1.AnnotationTLSCASecret, berthv1.AnnotationHealthCheck, berthv1.AnnotationHealthCheckInterval,
		berthv1.AnnotationAddresses, berthv1.AnnotationPool, berthv1.AnnotationSharingKey,
		berthv1.AnnotationTLSVerify, berthv1.AnnotationAllowCallsFrom)
	backend := routing.Backend{Balance: readBalance(a)}
	backend.HashBy = readHashKey(a, backend.Balance)
	if carried == requests {
		backend.HTTP2, backend.TLS = speaksHTTP2(port), readBackendTLS(a, service, port, secrets)
	}
	if carried != udpStreams {
		backend.ProxyProtocol = readProxyProtocol(a, backend.HTTP2)
		backend.Check = readHealthCheck(a, service, secrets)
	}
	return backend, a
}

func appProtocol(port corev1.ServicePort) string {
	return strings.ToLower(ptr.Deref(port.AppProtocol, ""))
}

func speaksHTTP2(port corev1.ServicePort) bool {
	return slices.Contains([]string{"kubernetes.io/h2c", "h2c", "grpc", "grpcs", "h2"}, appProtocol(port))
}

func speaksTLS(port corev1.ServicePort) bool {
	return slices.Contains([]string{"https", "kubernetes.io/wss", "grpcs", "h2"}, appProtocol(port))
}

func readBalance(a *annotationReader) routing.Balance {
	switch value, set := a.get(berthv1.AnnotationBalance); {
	case value == "least-requests":
		return routing.LeastRequests
	case value == "consistent-hash":
		return routing.ConsistentHash
	case set && value != "round-robin":
		a.ignore(berthv1.AnnotationBalance, fault.Remedyf("write round-robin, least-requests or consistent-hash"))
	}
	return routing.RoundRobin
}

func readHashKey(a *annotationReader, balance routing.Balance) routing.HashKey {
	value, set := a.get(berthv1.AnnotationHashBy)
	if !set {
		return routing.HashKey{}
	}
	key, valid := parseHashKey(value)
	switch {
	case !valid:
		a.ignore(berthv1.AnnotationHashBy, fault.Remedyf("write client, path, header:NAME or cookie:NAME"))
	case balance != routing.ConsistentHash:
		a.ignore(berthv1.AnnotationHashBy, fault.Remedyf("set %s to consistent-hash, or remove it", berthv1.AnnotationBalance))
	default:
		return key
	}
	return routing.HashKey{}
}

func parseHashKey(text string) (key routing.HashKey, valid bool) {
	source, name, _ := strings.Cut(text, ":")
	name = strings.TrimSpace(name)
	named := len(name) <= 256 && httpguts.ValidHeaderFieldName(name) // a cookie's name is a token too
	switch {
	case text == "client":
		return routing.HashKey{Source: routing.HashClient}, true
	case text == "path":
		return routing.HashKey{Source: routing.HashPath}, true
	case source == "header" && named:
		return routing.HashKey{Source: routing.HashHeader, Name: name}, true
	case source == "cookie" && named:
		return routing.HashKey{Source: routing.HashCookie, Name: name}, true
	}
	return routing.HashKey{}, false
}

// readProxyProtocol closes the backend on a fault: one that expects the header and gets none would believe a client's own.
func readProxyProtocol(a *annotationReader, http2 bool) uint8 {
	switch value, set := a.get(berthv1.AnnotationProxyProtocol); {
	case !set:
	case http2:
		a.close(ReasonInvalidBackendSetting, berthv1.AnnotationProxyProtocol, fault.Errorf("the port's appProtocol is HTTP/2, whose connections carry many "+
			"clients' requests").WithRemedy("remove one of the two"))
	case value == "v1":
		return 1
	case value == "v2":
		return 2
	default:
		a.close(ReasonInvalidBackendSetting, berthv1.AnnotationProxyProtocol, fault.Remedyf("write v1 or v2"))
	}
	return 0
}

// readBackendTLS closes the backend where it cannot be verified as asked.
func readBackendTLS(a *annotationReader, service *corev1.Service, port corev1.ServicePort, secrets *secretIndex) *routing.BackendTLS {
	if !speaksTLS(port) {
		// A plain port may stand beside a TLS one. With none, the author wrongly believes that requests are encrypted.
		for _, key := range []string{berthv1.AnnotationTLSCASecret, berthv1.AnnotationTLSServerName} {
			if a.has(key) && !slices.ContainsFunc(service.Spec.Ports, speaksTLS) && !checksOverTLS(a) {
				a.close(ReasonInvalidBackendSetting, key, fault.Errorf("no port of the Service speaks TLS").
					WithRemedy("set the port's appProtocol to https or grpcs, or remove the annotation"))
			}
		}
		return nil
	}
	settings := &routing.BackendTLS{ServerName: service.Name + "." + service.Namespace + ".svc"}
	settings.PublicRoots = wantsVerification(a, service) && !a.has(berthv1.AnnotationTLSCASecret)
	if isExternal(service) {
		settings.ServerName, _ = dnsName(service.Spec.ExternalName) // a bad one is refused as the backend's address
	}
	if value, set := a.get(berthv1.AnnotationTLSServerName); set {
		var valid bool
		if settings.ServerName, valid = dnsName(value); !valid {
			a.close(ReasonInvalidBackendSetting, berthv1.AnnotationTLSServerName, fault.Remedyf("write a DNS name such as api.example.com, with no wildcard, "+
				"scheme or port"))
		}
	}
	if value, set := a.get(berthv1.AnnotationTLSCASecret); set {
		var err error
		if settings.CA, err = secrets.authorities(types.NamespacedName{Namespace: service.Namespace, Name: value}); err != nil {
			a.close(ReasonInvalidBackendSetting, berthv1.AnnotationTLSCASecret, err)
		}
	}
	return settings
}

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
