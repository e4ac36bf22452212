package standalone

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/dataplane/builtin"
	"github.com/berth-lb/berth/internal/dataplane/evidence"
	"github.com/berth-lb/berth/internal/dataplane/stock"
	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/operator/routehealth"
	"github.com/berth-lb/berth/internal/routing"
)

// This file runs one claim's proxy on one address, which this package calls a frontend. serve.go creates and removes
// the frontends. A user who is not root may be denied the default ports 80 and 443. On a loopback address, the frontend
// then uses the fallback ports 8080 and 8443.

// fallbackPort returns the port to use when the user may not bind a default port: 8080 for 80, and 8443 for 443.
func fallbackPort(port uint16) uint16 { return port + 8000 }

// frontendKey identifies a frontend by its claim and its address.
type frontendKey struct {
	claim   types.NamespacedName
	address netip.Addr
}

// proxy is the builtin proxy, or the supervisor of an nginx or Traefik process.
type proxy interface {
	Apply(table *routing.Table) error
	Shutdown(ctx context.Context) error
	Traffic(ctx context.Context) trafficapi.Report
}

// frontend serves one claim on one address. Each address has its own proxy, so that adding or removing one address
// does not affect the connections to the claim's other address.
type frontend struct {
	address netip.Addr
	// engine selects nginx or Traefik, with its settings. It is zero for the builtin proxy.
	engine       plan.EngineConfig
	proxy        proxy
	logger       *slog.Logger
	drainTimeout time.Duration

	// wantedTable is the claim's route table, with the ports that the claim asks for.
	wantedTable *routing.Table
	// table is wantedTable with the fallback ports in place of deniedPorts. It is nil until the method serve first runs.
	table *routing.Table
	// deniedPorts has the default ports that this user may not bind. Their fallback ports are used instead.
	deniedPorts map[uint16]bool
	// conflicts maps the name of each listener that must stay closed to the reason. See conflictingListeners.
	conflicts map[string]error
	// loopedListeners are the listeners that had their own address as an endpoint. See withoutLoops.
	loopedListeners []routing.Listener

	// listenErrors maps the name of each listener that the last apply did not open to the reason.
	// It includes the listeners that stay closed because of a conflict.
	listenErrors map[string]error
	// applyError is what the proxy returned for the last table.
	applyError error
	// failingEndpoints maps each backend's name to its endpoints that failed their health checks at the last refresh.
	failingEndpoints map[string][]string

	// tcpEndpoints has the endpoints of the table that is served, for the goroutine that reports traffic.
	tcpEndpoints atomic.Pointer[[]netip.AddrPort]
	// stopReports ends that goroutine.
	stopReports context.CancelFunc
}

// newFrontend returns a frontend that opens no port until serve is called.
func newFrontend(address netip.Addr, engine plan.EngineConfig, listen ListenFunc, logger *slog.Logger) *frontend {
	f := &frontend{
		address:      address,
		engine:       engine,
		logger:       logger,
		deniedPorts:  map[uint16]bool{},
		listenErrors: map[string]error{},
	}
	openTCP := func(listener routing.Listener) ([]net.Listener, error) {
		socket, err := listen(f.addressOf(listener))
		if err != nil {
			f.listenErrors[listener.Name] = err
			return nil, err
		}
		return []net.Listener{socket}, nil
	}
	openUDP := func(listener routing.Listener) ([]*net.UDPConn, error) {
		socket, err := listenUDP(f.addressOf(listener))
		if err != nil {
			f.listenErrors[listener.Name] = err
		}
		return []*net.UDPConn{socket}, err
	}
	if f.isBuiltin() {
		f.proxy = builtin.New(builtin.Options{Logger: logger, Listen: openTCP, ListenUDP: openUDP})
	} else {
		driver := stock.Driver(string(engine.Provider), engine.Settings)
		f.proxy = supervisor.New(supervisor.Options{Driver: driver, Logger: logger, Listen: openTCP, ListenUDP: openUDP})
	}
	return f
}

func (f *frontend) isBuiltin() bool { return f.engine.Provider == "" }

func (f *frontend) addressOf(listener routing.Listener) netip.AddrPort {
	return netip.AddrPortFrom(f.address, listener.Port)
}

