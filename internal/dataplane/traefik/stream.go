package traefik

import (
	"maps"
	"net/http"
	"slices"

	"github.com/berth-lb/berth/internal/routing"
)

// This file renders what Traefik forwards without reading HTTP: TCP and UDP listeners, and the Ingress routes that pass
// TLS through to their backend.

func newStreams() streams {
	return streams{
		Routers: map[string]router{}, Middlewares: map[string]middleware{}, Transports: map[string]streamTransport{},
		Services: map[string]service{closedService: {LoadBalancer: &loadBalancer{}}},
	}
}

// addStreamListener adds the router of a TCP or UDP listener. Traefik cannot filter UDP clients, so an access rule
// closes a UDP listener.
func (r *renderer) addStreamListener(listener routing.Listener, entryPoints []string) {
	name, _ := r.router.StreamOf(listener)
	route := r.table.Routes[name]
	servers := streamServers(r.table.Backends[listener.Backend])
	if listener.Protocol == routing.TCP {
		// With no router at all, Traefik would answer in HTTP.
		tcpRouter := router{EntryPoints: entryPoints, Rule: "HostSNI(`*`)", Service: r.tcpBackend(listener.Backend)}
		r.out.TCP.Routers[objectName(listener.Name)] = r.withAccessRules(route, tcpRouter)
	} else if len(servers) > 0 && !slices.ContainsFunc(route.Filters, routing.Filter.IsAccessRule) {
		r.out.UDP.Services[objectName(listener.Backend)] = service{LoadBalancer: &loadBalancer{Servers: servers}}
		r.out.UDP.Routers[objectName(listener.Name)] = router{EntryPoints: entryPoints, Service: objectName(listener.Backend)}
	} else {
		r.out.UDP.Routers[objectName(listener.Name)] = router{EntryPoints: entryPoints, Service: closedService}
	}
}

// withAccessRules adds a route's allowed and denied source ranges to a TCP router. Any other kind of access rule closes
// the router, since Traefik cannot enforce it on TCP.
func (r *renderer) withAccessRules(route routing.Route, tcpRouter router) router {
	for _, filter := range route.Filters {
		if filter.Role() == routing.AddressRule {
			allow := middleware{IPAllowList: allowList(filter)}
			r.out.TCP.Middlewares[contentName("allow", allow)] = allow
			tcpRouter.Middlewares = append(tcpRouter.Middlewares, contentName("allow", allow))
		} else if filter.IsAccessRule() {
			tcpRouter.Service = closedService
		}
	}
	return tcpRouter
}

func streamServers(backend routing.Backend) []server {
	var servers []server
	for _, address := range endpointAddresses(backend) {
		servers = append(servers, server{Address: address.String()})
	}
	return servers
}

// tcpBackend adds a backend's TCP service and returns its name.
func (r *renderer) tcpBackend(name string) string {
	backend := r.table.Backends[name]
	servers := streamServers(backend)
	if len(servers) == 0 || backend.ProxyProtocol > 2 { // The PROXY protocol has only versions 1 and 2.
		return closedService
	}
	// A negative delay lets a half-closed connection live on.
	serversTransport := streamTransport{DialTimeout: dialTimeout, TerminationDelay: "-1s"}
	serversTransport.ProxyProtocol.Version = backend.ProxyProtocol
	balancer := &loadBalancer{Servers: servers, Transport: contentName("transport", serversTransport)}
	r.out.TCP.Transports[balancer.Transport] = serversTransport
	r.out.TCP.Services[objectName(name)] = service{LoadBalancer: balancer}
	return objectName(name)
}

// ingressEntryPoints returns the HTTPS entry points on which Ingress routes serve a host, because no virtual host has taken
// it.
func (r *renderer) ingressEntryPoints(host string) []string {
	var entryPoints []string
	for _, listener := range r.table.Listeners {
		if r.router.Find(listener.Port, listener.Protocol, host).IsIngress() && listener.Protocol == routing.HTTPS {
			entryPoints = append(entryPoints, r.entryPointNames(listener.Name)...)
		}
	}
	return entryPoints
}

// addPassthroughs adds the TCP routers of the Ingress routes that pass TLS through.
func (r *renderer) addPassthroughs() {
	hosts := slices.Sorted(maps.Keys(pathsByHost(r.table.IngressRoutes())))
	for _, host := range hosts {
		routeName, found := r.router.Ingress.Stream(host)
		route := r.table.Routes[routeName]
		entryPoints := r.ingressEntryPoints(host)
		// Skip a host that only inherits the route from a wildcard, since the wildcard gets its own router.
		if !found || route.Host != host || len(entryPoints) == 0 {
			continue
		}
		// A wildcard must not match a host that has routes of its own.
		names := func(matcher string) string {
			rule := matcher + "(`" + hostPattern(host) + "`)"
			for _, other := range hosts {
				if fallbackHost(other) == host {
					rule = allOf(rule, "!"+matcher+"(`"+hostPattern(other)+"`)")
				}
			}
			return rule
		}
		name := objectName(host + " Passthrough")
		tcpRouter := router{
			EntryPoints: entryPoints,
			Rule:        names("HostSNIRegexp"),
			Priority:    hostTier(host),
			Service:     closedService,
			TLS:         &routerTLS{Passthrough: true},
		}
		if err := r.checkFilters(route); err != nil {
			r.faults = append(r.faults, closedRoute(route, err))
		} else {
			tcpRouter.Service = split(r.out.TCP.Services, route.Backends, r.tcpBackend)
		}
		r.out.TCP.Routers[name] = r.withAccessRules(route, tcpRouter)
		// HTTP requests for this host can still arrive on another host's TLS connection. Answer them with 421. The
		// priority is above all three tiers of the Ingress routers; see match.go.
		r.addStatusRouter(name, entryPoints, names("HostRegexp"), 3*ranksPerTier*steps+1, http.StatusMisdirectedRequest)
	}
}
