package routehealth

import (
	"cmp"
	"net/netip"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
)

// The reasons why a route fails.
const (
	ReasonRouteClosed        = "RouteClosed"
	ReasonNoReadyEndpoint    = "NoReadyEndpoint"
	ReasonConnectionRefused  = "ConnectionRefused"
	ReasonEndpointSilent     = "EndpointUnreachable"
	ReasonEndpointUnhealthy  = "EndpointUnhealthy"
	ReasonBackendTLSFailed   = "BackendTLSFailed"
	ReasonBackendTimeout     = "BackendTimeout"
	ReasonBadResponse        = "BadResponse"
	ReasonServerError        = "ServerError"
	ReasonProxyOverloaded    = "ProxyOverloaded"
	ReasonCertificateExpired = "CertificateExpired"
)

func routeClosed() *fault.Fault {
	return fault.New(ReasonRouteClosed, "the route is closed, so every request gets an error").
		WithRemedy("mend the fault that its Ingress or route reports")
}

func invalidBackend() *fault.Fault {
	return fault.New(ReasonRouteClosed, "a backend of the route is invalid, so its share of the requests gets an error").
		WithRemedy("mend the fault that its Ingress or route reports")
}

func noEndpoint(backend string) *fault.Fault {
	return fault.New(ReasonNoReadyEndpoint, "backend %s has no ready endpoint", backend).
		WithRemedy("check its pods, and the Service's selector and port")
}

func avoided(address netip.AddrPort, failsCheck bool) *fault.Fault {
	if failsCheck {
		return fault.New(ReasonEndpointUnhealthy, "%s fails its health check", address).WithRemedy("read its log, and the proxy's")
	}
	return fault.New(ReasonEndpointUnhealthy, "%s is ejected, because it fails more requests than the other endpoints", address).
		WithRemedy("read its pod's log")
}

// describe puts a failure into words.
func describe(failure trafficapi.Failure) *fault.Fault {
	where := "the backend"
	if failure.Endpoint.IsValid() {
		where = failure.Endpoint.String()
	} else if failure.Backend != "" {
		where = "backend " + failure.Backend
	}
	detail := ""
	if failure.Detail != "" {
		detail = " (" + failure.Detail + ")"
	}

	const checkProtocol = "check that the route's backend protocol is the one that the pod speaks"
	switch failure.Outcome {
	case trafficapi.Closed:
		return fault.New(ReasonRouteClosed, "the proxy answers with an error%s", detail).
			WithRemedy("mend the fault that the Ingress or route reports")
	case trafficapi.NoEndpoint:
		return fault.New(ReasonNoReadyEndpoint, "%s", cmp.Or(failure.Detail, where+" has no ready endpoint")).
			WithRemedy("check its pods, and the Service's selector and port")
	case trafficapi.Refused:
		return fault.New(ReasonConnectionRefused, "connection refused by %s", where).
			WithRemedy("check that the pod listens on the Service's targetPort")
	case trafficapi.Unreachable:
		return fault.New(ReasonEndpointSilent, "cannot connect to %s, which does not answer", where).
			WithRemedy("check that its node is up, and that no NetworkPolicy blocks the proxies")
	case trafficapi.HandshakeFailed:
		return fault.New(ReasonBackendTLSFailed, "cannot start TLS with %s%s", where, detail).
			WithRemedy("check the pod's certificate, and %s", checkProtocol)
	case trafficapi.TimedOut:
		return fault.New(ReasonBackendTimeout, "%s does not respond in time", where).
			WithRemedy("read its pod's log, or raise the route's timeout")
	case trafficapi.Abandoned:
		return fault.New(ReasonBackendTimeout, "clients give up before %s responds", where).WithRemedy("read its pod's log")
	case trafficapi.ServerError:
		return fault.New(ReasonServerError, "%s answers with status %d", where, cmp.Or(failure.Status, 500)).WithRemedy("read its pod's log")
	case trafficapi.Overloaded:
		return fault.New(ReasonProxyOverloaded, "the proxy is overloaded%s", detail).WithRemedy("raise the claim's memory limit")
	default:
		return fault.New(ReasonBadResponse, "%s sends no valid response%s", where, detail).
			WithRemedy("read its pod's log, and %s", checkProtocol)
	}
}