// serve gives the proxy a new route table. If allowFallback is set and the address is a loopback address, a listener
// that may not bind port 80 or 443 moves to its fallback port.
func (f *frontend) serve(table *routing.Table, allowFallback bool) {
	f.wantedTable, f.loopedListeners = withoutLoops(table, f.address)
	if !allowFallback {
		clear(f.deniedPorts)
	}
	// A Gateway that shares the claim may have a listener on the fallback port. The denied port cannot move then.
	isFallbackTaken := func(port uint16, _ bool) bool {
		return slices.ContainsFunc(table.Listeners, func(l routing.Listener) bool { return l.Port == fallbackPort(port) })
	}
	maps.DeleteFunc(f.deniedPorts, isFallbackTaken)
	f.apply()
	if !allowFallback || !f.address.IsLoopback() {
		return
	}

	// Only an attempt shows whether a port is denied, so apply the table again if this attempt found one.
	deniedBefore := len(f.deniedPorts)
	for _, listener := range table.Listeners {
		isDefaultPort := listener.Port == 80 || listener.Port == 443
		if isDefaultPort && errors.Is(f.listenErrors[listener.Name], fs.ErrPermission) {
			f.deniedPorts[listener.Port] = true
		}
	}
	maps.DeleteFunc(f.deniedPorts, isFallbackTaken)
	if len(f.deniedPorts) > deniedBefore {
		f.apply()
	}
}

// apply gives the proxy wantedTable, with the fallback ports and without the listeners that must stay closed.
// It records the result in listenErrors and applyError.
func (f *frontend) apply() {
	f.table = withFallbackPorts(*f.wantedTable, f.deniedPorts)
	clear(f.listenErrors)
	maps.Copy(f.listenErrors, f.conflicts)

	hasConflict := func(listener routing.Listener) bool { return f.conflicts[listener.Name] != nil }
	toOpen := *f.table
	toOpen.Listeners = slices.DeleteFunc(slices.Clone(toOpen.Listeners), hasConflict)
	f.applyError = f.proxy.Apply(&toOpen)

	var endpoints []netip.AddrPort
	for _, backend := range toOpen.Backends {
		if !backend.Service.UDP {
			endpoints = evidence.AppendCheckable(endpoints, backend.Endpoints)
		}
	}
	f.tcpEndpoints.Store(&endpoints)
}

// withFallbackPorts returns a copy of a table whose listeners, virtual hosts and redirects use the fallback of each
// denied port.
func withFallbackPorts(table routing.Table, denied map[uint16]bool) *routing.Table {
	table.Listeners = slices.Clone(table.Listeners)
	for i, listener := range table.Listeners {
		if denied[listener.Port] {
			table.Listeners[i].Port = fallbackPort(listener.Port)
		}
	}
	table.VirtualHosts = maps.Clone(table.VirtualHosts)
	for name, virtualHost := range table.VirtualHosts {
		if denied[virtualHost.Port] {
			virtualHost.Port = fallbackPort(virtualHost.Port)
			table.VirtualHosts[name] = virtualHost
		}
	}
	if denied[443] {
		table.Routes = withRedirectPort(fallbackPort(443), table.Routes)
	}
	return &table
}

// withRedirectPort returns a copy of the routes in which redirects from HTTP to HTTPS use the given port, and not 443.
func withRedirectPort(port uint16, routes map[string]routing.Route) map[string]routing.Route {
	changed := make(map[string]routing.Route, len(routes))
	for name, route := range routes {
		route.Filters = slices.Clone(route.Filters)
		for i, filter := range route.Filters {
			if redirect := filter.Redirect; redirect != nil && redirect.OnlyPlain && redirect.Port == 443 {
				moved := *redirect
				moved.Port = port
				route.Filters[i].Redirect = &moved
			}
		}
		changed[name] = route
	}
	return changed
}

// refreshFailingEndpoints asks the builtin proxy which endpoints fail their health checks, and reports whether the
// answer has changed. nginx and Traefik are not asked.
func (f *frontend) refreshFailingEndpoints() (changed bool) {
	before := f.failingEndpoints
	if builtinProxy, isBuiltin := f.proxy.(*builtin.Proxy); isBuiltin {
		f.failingEndpoints = builtinProxy.FailingChecks()
	}
	return !maps.EqualFunc(before, f.failingEndpoints, slices.Equal)
}

