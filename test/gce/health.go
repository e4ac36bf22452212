package gce

import (
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/api/compute/v1"
)

// probe is the cached result of a health check of one endpoint.
type probe struct {
	passed bool
	at     time.Time
}

// isHealthy reports whether an endpoint passes its service's health check. It probes on demand, and caches the result
// for a hundredth of the check's interval. The check's thresholds are ignored: one result decides.
func (t *traffic) isHealthy(service *compute.BackendService, address string) bool {
	if len(service.HealthChecks) == 0 {
		return false
	}
	key := service.HealthChecks[0] + " " + address
	t.mu.Lock()
	check := t.checks[service.HealthChecks[0]]
	last := t.probes[key]
	t.mu.Unlock()
	if check == nil || time.Since(last.at) < time.Duration(check.CheckIntervalSec)*time.Second/100 {
		return last.passed
	}
	passed := passes(check, address)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.probes[key] = probe{passed, time.Now()}
	return passed
}

// passes runs a health check against an address once, and reports whether it succeeded.
func passes(check *compute.HealthCheck, address string) bool {
	if !strings.HasPrefix(address, "127.") { // No packet leaves loopback, whatever was programmed.
		return false
	}
	timeout := time.Duration(check.TimeoutSec) * time.Second
	if check.HttpHealthCheck == nil {
		conn, err := net.DialTimeout("tcp4", address, timeout)
		return err == nil && conn.Close() == nil
	}
	client := http.Client{
		Timeout: timeout, Transport: &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	answer, err := client.Get("http://" + address + check.HttpHealthCheck.RequestPath)
	if err != nil {
		return false
	}
	defer answer.Body.Close()
	return answer.StatusCode == http.StatusOK
}

// healthStates returns an endpoint's health in each backend service that uses its group.
func (t *traffic) healthStates(group string, member endpoint) (states []Resource) {
	var users []*compute.BackendService
	t.mu.Lock()
	for _, service := range t.services {
		if slices.ContainsFunc(service.Backends, func(backend *compute.Backend) bool { return backend.Group == group }) {
			users = append(users, service)
		}
	}
	t.mu.Unlock()
	for _, service := range users {
		state := "UNHEALTHY"
		if t.isHealthy(service, member.address()) {
			state = "HEALTHY"
		}
		states = append(states, Resource{"healthState": state, "backendService": Resource{"backendService": service.SelfLink}})
	}
	return states
}
