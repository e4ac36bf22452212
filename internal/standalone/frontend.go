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
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/dataplane/builtin"
	"github.com/berth-lb/berth/internal/dataplane/stock"
	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/routing"
)

// fallbackPort takes ports 80 and 443 to 8080 and 8443.
func fallbackPort(port uint16) uint16 { return port + 8000 }

// frontendKey is a claim on one of its addresses. Each has a proxy of its own,
// so that gaining or losing one address leaves the other's connections alone.
type frontendKey struct {
	claim   types.NamespacedName
	address netip.Addr
}

// server is the builtin proxy, or a stock program under supervision.
type server interface {
	Apply(table *routing.Table) error
	Shutdown(ctx context.Context) error
}

type frontend struct {
	address      netip.Addr
	stock        plan.Stock
	proxy        server
	logger       *slog.Logger
	drainTimeout time.Duration
	// asked is the claim's table, and table is that with the ports really used.
	asked, table *routing.Table
	// denied holds the default ports that this user may not bind.
	denied map[uint16]bool
	// withheld holds why a listener, by name, is not to be opened.
	withheld map[string]error
	// looped are the listeners that had themselves for an endpoint.
	looped []routing.Listener
	// failing holds the endpoints that failed their health checks when last asked, by backend.
	failing map[string][]string
	// failures holds why each listener, by name, could not be bound in the last Apply, and err what that returned.
	failures map[string]error
	err      error
}

func newFrontend(address netip.Addr, program plan.Stock, listen ListenFunc, logger *slog.Logger) *frontend {
	f := &frontend{address: address, stock: program, logger: logger, denied: map[uint16]bool{}, failures: map[string]error{}}
	options := builtin.Options{Logger: logger, Listen: func(listener routing.Listener) ([]net.Listener, error) {
		socket, err := listen(netip.AddrPortFrom(address, listener.Port))
		if err != nil {
			f.failures[listener.Name] = err
			return nil, err
		}
		return []net.Listener{socket}, nil
	}, ListenUDP: func(listener routing.Listener) ([]*net.UDPConn, error) {
		socket, err := listenUDP(netip.AddrPortFrom(address, listener.Port))
		if err != nil {
			f.failures[listener.Name] = err
		}
		return []*net.UDPConn{socket}, err
	}}
	if program.Provider == "" {
		f.proxy = builtin.New(options)
	} else {
		f.proxy = supervisor.New(supervisor.Options{Driver: stock.Driver(string(program.Provider), program.Settings), Logger: logger, Listen: options.Listen, ListenUDP: options.ListenUDP})
	}
	return f
}

// serve applies a table. With defaultPorts, a loopback address moves from a port that is denied to its fallback.
func (f *frontend) serve(table *routing.Table, defaultPorts bool) {
	f.asked, f.looped = withoutLoops(table, f.address)
	if !defaultPorts {
		clear(f.denied)
	}
	// A Gateway that shares the claim may have asked for the fallback itself.
	fallbackTaken := func(port uint16, _ bool) bool {
		return slices.ContainsFunc(table.Listeners, func(l routing.Listener) bool { return l.Port == fallbackPort(port) })
	}
	maps.DeleteFunc(f.denied, fallbackTaken)
	f.apply()
	if !defaultPorts || !f.address.IsLoopback() {
		return
	}
	before := len(f.denied)
	for _, listener := range table.Listeners {
		if (listener.Port == 80 || listener.Port == 443) && errors.Is(f.failures[listener.Name], fs.ErrPermission) {
			f.denied[listener.Port] = true
		}
	}
	maps.DeleteFunc(f.denied, fallbackTaken)
	if len(f.denied) > before {
		f.apply()
	}
}

func (f *frontend) apply() {
	table := *f.asked
	table.Listeners = slices.Clone(table.Listeners)
	for i, listener := range table.Listeners {
		if f.denied[listener.Port] {
			table.Listeners[i].Port = fallbackPort(listener.Port)
		}
	}
	table.VirtualHosts = maps.Clone(table.VirtualHosts)
	for name, host := range table.VirtualHosts {
		if f.denied[host.Port] {
			host.Port = fallbackPort(host.Port)
			table.VirtualHosts[name] = host
		}
	}
	if f.denied[443] {
		table.Routes = redirectingTo(fallbackPort(443), table.Routes)
	}
	clear(f.failures)
	maps.Copy(f.failures, f.withheld)
	f.table = &table
	opened := table
	opened.Listeners = slices.DeleteFunc(slices.Clone(table.Listeners), func(l routing.Listener) bool { return f.withheld[l.Name] != nil })
	f.err = f.proxy.Apply(&opened)
}

