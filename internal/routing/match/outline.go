package match

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// Site settles every request for some names on a port, for an engine that knows nothing of virtual hosts.
type Site struct {
	// Host is exact, or "*.example.com", or empty for every other name.
	Host string
	// Deep has a wildcard stand for one label or more, and not for one alone.
	Deep bool
	// Plain leaves the names to the routes of no virtual host. There are then no rules.
	Plain bool
	// Stream says that the only rule is for whole TLS connections.
	Stream bool
	// Rules are tried in order. The last is a prefix that matches every path.
	Rules []Rule
}

// Rule gives a path to a route.
type Rule struct {
	// Path is the whole path if Exact. Otherwise it has no final slash, and matches itself and all below it.
	// It starts with the route's own path, and may be longer.
	Path  string
	Exact bool
	// Route is a key of the table's routes, or empty for a 404.
	Route string
}

// Outline spells out who gets each name on an HTTP or HTTPS listener. The first site that fits has it, and the last fits all.
// It is nil where virtual hosts have no say. Their routes must have no conditions and no expressions.
func (r *Router) Outline(table *routing.Table, listener routing.Listener) []Site {
	if !r.Has(listener.Port, listener.Protocol) {
		return nil
	}
	hosts := map[string]bool{"": true}
	for _, host := range table.VirtualHosts {
		if host.Port == listener.Port && host.Protocol != routing.UDP {
			hosts[host.Host] = true
		}
	}
	for _, route := range table.Routes {
		if route.VirtualHost == "" || table.VirtualHosts[route.VirtualHost].Port == listener.Port {
			hosts[route.Host] = true
		}
	}
	var sites []Site
	for _, host := range slices.SortedFunc(maps.Keys(hosts), routing.CompareHosts) {
		// A wildcard's own text stands for any name below it, since no route has it as an exact host.
		sites = append(sites, r.site(listener, Site{Host: host}, host))
		if strings.HasPrefix(host, "*") {
			sites = append(sites, r.site(listener, Site{Host: host, Deep: true}, "*."+host))
		}
	}
	return sites
}

func (r *Router) site(listener routing.Listener, site Site, name string) Site {
	host := r.Find(listener.Port, listener.Protocol, name)
	switch {
	case host == nil:
		site.Rules = []Rule{{}}
	case host.IsIngress():
		site.Plain = true
	case host.Protocol == routing.TLS:
		route, _ := host.Stream(name)
		site.Stream, site.Rules = true, []Rule{{Route: route}}
	default:
		var paths []Rule
		for _, own := range host.Reach(name).hosts {
			for path := range own.exact {
				paths = append(paths, Rule{Path: path, Exact: true})
			}
			for path := range own.prefix {
				paths = append(paths, Rule{Path: path})
			}
		}
		site.Rules = Settle(paths, func(path string) (string, bool) { return host.Match(name, path) })
	}
	return site
}

// Covers says that the site fits every name of one that comes before it.
func (s Site) Covers(earlier Site) bool {
	if s.Deep || s.Host == "" {
		return routing.HostCovers(s.Host, earlier.Host)
	}
	return s.Host == routing.WildcardOver(earlier.Host) && !strings.HasPrefix(earlier.Host, "*")
}

// Shorten leaves out each site of an outline whose names would fare the same without it.
func Shorten(outline []Site) []Site {
	var kept, wide []Site
	for _, site := range slices.Backward(outline) {
		i := slices.IndexFunc(wide, func(wider Site) bool { return wider.Covers(site) })
		if i >= 0 && wide[i].Plain == site.Plain && wide[i].Stream == site.Stream && slices.Equal(wide[i].Rules, site.Rules) {
			continue
		}
		kept = append(kept, site)
		if site.Host == "" || strings.HasPrefix(site.Host, "*") {
			wide = slices.Insert(wide, 0, site)
		}
	}
	slices.Reverse(kept)
	return kept
}

// Settle asks a matcher about each path, widest first, and keeps the rules that differ from the wider ones.
func Settle(paths []Rule, match func(path string) (route string, ok bool)) []Rule {
	paths = append(slices.Clone(paths), Rule{})
	slices.SortFunc(paths, func(x, y Rule) int {
		return cmp.Or(cmp.Compare(rank(x.Exact), rank(y.Exact)), cmp.Compare(len(x.Path), len(y.Path)), cmp.Compare(y.Path, x.Path))
	})
	var rules []Rule
	prefixes := map[string]string{}
	for _, rule := range slices.Compact(paths) {
		sample := rule.Path
		if !rule.Exact {
			sample += "/\x00" // no route has this segment
		}
		rule.Route, _ = match(sample)
		if wider, found := widerRoute(prefixes, rule.Path); found && wider == rule.Route {
			continue
		}
		rules = append(rules, rule)
		if !rule.Exact {
			prefixes[rule.Path] = rule.Route
		}
	}
	slices.Reverse(rules)
	return rules
}

func widerRoute(prefixes map[string]string, path string) (route string, found bool) {
	for end := len(path); end >= 0; end = strings.LastIndexByte(path[:end], '/') {
		if route, found = prefixes[path[:end]]; found {
			break
		}
	}
	return route, found
}

func rank(later bool) int {
	if later {
		return 1
	}
	return 0
}
