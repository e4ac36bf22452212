// Package gate finds a request's route, and the other routes whose access rules its path must pass.
// It does no I/O, so that the proxy and its predictions decide alike.
package gate

import (
	"crypto/sha256"
	"encoding/json"
	"slices"

	"github.com/berth-lb/berth/internal/base/cowmap"
	"github.com/berth-lb/berth/internal/routing"
)

// Gate is safe for concurrent use.
type Gate struct {
	matcher *routing.Matcher
	rules   cowmap.Map[*rule]
	// guarded and hostless have the rules of each host that are shut, or have ranges or a login, in the order of their names.
	guarded  routing.Hosts[[]*rule]
	hostless *[]*rule
	// patterns counts the rules that are found by trying them.
	patterns     int
	ingressNginx bool
}

type rule struct {
	routing.Named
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
		matcher: matcher, rules: g.rules.Fork(), guarded: g.guarded.Fork(), hostless: g.hostless,
		patterns: g.patterns, ingressNginx: ingressNginx,
	}
	for _, name := range left {
		next.drop(name)
	}
	known := logins{}
	for group, routes := range changed {
		if group.VirtualHost != "" {
			continue
		}
		var guarded []*rule
		for _, route := range routes {
			next.drop(route.Name)
			r := newRule(route, closed(route.Name), known)
			next.rules.Set(r.Name, r)
			if r.isPattern {
				next.patterns++
			}
			if r.shut || r.ranged || len(r.logins) > 0 {
				guarded = append(guarded, r)
			}
		}
		next.setGuarded(group.Host, guarded)
	}
	return next
}

func (g *Gate) drop(name string) {
	r := g.rules.Get(name)
	if r == nil {
		return
	}
	g.rules.Delete(name)
	if r.isPattern {
		g.patterns--
	}
}

// logins has the digest of each copy of a filter, so that a password file which many routes share is read once.
type logins map[routing.FilterID]login

func (l logins) of(f routing.Filter) login {
	id := f.ID()
	if _, known := l[id]; !known {
		text, _ := json.Marshal(f) // It crosses the feed in this form.
		l[id] = sha256.Sum256(text)
	}
	return l[id]
}

func newRule(route routing.Named, closed bool, known logins) *rule {
	r := &rule{Named: route, isPattern: route.Path.Type == routing.PathRegex || route.Path.Type == routing.PathBegins}
	for _, f := range route.Filters {
		r.rewrites, r.replacesPrefix = r.rewrites || f.Rewrite != nil, r.replacesPrefix || f.ReplacePrefix != nil
		r.ranged = r.ranged || f.SourceRanges != nil || f.DenyRanges != nil
		if f.Authentication != nil || f.ClientCertificate != nil {
			r.logins = append(r.logins, known.of(f))
		}
	}
	r.shut = closed || route.Shut()
	return r
}

func (g *Gate) setGuarded(host string, guarded []*rule) {
	var rules *[]*rule
	if len(guarded) > 0 {
		rules = &guarded
	}
	if host == "" {
		g.hostless = rules
	} else {
		g.guarded.Set(host, rules)
	}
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

// Match takes a Host header and an escaped path. It finds no route once the budget is exhausted.
func (g *Gate) Match(host, path string, budget *routing.Budget) (m Match, ok bool) {
	matched := path
	if g.ingressNginx {
		matched = Tidied(path)
	}
	m = Match{Path: matched, host: host, key: routing.PathKey(matched)}
	m.Route, ok = g.matcher.MatchWithin(host, m.key, budget)
	if !ok || matched == path {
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
// If the budget runs out, Guard reports that it found a route, and names none.
func (g *Gate) Guard(m Match, budget *routing.Budget, admits func(route string) bool) (route string, found bool) {
	exact, wildcard := g.guarded.Find(m.host)
	if exact == nil && wildcard == nil && g.hostless == nil {
		return "", false
	}
	refuses := func(r *rule) bool {
		return r.Name != m.Route && (r.shut || r.ranged && !admits(r.Name) || !g.rules.Get(m.Route).asksFor(r.logins))
	}
	readings, known := g.readings(m.key)
	if !known {
		return firstReachable(g.matcher.Reach(m.host), refuses, exact, wildcard, g.hostless)
	}
	if m.tidied {
		readings = append(readings, m.key) // The backend gets the path as it came, and may well read it so.
	}
	for _, reading := range readings {
		name, ok := g.matcher.MatchWithin(m.host, reading, budget)
		if budget.Exhausted() || ok && refuses(g.rules.Get(name)) {
			return name, true
		}
	}
	return "", false
}

// firstReachable is for a path that could lead to any route that serves its host.
func firstReachable(reach routing.Reach, refuses func(*rule) bool, lists ...*[]*rule) (route string, found bool) {
	for _, rules := range lists {
		if rules == nil {
			continue
		}
		for _, r := range *rules {
			if reach.Includes(r.Route) && refuses(r) {
				return r.Name, true
			}
		}
	}
	return "", false
}

func (r *rule) asksFor(logins []login) bool {
	return !slices.ContainsFunc(logins, func(l login) bool { return !slices.Contains(r.logins, l) })
}
