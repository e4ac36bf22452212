package gce

import (
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/api/compute/v1"
)

type probe struct {
	passed bool
	at     time.Time
}

// healthy probes when it is asked, if the last result is too old. Time runs a hundred times as fast, and one result decides.
func (t *traffic) healthy(service *compute.BackendService, address string) bool {
	if len(service.HealthChecks) == 0 {
		return false
	}
	key := service.HealthChecks[0] + " " + address
	t.mu.Lock()
	check, last := t.checks[service.HealthChecks[0]], t.probes[key]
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

// healths has an endpoint's state in each service that uses its group.
func (t *traffic) healths(group string, member endpoint) (states []Resource) {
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
		if t.healthy(service, member.address()) {
			state = "HEALTHY"
		}
		states = append(states, Resource{"healthState": state, "backendService": Resource{"backendService": service.SelfLink}})
	}
	return states
}
