package routing

import (
	"maps"
	"slices"
	"strings"
)

// Matcher finds the route for a request. It is safe for concurrent use.
type Matcher struct {
	hosts    Hosts[site]
	hostless *site
}

// site is the routes of one host.
type site struct {
	exact, prefix map[string]*entry
	// root has the prefix "/". Most hosts have no other, and are spared a map.
	root *entry
	// longestPrefix bounds the work that a very long path can cause.
	longestPrefix int
	// patterns are sorted, longest first.
	patterns    []pattern
	fallback    *entry
	passthrough *entry
	owners      []string
}

type entry struct{ name, owner string }

// Compile builds a matcher for the routes of no virtual host. Of routes that match the same requests, the first by name wins.
func Compile(routes map[string]Route) *Matcher { return new(Matcher).With(GroupsOf(routes)) }

// With returns a matcher in which some groups have other routes.
func (m *Matcher) With(changed Groups) *Matcher {
	next := &Matcher{hosts: m.hosts.Fork(), hostless: m.hostless}
	known := expressions{}
	for group, routes := range changed {
		switch {
		case group.VirtualHost != "":
		case group.Host == "":
			next.hostless = compileSite(routes, m.hostless, known)
		default:
			next.hosts.Set(group.Host, compileSite(routes, m.hosts.Get(group.Host), known))
		}
	}
	return next
}

func compileSite(routes []Named, earlier *site, known expressions) *site {
	if len(routes) == 0 {
		return nil
	}
	s := &site{}
	maps.Copy(known, earlier.expressions())
	for _, route := range slices.Backward(routes) {
		s.add(route.Path, &entry{name: route.Name, owner: route.Owner}, known)
	}
	return s
}

// Match names the route for a Host header and a path from PathKey, without allocating.
//
// Rules of the exact host come first, then the wildcard's, then hostless ones,
// then the fallbacks in the same order. Two limits keep teams apart: a host's
// fallback yields only to rules of its own owner, and a host that has routes
// uses a wildcard only if the wildcard's owner has one of them.
func (m *Matcher) Match(authority, path string) (name string, ok bool) {
	return m.MatchWithin(authority, path, nil)
}

// MatchWithin is Match for a path that a client chose. It finds no route once the budget is exhausted.
func (m *Matcher) MatchWithin(authority, path string, budget *Budget) (name string, ok bool) {
	exact, wildcard := m.hosts.Find(authority)
	var fallback *entry
	for _, site := range [...]*site{exact, wildcard, m.hostless} {
		if site == nil {
			continue
		}
		usable := func(e *entry) bool {
			if e == nil || fallback != nil {
				return e != nil && e.owner == fallback.owner
			}
			return site != wildcard || exact == nil || exact.hasOwner(e.owner)
		}
		rule := site.rule(path, budget)
		if budget.Exhausted() {
			return "", false
		}
		if usable(rule) {
			return rule.name, true
		}
		if fallback == nil && usable(site.fallback) {
			fallback = site.fallback
		}
	}
	if fallback == nil {
		return "", false
	}
	return fallback.name, true
}

// Passthrough names the route that takes whole connections for a TLS server name.
// A wildcard takes no host that has routes of its own.
func (m *Matcher) Passthrough(serverName string) (name string, ok bool) {
	site, wildcard := m.hosts.Find(serverName)
	if site == nil {
		site = wildcard
	}
	if site == nil || site.passthrough == nil {
		return "", false
	}
	return site.passthrough.name, true
}

func (m *Matcher) fit(host string) fit {
	switch exact, wildcard := m.hosts.Find(host); {
	case exact != nil:
		return fitsExactly
	case wildcard != nil:
		return fitsWildcard
	case m.hostless != nil:
		return fitsAny
	}
	return fitsNot
}

func (s *site) add(path PathMatch, e *entry, known expressions) {
	if i, found := slices.BinarySearch(s.owners, e.owner); !found {
		s.owners = slices.Insert(s.owners, i, e.owner)
	}
	switch path.Type {
	case PathExact:
		if s.exact == nil {
			s.exact = map[string]*entry{}
		}
		s.exact[path.Value] = e
	case PathPrefix:
		prefix := strings.TrimRight(path.Value, "/")
		if prefix == "" {
			s.root = e
			return
		}
		if s.prefix == nil {
			s.prefix = map[string]*entry{}
		}
		s.prefix[prefix] = e
		s.longestPrefix = max(s.longestPrefix, len(prefix))
	case PathBegins, PathRegex:
		s.addPattern(path, e, known)
	case PathFallback:
		s.fallback = e
	case PathPassthrough:
		s.passthrough = e
	case PathWholeRegex, PathStream:
	}
}

func (s *site) hasOwner(owner string) bool {
	_, found := slices.BinarySearch(s.owners, owner)
	return found
}

// rule returns the Exact match, else the one with the longest value, else nil.
func (s *site) rule(path string, budget *Budget) *entry {
	if e := s.exact[path]; e != nil {
		return e
	}
	best, length := s.longest(path)
	for _, p := range s.patterns {
		if best != nil && len(p.value) <= max(length, 1) || budget.Exhausted() {
			break
		}
		if p.matches(path, budget) {
			return p.entry
		}
	}
	return best
}

// longest finds the longest Prefix match, and its length.
func (s *site) longest(path string) (*entry, int) {
	for end := min(len(path), s.longestPrefix); end > 0; end-- {
		if end < len(path) && path[end] != '/' {
			continue
		}
		if e := s.prefix[path[:end]]; e != nil {
			return e, end
		}
	}
	if path != "" && path[0] != '/' {
		return nil, 0
	}
	return s.root, 0
}
