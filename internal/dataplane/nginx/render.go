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

// This file is the entry point of rendering. The render_*.go files each add one part of nginx.conf; start with
// render_http.go and render_route.go.

// Paths are relative to the instance's folder.
const (
	configFile   = "nginx.conf"
	resolverFile = "resolver.conf"
	statusSocket = "status.sock"
)

// input is everything that a configuration is rendered from.
type input struct {
	table    *routing.Table
	settings Settings
	// addresses holds the addresses of each listener's sockets, by listener name.
	addresses map[string][]netip.AddrPort
	// streamModule is the file to load, if the module is not built in.
	streamModule string
	// runsAsRoot is true if Berth itself runs as root. nginx would then switch its workers to another user by default.
	runsAsRoot bool
	// retiring makes nginx close each client connection after its next response, in preparation for a drain.
	retiring bool
	// rejected names the routes whose lines nginx refused to load in an earlier attempt. They are rendered as closed
	// routes.
	rejected map[string]bool
	// seeded names the upstreams whose endpoints are also written into the file. nginx uses those endpoints until it
	// has resolved the upstream.
	seeded map[string]bool
}

// config is a rendered table. Endpoints and certificates are kept out of its text, so the text changes only when nginx
// must reload.
type config struct {
	lines
	workers   int
	upstreams map[string][]routing.Endpoint
	// files holds the backends' CAs and client certificates, and the password files, by file name.
	files map[string][]byte
	// certificates holds the key pair for each certificate file that the text names.
	certificates map[string]routing.Certificate
	// closed has the cause for each route that cannot be served.
	closed map[string]error
}

func (c *config) String() string { return strings.Join(c.text, "\n") + "\n" }

// renderer holds the state of one call of render.
type renderer struct {
	input
	*config
	// declared holds the declarations of the upstreams and rate limit zones that the HTTP routes use.
	declared     lines
	capabilities capability.Provider
	// These two pools collect the routes' map blocks and location blocks, in that order.
	variables, locations textPool
	// zones has the names of the declared rate limit zones.
	zones  map[string]bool
	router *match.Router
}

// render turns a route table into an nginx configuration. It does no I/O.
func render(in input) *config {
	r := &renderer{input: in, zones: map[string]bool{}, config: &config{
		workers: in.settings.Workers, upstreams: map[string][]routing.Endpoint{}, files: map[string][]byte{},
		certificates: map[string]routing.Certificate{}, closed: map[string]error{},
	}}
	r.capabilities, _ = capability.Named("nginx")
	r.router = match.Compile(in.table)
	// Workers share a UDP socket, and each would keep its own session for the same client. So UDP allows only one
	// worker.
	if hasListener(in.table, routing.UDP) {
		r.workers = 1
	}
	streams := hasListener(in.table, routing.TCP, routing.UDP)
	if streams && in.streamModule != "" {
		r.add("load_module " + quote(in.streamModule) + ";")
	}
	if in.runsAsRoot {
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
	r.addHTTPBlock()
	if streams {
		r.addStreamBlock()
	}
	return r.config
}

// hasListener reports whether the table has a listener with one of the protocols.
func hasListener(table *routing.Table, protocols ...routing.Protocol) bool {
	return slices.ContainsFunc(table.Listeners, func(l routing.Listener) bool { return slices.Contains(protocols, l.Protocol) })
}

// addListen adds a listen directive for each of a listener's sockets. Given the exact address of an inherited socket,
// nginx uses that socket and binds no new one.
func (r *renderer) addListen(listener routing.Listener, options string) {
	for _, address := range r.addresses[listener.Name] {
		r.add(fmt.Sprintf("listen %s bind%s;", netip.AddrPortFrom(address.Addr().WithZone(""), address.Port()), options))
	}
}

// unmapIPv4 declares the variable "to" as a copy of "from", with an IPv4-mapped IPv6 address turned into plain IPv4.
func unmapIPv4(from, to string) string {
	return fmt.Sprintf(`map $%s $%s { "~^::ffff:(?<%[2]s_4>[0-9.]+)$" $%[2]s_4; default $%[1]s; }`, from, to)
}

// declareListenerNames declares $listener, the listener's name for the access log. The caller passes either HTTP and
// HTTPS, or TCP and UDP, in that order.
func (r *renderer) declareListenerNames(protocols ...routing.Protocol) {
	streams := protocols[0] == routing.TCP
	// The map's key is the port. In the stream block it includes the protocol, since TCP and UDP can share a port
	// number.
	subject := "$server_port"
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