// closePorts closes the builtin proxy's ports at once, so that another claim can open them. Open requests continue.
// It does nothing for nginx and Traefik, which close their ports a moment later, as they shut down.
func (f *frontend) closePorts() {
	if !f.isBuiltin() {
		return
	}
	table := *f.table
	table.Listeners = nil
	_ = f.proxy.Apply(&table) // Any error is about the rest of the table, and has been reported before.
}

// hasFailure reports whether the last apply left a listener closed or returned an error.
func (f *frontend) hasFailure() bool { return len(f.listenErrors) > 0 || f.applyError != nil }

// hasProxyError reports whether the last apply failed for another reason than a port, such as a missing nginx program.
func (f *frontend) hasProxyError() bool { return f.applyError != nil && len(f.listenErrors) == 0 }

// urls returns a URL for each protocol on each open listener.
func (f *frontend) urls() []URL {
	if f.hasProxyError() {
		return nil
	}
	var urls []URL
	for _, listener := range f.table.Listeners {
		if f.listenErrors[listener.Name] != nil {
			continue
		}
		for _, protocol := range protocolsOf(f.table, listener) {
			urls = append(urls, URL{protocol, f.addressOf(listener)})
		}
	}
	return urls
}

// protocolsOf returns the protocols that clients can use on a listener. The table stores each listener of a Gateway as
// a virtual host, and puts a TLS virtual host on an HTTPS listener. So an HTTPS listener can serve HTTPS, TLS or both.
func protocolsOf(table *routing.Table, listener routing.Listener) []routing.Protocol {
	virtualHostProtocols := map[routing.Protocol]bool{}
	for _, virtualHost := range table.VirtualHosts {
		if virtualHost.Port == listener.Port {
			virtualHostProtocols[virtualHost.Protocol] = true
		}
	}
	switch {
	case listener.Protocol != routing.HTTPS || !virtualHostProtocols[routing.TLS]:
		return []routing.Protocol{listener.Protocol}
	case listener.OnlyVirtualHosts && !virtualHostProtocols[routing.HTTPS]:
		return []routing.Protocol{routing.TLS}
	}
	return []routing.Protocol{routing.HTTPS, routing.TLS}
}

// findings returns the frontend's problems and notices, as findings about its claim.
func (f *frontend) findings(claim Claim) []Finding {
	var findings []Finding
	for _, port := range slices.Sorted(maps.Keys(f.deniedPorts)) {
		denied := netip.AddrPortFrom(f.address, port)
		why := fault.Errorf("this user may not bind %s, so port %d is used instead", denied, fallbackPort(port)).
			WithRemedy("to choose another port, set spec.listeners")
		findings = append(findings, claim.finding(why, asNotice))
	}
	for _, listener := range f.table.Listeners {
		// The announcer reports a host that is not found among the peers, so errHostUnknown is not repeated here.
		if err := f.listenErrors[listener.Name]; err != nil && !errors.Is(err, errHostUnknown) {
			findings = append(findings, claim.finding(explainListenError(f.addressOf(listener), err), asProblem))
		}
	}
	for _, listener := range f.loopedListeners {
		endpoint := f.addressOf(listener)
		why := fault.Errorf("endpoint %s of %s is left out, because it points back at listener %s", endpoint, listener.Backend, listener.Name).
			WithRemedy("list the backend servers' own names or addresses, not the load balancer's")
		findings = append(findings, claim.finding(why, asProblem))
	}
	for _, backend := range slices.Sorted(maps.Keys(f.failingEndpoints)) {
		for _, endpoint := range f.failingEndpoints[backend] {
			why := fault.New(routehealth.ReasonEndpointUnhealthy, "endpoint %s of %s fails its health check", endpoint, backend).
				WithRemedy("see the log for the cause (the endpoint is used only if every endpoint fails)")
			findings = append(findings, claim.finding(why, asProblem))
		}
	}
	if f.hasProxyError() {
		findings = append(findings, claim.finding(f.applyError, asProblem))
	}
	return findings
}
