package traefik

import (
	"net/netip"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/routing"
)

const (
	dialTimeout = "2s"
	maxAttempts = 8
)

// addresses returns a backend's ready endpoints, or its last-resort endpoints if none is ready. Traefik has no backup
// servers.
func addresses(backend routing.Backend) []netip.AddrPort {
	var ready, lastResorts []netip.AddrPort
	for _, endpoint := range backend.Endpoints {
		switch address := endpoint.Address; {
		case !address.IsValid() || address.Addr().Zone() != "": // A zone is free text.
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
	name := label(backendName)
	if upgrade && isH2C(backend) {
		backend.HTTP2 = false
		name += "-upgrade"
	}
	switch {
	case timeout > 0:
		name += "-" + timeout.Round(time.Millisecond).String()
	case backend.HTTP2:
		timeout = time.Hour // A gRPC stream may send its head with its first message.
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
			r.faults = append(r.faults, fault{"backend " + backendName, "it is closed: " + err.Error()})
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
		balancer.Strategy = "p2c"
	case routing.ConsistentHash:
		balancer.Strategy = "hrw"
	}
	for _, address := range addresses(backend) {
		balancer.Servers = append(balancer.Servers, server{URL: scheme + address.String()})
	}
	result := service{LoadBalancer: balancer}
	// Traefik retries only requests that it has not sent. All requests share one rotation, so a retry may get the same
	// endpoint. Over HTTP/2 a response can arrive before Traefik has marked the request as sent. A retry would then
	// give the client an empty 200 and send the request again, so an HTTP/2 backend gets no retries.
	if len(balancer.Servers) > 1 && !backend.HTTP2 {
		result.Middlewares = []string{r.addMiddleware("retry", middleware{Retry: &retry{Attempts: maxAttempts}})}
	}
	r.out.HTTP.Services[name] = result
	return name
}
