package nginx

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/dataplane/pathregex"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
)

// nameable is false of the broadcast address, which nginx takes for an error. No client has it.
func nameable(network netip.Prefix) bool {
	return network.IsValid() && network.Masked().Addr() != netip.AddrFrom4([4]byte{255, 255, 255, 255})
}

func networks(ranges []netip.Prefix) string {
	var entries []string
	for _, network := range ranges {
		if nameable(network) {
			entries = append(entries, network.Masked().String()+" 1;")
		}
	}
	slices.Sort(entries)
	return strings.Join(slices.Compact(entries), "\n")
}

// guards gives a variable for each of a route's ranges, which is 1 for a client that they keep out.
func (r *renderer) guards(route routing.Route) []string {
	var outside []string
	for _, each := range route.Filters {
		if each.SourceRanges != nil {
			inside := r.variable("", "geo", "$client", networks(each.SourceRanges.Allow))
			outside = append(outside, r.variable("", "map", bare(inside), `1 ""; default 1;`))
		} else if each.DenyRanges != nil {
			outside = append(outside, r.variable("", "geo", "$client", networks(each.DenyRanges.Deny)))
		}
	}
	return outside
}

// guardGroup is some guarded routes that every host can reach alike.
type guardGroup struct {
	virtualHost, host, owner string
	kind                     routing.PathType
}

func groupOf(route routing.Route) guardGroup {
	group := guardGroup{virtualHost: route.VirtualHost, host: route.Host, owner: route.Owner}
	if route.Path.Type == routing.PathFallback || route.Path.Type == routing.PathPassthrough {
		group.kind = route.Path.Type
	}
	return group
}

// looseGuards has a variable for each group. It is not empty if a forgiving backend could take the path
// for that of one of the group's routes, and the client may not use that route.
type looseGuards map[guardGroup]string

func (r *renderer) looseGuards(names []string) looseGuards {
	groups := map[guardGroup]map[string][]string{}
	var order []guardGroup
	for _, name := range names {
		route := r.table.Routes[name]
		guards, group := r.guards(route), groupOf(route)
		// No password is asked for on another route.
		hasLogin := slices.ContainsFunc(route.Filters, func(f routing.Filter) bool { return f.Authentication != nil })
		if r.closed[name] != nil || len(route.Backends) == 0 && route.Shut() || hasLogin {
			guards = []string{"1"}
		}
		if len(guards) > 0 && groups[group] == nil {
			groups[group], order = map[string][]string{}, append(order, group)
		}
		for _, guard := range guards {
			entry := ""
			if path, narrow := rule(route.Path); (narrow || capability.IsPattern(path)) && (route.Host == "" || validHost(route.Host)) {
				entry = quote(looseReading(route, path)) + " " + quote(guard) + ";"
			}
			groups[group][guard] = append(groups[group][guard], entry)
		}
	}
	variables := looseGuards{}
	for _, group := range order {
		variables[group] = r.looseGuard(groups[group])
	}
	return variables
}

// looseGuard takes the map entries of the routes that each guard stands before.
func (r *renderer) looseGuard(readings map[string][]string) string {
	all := slices.Sorted(maps.Keys(readings))
	var matching []string
	for _, guard := range all {
		matching = append(matching, r.variable("", "map", `"$path $host $uri"`, strings.Join(readings[guard], "\n")))
	}
	// A parameter ends in different places for different backends if it may hold a disguised slash.
	const choices = `"~^1" %s; "~*^(?=.*(?:;|%%3b)).*(?:%%2f|%%5c|\x5c)" %[1]s; "~*//|;|%%3b|%%2f|%%5c|\x5c" %s;`
	return r.variable("", "map", `"$hides_dots$path"`, fmt.Sprintf(choices, r.anyOf(all), r.anyOf(matching)))
}

// plainRefusal is a variable that joins the guards which a request's host can reach, among the routes of no virtual host.
func (r *renderer) plainRefusal(guards looseGuards) string {
	plain := r.table.PlainRoutes()
	byHost := routesByHost(plain)
	guarded := map[string][]string{}
	for host, names := range byHost {
		guarded[host] = slices.DeleteFunc(names, func(name string) bool { return guards[groupOf(plain[name])] == "" })
	}
	refusal := func(host string) string {
		var reached []string
		reach := r.router.Ingress.Reach(host)
		for _, over := range routing.HostsOver(host) {
			for _, name := range guarded[over] {
				if route := plain[name]; reach.Includes(&route) {
					reached = append(reached, name)
				}
			}
		}
		return r.refusal(guards, reached)
	}
	otherwise := refusal("")
	body := []string{"default " + otherwise + ";"}
	for _, host := range slices.Sorted(maps.Keys(byHost)) {
		// Without any guard, a new host does not change this map.
		if validHost(host) && len(guards) > 0 {
			body = append(body, hostKey(host)+" "+refusal(host)+";")
		}
	}
	return r.variable("", "map", `"=$host"`, strings.Join(body, "\n"))
}

// refusal is a word that joins the guards of some routes.
func (r *renderer) refusal(guards looseGuards, names []string) string {
	var flags []string
	for _, name := range names {
		if route, found := r.table.Routes[name]; found && guards[groupOf(route)] != "" {
			flags = append(flags, guards[groupOf(route)])
		}
	}
	slices.Sort(flags)
	return r.anyOf(slices.Compact(flags))
}

// looseReading matches "$path $host $uri" if the path is not plainly the rule's, but could be read so.
func looseReading(route routing.Route, path routing.PathMatch) string {
	const separator, maxLength = `(?:[/\x5c]|;[^/]*+)++`, 80
	hosts, star := `\S*`, `[^. ]+`
	if route.VirtualHost != "" {
		star = `\S+`
	}
	if route.Host != "" {
		hosts = strings.Replace(pattern(route.Host), pattern("*"), star, 1)
	}
	if capability.IsPattern(path) { // Any path that starts alike could be.
		return `~^\S* ` + hosts + " " + separator + "(?i)" + pathregex.Lead(path)
	}
	plain, end := `(?!`+pattern(path.Value)+`[/ ])`, `(?:[/\x5c;]|$)`
	if path.Type == routing.PathExact {
		plain, end = `(?!`+pattern(path.Value)+` )`, `(?:`+separator+`)?$`
	}
	if len(path.Value) > maxLength { // Its beginning then guards more, never less.
		path.Value, plain, end = path.Value[:maxLength], "", ""
	}
	expression := "~^" + plain + `\S* ` + hosts + " "
	decoded := strings.NewReplacer("%2F", "/", `\`, "/", "%25", "%").Replace(path.Value)
	for segment := range strings.SplitSeq(decoded, "/") {
		if segment, _, _ = strings.Cut(segment, ";"); segment != "" {
			expression += separator + pattern(segment)
		}
	}
	return expression + end
}

// anyOf joins flags into one word, which is empty if they all are.
func (r *renderer) anyOf(flags []string) string {
	const perWord = 200
	if len(flags) <= perWord {
		return quote(strings.Join(flags, ""))
	}
	var groups []string
	for group := range slices.Chunk(flags, perWord) {
		groups = append(groups, r.variable("", "map", "$host", "default "+r.anyOf(group)+";"))
	}
	return r.anyOf(groups)
}
