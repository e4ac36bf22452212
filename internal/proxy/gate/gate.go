// Package gate finds a request's route, and the other routes whose access rules its path must pass.
// It does no I/O, so that the proxy and its predictions decide alike.
package gate

import (
	"crypto/sha256"
	"encoding/json"
	"maps"
	"slices"

	"github.com/berth-lb/berth/internal/routing"
)

// Gate is safe for concurrent use.
type Gate struct {
	matcher *routing.Matcher
	rules   map[string]*rule
	// guarded are the rules that are shut or have ranges.
	guarded []*rule
	// logins and hostless have, for each login of a host, a rule that asks for it.
	logins                               routing.Hosts[[]*rule]
	hostless                             *[]*rule
	hasLogins, hasPatterns, ingressNginx bool
}

type rule struct {
	name   string
	logins []login
	// shut is also true of a route that was closed for an access rule that could not be read.
	shut, rewrites, replacesPrefix bool
}

// login is the digest of a filter that asks who the client is. Who passes one passes its equal on another route.
type login [sha256.Size]byte

// New takes the table's matcher. Closed reports whether a route's filters are unusable.
func New(table *routing.Table, matcher *routing.Matcher, closed func(route string) bool) *Gate {
	g := &Gate{matcher: matcher, rules: make(map[string]*rule, len(table.Routes)), ingressNginx: table.IngressNginx}
	byHost := map[string][]*rule{}
	for _, name := range slices.Sorted(maps.Keys(table.Routes)) {
		spec, r := table.Routes[name], &rule{name: name}
		if spec.VirtualHost != "" {
			continue
		}
		var ranged, redirects bool
		for _, f := range spec.Filters {
			r.rewrites, r.replacesPrefix = r.rewrites || f.Rewrite != nil, r.replacesPrefix || f.ReplacePrefix != nil
			ranged = ranged || f.SourceRanges != nil || f.DenyRanges != nil
			redirects = redirects || f.Redirect != nil && f.Redirect.OnlyPath == "" // Such a route needs no backend.
			if f.Authentication != nil || f.ClientCertificate != nil {
				text, _ := json.Marshal(f) // It crosses the feed in this form.
				r.logins = append(r.logins, sha256.Sum256(text))
			}
		}
		r.shut = closed(name) || len(spec.Backends) == 0 && !redirects
		if g.rules[name] = r; ranged || r.shut {
			g.guarded = append(g.guarded, r)
		}
		if len(r.logins) > 0 && !slices.ContainsFunc(byHost[spec.Host], func(other *rule) bool { return other.asksFor(r.logins) }) {
			byHost[spec.Host], g.hasLogins = append(byHost[spec.Host], r), true
		}
		g.hasPatterns = g.hasPatterns || spec.Path.Type == routing.PathRegex || spec.Path.Type == routing.PathBegins
	}
	for host, rules := range byHost {
		if host == "" {
			g.hostless = &rules
		} else {
			g.logins.Set(host, &rules)
		}
	}
	return g
}

// Match is a request that has a route.
type Match struct {
	Route string
	// Path is escaped, and is what the route's filters get.
	Path string
	// key is the routing.PathKey of Path. tidied means that the route was found by another.
	host, key string
	tidied    bool
}

// Match takes a Host header and an escaped path.
func (g *Gate) Match(host, path string) (m Match, ok bool) {
	matched := path
	if g.ingressNginx {
		matched = Tidied(path)
	}
	m = Match{Path: matched, host: host, key: routing.PathKey(matched)}
	if m.Route, ok = g.matcher.Match(host, m.key); !ok || matched == path {
		return m, ok
	}
	// Filters that change the path must see what was matched. A Rewrite merges slashes itself.
	if r, key := g.rules[m.Route], routing.PathKey(path); !r.replacesPrefix && (!r.rewrites || !routing.HidesDots(key)) {
		m.Path, m.key, m.tidied = path, key, true
	}
	return m, true
}

// Guard names another route that would keep the client out, and that a backend might take the path for, as it
// might //admin for /admin. Admits reports whether a route's ranges let the client in.
func (g *Gate) Guard(m Match, admits func(route string) bool) (route string, found bool) {
	if len(g.guarded) == 0 && !g.hasLogins {
		return "", false
	}
	readings, known := g.readings(m.key)
	if !known {
		return g.guardAnywhere(m, admits)
	}
	if m.tidied {
		readings = append(readings, m.key) // The backend gets the path as it came, and may well read it so.
	}
	for _, reading := range readings {
		if name, ok := g.matcher.Match(m.host, reading); ok && name != m.Route {
			if r := g.rules[name]; r.shut || !admits(name) || !g.rules[m.Route].asksFor(r.logins) {
				return name, true
			}
		}
	}
	return "", false
}

// guardAnywhere is for a path that could lead to any route.
func (g *Gate) guardAnywhere(m Match, admits func(route string) bool) (route string, found bool) {
	for _, r := range g.guarded {
		if r.name != m.Route && (r.shut || !admits(r.name)) {
			return r.name, true
		}
	}
	exact, wildcard := g.logins.Find(m.host)
	for _, rules := range [...]*[]*rule{exact, wildcard, g.hostless} {
		if rules == nil {
			continue
		}
		for _, r := range *rules {
			if !g.rules[m.Route].asksFor(r.logins) {
				return r.name, true
			}
		}
	}
	return "", false
}

func (r *rule) asksFor(logins []login) bool {
	return !slices.ContainsFunc(logins, func(l login) bool { return !slices.Contains(r.logins, l) })
}
