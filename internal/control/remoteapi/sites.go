package remoteapi

import (
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

// Site settles every request for one host, so a provider never goes on to another site. It is never Plain or Deep.
type Site = match.Site

// Rule gives a path to a route.
type Rule = match.Rule

// Sites spells out the precedence of match.Router as plain lists: exact
// hosts, then wildcards from the longest, then one site for every other host.
func Sites(routes map[string]routing.Route) []Site {
	hosts := map[string]bool{"": true}
	for _, route := range routes {
		hosts[route.Host] = true
	}
	rulesOf := plainRules(routes)
	var sites []Site
	for _, host := range slices.SortedFunc(maps.Keys(hosts), routing.CompareHosts) {
		sites = append(sites, Site{Host: host, Rules: rulesOf(host)})
	}
	return sites
}

// SitesOn gives the sites of an HTTP or HTTPS listener, and says whether virtual hosts have made them its own.
func SitesOn(table *routing.Table, listener routing.Listener) (sites []Site, own bool) {
	routes := table.PlainRoutes()
	outline := match.Compile(table).Outline(table, listener)
	if outline == nil {
		return Sites(routes), false
	}
	rulesOf := plainRules(routes)
	for _, site := range outline {
		if site.Plain {
			site.Plain, site.Rules = false, rulesOf(site.Host)
		}
		if !site.Deep { // These providers have one kind of wildcard.
			sites = append(sites, site)
		}
	}
	return sites, true
}

func plainRules(routes map[string]routing.Route) func(host string) []Rule {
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
		// A wildcard's own text stands for any host below it, since no route has it as an exact host.
		candidates := slices.Concat(paths[host], paths["*."+parent], paths[""])
		return match.Settle(candidates, func(path string) (string, bool) { return matcher.Match(host, path) })
	}
}

// Shares are the backends that get a route's requests. With none, the route answers 503.
func Shares(route routing.Route, table *routing.Table) []routing.WeightedBackend {
	if route.Shut() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(route.Backends), func(share routing.WeightedBackend) bool {
		return share.Weight == 0 || len(table.Backends[share.Name].Endpoints) == 0
	})
}
