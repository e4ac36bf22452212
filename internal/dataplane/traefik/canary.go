package traefik

import "github.com/berth-lb/berth/internal/routing"

// This file renders canaries. A canary is a second backend that gets a part of a route's requests, chosen by a header,
// a cookie or a weight. "Usual" means the route's own backends.

// side says whether a router sends its requests to the canary or to the usual backends. If it is empty, the canary's
// weight decides. The value also ends the router's name.
type side string

const (
	toCanary side = "-canary"
	toUsual  side = "-usual"
)

// canaryOf returns a route's canary. It returns nil if the route has no backend, or the canary has no endpoints.
func (r *renderer) canaryOf(route routing.Route) *routing.Canary {
	for _, filter := range route.Filters {
		if filter.Canary != nil && len(route.Backends) > 0 && len(endpointAddresses(r.table.Backends[filter.Canary.Backend])) > 0 {
			return filter.Canary
		}
	}
	return nil
}

// splitByCanary divides each kind of request by the canary's header and cookie. The route's check has already shown
// that the header's name is safe in a rule.
func splitByCanary(kinds []requestKind, canary *routing.Canary) []requestKind {
	type override struct {
		rule, name string
		side       side
	}
	var overrides []override
	header := func(value string) string { return "HeaderRegexp(`" + canary.Header + "`, `^" + literal(value) + "$`)" }
	cookie := func(value string) string {
		return "HeaderRegexp(`Cookie`, `(?:^|;) *" + literal(canary.Cookie) + "=" + value + " *(?:;|$)`)"
	}
	if canary.Header != "" && canary.HeaderValue != "" {
		overrides = append(overrides, override{header(canary.HeaderValue), "-header", toCanary})
	} else if canary.Header != "" {
		overrides = append(overrides, override{header("always"), "-header", toCanary}, override{header("never"), "-header", toUsual})
	}
	if canary.Cookie != "" {
		overrides = append(overrides, override{cookie("always"), "-cookie", toCanary}, override{cookie("never"), "-cookie", toUsual})
	}
	var split []requestKind
	for _, kind := range kinds {
		for _, each := range overrides {
			matched := kind
			matched.rule = allOf(kind.rule, each.rule)
			matched.suffix = kind.suffix + each.name + string(each.side)
			matched.side = each.side
			split = append(split, matched)
			// Later kinds exclude this override's requests, so the header wins over the cookie, and both win over the
			// weight.
			kind.rule = allOf(kind.rule, "!"+each.rule)
		}
		split = append(split, kind)
	}
	return split
}

// withCanary returns the name of the service for one kind of request: the canary, the usual service, or a weighted mix.
func (r *renderer) withCanary(usual string, route routing.Route, canary *routing.Canary, kind requestKind) string {
	canaryService := r.httpBackend(canary.Backend, route.IdleTimeout, kind.upgrade)
	switch {
	case kind.side == toCanary:
		return canaryService
	case kind.side == toUsual || canary.Total == 0:
		return usual
	}
	weight := min(canary.Weight, canary.Total)
	shares := []routing.WeightedBackend{{Name: usual, Weight: canary.Total - weight}, {Name: canaryService, Weight: weight}}
	return split(r.out.HTTP.Services, shares, func(service string) string { return service })
}
