package remoteapi

import (
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

// A remote provider picks one host's list of paths for a request, and never falls back to another host's. Berth's own
// matching does fall back, from an exact host to its wildcard and to routes with no host. So this file flattens the
// routes: it gives each host a complete list, including the paths that the host inherits.

// HostRules lists the rules for one host. The rules decide every request for that host, so a provider never falls
// through to another host's rules. In the values that this package returns, UsesIngress and MultiLabel are false.
type HostRules = match.HostRules

// Rule assigns a path to a route.
type Rule = match.Rule

// ingressHostRules flattens Ingress routes into lists that have the same precedence as match.Router. Exact hosts come
// first, then wildcards from the longest, then one entry for all other hosts.
func ingressHostRules(routes map[string]routing.Route) []HostRules {
	hosts := map[string]bool{"": true}
	for _, route := range routes {
		hosts[route.Host] = true
	}
	rulesForHost := ingressRuleLookup(routes)
	var hostRules []HostRules
	for _, host := range slices.SortedFunc(maps.Keys(hosts), routing.CompareHosts) {
		hostRules = append(hostRules, HostRules{Host: host, Rules: rulesForHost(host)})
	}
	return hostRules
}

// ListenerHostRules returns the rules of an HTTP or HTTPS listener, in order of precedence. The result perListener is true
// if a Gateway uses the listener's port. Otherwise the rules are those of the Ingress routes, which listeners can share.
func ListenerHostRules(table *routing.Table, listener routing.Listener) (hostRules []HostRules, perListener bool) {
	routes := table.IngressRoutes()
	flattened := match.Compile(table).Flatten(table, listener)
	if flattened == nil {
		return ingressHostRules(routes), false
	}
	rulesForHost := ingressRuleLookup(routes)
	for _, entry := range flattened {
		if entry.UsesIngress {
			entry.UsesIngress = false
			entry.Rules = rulesForHost(entry.Host)
		}
		// Flatten lists each wildcard twice: for names one label below it, and for deeper names.
		// Remote providers have only one kind of wildcard, so only the first entry is kept.
		if !entry.MultiLabel {
			hostRules = append(hostRules, entry)
		}
	}
	return hostRules, true
}

// ingressRuleLookup returns a function that lists the rules that the Ingress routes give a host. The list includes the
// paths that the host inherits from its wildcard and from routes with no host.
func ingressRuleLookup(routes map[string]routing.Route) func(host string) []Rule {
	paths := map[string][]Rule{}
	for _, route := range routes {
		rule := Rule{Path: route.Path.Value, Exact: route.Path.Type == routing.PathExact}
		if !rule.Exact {
			rule.Path = strings.TrimRight(rule.Path, "/")
		}
		paths[route.Host] = append(paths[route.Host], rule)
	}
	matcher := match.CompileIngress(routes)
	return func(host string) []Rule {
		_, parent, _ := strings.Cut(host, ".")
		// When host is a wildcard, its literal text represents every host below it, since no route has that text as an
		// exact host.
		candidates := slices.Concat(paths[host], paths["*."+parent], paths[""])
		return match.BuildRules(candidates, func(path string) (string, bool) { return matcher.Match(host, path) })
	}
}

// UsableBackends returns the route's backends that have both a weight and endpoints. It returns none for a closed
// route. A route with no usable backend answers 503.
func UsableBackends(route routing.Route, table *routing.Table) []routing.WeightedBackend {
	if route.IsClosed() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(route.Backends), func(backend routing.WeightedBackend) bool {
		return backend.Weight == 0 || len(table.Backends[backend.Name].Endpoints) == 0
	})
}
