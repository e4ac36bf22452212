// Package nginx serves a route table with stock nginx, 1.31 or later.
package nginx

import (
	"cmp"
	"fmt"
	"runtime"
)

// Settings tune nginx. Zero is the default.
type Settings struct {
	// Workers defaults to GOMAXPROCS. With a UDP listener there is always one.
	Workers int `json:"workers,omitempty"`
	// WorkerConnections counts those to clients and to backends.
	WorkerConnections int `json:"workerConnections,omitempty"`
	// ProxyBufferKiB is each response's buffer, which its head must fit.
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
