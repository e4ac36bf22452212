// Package traefik serves a route table with unmodified Traefik 3.7. Package stock hands its Driver to the supervisor.
//
// Start in driver.go, which starts Traefik, and instance.go, which updates and stops it. static.go renders what Traefik
// reads once at its start. render.go renders the routes, with the matching in match.go and rule.go. Rendering does no
// I/O. traffic.go counts each route's requests.
//
// Traefik's own terms:
//   - An entry point is one listening socket.
//   - A router sends the requests that match its rule, such as Host(`a`) && Path(`/b`), through middlewares to a
//     service. Of the matching routers, the one with the highest priority wins.
//   - A middleware is Traefik's filter. A service is its backend, or a weighted mix of services, and not a Kubernetes
//     Service.
//   - The static configuration is read once, at the start. The dynamic configuration has the routers, and can be
//     replaced.
//
// This package's terms:
//   - A decision says which route serves one host and path. Its rank orders it among the others; see match.go.
//   - A receipt is a marker in each dynamic configuration, which Traefik logs once it serves that configuration.
//   - A relayed request is one that a trusted proxy forwarded. Any other request is direct.
//   - To retire is to close each client connection after its next response, in preparation for a drain.
//   - A virtual host is a Gateway listener with its routes. Ingress routes belong to no virtual host.
//   - A pattern is a route's path that is a regular expression or a string prefix, as ingress-nginx's annotations
//     allow.
//   - A protected route has an access rule, or is closed.
//   - A lenient backend normalises paths further than Berth does. For example, it reads %2F as a slash, or drops ";x".
//   - A hidden dot segment is a "." or ".." that only a lenient backend sees, as in /a/..;/b or /a%2F../b.
package traefik

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
)

// Settings tune Traefik. Each zero value is the default.
type Settings struct {
	// DashboardPort serves Traefik's dashboard on 127.0.0.1. Zero is off.
	DashboardPort int `json:"dashboardPort,omitempty"`
	// IdleConnectionsPerEndpoint is how many unused connections are kept to each endpoint. The default is 200.
	IdleConnectionsPerEndpoint int `json:"idleConnectionsPerEndpoint,omitempty"`
	// KeepAliveSeconds is how long a client's connection may be idle between requests. The default is 75.
	KeepAliveSeconds int `json:"keepAliveSeconds,omitempty"`
	// LogLevel is debug, info, warn or error, in upper or lower case. The default is error.
	LogLevel string `json:"logLevel,omitempty"`
}

func (s Settings) withDefaults() Settings {
	s.IdleConnectionsPerEndpoint = cmp.Or(s.IdleConnectionsPerEndpoint, 200)
	s.KeepAliveSeconds = cmp.Or(s.KeepAliveSeconds, 75)
	s.LogLevel = cmp.Or(strings.ToLower(s.LogLevel), "error")
	return s
}

func (s Settings) check() error {
	switch {
	case s.DashboardPort < 0 || s.DashboardPort > math.MaxUint16:
		return fmt.Errorf("traefik.dashboardPort %d is not a port; use 1 to 65535, or 0 for no dashboard", s.DashboardPort)
	case s.IdleConnectionsPerEndpoint < 0:
		return fmt.Errorf("traefik.idleConnectionsPerEndpoint %d is negative; use 1 or more, or 0 for the default", s.IdleConnectionsPerEndpoint)
	case s.KeepAliveSeconds < 0 || s.KeepAliveSeconds > math.MaxInt32:
		return fmt.Errorf("traefik.keepAliveSeconds %d is out of range; use 1 to %d, or 0 for the default", s.KeepAliveSeconds, math.MaxInt32)
	case !slices.Contains([]string{"debug", "info", "warn", "error"}, s.LogLevel):
		return fmt.Errorf("traefik.logLevel %.32q is unknown; use debug, info, warn or error", s.LogLevel)
	}
	return nil
}
