package nginx

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
	"github.com/berth-lb/berth/internal/routing/match"
)

// This file normalises the request's path, and chooses among the Ingress routes.
//
// nginx's locations see a path with %2F decoded, and its server names cannot express which namespace owns a host. So
// maps choose the route from the path as it was sent, and locations only serve the chosen route.

const (
	// dot and anySlash match a dot and a slash in every form that a backend may accept.
	dot = `(?:\.|%2[eE])`
	// maxDotSegments is the most dot segments that are resolved in one path. A path with more gets a 400.
	maxDotSegments = 12
	anySlash       = `(?:/|%2f|\x5c|%5c)`
	// hiddenDots matches what a lenient backend would read as a "." or ".." segment, such as "/..;" or "%2F../".
	hiddenDots = "~*" + anySlash + dot + "{1,2}(?:" + anySlash + "|;|%3b|$)"
)

// pathVariables declares these variables:
//   - $path is the request's path, still escaped, with its dot segments resolved.
//   - $query is the query with its question mark, or is empty.
//   - $malformed is 1 if the path has a "#", or more than maxDotSegments dot segments.
//   - $hides_dots is 1 if the path matches hiddenDots.
func pathVariables() string {
	dotted := quote("~/" + dot + "{1,2}(?:/|$)")
	text := []string{
		`map $request_uri $sent_path { "~^(?<before_query>[^?]*)" $before_query; }`,
		`map $request_uri $query { "~(?<from_query>[?].*)" $from_query; }`,
		fmt.Sprintf(`map $sent_path $path0 { %s "$sent_path/"; default $sent_path; }`, quote("~/"+dot+"{1,2}$")),
	}
	// A map cannot loop. So each map in the chain $path0, $path1, ... removes the first "/." or "/segment/.." that is
	// left. $path0 adds a slash after a final dot segment, so that every dot segment is followed by one.
	for i := range maxDotSegments {
		first := fmt.Sprintf("~^(?<head%d>.*?)(?:/%s|(?:/[^/]*+)?/%[2]s{2})(?<tail%[1]d>/.*)", i, dot)
		text = append(text, fmt.Sprintf("map $path%d $path%d { %s $head%[1]d$tail%[1]d; default $path%[1]d; }", i, i+1, quote(first)))
	}
	return strings.Join(append(text,
		fmt.Sprintf("map $sent_path $path { %s $path%d; default $sent_path; }", dotted, maxDotSegments),
		fmt.Sprintf(`map $path $malformed { %s 1; "~#" 1; }`, dotted),
		fmt.Sprintf("map $path $hides_dots { %s 1; }", quote(hiddenDots)),
	), "\n")
}

// anyEncoding returns a regular expression that matches a path however it is percent-encoded. If that would be too long
// for nginx, the expression covers only the path's beginning, and whole is false.
func anyEncoding(path string) (expression string, whole bool) {
	var out strings.Builder
	for i := 0; i < len(path); i++ {
		// Leave a tenth of the word for what the caller puts around the expression.
		if out.Len() > maxWord*9/10 {
			return out.String(), false
		}
		c := path[i]
		wasEscaped := false
		if c == '%' && i+2 < len(path) {
			if value, err := strconv.ParseUint(path[i+1:i+3], 16, 8); err == nil {
				c = byte(value)
				wasEscaped = true
				i += 2
			}
		}
		code := "%"
		for _, digit := range fmt.Sprintf("%02x", c) {
			if digit >= 'a' {
				code += "[" + string(digit) + strings.ToUpper(string(digit)) + "]"
			} else {
				code += string(digit)
			}
		}
		switch {
		case c == '/' && !wasEscaped:
			out.WriteByte('/')
		case c == '/' || c == '%': // %2F is not a separator, and a bare % starts an escape, so only the escaped form matches.
			out.WriteString(code)
		default:
			out.WriteString("(?:" + escapeRegex(string([]byte{c})) + "|" + code + ")")
		}
	}
	return out.String(), true
}

// normalizePath removes the final slashes of a prefix. The second result is true for an exact path or a prefix other
// than "/". It is false for a pattern, and for a path that matches every request.
func normalizePath(path routing.PathMatch) (routing.PathMatch, bool) {
	if path.Type == routing.PathPrefix {
		path.Value = strings.TrimRight(path.Value, "/")
	}
	return path, path.Type == routing.PathExact || path.Type == routing.PathPrefix && path.Value != ""
}

// matchIngress declares a variable with the number of the Ingress route that a request matches. It runs Berth's own
// matcher on a sample of each path that matters to a host, and writes the answers into maps.
func (r *renderer) matchIngress(variable string, numbers map[string]int) {
	const unmatched = "\x00other" // No route has this host label or path segment, so samples use it for "any other".
	pathsByHost := map[string][]routing.PathMatch{}
	ingressRoutes := r.table.IngressRoutes()
	namesByHost := routesByHost(ingressRoutes)
	for name, route := range ingressRoutes {
		if path, coversSomePaths := normalizePath(route.Path); coversSomePaths {
			pathsByHost[route.Host] = append(pathsByHost[route.Host], path)
		}
		// withPatterns handles the patterns. The matcher needs only their hosts and owners.
		if capability.IsPattern(route.Path) {
			ingressRoutes[name] = routing.Route{Host: route.Host, Owner: route.Owner}
		}
	}
	matcher := match.CompileIngress(ingressRoutes)
	matchHost := func(host string) string {
		routeFor := func(path string) string {
			name, _ := matcher.Match(strings.Replace(host, "*", unmatched, 1), path)
			return name
		}
		// A request can also fall through to the routes of the wildcard over its host, and to the routes with no host.
		paths := slices.Concat(pathsByHost[host], pathsByHost[""], pathsByHost[routing.WildcardOver(host)])
		if len(paths) == 0 {
			return numberOf(numbers, routeFor("/"+unmatched))
		}
		// A map takes the first expression that matches, so the longest path goes first, and an exact path before a
		// prefix.
		slices.SortFunc(paths, func(x, y routing.PathMatch) int {
			return cmp.Or(len(y.Value)-len(x.Value), cmp.Compare(x.Type, y.Type), cmp.Compare(x.Value, y.Value))
		})
		var answers []match.Rule
		for _, path := range slices.Compact(paths) {
			sample := path.Value
			if path.Type == routing.PathPrefix {
				sample += "/" + unmatched
			}
			answers = append(answers, match.Rule{Path: path.Value, Exact: path.Type == routing.PathExact, Route: routeFor(sample)})
		}
		return r.byPath(append(answers, match.Rule{Route: routeFor("/" + unmatched)}), numbers)
	}
	r.add(`map "=$host" ` + variable + " {\ndefault " + quote(r.withPatterns(namesByHost[""], numbers, matchHost(""))) + ";")
	for _, host := range slices.Sorted(maps.Keys(namesByHost)) {
		if validHost(host) {
			r.add(hostKey(host) + " " + quote(r.withPatterns(namesByHost[host], numbers, matchHost(host))) + ";")
		}
	}
	r.add("}")
}
