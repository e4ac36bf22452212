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

// This file renders the source ranges of routes, and the bypass checks.
//
// A protected route is one that has an access rule or is closed. A lenient backend normalises paths further than Berth
// does, and may read /x/..;/admin as /admin. Such a request matches an open route in nginx, but reaches a protected
// route's path at the backend. A bypass check finds these requests, and nginx answers them with 403.
//
// A denial is an nginx variable that is 1 if one access rule denies the client, and is empty otherwise.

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

// denialVariables declares a denial for each of a route's lists of allowed or denied source ranges.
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

// bypassChecks holds an nginx variable for each group of protected routes. The variable is not empty if a lenient
// backend could read the request's path as that of a route in the group, and the client may not use that route.
type bypassChecks map[accessGroup]string

// declareBypassChecks declares the bypass checks for the named routes.
func (r *renderer) declareBypassChecks(names []string) bypassChecks {
	groups := map[accessGroup]map[string][]string{}
	var order []accessGroup
	for _, name := range names {
		route := r.table.Routes[name]
		denials := r.denialVariables(route)
		group := groupOf(route)
		// A closed route denies every client. So does a route with a login, because a request that matches another
		// route is never asked for the password.
		hasLogin := slices.ContainsFunc(route.Filters, func(f routing.Filter) bool { return f.Authentication != nil })
		if r.closed[name] != nil || len(route.Backends) == 0 && route.IsClosed() || hasLogin {
			denials = []string{"1"}
		}
		if len(denials) > 0 && groups[group] == nil {
			groups[group] = map[string][]string{}
			order = append(order, group)
		}
		for _, denial := range denials {
			// A route that covers every path gets an empty entry, since no path is a disguise for it. Its denial still
			// applies to paths with a hidden dot segment.
			entry := ""
			path, coversSomePaths := normalizePath(route.Path)
			hasUsableHost := route.Host == "" || validHost(route.Host)
			if (coversSomePaths || capability.IsPattern(path)) && hasUsableHost {
				entry = quote(lenientPathKey(route, path)) + " " + quote(denial) + ";"
			}
			groups[group][denial] = append(groups[group][denial], entry)
		}
	}
	variables := bypassChecks{}
	for _, group := range order {
		variables[group] = r.declareBypassCheck(groups[group])
	}
	return variables
}

// declareBypassCheck declares the variable of one group. entries holds, for each denial variable, the map entries
// that match the routes which that denial protects.
func (r *renderer) declareBypassCheck(entries map[string][]string) string {
	all := slices.Sorted(maps.Keys(entries))
	var matching []string
	for _, denial := range all {
		matching = append(matching, r.variable("", "map", `"$path $host $uri"`, strings.Join(entries[denial], "\n")))
	}
	// The map has three cases. A path with a hidden dot segment ($hides_dots is 1) could lead to any route, so every
	// denial applies. The same goes for a path with both a semicolon and a disguised slash (%2F or a backslash), since
	// backends disagree on where the semicolon's parameter ends. A path with only one of those, or with "//", meets
	// only the denials of the routes that it resembles.
	const choices = `"~^1" %s; "~*^(?=.*(?:;|%%3b)).*(?:%%2f|%%5c|\x5c)" %[1]s; "~*//|;|%%3b|%%2f|%%5c|\x5c" %s;`
	return r.variable("", "map", `"$hides_dots$path"`, fmt.Sprintf(choices, r.anyOf(all), r.anyOf(matching)))
}

// ingressRefusal declares a variable that joins the bypass checks of the Ingress routes which the request's host can
// reach.
func (r *renderer) ingressRefusal(checks bypassChecks) string {
	ingressRoutes := r.table.IngressRoutes()
	byHost := routesByHost(ingressRoutes)
	protected := map[string][]string{}
	for host, names := range byHost {
		protected[host] = slices.DeleteFunc(names, func(name string) bool { return checks[groupOf(ingressRoutes[name])] == "" })
	}
	refusal := func(host string) string {
		var reached []string
		candidates := r.router.Ingress.Candidates(host)
		for _, routeHost := range routing.HostsOver(host) {
			for _, name := range protected[routeHost] {
				if route := ingressRoutes[name]; candidates.Includes(&route) {
					reached = append(reached, name)
				}
			}
		}
		return r.refusal(checks, reached)
	}
	otherwise := refusal("")
	body := []string{"default " + otherwise + ";"}
	for _, host := range slices.Sorted(maps.Keys(byHost)) {
		// With no protected route the hosts are left out, so that a new host does not change this map.
		if validHost(host) && len(checks) > 0 {
			body = append(body, hostKey(host)+" "+refusal(host)+";")
		}
	}
	return r.variable("", "map", `"=$host"`, strings.Join(body, "\n"))
}

// refusal returns one configuration word that joins the bypass checks of the named routes.
func (r *renderer) refusal(checks bypassChecks, names []string) string {
	var flags []string
	for _, name := range names {
		if route, found := r.table.Routes[name]; found && checks[groupOf(route)] != "" {
			flags = append(flags, checks[groupOf(route)])
		}
	}
	slices.Sort(flags)
	return r.anyOf(slices.Compact(flags))
}

// lenientPathKey returns a key for an nginx map block whose input is "$path $host $uri". The key matches a request whose
// path does not match the route as it was sent, but could match as a lenient backend reads it.
func lenientPathKey(route routing.Route, path routing.PathMatch) string {
	// separator matches a run of what a lenient backend skips between two segments: slashes, backslashes and ";"
	// parameters.
	const separator, maxLength = `(?:[/\x5c]|;[^/]*+)++`, 80
	hosts := `\S*`
	// The star of a wildcard stands for one label in an Ingress route, and for one or more labels in a Gateway route.
	star := `[^. ]+`
	if route.VirtualHost != "" {
		star = `\S+`
	}
	if route.Host != "" {
		hosts = strings.Replace(escapeRegex(route.Host), escapeRegex("*"), star, 1)
	}
	if capability.IsPattern(path) { // Any path with the same beginning could match the pattern.
		return `~^\S* ` + hosts + " " + separator + "(?i)" + pathregex.LeadingWord(path)
	}
	// notAsSent excludes the requests whose $path matches the route as it is. The route's own location checks those.
	notAsSent := `(?!` + escapeRegex(path.Value) + `[/ ])`
	end := `(?:[/\x5c;]|$)`
	if path.Type == routing.PathExact {
		notAsSent = `(?!` + escapeRegex(path.Value) + ` )`
		end = `(?:` + separator + `)?$`
	}
	if len(path.Value) > maxLength { // Matching only the beginning protects more paths, never fewer.
		path.Value = path.Value[:maxLength]
		notAsSent = ""
		end = ""
	}
	expression := "~^" + notAsSent + `\S* ` + hosts + " "
	// The rest of the key is compared with $uri, which nginx has decoded, so decode the route's path too.
	decoded := strings.NewReplacer("%2F", "/", `\`, "/", "%25", "%").Replace(path.Value)
	for segment := range strings.SplitSeq(decoded, "/") {
		segment, _, _ = strings.Cut(segment, ";")
		if segment != "" {
			expression += separator + escapeRegex(segment)
		}
	}
	return expression + end
}

// anyOf joins variables into one configuration word, which is empty only if all the variables are. A long list is
// nested in further variables, since nginx limits the length of a word.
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
