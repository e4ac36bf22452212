package routehealth

import (
	"math"

	"github.com/berth-lb/berth/internal/routing"
)

// Share is a backend with its part of a route's requests.
type Share struct {
	// Backend is empty for an invalid backendRef, whose requests get an error.
	Backend string
	Weight  uint32
	// Percent is rounded to two decimal places, but is zero only if no request goes to the backend by chance.
	Percent float64
	// Canary is set if the backend is that of a canary Ingress.
	Canary *routing.Canary
}

// Shares says how a route divides the requests that no header or cookie directs. A route that always redirects has no shares.
func Shares(route routing.Route, table *routing.Table) (shares []Share) {
	if route.AlwaysRedirects() {
		return nil
	}
	var canaries []Share
	remaining := 1.0
	for _, filter := range route.Filters {
		canary := filter.Canary
		if canary == nil {
			continue
		}
		part := 0.0
		// A proxy passes over a canary that has no endpoints.
		if backend := table.Backends[canary.Backend]; len(backend.Endpoints) > 0 || backend.External != nil {
			part = remaining * min(1, float64(canary.Weight)/float64(max(canary.Total, 1)))
		}
		remaining -= part
		canaries = append(canaries, Share{Backend: canary.Backend, Weight: canary.Weight, Percent: percent(part), Canary: canary})
	}

	var total float64
	for _, weighted := range route.Backends {
		total += float64(weighted.Weight)
	}
	for _, weighted := range route.Backends {
		part := remaining * float64(weighted.Weight) / max(total, 1)
		shares = append(shares, Share{Backend: weighted.Name, Weight: weighted.Weight, Percent: percent(part)})
	}
	return append(shares, canaries...)
}

func percent(fraction float64) float64 {
	if fraction <= 0 {
		return 0
	}
	return max(0.01, math.Round(fraction*10000)/100)
}
