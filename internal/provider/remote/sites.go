package remote

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// Site settles every request for one host, so a provider never goes on to another site.
type Site struct {
	// Host is exact, or "*.example.com", or empty for every other host.
	Host string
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

// Sites spells out the precedence of routing.Matcher as plain lists: exact
// hosts, then wildcards from the longest, then one site for every other host.
func Sites(routes map[string]routing.Route) []Site {
	paths := map[string][]Rule{"": nil}
	for _, route := range routes {
		rule := Rule{Path: route.Path.Value, Exact: route.Path.Type == routing.PathExact}
		if !rule.Exact {
			rule.Path = strings.TrimRight(rule.Path, "/")
		}
		paths[route.Host] = append(paths[route.Host], rule)
	}
	matcher := routing.Compile(routes)
	var sites []Site
	for _, host := range slices.SortedFunc(maps.Keys(paths), compareHosts) {
		_, parent, _ := strings.Cut(host, ".")
		candidates := slices.Concat(paths[host], paths["*."+parent], paths[""], []Rule{{}})
		sites = append(sites, Site{Host: host, Rules: settle(matcher, host, candidates)})
	}
	return sites
}

// settle asks the matcher about each path, widest first, and keeps the rules that differ from the wider ones.
func settle(matcher *routing.Matcher, host string, candidates []Rule) []Rule {
	slices.SortFunc(candidates, func(x, y Rule) int {
		return cmp.Or(cmp.Compare(rank(x.Exact), rank(y.Exact)), cmp.Compare(len(x.Path), len(y.Path)), cmp.Compare(y.Path, x.Path))
	})
	var rules []Rule
	prefixes := map[string]string{}
	for _, rule := range slices.Compact(candidates) {
		sample := rule.Path
		if !rule.Exact {
			sample += "/\x00" // no route has this segment
		}
		// A wildcard's own text stands for any host below it, since no route has it as an exact host.
		rule.Route, _ = matcher.Match(host, sample)
		if wider, found := widerRoute(prefixes, rule.Path); found && wider == rule.Route {
			continue
		}
		if rules = append(rules, rule); !rule.Exact {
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

func compareHosts(x, y string) int {
	xWild, yWild := strings.HasPrefix(x, "*."), strings.HasPrefix(y, "*.")
	if xWild && yWild {
		return cmp.Or(cmp.Compare(len(y), len(x)), cmp.Compare(x, y))
	}
	return cmp.Or(cmp.Compare(rank(x == ""), rank(y == "")), cmp.Compare(rank(xWild), rank(yWild)), cmp.Compare(x, y))
}

func rank(later bool) int {
	if later {
		return 1
	}
	return 0
}

// Shares are the backends that get a route's requests. With none, the route answers 503.
func Shares(route routing.Route, table *routing.Table) []routing.WeightedBackend {
	if slices.Contains(route.Filters, routing.Filter{}) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(route.Backends), func(share routing.WeightedBackend) bool {
		return share.Weight == 0 || len(table.Backends[share.Name].Endpoints) == 0
	})
}
