// Package nginx serves a route table with unmodified nginx, 1.31 or later. Package stock hands its Driver to the
// supervisor.
//
// Start in driver.go, which starts and reloads nginx. The other files are:
//   - render.go and render_*.go, which turn a table into nginx.conf, with the quoting in text.go;
//   - resolver.go and files.go, which change endpoints and certificates without a reload;
//   - workers.go and liveness.go, which track nginx's worker processes through its log.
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
