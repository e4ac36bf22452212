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

// isUsableNetwork reports whether nginx accepts a network in its configuration. nginx rejects the broadcast address,
// which no client has anyway.
func isUsableNetwork(network netip.Prefix) bool {
	return network.IsValid() && network.Masked().Addr() != netip.AddrFrom4([4]byte{255, 255, 255, 255})
}

// geoEntries returns the body of a geo block whose value is 1 for an address in the ranges.
func geoEntries(ranges []netip.Prefix) string {
	var entries []string
	for _, network := range ranges {
		if isUsableNetwork(network) {
			entries = append(entries, network.Masked().String()+" 1;")
		}
	}
	slices.Sort(entries)
	return strings.Join(slices.Compact(entries), "\n")
}

// denialVariables declares a variable for each of a route's address rules. The variable is 1 if the rule denies the
// client.
func (r *renderer) denialVariables(route routing.Route) []string {
	var denials []string
	for _, each := range route.Filters {
		if each.SourceRanges != nil {
			inside := r.variable("", "geo", "$client", geoEntries(each.SourceRanges.Allow))
			denials = append(denials, r.variable("", "map", bare(inside), `1 ""; default 1;`))
		} else if each.DenyRanges != nil {
			denials = append(denials, r.variable("", "geo", "$client", geoEntries(each.DenyRanges.Deny)))
		}
	}
	return denials
}

// accessGroup identifies a group of protected routes. A request's host can reach either all routes of a group or none.
type accessGroup struct {
	virtualHost, host, owner string
	kind                     routing.PathType
}

func groupOf(route routing.Route) accessGroup {
	group := accessGroup{virtualHost: route.VirtualHost, host: route.Host, owner: route.Owner}
	if route.Path.Type == routing.PathFallback || route.Path.Type == routing.PathPassthrough {
		group.kind = route.Path.Type
	}
	return group
}

// bypassChecks holds a variable for each group of protected routes. A lenient backend may read a path such as
// /x/..;/admin as /admin. The variable is not empty if the request's path could be read as that of a route in the
// group, and the client may not use that route.
type bypassChecks map[accessGroup]string

// bypassChecks declares the bypass checks for the named routes.
func (r *renderer) bypassChecks(names []string) bypassChecks {
	groups := map[accessGroup]map[string][]string{}
	var order []accessGroup
	for _, name := range names {
		route := r.table.Routes[name]
		denials := r.denialVariables(route)
		group := groupOf(route)
		// A request that matches another route is never asked for a password, so a route with a login denies every
		// client here.
		hasLogin := slices.ContainsFunc(route.Filters, func(f routing.Filter) bool { return f.Authentication != nil })
		if r.closed[name] != nil || len(route.Backends) == 0 && route.IsClosed() || hasLogin {
			denials = []string{"1"}
		}
		if len(denials) > 0 && groups[group] == nil {
			groups[group] = map[string][]string{}
			order = append(order, group)
		}
		for _, denial := range denials {
			entry := ""
			path, narrow := normalizePath(route.Path)
			hasUsableHost := route.Host == "" || validHost(route.Host)
			if (narrow || capability.IsPattern(path)) && hasUsableHost {
				entry = quote(lenientPathKey(route, path)) + " " + quote(denial) + ";"
			}
			groups[group][denial] = append(groups[group][denial], entry)
		}
	}
	variables := bypassChecks{}
	for _, group := range order {
		variables[group] = r.bypassCheck(groups[group])
	}
	return variables
}

