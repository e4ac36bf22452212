package proxy

import (
	"crypto/sha256"
	"encoding/json"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// match sets the route, or returns the status that refuses the request.
func (x *exchange) match(client netip.Addr) int {
	table, host := x.table, x.request.Host
	if table.passesThrough && x.secure {
		// A browser reuses a connection for every name on its certificate. This makes it open another.
		if _, ok := table.matcher.Passthrough(host); ok {
			return http.StatusMisdirectedRequest
		}
	}
	path := x.request.Path
	if table.ingressNginx {
		path = tidied(path)
	}
	key := routing.PathKey(path)
	name, ok := table.matcher.Match(host, key)
	if !ok {
		return http.StatusNotFound
	}
	if x.route = table.routes[name]; !x.route.filters.Admits(client) {
		return http.StatusForbidden
	}
	if x.suite != 0 && !x.route.site.takes(x.suite) {
		return http.StatusMisdirectedRequest // The handshake was for another host.
	}
	if path != x.request.Path && (x.route.replacesPrefix || x.route.rewrites && routing.HidesDots(routing.PathKey(x.request.Path))) {
		x.request.Path = path // These must see what was matched. A Rewrite merges slashes itself.
	}
	if len(table.guarded) == 0 && !table.hasLogins {
		return 0
	}
	if path != x.request.Path {
		// The backend gets the path as it came, and may well read it so.
		key = routing.PathKey(x.request.Path)
		if table.refusesAt(host, key, x.route, client) {
			return http.StatusForbidden
		}
	}
	if table.refusesLoosely(host, key, x.route, client) {
		return http.StatusForbidden
	}
	return 0
}

// tidied is an escaped path as nginx matches it.
func tidied(path string) string {
	if !strings.Contains(path, "//") && !strings.Contains(path, "%2") {
		return path
	}
	return routing.ResolveDots(merged(strings.ReplaceAll(strings.ReplaceAll(path, "%2F", "/"), "%2f", "/")))
}

func merged(path string) string {
	for strings.Contains(path, "//") {
		path = strings.ReplaceAll(path, "//", "/")
	}
	return path
}

// refusesLoosely applies the access rules of the routes that a backend might take the path for, as it might //admin for /admin.
func (s *snapshot) refusesLoosely(host, key string, matched *route, client netip.Addr) bool {
	readings, known := routing.LooseReadings(key)
	if !known {
		exact, wildcard := s.sites.Find(host)
		return slices.ContainsFunc(s.guarded, func(r *route) bool { return r != matched && r.refuses(client) }) ||
			slices.ContainsFunc([]*site{exact, wildcard, s.hostless}, func(at *site) bool { return at != nil && !matched.asksFor(at.logins) })
	}
	if len(readings) > 0 && s.hasPatterns {
		readings = append(readings, partialReadings(key)...)
	}
	return slices.ContainsFunc(readings, func(reading string) bool { return s.refusesAt(host, reading, matched, client) })
}

// refusesAt reports whether the route for a path would keep out a client whom the matched route lets in.
func (s *snapshot) refusesAt(host, key string, matched *route, client netip.Addr) bool {
	name, ok := s.matcher.Match(host, key)
	if !ok {
		return false
	}
	r := s.routes[name]
	return r != matched && (r.refuses(client) || !matched.asksFor(r.logins))
}

// partialReadings are those of backends that forgive only some things. A pattern such as
// /users/[^/]+/keys can match one of these, and neither the path nor its loosest reading.
func partialReadings(key string) []string {
	readings := []string{key}
	for _, forgive := range [...]func(string) string{
		withoutParameters,
		func(path string) string { return strings.ReplaceAll(path, "%2F", "/") },
		func(path string) string { return strings.ReplaceAll(path, `\`, "/") },
		withoutParameters,
		merged,
	} {
		for _, reading := range readings {
			if next := forgive(reading); !slices.Contains(readings, next) {
				readings = append(readings, next)
			}
		}
	}
	return readings[1:]
}

func withoutParameters(path string) string {
	if !strings.Contains(path, ";") {
		return path
	}
	segments := strings.Split(path, "/")
	for i, segment := range segments {
		segments[i], _, _ = strings.Cut(segment, ";")
	}
	return strings.Join(segments, "/")
}

// login is the digest of a filter that asks who the client is. Who passes one passes its equal on another route.
type login [sha256.Size]byte

func loginsOf(spec routing.Route) (logins []login) {
	for _, f := range spec.Filters {
		if f.Authentication != nil || f.ClientCertificate != nil {
			text, _ := json.Marshal(f) // It crosses the feed in this form.
			logins = append(logins, sha256.Sum256(text))
		}
	}
	return logins
}

func (r *route) asksFor(logins []login) bool {
	return !slices.ContainsFunc(logins, func(l login) bool { return !slices.Contains(r.logins, l) })
}

// isShut is also true of a route that was closed for an access rule that could not be read.
func (r *route) isShut() bool { return r.closed != nil || len(r.shares) == 0 && !r.redirects }

func (r *route) refuses(client netip.Addr) bool { return r.isShut() || !r.filters.Admits(client) }