// noteChecks reports whether other endpoints fail their health checks than before.
func (f *frontend) noteChecks() bool {
	before := f.failing
	if builtin, checks := f.proxy.(*builtin.Proxy); checks {
		f.failing = builtin.FailingChecks()
	}
	return !maps.EqualFunc(before, f.failing, slices.Equal)
}

// redirectingTo sends the redirects to HTTPS on port 443 to another port.
func redirectingTo(port uint16, routes map[string]routing.Route) map[string]routing.Route {
	changed := make(map[string]routing.Route, len(routes))
	for name, route := range routes {
		route.Filters = slices.Clone(route.Filters)
		for i, filter := range route.Filters {
			if to := filter.Redirect; to != nil && to.OnlyPlain && to.Port == 443 {
				moved := *to
				moved.Port = port
				route.Filters[i].Redirect = &moved
			}
		}
		changed[name] = route
	}
	return changed
}

// closePorts frees the ports at once, for the claim that may take them next. Requests under way go on.
// A stock program frees them a moment later, as it shuts down.
func (f *frontend) closePorts() {
	if f.stock.Provider != "" {
		return
	}
	table := *f.table
	table.Listeners = nil
	_ = f.proxy.Apply(&table) // What else is wrong with this table has been reported.
}

// troubled says that the last Apply did not do all that it was asked.
func (f *frontend) troubled() bool { return len(f.failures) > 0 || f.err != nil }

func (f *frontend) urls() []URL {
	if f.err != nil && len(f.failures) == 0 {
		return nil
	}
	var urls []URL
	for _, listener := range f.table.Listeners {
		if f.failures[listener.Name] != nil {
			continue
		}
		for _, protocol := range spokenOn(f.table, listener) {
			urls = append(urls, URL{protocol, netip.AddrPortFrom(f.address, listener.Port)})
		}
	}
	return urls
}

// spokenOn is what clients may speak to a listener. A Gateway's TLS listener is on an HTTPS one, perhaps alone.
func spokenOn(table *routing.Table, listener routing.Listener) []routing.Protocol {
	hosted := map[routing.Protocol]bool{}
	for _, host := range table.VirtualHosts {
		if host.Port == listener.Port {
			hosted[host.Protocol] = true
		}
	}
	switch {
	case listener.Protocol != routing.HTTPS || !hosted[routing.TLS]:
		return []routing.Protocol{listener.Protocol}
	case listener.OnlyVirtualHosts && !hosted[routing.HTTPS]:
		return []routing.Protocol{routing.TLS}
	}
	return []routing.Protocol{routing.HTTPS, routing.TLS}
}

func (f *frontend) findings(claim Claim) []Finding {
	var findings []Finding
	for _, port := range slices.Sorted(maps.Keys(f.denied)) {
		findings = append(findings, claim.finding(fault.Errorf("this user may not bind %s, so port %d is used instead",
			netip.AddrPortFrom(f.address, port), fallbackPort(port)).WithRemedy("set spec.listeners to choose another"), true))
	}
	for _, listener := range f.table.Listeners {
		if err := f.failures[listener.Name]; err != nil && !errors.Is(err, errHostUnknown) {
			findings = append(findings, claim.finding(explainListen(netip.AddrPortFrom(f.address, listener.Port), err), false))
		}
	}
	for _, listener := range f.looped {
		findings = append(findings, claim.finding(fault.Errorf("endpoint %s of %s is listener %s itself, and is left out",
			netip.AddrPortFrom(f.address, listener.Port), listener.Backend, listener.Name).WithRemedy("list the servers' own names or addresses"), false))
	}
	for _, backend := range slices.Sorted(maps.Keys(f.failing)) {
		for _, endpoint := range f.failing[backend] {
			findings = append(findings, claim.finding(fault.Errorf("endpoint %s of %s fails its health check", endpoint, backend).
				WithRemedy("the log has the cause, and it is used only while none passes"), false))
		}
	}
	if f.err != nil && len(f.failures) == 0 {
		findings = append(findings, claim.finding(f.err, false))
	}
	return findings
}
