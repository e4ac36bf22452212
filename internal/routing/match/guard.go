package match

import (
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// maxReadingBytes bounds the text that one request can have every expression of a host run over.
const maxReadingBytes = 128 << 10

// Guard protects against path confusion: a backend might take //admin for /admin, whose route the request did not match.
// It returns a route that the path could be read as, and that would keep the client out. admits reports whether a route's
// ranges let the client in. If the request's budget runs out, Guard refuses the request and returns no route.
func (v *VirtualHost) Guard(request *Request, result Result, admits func(route string) bool) (guard *Route, refused bool) {
	if !routing.IsAmbiguous(result.key) {
		return nil, false
	}
	reach := v.reach(request.Host, make([]*hostRoutes, 0, usualDepth))
	if !slices.ContainsFunc(reach.hosts, func(host *hostRoutes) bool { return host.guarded }) {
		return nil, false
	}
	refuses := func(other *Route) bool {
		return other != result.Route && (other.shut || other.ranged && !admits(other.Name) || !result.Route.asksFor(other.logins))
	}
	readings, known := reach.readings(result.key)
	if !known {
		return reach.firstGuard(refuses)
	}
	if result.normalized {
		readings = append(readings, result.key) // The backend gets the path as it came, and may well read it so.
	}
	for _, reading := range readings {
		other, _ := reach.match(request, reading)
		if request.Budget.Exhausted() || other != nil && refuses(other) {
			return other, true
		}
	}
	return nil, false
}

// firstGuard is for a path that could lead to any route that serves its host.
func (r Reach) firstGuard(refuses func(*Route) bool) (guard *Route, found bool) {
	for _, host := range r.hosts {
		for _, route := range host.routes {
			if route.isGuarded() && r.Includes(route.Route) && refuses(route) {
				return route, true
			}
		}
	}
	return nil, false
}

func (r *Route) isGuarded() bool { return r.shut || r.ranged || len(r.logins) > 0 }

func (r *Route) asksFor(logins []login) bool {
	return !slices.ContainsFunc(logins, func(l login) bool { return !slices.Contains(r.logins, l) })
}

// readings lists the other paths that a backend could take a path for. known is false if the path could lead anywhere.
func (r Reach) readings(key string) (readings []string, known bool) {
	readings, known = routing.LooseReadings(key)
	if len(readings) == 0 {
		return nil, known
	}
	readings = append(readings, partialReadings(key)...)
	slices.Sort(readings)
	readings = slices.Compact(readings)
	size := 0
	for _, reading := range readings {
		size += len(reading)
	}
	hasPatterns := slices.ContainsFunc(r.hosts, func(host *hostRoutes) bool { return len(host.patterns)+len(host.wholeRegex) > 0 })
	return readings, size <= maxReadingBytes || !hasPatterns
}

// partialReadings are those of backends that forgive only some things. A pattern such as
// /users/[^/]+/keys can match one of these, and neither the path nor its loosest reading.
func partialReadings(key string) []string {
	readings := []string{key}
	for _, forgive := range [...]func(string) string{
		routing.WithoutParameters,
		func(path string) string { return strings.ReplaceAll(path, "%2F", "/") },
		func(path string) string { return strings.ReplaceAll(path, `\`, "/") },
		routing.WithoutParameters,
		routing.MergeSlashes,
	} {
		for _, reading := range readings {
			if next := forgive(reading); !slices.Contains(readings, next) {
				readings = append(readings, next)
			}
		}
	}
	return readings[1:]
}
