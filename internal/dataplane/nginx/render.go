package nginx

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
	"github.com/berth-lb/berth/internal/routing/match"
)

// Paths are relative to the instance's folder.
const (
	configFile   = "nginx.conf"
	resolverFile = "resolver.conf"
	statusSocket = "status.sock"
)

// input is all that a configuration follows from.
type input struct {
	table    *routing.Table
	settings Settings
	// addresses has each listener's sockets.
	addresses map[string][]netip.AddrPort
	// streamModule is the file to load, if the module is not built in.
	streamModule string
	root         bool
	retiring     bool
	// rejected routes are closed.
	rejected map[string]bool
	// seeded upstreams also have their endpoints in the file, to serve until nginx has asked for them.
	seeded map[string]bool
}

// config is a rendered table. Endpoints and certificates are not in its text, which so changes only when a reload is due.
type config struct {
	lines
	workers   int
	upstreams map[string][]routing.Endpoint
	// files are the backends' authorities, by name.
	files map[string][]byte
	// certificates has the pair that each of the text's certificate files stands for.
	certificates map[string]routing.Certificate
	// closed has the cause for each route that cannot be served.
	closed map[string]error
}

func (c *config) String() string { return strings.Join(c.text, "\n") + "\n" }

type renderer struct {
	input
	*config
	// declared has the upstreams and variables that the HTTP routes use.
	declared          lines
	capabilities      capability.Provider
	variables, places pool
	zones             map[string]bool
	router            *match.Router
}

// render is pure.
func render(in input) *config {
	r := &renderer{input: in, zones: map[string]bool{}, config: &config{
		workers: in.settings.Workers, upstreams: map[string][]routing.Endpoint{}, files: map[string][]byte{},
		certificates: map[string]routing.Certificate{}, closed: map[string]error{},
	}}
	r.capabilities, _ = capability.Named("nginx")
	r.router = match.Compile(in.table)
	// Workers share a socket, and each would keep a session of its own for the same client.
	if has(in.table, routing.UDP) {
		r.workers = 1
	}
	streams := has(in.table, routing.TCP, routing.UDP)
	if streams && in.streamModule != "" {
		r.add("load_module " + quote(in.streamModule) + ";")
	}
	if in.root {
		r.add("user root;") // Workers read keys from a private folder.
	}
	r.add(fmt.Sprintf(`
daemon off;
pid nginx.pid;
lock_file nginx.lock;
error_log stderr notice;
worker_processes %d;
worker_rlimit_nofile %d;
events { worker_connections %d; }`, r.workers, in.settings.WorkerConnections+256, in.settings.WorkerConnections))
	r.http()
	if streams {
		r.stream()
	}
	return r.config
}

func has(table *routing.Table, protocols ...routing.Protocol) bool {
	return slices.ContainsFunc(table.Listeners, func(l routing.Listener) bool { return slices.Contains(protocols, l.Protocol) })
}

// listen names a lent socket by its exact address, which makes nginx take it and bind none.
func (r *renderer) listen(listener routing.Listener, options string) {
	for _, address := range r.addresses[listener.Name] {
		r.add(fmt.Sprintf("listen %s bind%s;", netip.AddrPortFrom(address.Addr().WithZone(""), address.Port()), options))
	}
}

// unmapped declares an address as IPv4 where a dual-stack socket reports it as IPv6.
func unmapped(from, to string) string {
	return fmt.Sprintf(`map $%s $%s { "~^::ffff:(?<%[2]s_4>[0-9.]+)$" $%[2]s_4; default $%[1]s; }`, from, to)
}

// listenerNames declares $listener for the access log.
func (r *renderer) listenerNames(protocols ...routing.Protocol) {
	streams, subject := protocols[0] == routing.TCP, "$server_port"
	if streams {
		subject += "$protocol"
	}
	names := map[string]string{}
	for _, listener := range r.table.Listeners {
		for _, address := range r.addresses[listener.Name] {
			if key := fmt.Sprint(address.Port()); slices.Contains(protocols, listener.Protocol) {
				if streams {
					key += string(listener.Protocol)
				}
				names[key] = listener.Name
			}
		}
	}
	r.add("map " + subject + " $listener {")
	for _, key := range slices.Sorted(maps.Keys(names)) {
		r.add(key + " " + literal(names[key]) + ";")
	}
	r.add("}")
}
