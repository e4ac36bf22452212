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

// This file reads how a proxy connects to a Service: the balancing, TLS, the PROXY protocol and health checks. The
// settings come from the Service itself. services.go adds the endpoints.

// readBackendSettings returns a backend with no endpoints, but with the settings for connecting to a Service's port.
// The settings come from the port's appProtocol and the Service's annotations. The returned reader has the annotations' faults.
func readBackendSettings(
	service *corev1.Service, port corev1.ServicePort, kind trafficKind, secrets *secretIndex,
) (routing.Backend, *annotationReader) {
	a := &annotationReader{values: service.Annotations}
	// The list includes the annotations that other code reads, such as the pool, so that they are not reported as
	// unknown.
	a.reportUnknown("a Service",
		berthv1.AnnotationBalance, berthv1.AnnotationHashBy, berthv1.AnnotationProxyProtocol,
		berthv1.AnnotationTLSServerName, berthv1.AnnotationTLSCASecret,
		berthv1.AnnotationHealthCheck, berthv1.AnnotationHealthCheckInterval,
		berthv1.AnnotationAddresses, berthv1.AnnotationPool, berthv1.AnnotationSharingKey,
		berthv1.AnnotationTLSVerify, berthv1.AnnotationAllowCallsFrom)
	backend := routing.Backend{Balance: readBalance(a)}
	backend.HashBy = readHashKey(a, backend.Balance)
	if kind == httpTraffic {
		backend.HTTP2 = speaksHTTP2(port)
		backend.TLS = readBackendTLS(a, service, port, secrets)
	}
	if kind != udpTraffic {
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
	value, set := a.get(berthv1.AnnotationBalance)
	switch {
	case value == "least-requests":
		return routing.LeastRequests
	case value == "consistent-hash":
		return routing.ConsistentHash
	case set && value != "round-robin":
		a.reportIgnored(berthv1.AnnotationBalance, fault.Remedyf("write round-robin, least-requests or consistent-hash"))
	}
	return routing.RoundRobin
}

// readHashKey reads which part of a request is hashed to pick an endpoint. The annotation is a fault with any other kind of balancing.
func readHashKey(a *annotationReader, balance routing.Balance) routing.HashKey {
	value, set := a.get(berthv1.AnnotationHashBy)
	if !set {
		return routing.HashKey{}
	}
	key, valid := parseHashKey(value)
	switch {
	case !valid:
		a.reportIgnored(berthv1.AnnotationHashBy, fault.Remedyf("write client, path, header:NAME or cookie:NAME"))
	case balance != routing.ConsistentHash:
		a.reportIgnored(berthv1.AnnotationHashBy,
			fault.Remedyf("set %s to consistent-hash, or remove this annotation", berthv1.AnnotationBalance))
	default:
		return key
	}
	return routing.HashKey{}
}

func parseHashKey(text string) (key routing.HashKey, valid bool) {
	source, name, _ := strings.Cut(text, ":")
	name = strings.TrimSpace(name)
	validName := len(name) <= 256 && httpguts.ValidHeaderFieldName(name) // A cookie's name has the same syntax as a header's.
	switch {
	case text == "client":
		return routing.HashKey{Source: routing.HashClient}, true
	case text == "path":
		return routing.HashKey{Source: routing.HashPath}, true
	case source == "header" && validName:
		return routing.HashKey{Source: routing.HashHeader, Name: name}, true
	case source == "cookie" && validName:
		return routing.HashKey{Source: routing.HashCookie, Name: name}, true
	}
	return routing.HashKey{}, false
}

// readProxyProtocol returns the version of the PROXY protocol header to send to the backend, or 0 for none.
// A fault closes the backend. If the backend expected the header and the proxy sent none, a client could forge one.
func readProxyProtocol(a *annotationReader, http2 bool) uint8 {
	value, set := a.get(berthv1.AnnotationProxyProtocol)
	if !set {
		return 0
	}
	switch {
	case http2:
		a.reportClosed(ReasonInvalidBackendSetting, berthv1.AnnotationProxyProtocol,
			fault.Errorf("the PROXY protocol cannot be used on a port whose appProtocol is HTTP/2").
				WithRemedy("remove the annotation, or change the port's appProtocol"))
	case value == "v1":
		return 1
	case value == "v2":
		return 2
	default:
		a.reportClosed(ReasonInvalidBackendSetting, berthv1.AnnotationProxyProtocol, fault.Remedyf("write v1 or v2"))
	}
	return 0
}

// readBackendTLS returns the TLS settings for a Service's port, or nil if the port does not speak TLS.
// If the backend cannot be verified in the way that the annotations ask, the backend is closed.
func readBackendTLS(a *annotationReader, service *corev1.Service, port corev1.ServicePort, secrets *secretIndex) *routing.BackendTLS {
	if !speaksTLS(port) {
		// The TLS annotations may be meant for another port, or for the health check.
		// If nothing uses them, their author wrongly believes that requests are encrypted.
		for _, key := range []string{berthv1.AnnotationTLSCASecret, berthv1.AnnotationTLSServerName} {
			if a.has(key) && !slices.ContainsFunc(service.Spec.Ports, speaksTLS) && !hasHTTPSHealthCheck(a) {
				a.reportClosed(ReasonInvalidBackendSetting, key, fault.Errorf("no port of the Service speaks TLS").
					WithRemedy("set the port's appProtocol to https or grpcs, or remove the annotation"))
			}
		}
		return nil
	}
	settings := &routing.BackendTLS{ServerName: service.Name + "." + service.Namespace + ".svc"}
	settings.PublicRoots = wantsVerification(a, service) && !a.has(berthv1.AnnotationTLSCASecret)
	if isExternalName(service) {
		settings.ServerName, _ = parseDNSName(service.Spec.ExternalName) // checkExternalName reports an invalid name.
	}
	if value, set := a.get(berthv1.AnnotationTLSServerName); set {
		name, valid := parseDNSName(value)
		if !valid {
			a.reportClosed(ReasonInvalidBackendSetting, berthv1.AnnotationTLSServerName,
				fault.Remedyf("write a DNS name such as api.example.com, with no wildcard, scheme or port"))
		}
		settings.ServerName = name
	}
	if value, set := a.get(berthv1.AnnotationTLSCASecret); set {
		ca, err := secrets.caCertificates(types.NamespacedName{Namespace: service.Namespace, Name: value})
		if err != nil {
			a.reportClosed(ReasonInvalidBackendSetting, berthv1.AnnotationTLSCASecret, err)
		}
		settings.CA = ca
	}
	return settings
}

// The limits of a health check.
const (
	// minCheckInterval is also the default interval.
	minCheckInterval  = time.Second
	maxCheckInterval  = time.Hour
	maxCheckPathBytes = 1024
)

// readHealthCheck returns the health check that a Service asks for. If the annotation is missing or invalid, there is no check.
func readHealthCheck(a *annotationReader, service *corev1.Service, secrets *secretIndex) *routing.HealthCheck {
	value, set := a.get(berthv1.AnnotationHealthCheck)
	if !set {
		if a.has(berthv1.AnnotationHealthCheckInterval) {
			a.reportIgnored(berthv1.AnnotationHealthCheckInterval,
				fault.Remedyf("set %s too, or remove this annotation", berthv1.AnnotationHealthCheck))
		}
		return nil
	}
	scheme, path, _ := strings.Cut(value, ":")
	isHTTPCheck := (scheme == "http" || scheme == "https") && isValidCheckPath(path)
	if value != "tcp" && !isHTTPCheck {
		a.reportIgnored(berthv1.AnnotationHealthCheck, fault.Remedyf("write tcp, http:PATH or https:PATH, such as https:/readyz"))
		return nil
	}
	check := &routing.HealthCheck{Path: path, Interval: minCheckInterval}
	if scheme == "https" {
		// The check gets the TLS settings that an https port of this Service would have.
		check.TLS = readBackendTLS(a, service, corev1.ServicePort{AppProtocol: &scheme}, secrets)
	}
	if text, set := a.get(berthv1.AnnotationHealthCheckInterval); set {
		interval, err := time.ParseDuration(text)
		if err == nil && interval >= minCheckInterval && interval <= maxCheckInterval {
			check.Interval = interval
		} else {
			a.reportIgnored(berthv1.AnnotationHealthCheckInterval, fault.Remedyf("write a time from 1s to 1h, such as 5s"))
		}
	}
	return check
}

// isValidCheckPath reports whether a path can be put into an HTTP request line without escaping.
func isValidCheckPath(path string) bool {
	// A path that starts with two slashes is a mistake: its author wrote a whole URL, such as http://host/path.
	if len(path) > maxCheckPathBytes || !strings.HasPrefix(path, "/") || strings.HasPrefix(path, "//") {
		return false
	}
	_, err := url.ParseRequestURI(path)
	needsEscaping := func(r rune) bool { return r <= ' ' || r > '~' || r == '#' }
	return err == nil && !strings.ContainsFunc(path, needsEscaping)
}

func hasHTTPSHealthCheck(a *annotationReader) bool {
	value, _ := a.get(berthv1.AnnotationHealthCheck)
	return strings.HasPrefix(value, "https:")
}
