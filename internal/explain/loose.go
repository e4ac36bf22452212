package explain

import (
	"reflect"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/proxy/filter"
	"github.com/berth-lb/berth/internal/routing"
)

// looseGuard finds a rule that would keep the client out, and whose path a backend might take the request's for, as //admin for /admin.
func looseGuard(table *routing.Table, matcher *routing.Matcher, matched string, request Request) *routing.Route {
	received, _ := request.received() // ParseRequest has checked it.
	key, winner := routing.PathKey(received.Path), table.Routes[matched]
	if rewrites(winner) {
		key = request.path()
	}
	readings, known := routing.LooseReadings(key)
	names := routeNames(table)
	if len(readings) > 0 && slices.ContainsFunc(names, func(name string) bool { return isPattern(table.Routes[name]) }) {
		readings = append(readings, partialReadings(key)...)
	}
	var read []string
	for _, reading := range append(readings, key) {
		if name, ok := matcher.Match(request.Authority, reading); ok {
			read = append(read, name)
		}
	}
	if known {
		names = read
	}
	for _, name := range names {
		route := table.Routes[name]
		onHost := route.Host == "" || covers(route.Host, request.host())
		if name != matched && (isShut(route) || !admits(route, request) || onHost && hasOtherLogin(route, winner)) {
			return &route
		}
	}
	return nil
}

func rewrites(route routing.Route) bool {
	return slices.ContainsFunc(route.Filters, func(f routing.Filter) bool { return f.Rewrite != nil || f.ReplacePrefix != nil })
}

func isShut(route routing.Route) bool {
	_, err := filter.Compile(route)
	redirects := slices.ContainsFunc(route.Filters, func(f routing.Filter) bool { return f.Redirect != nil && f.Redirect.OnlyPath == "" })
	return err != nil || len(route.Backends) == 0 && !redirects
}

func hasOtherLogin(route, winner routing.Route) bool {
	return slices.ContainsFunc(route.Filters, func(login routing.Filter) bool {
		return (login.Authentication != nil || login.ClientCertificate != nil) &&
			!slices.ContainsFunc(winner.Filters, func(own routing.Filter) bool { return reflect.DeepEqual(own, login) })
	})
}

// partialReadings are those of backends that forgive only some things, which a pattern can tell apart.
func partialReadings(key string) []string {
	withoutParameters := func(path string) string {
		segments := strings.Split(path, "/")
		for i := range segments {
			segments[i], _, _ = strings.Cut(segments[i], ";")
		}
		return strings.Join(segments, "/")
	}
	merged := func(path string) string {
		for strings.Contains(path, "//") {
			path = strings.ReplaceAll(path, "//", "/")
		}
		return path
	}
	readings := []string{key}
	for _, forgive := range []func(string) string{
		withoutParameters, strings.NewReplacer("%2F", "/").Replace, strings.NewReplacer(`\`, "/").Replace, withoutParameters, merged,
	} {
		for _, reading := range readings {
			if next := forgive(reading); !slices.Contains(readings, next) {
				readings = append(readings, next)
			}
		}
	}
	return readings
}
