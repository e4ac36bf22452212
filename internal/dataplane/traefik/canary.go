package traefik

import "github.com/berth-lb/berth/internal/routing"

// side is where a router sends the requests of a route with a canary. With none, the weight decides.
type side string

const (
	toCanary side = "-canary"
	toUsual  side = "-usual"
)

// canaryOf is nil unless the route is open and its canary has endpoints.
func (r *renderer) canaryOf(route routing.Route) *routing.Canary {
	for _, filter := range route.Filters {
		if filter.Canary != nil && len(route.Backends) > 0 && len(addresses(r.table.Backends[filter.Canary.Backend])) > 0 {
			return filter.Canary
		}
	}
	return nil
}

// sides splits kinds of request by what their header and cookie say. The route was checked, so the header's name is plain.
func sides(kinds []request, canary *routing.Canary) []request {
	type word struct {
		rule, name string
		side       side
	}
	var words []word
	header := func(value string) string { return "HeaderRegexp(`" + canary.Header + "`, `^" + literal(value) + "$`)" }
	cookie := func(value string) string {
		return "HeaderRegexp(`Cookie`, `(?:^|;) *" + literal(canary.Cookie) + "=" + value + " *(?:;|$)`)"
	}
	if canary.Header != "" && canary.HeaderValue != "" {
		words = append(words, word{header(canary.HeaderValue), "-header", toCanary})
	} else if canary.Header != "" {
		words = append(words, word{header("always"), "-header", toCanary}, word{header("never"), "-header", toUsual})
	}
	if canary.Cookie != "" {
		words = append(words, word{cookie("always"), "-cookie", toCanary}, word{cookie("never"), "-cookie", toUsual})
	}
	var split []request
	for _, kind := range kinds {
		for _, each := range words {
			said := kind
			said.rule, said.suffix, said.side = all(kind.rule, each.rule), kind.suffix+each.name+string(each.side), each.side
			split, kind.rule = append(split, said), all(kind.rule, "!"+each.rule)
		}
		split = append(split, kind)
	}
	return split
}

// withCanary names the service for one side.
func (r *renderer) withCanary(usual string, route routing.Route, canary *routing.Canary, kind request) string {
	other := r.webBackend(canary.Backend, route.IdleTimeout, kind.upgrade)
	switch {
	case kind.side == toCanary:
		return other
	case kind.side == toUsual || canary.Total == 0:
		return usual
	}
	weight := min(canary.Weight, canary.Total)
	shares := []routing.WeightedBackend{{Name: usual, Weight: canary.Total - weight}, {Name: other, Weight: weight}}
	return split(r.out.HTTP.Services, shares, func(service string) string { return service })
}
