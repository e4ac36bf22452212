package traefik

import (
	"net/netip"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/routing"
)

// This file turns backends into Traefik's services. A service is Traefik's list of endpoints, or a weighted mix of
// other services. It is not a Kubernetes Service.

const (
	dialTimeout = "2s"
	// maxAttempts is how often a request that could not be sent is tried. All requests share one rotation of the
	// endpoints, so a retry may get the same endpoint again.
	maxAttempts = 8
)

// endpointAddresses returns a backend's ready endpoints. If none is ready, it returns the last-resort endpoints, which
// are meant for when no other endpoint answers. The two cannot be mixed, because Traefik has no backup servers.
func endpointAddresses(backend routing.Backend) []netip.AddrPort {
	var ready, lastResorts []netip.AddrPort
	for _, endpoint := range backend.Endpoints {
		switch address := endpoint.Address; {
		case !address.IsValid() || address.Addr().Zone() != "":
			// Skip the endpoint. An IPv6 zone, as in fe80::1%eth0, can hold any text, which would end up in the server's URL.
		case endpoint.LastResort:
			lastResorts = append(lastResorts, address)
		default:
			ready = append(ready, address)
		}
	}
	if len(ready) == 0 {
		return lastResorts
	}
	return ready
}

func isH2C(backend routing.Backend) bool { return backend.HTTP2 && backend.TLS == nil }

// split returns the name of a service that divides traffic among backends by weight, and adds that service if needed.
// serviceOf returns the name of one backend's service.
func split(services map[string]service, backends []routing.WeightedBackend, serviceOf func(backend string) string) string {
	var shares []share
	for _, backend := range backends {
		if backend.Weight > 0 {
			shares = append(shares, share{Name: serviceOf(backend.Name), Weight: backend.Weight})
		}
	}
	switch len(shares) {
	case 0:
		return closedService
	case 1:
		return shares[0].Name
	}
	name := contentName("split", weighted{shares})
	services[name] = service{Weighted: &weighted{shares}}
	return name
}

// httpService returns the name of the service for one kind of a route's requests.
func (r *renderer) httpService(route routing.Route, kind requestKind) string {
	usual := split(r.out.HTTP.Services, route.Backends, func(backend string) string {
		return r.httpBackend(backend, route.IdleTimeout, kind.upgrade)
	})
	if canary := r.canaryOf(route); canary != nil {
		return r.withCanary(usual, route, canary, kind)
	}
	return usual
}

// httpBackend adds a backend's service and returns its name. Traefik ties the timeout to the service, so each distinct
// timeout needs its own service.
func (r *renderer) httpBackend(backendName string, timeout time.Duration, upgrade bool) string {
	backend := r.table.Backends[backendName]
	name := objectName(backendName)
	// Traefik cannot open a WebSocket over h2c, so upgrades get a second service that uses HTTP/1.1.
	if upgrade && isH2C(backend) {
		backend.HTTP2 = false
		name += "-upgrade"
	}
	switch {
	case timeout > 0:
		name += "-" + timeout.Round(time.Millisecond).String()
	case backend.HTTP2:
		// The timeout limits the wait for response headers. A gRPC stream may hold its headers back until its first
		// message, which can take far longer than a minute.
		timeout = time.Hour
	default:
		timeout = time.Minute
	}
	if _, done := r.out.HTTP.Services[name]; done {
		return name
	}
	scheme := "http://"
	serversTransport := transport{
		MaxIdle:  r.settings.IdleConnectionsPerEndpoint,
		Timeouts: timeouts{Dial: dialTimeout, ResponseHeader: timeout.String(), Idle: "60s"},
	}
	switch {
	case backend.TLS != nil:
		scheme = "https://"
		serversTransport.ServerName = backend.TLS.ServerName
		serversTransport.DisableHTTP2 = !backend.HTTP2
		authorities, err := supervisor.CheckBackendTLS(backend.TLS)
		if err != nil {
			r.faults = append(r.faults, fault{subject: "backend " + backendName, cause: "it is closed: " + err.Error()})
			return closedService
		}
		serversTransport.InsecureSkipVerify = len(backend.TLS.CA) == 0
		serversTransport.RootCAs = authorities
		if len(backend.TLS.Chain) > 0 {
			serversTransport.Certificates = []keyPair{{Chain: string(backend.TLS.Chain), Key: string(backend.TLS.Key)}}
		}
	case backend.HTTP2:
		scheme = "h2c://"
	}
	balancer := &loadBalancer{Transport: contentName("transport", serversTransport)}
	r.out.HTTP.Transports[balancer.Transport] = serversTransport
	switch backend.Balance {
	case routing.LeastRequests:
		balancer.Strategy = "p2c" // The less busy of two random endpoints.
	case routing.ConsistentHash:
		balancer.Strategy = "hrw" // Rendezvous hashing of the client's address.
	}
	for _, address := range endpointAddresses(backend) {
		balancer.Servers = append(balancer.Servers, server{URL: scheme + address.String()})
	}
	result := service{LoadBalancer: balancer}
	// Traefik retries only requests that it has not sent. But over HTTP/2, a response can arrive before Traefik has
	// marked the request as sent. A retry would then give the client an empty 200 and send the request again, so an
	// HTTP/2 backend gets no retries.
	if len(balancer.Servers) > 1 && !backend.HTTP2 {
		result.Middlewares = []string{r.addMiddleware("retry", middleware{Retry: &retry{Attempts: maxAttempts}})}
	}
	r.out.HTTP.Services[name] = result
	return name
}
