package nginx

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/engine/escaped"
	"github.com/berth-lb/berth/internal/provider"
	"github.com/berth-lb/berth/internal/routing"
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

// looseGuards declares $refused: whether a forgiving backend could take the path for that of a route that the client may not use.
func (r *renderer) looseGuards(names []string) {
	readings := map[string][]string{}
	for _, name := range names {
		route := r.table.Routes[name]
		guards := r.guards(route)
		// No password is asked for on another route.
		if r.closed[name] != nil || len(route.Backends) == 0 && route.Shut() || slices.ContainsFunc(route.Filters, func(f routing.Filter) bool { return f.Authentication != nil }) {
			guards = []string{"1"}
		}
		for _, guard := range guards {
			entry := ""
			if path, narrow := rule(route.Path); (narrow || provider.IsPattern(path)) && (route.Host == "" || validHost(route.Host)) {
				entry = quote(looseReading(route, path)) + " " + quote(guard) + ";"
			}
			readings[guard] = append(readings[guard], entry)
		}
	}
	if len(readings) == 0 {
		r.add(`geo $refused { default ""; }`)
		return
	}
	all := slices.Sorted(maps.Keys(readings))
	var matching []string
	for _, guard := range all {
		matching = append(matching, r.variable("", "map", `"$path $host $uri"`, strings.Join(readings[guard], "\n")))
	}
	// A parameter ends in different places for different backends if it may hold a disguised slash.
	anywhere := r.anyOf(all)
	r.add(fmt.Sprintf(`map "$hides_dots$path" $refused { "~^1" %s; "~*^(?=.*(?:;|%%3b)).*(?:%%2f|%%5c|\x5c)" %[1]s; "~*//|;|%%3b|%%2f|%%5c|\x5c" %s; }`,
		anywhere, r.anyOf(matching)))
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
	if provider.IsPattern(path) { // Any path that starts alike could be.
		return `~^\S* ` + hosts + " " + separator + "(?i)" + escaped.Lead(path)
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
