// Package nginx serves a route table with unmodified nginx, 1.31 or later. Package stock hands its Driver to the
// supervisor.
//
// Start in driver.go, which starts and reloads nginx. The other files are:
//   - render.go and render_*.go, which turn a table into nginx.conf, with the quoting in text.go;
//   - resolver.go and files.go, which change endpoints and certificates without a reload;
//   - traffic.go, which counts each route's requests from a log that is always on;
//   - workers.go and liveness.go, which track nginx's worker processes through its log.
//
// Terms:
//   - The maps are nginx's map, geo and split_clients blocks, each of which computes one variable. They choose a
//     request's route and backend. A location then serves the chosen backend; see render_route.go.
//   - An upstream is nginx's list of one backend's endpoints.
//   - A generation is the set of worker processes that nginx starts for one configuration. Each reload starts a new
//     one.
//   - The resolver is Berth's DNS server on loopback, from which the workers get their endpoints.
//   - A rejected route is one whose lines nginx refused to load. It is then rendered as a closed route.
//   - To retire is to close each client connection after its next response, in preparation for a drain.
//   - A word is one argument of an nginx directive, with its quotes.
//   - A virtual host is a Gateway listener with its routes. Ingress routes belong to no virtual host.
//   - A pattern is a route's path that is a regular expression or a string prefix, as ingress-nginx's annotations
//     allow.
//   - A lenient backend normalises paths further than Berth does. For example, it reads %2F as a slash, or drops ";x".
//   - A hidden dot segment is a "." or ".." that only a lenient backend sees, as in /a/..;/b or /a%2F../b.
package nginx

import (
	"cmp"
	"fmt"
	"runtime"
)

// Settings tune nginx. A zero field takes its default.
type Settings struct {
	// Workers defaults to GOMAXPROCS. With a UDP listener there is always one.
	Workers int `json:"workers,omitempty"`
	// WorkerConnections limits each worker's connections, to clients and backends together.
	WorkerConnections int `json:"workerConnections,omitempty"`
	// ProxyBufferKiB is the size of each response's buffer. The response's headers must fit in it.
	ProxyBufferKiB int `json:"proxyBufferKiB,omitempty"`
	// KeepAliveSeconds is how long a client's connection may be idle.
	KeepAliveSeconds int `json:"keepAliveSeconds,omitempty"`
}

func (s Settings) withDefaults() (Settings, error) {
	if min(s.Workers, s.WorkerConnections, s.ProxyBufferKiB, s.KeepAliveSeconds) < 0 {
		return s, fmt.Errorf("a setting of nginx is negative in %+v; leave it out for the default", s)
	}
	return Settings{
		Workers:           cmp.Or(s.Workers, runtime.GOMAXPROCS(0)),
		WorkerConnections: cmp.Or(s.WorkerConnections, 2048),
		ProxyBufferKiB:    cmp.Or(s.ProxyBufferKiB, 16),
		KeepAliveSeconds:  cmp.Or(s.KeepAliveSeconds, 75),
	}, nil
}
