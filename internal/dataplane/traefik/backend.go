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

// addresses are the ready endpoints, or else the last resorts: Traefik has no order of choice.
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

// split names the service that shares a route's traffic among those that serve names.
func split(services map[string]service, backends []routing.WeightedBackend, serve func(backend string) string) string {
	var shares []share
	for _, backend := range backends {
		if backend.Weight > 0 {
			shares = append(shares, share{Name: serve(backend.Name), Weight: backend.Weight})
		}
	}
	switch len(shares) {
	case 0:
		return closed
	case 1:
		return shares[0].Name
	}
	name := contentName("split", weighted{shares})
	services[name] = service{Weighted: &weighted{shares}}
	return name
}

func (r *renderer) webService(route routing.Route, kind request) string {
	usual := split(r.out.HTTP.Services, route.Backends, func(backend string) string { return r.webBackend(backend, route.IdleTimeout, kind.upgrade) })
	if canary := r.canaryOf(route); canary != nil {
		return r.withCanary(usual, route, canary, kind)
	}
	return usual
}

// webBackend names a backend's service. Traefik keeps the timeout there, so each timeout takes one.
func (r *renderer) webBackend(backendName string, timeout time.Duration, upgrade bool) string {
	backend, name := r.table.Backends[backendName], label(backendName)
	if upgrade && isH2C(backend) {
		backend.HTTP2, name = false, name+"-upgrade"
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
	carrier := transport{MaxIdle: r.settings.IdleConnectionsPerEndpoint, Timeouts: timeouts{Dial: dialTimeout, ResponseHeader: timeout.String(), Idle: "60s"}}
	switch {
	case backend.TLS != nil:
		scheme, carrier.ServerName, carrier.DisableHTTP2 = "https://", backend.TLS.ServerName, !backend.HTTP2
		authorities, err := supervisor.CheckBackendTLS(backend.TLS)
		if err != nil {
			r.faults = append(r.faults, fault{"backend " + backendName, "it is closed: " + err.Error()})
			return closed
		}
		carrier.InsecureSkipVerify, carrier.RootCAs = len(backend.TLS.CA) == 0, authorities
		if len(backend.TLS.Chain) > 0 {
			carrier.Certificates = []pair{{Chain: string(backend.TLS.Chain), Key: string(backend.TLS.Key)}}
		}
	case backend.HTTP2:
		scheme = "h2c://"
	}
	balancer := &loadBalancer{Transport: contentName("transport", carrier)}
	r.out.HTTP.Transports[balancer.Transport] = carrier
	switch backend.Balance {
	case routing.LeastRequests:
		balancer.Strategy = "p2c"
	case routing.ConsistentHash:
		balancer.Strategy = "hrw"
	}
	for _, address := range addresses(backend) {
		balancer.Servers = append(balancer.Servers, server{URL: scheme + address.String()})
	}
	made := service{LoadBalancer: balancer}
	// Traefik retries only what it has not sent. Requests share one rotation, so an attempt may meet the same endpoint.
	// Over HTTP/2 an answer can arrive before Traefik has noted the request as sent. Its retry would then give the client
	// an empty 200 and send the request again, so an HTTP/2 backend gets no retry.
	if len(balancer.Servers) > 1 && !backend.HTTP2 {
		made.Middlewares = []string{r.use("retry", middleware{Retry: &retry{Attempts: maxAttempts}})}
	}
	r.out.HTTP.Services[name] = made
	return name
}
