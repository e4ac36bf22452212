// Package gate finds a request's route, and the other routes whose access rules its path must pass.
// It does no I/O, so that the proxy and its predictions decide alike.
package gate

import (
	"crypto/sha256"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/shard"
)

// Gate is safe for concurrent use.
type Gate struct {
	matcher *routing.Matcher
	rules   shard.Map[*rule]
	// guarded are the rules that are shut or have ranges, in the order of their names.
	guarded []*rule
	// logins and hostless have, for each login of a host, a rule that asks for it.
	logins   routing.Hosts[[]*rule]
	hostless *[]*rule
	// patterns counts the rules that are found by trying them.
	patterns     int
	ingressNginx bool
}

type rule struct {
	name   string
	logins []login
	// shut is also true of a route that was closed for an access rule that could not be read.
	shut, ranged, isPattern, rewrites, replacesPrefix bool
}

// login is the digest of a filter that asks who the client is. Who passes one passes its equal on another route.
type login [sha256.Size]byte

// New takes the table's matcher. Closed reports whether a route's filters are unusable.
func New(table *routing.Table, matcher *routing.Matcher, closed func(route string) bool) *Gate {
	return new(Gate).With(routing.GroupsOf(table.Routes), nil, matcher, table.IngressNginx, closed)
}

// With returns a gate in which some groups have other routes. Left names the routes that have left a group.
func (g *Gate) With(changed routing.Groups, left []string, matcher *routing.Matcher, ingressNginx bool, closed func(route string) bool) *Gate {
	next := &Gate{
		matcher: matcher, rules: g.rules.Fork(), guarded: g.guarded, logins: g.logins.Fork(), hostless: g.hostless,
		patterns: g.patterns, ingressNginx: ingressNginx,
	}
	// guards has the changes to guarded, with nil for a rule that leaves it.
	guards := map[string]*rule{}
	drop := func(name string) {
		if r := next.rules.Get(name); r != nil {
			next.rules.Delete(name)
			if r.isPattern {
				next.patterns--
			}
			if r.shut || r.ranged {
				guards[name] = nil
			}
		}
	}
	for _, name := range left {
		drop(name)
	}
	for group, routes := range changed {
		if group.VirtualHost != "" {
			continue
		}
		var asking []*rule
		for _, route := range routes {
			drop(route.Name)
			r := newRule(route, closed(route.Name))
			if next.rules.Set(r.name, r); r.isPattern {
				next.patterns++
			}
			if r.shut || r.ranged {
				guards[r.name] = r
			}
			if len(r.logins) > 0 && !slices.ContainsFunc(asking, func(other *rule) bool { return other.asksFor(r.logins) }) {
				asking = append(asking, r)
			}
		}
		next.setLogins(group.Host, asking)
	}
	if len(guards) > 0 {
		next.guarded = amended(g.guarded, guards)
	}
	return next
}

func newRule(route routing.Named, closed bool) *rule {
	r := &rule{name: route.Name, isPattern: route.Path.Type == routing.PathRegex || route.Path.Type == routing.PathBegins}
	var redirects bool
	for _, f := range route.Filters {
		r.rewrites, r.replacesPrefix = r.rewrites || f.Rewrite != nil, r.replacesPrefix || f.ReplacePrefix != nil
		r.ranged = r.ranged || f.SourceRanges != nil || f.DenyRanges != nil
		redirects = redirects || f.Redirect != nil && f.Redirect.OnlyPath == "" // Such a route needs no backend.
		if f.Authentication != nil || f.ClientCertificate != nil {
			text, _ := json.Marshal(f) // It crosses the feed in this form.
			r.logins = append(r.logins, sha256.Sum256(text))
		}
	}
	r.shut = closed || len(route.Backends) == 0 && !redirects
	return r
}

func (g *Gate) setLogins(host string, asking []*rule) {
	var rules *[]*rule
	if len(asking) > 0 {
		rules = &asking
	}
	if host == "" {
		g.hostless = rules
	} else {
		g.logins.Set(host, rules)
	}
}

// amended merges changes into a copy of a sorted list.
func amended(sorted []*rule, changes map[string]*rule) []*rule {
	merged := make([]*rule, 0, len(sorted)+len(changes))
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		i, found := slices.BinarySearchFunc(sorted, name, func(r *rule, name string) int { return strings.Compare(r.name, name) })
		if merged, sorted = append(merged, sorted[:i]...), sorted[i:]; found {
			sorted = sorted[1:]
		}
		if r := changes[name]; r != nil {
			merged = append(merged, r)
		}
	}
	return append(merged, sorted...)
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
	if r, key := g.rules.Get(m.Route), routing.PathKey(path); !r.replacesPrefix && (!r.rewrites || !routing.HidesDots(key)) {
		m.Path, m.key, m.tidied = path, key, true
	}
	return m, true
}

// Guard names another route that would keep the client out, and that a backend might take the path for, as it
// might //admin for /admin. Admits reports whether a route's ranges let the client in.
func (g *Gate) Guard(m Match, admits func(route string) bool) (route string, found bool) {
	if len(g.guarded) == 0 && g.logins.Len() == 0 && g.hostless == nil {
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
			if r := g.rules.Get(name); r.shut || !admits(name) || !g.rules.Get(m.Route).asksFor(r.logins) {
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
			if !g.rules.Get(m.Route).asksFor(r.logins) {
				return r.name, true
			}
		}
	}
	return "", false
}

func (r *rule) asksFor(logins []login) bool {
	return !slices.ContainsFunc(logins, func(l login) bool { return !slices.Contains(r.logins, l) })
}