// bypassCheck declares the variable of one group. entries holds, for each denial variable, the map entries that match
// the routes which it protects.
func (r *renderer) bypassCheck(entries map[string][]string) string {
	all := slices.Sorted(maps.Keys(entries))
	var matching []string
	for _, denial := range all {
		matching = append(matching, r.variable("", "map", `"$path $host $uri"`, strings.Join(entries[denial], "\n")))
	}
	// Three cases follow. A path with a hidden dot segment could lead to any route, so every denial applies. The same
	// goes for a path with both a parameter and a disguised slash, since backends disagree on where the parameter ends.
	// Any other unusual path meets only the denials of the routes that it resembles.
	const choices = `"~^1" %s; "~*^(?=.*(?:;|%%3b)).*(?:%%2f|%%5c|\x5c)" %[1]s; "~*//|;|%%3b|%%2f|%%5c|\x5c" %s;`
	return r.variable("", "map", `"$hides_dots$path"`, fmt.Sprintf(choices, r.anyOf(all), r.anyOf(matching)))
}

// ingressRefusal declares a variable that joins the bypass checks of the Ingress routes which the request's host can
// reach.
func (r *renderer) ingressRefusal(denials bypassChecks) string {
	plain := r.table.IngressRoutes()
	byHost := routesByHost(plain)
	protected := map[string][]string{}
	for host, names := range byHost {
		protected[host] = slices.DeleteFunc(names, func(name string) bool { return denials[groupOf(plain[name])] == "" })
	}
	refusal := func(host string) string {
		var reached []string
		reach := r.router.Ingress.Candidates(host)
		for _, over := range routing.HostsOver(host) {
			for _, name := range protected[over] {
				if route := plain[name]; reach.Includes(&route) {
					reached = append(reached, name)
				}
			}
		}
		return r.refusal(denials, reached)
	}
	otherwise := refusal("")
	body := []string{"default " + otherwise + ";"}
	for _, host := range slices.Sorted(maps.Keys(byHost)) {
		// With no protected route the hosts are left out, so that a new host does not change this map.
		if validHost(host) && len(denials) > 0 {
			body = append(body, hostKey(host)+" "+refusal(host)+";")
		}
	}
	return r.variable("", "map", `"=$host"`, strings.Join(body, "\n"))
}

// refusal returns one configuration word that joins the bypass checks of the named routes.
func (r *renderer) refusal(denials bypassChecks, names []string) string {
	var flags []string
	for _, name := range names {
		if route, found := r.table.Routes[name]; found && denials[groupOf(route)] != "" {
			flags = append(flags, denials[groupOf(route)])
		}
	}
	slices.Sort(flags)
	return r.anyOf(slices.Compact(flags))
}

// lenientPathKey returns a key for a map of "$path $host $uri". The key matches a request whose path does not match the
// route as it was sent, but could match as a lenient backend reads it.
func lenientPathKey(route routing.Route, path routing.PathMatch) string {
	const separator, maxLength = `(?:[/\x5c]|;[^/]*+)++`, 80
	hosts := `\S*`
	star := `[^. ]+`
	if route.VirtualHost != "" {
		star = `\S+`
	}
	if route.Host != "" {
		hosts = strings.Replace(pattern(route.Host), pattern("*"), star, 1)
	}
	if capability.IsPattern(path) { // Any path with the same beginning could match the pattern.
		return `~^\S* ` + hosts + " " + separator + "(?i)" + pathregex.LeadingWord(path)
	}
	plain := `(?!` + pattern(path.Value) + `[/ ])`
	end := `(?:[/\x5c;]|$)`
	if path.Type == routing.PathExact {
		plain = `(?!` + pattern(path.Value) + ` )`
		end = `(?:` + separator + `)?$`
	}
	if len(path.Value) > maxLength { // Matching only the beginning protects more paths, never fewer.
		path.Value = path.Value[:maxLength]
		plain = ""
		end = ""
	}
	expression := "~^" + plain + `\S* ` + hosts + " "
	decoded := strings.NewReplacer("%2F", "/", `\`, "/", "%25", "%").Replace(path.Value)
	for segment := range strings.SplitSeq(decoded, "/") {
		segment, _, _ = strings.Cut(segment, ";")
		if segment != "" {
			expression += separator + pattern(segment)
		}
	}
	return expression + end
}

// anyOf joins variables into one configuration word, which is empty if they all are. A long list is nested, since nginx
// limits the length of a word.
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
