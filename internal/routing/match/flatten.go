package match

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// This file is for the providers that cannot run the router. It flattens the routes of one port into an ordered list of
// entries, each a HostRules. It finds each entry's rules by asking the router about sample names and paths, so the
// provider and the builtin proxy agree. A virtual host is one listener of a Gateway, with its own routes.

// HostRules says where every request for one host or wildcard goes on one port.
// It is for the providers that have no virtual hosts, and that try rules in order.
type HostRules struct {
	// Host is an exact name, a wildcard such as "*.example.com", or empty for every other name.
	Host string
	// MultiLabel makes the wildcard stand for one or more labels. Otherwise it stands for exactly one.
	MultiLabel bool
	// UsesIngress is true if the Ingress routes serve these names. Rules is then empty.
	UsesIngress bool
	// Stream is true if there is only one rule, which takes whole TLS connections.
	Stream bool
	// Rules are tried in order. The last rule is a prefix that matches every path.
	Rules []Rule
}

// Rule sends a path to a route.
type Rule struct {
	// Path is a whole path if Exact is set. Otherwise it is a prefix without a final slash, which matches itself and
	// every path below it. Path starts with the route's own path, and may be longer.
	Path  string
	Exact bool
	// Route is a key of the table's routes. It is empty if the request gets a 404.
	Route string
}

// Flatten lists where each host name goes on an HTTP or HTTPS listener.
// The first entry that matches a name applies, and the last entry matches every name.
// The result is nil if no Gateway uses the port.
//
// The Gateway routes must have no conditions and no regular expressions. capability.Provider.Merge ensures that.
func (r *Router) Flatten(table *routing.Table, listener routing.Listener) []HostRules {
	if !r.HasGatewayPort(listener.Port, listener.Protocol) {
		return nil
	}
	hosts := map[string]bool{"": true}
	for _, virtualHost := range table.VirtualHosts {
		if virtualHost.Port == listener.Port && virtualHost.Protocol != routing.UDP {
			hosts[virtualHost.Host] = true
		}
	}
	for _, route := range table.Routes {
		if route.VirtualHost == "" || table.VirtualHosts[route.VirtualHost].Port == listener.Port {
			hosts[route.Host] = true
		}
	}
	var entries []HostRules
	for _, host := range slices.SortedFunc(maps.Keys(hosts), routing.CompareHosts) {
		// A wildcard's own text serves as a sample name below that wildcard, because no route has a star in an exact host.
		// "*.*.example.com" likewise serves as a sample name that is two labels below.
		entries = append(entries, r.rulesFor(listener, HostRules{Host: host}, host))
		if strings.HasPrefix(host, "*") {
			entries = append(entries, r.rulesFor(listener, HostRules{Host: host, MultiLabel: true}, "*."+host))
		}
	}
	return entries
}

// rulesFor completes an entry by asking the router where requests for a sample name go.
func (r *Router) rulesFor(listener routing.Listener, entry HostRules, sampleName string) HostRules {
	virtualHost := r.Find(listener.Port, listener.Protocol, sampleName)
	switch {
	case virtualHost == nil:
		entry.Rules = []Rule{{}} // Every path gets a 404.
	case virtualHost.IsIngress():
		entry.UsesIngress = true
	case virtualHost.Protocol == routing.TLS:
		route, _ := virtualHost.Stream(sampleName)
		entry.Stream = true
		entry.Rules = []Rule{{Route: route}}
	default:
		var paths []Rule
		for _, host := range virtualHost.Candidates(sampleName).hosts {
			for path := range host.exact {
				paths = append(paths, Rule{Path: path, Exact: true})
			}
			for path := range host.prefix {
				paths = append(paths, Rule{Path: path})
			}
		}
		entry.Rules = BuildRules(paths, func(path string) (string, bool) { return virtualHost.Match(sampleName, path) })
	}
	return entry
}

// Covers reports whether this entry matches every name that an earlier entry of the same list matches.
func (s HostRules) Covers(earlier HostRules) bool {
	if s.MultiLabel || s.Host == "" {
		return routing.HostCovers(s.Host, earlier.Host)
	}
	return s.Host == routing.WildcardOver(earlier.Host) && !strings.HasPrefix(earlier.Host, "*")
}

// DropRedundant shortens a result of Flatten. It removes each entry whose names would be routed in the same way by the
// next entry that covers them.
func DropRedundant(entries []HostRules) []HostRules {
	var kept []HostRules
	var wildcards []HostRules // These are the kept entries after the current one that can cover other entries, in order.
	for _, entry := range slices.Backward(entries) {
		i := slices.IndexFunc(wildcards, func(wider HostRules) bool { return wider.Covers(entry) })
		if i >= 0 && wildcards[i].routesLike(entry) {
			continue
		}
		kept = append(kept, entry)
		if entry.Host == "" || strings.HasPrefix(entry.Host, "*") {
			wildcards = slices.Insert(wildcards, 0, entry)
		}
	}
	slices.Reverse(kept)
	return kept
}

// routesLike reports whether two entries send every request to the same place.
func (s HostRules) routesLike(other HostRules) bool {
	return s.UsesIngress == other.UsesIngress && s.Stream == other.Stream && slices.Equal(s.Rules, other.Rules)
}

// BuildRules returns an ordered list of rules that routes every path as findRoute does.
// paths has the exact paths and the prefixes at which the route may change.
// A path gets no rule if a shorter prefix already leads to the same route.
func BuildRules(paths []Rule, findRoute func(path string) (route string, ok bool)) []Rule {
	paths = append(slices.Clone(paths), Rule{}) // The empty prefix matches every path.
	// The rules are built from the widest to the narrowest, and reversed at the end.
	slices.SortFunc(paths, func(x, y Rule) int {
		return cmp.Or(
			cmp.Compare(boolToInt(x.Exact), boolToInt(y.Exact)),
			cmp.Compare(len(x.Path), len(y.Path)),
			cmp.Compare(y.Path, x.Path),
		)
	})
	var rules []Rule
	routesByPrefix := map[string]string{}
	for _, rule := range slices.Compact(paths) {
		sample := rule.Path
		if !rule.Exact {
			sample += "/\x00" // No route has this segment, so the sample matches only this prefix and wider ones.
		}
		rule.Route, _ = findRoute(sample)
		if wider, found := widerRoute(routesByPrefix, rule.Path); found && wider == rule.Route {
			continue
		}
		rules = append(rules, rule)
		if !rule.Exact {
			routesByPrefix[rule.Path] = rule.Route
		}
	}
	slices.Reverse(rules)
	return rules
}

// widerRoute returns the route of the longest prefix in the map that matches a path.
func widerRoute(routesByPrefix map[string]string, path string) (route string, found bool) {
	for end := len(path); end >= 0; end = strings.LastIndexByte(path[:end], '/') {
		if route, found := routesByPrefix[path[:end]]; found {
			return route, true
		}
	}
	return "", false
}

func boolToInt(b bool) int {
	if b {
		return 1
	}
	return 0
}
