// Package traefik serves a route table with unmodified Traefik 3.7. Package stock hands its Driver to the supervisor.
//
// Start in driver.go, which starts Traefik, and instance.go, which updates and stops it. static.go renders what Traefik
// reads once at its start. render.go renders the routes, with the matching in match.go and rule.go. Rendering does no
// I/O.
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
