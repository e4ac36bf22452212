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

// nginx's locations see a path with %2F decoded, and its server names know no owners.
// So maps choose the route, from the path as it was sent, and locations only act on it.

const (
	dot = `(?:\.|%2[eE])`
	// maxDotSegments are resolved in one path. One with more gets a 400.
	maxDotSegments = 12
	anySlash       = `(?:/|%2f|\x5c|%5c)`
	// hiddenDots matches what a forgiving backend would take for a dot segment.
	hiddenDots = "~*" + anySlash + dot + "{1,2}(?:" + anySlash + "|;|%3b|$)"
)

// pathVariables declares $path, which is still escaped but has no dot segments, and $query.
func pathVariables() string {
	dotted := quote("~/" + dot + "{1,2}(?:/|$)")
	text := []string{
		`map $request_uri $sent_path { "~^(?<before_query>[^?]*)" $before_query; }`,
		`map $request_uri $query { "~(?<from_query>[?].*)" $from_query; }`,
		fmt.Sprintf(`map $sent_path $path0 { %s "$sent_path/"; default $sent_path; }`, quote("~/"+dot+"{1,2}$")),
	}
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

// spellings is a regular expression for every way to send a path. If that is too long for nginx, it covers only the beginning.
func spellings(key string) (expression string, whole bool) {
	var out strings.Builder
	for i := 0; i < len(key); i++ {
		if out.Len() > maxWord*9/10 {
			return out.String(), false
		}
		c, coded := key[i], false
		if c == '%' && i+2 < len(key) {
			if value, err := strconv.ParseUint(key[i+1:i+3], 16, 8); err == nil {
				c, coded, i = byte(value), true, i+2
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
		case c == '/' && !coded:
			out.WriteByte('/')
		case c == '/' || c == '%':
			out.WriteString(code)
		default:
			out.WriteString("(?:" + pattern(string([]byte{c})) + "|" + code + ")")
		}
	}
	return out.String(), true
}

// rule is a route's path in the form that it is compared in. It is false for one that takes every path, or none.
func rule(path routing.PathMatch) (routing.PathMatch, bool) {
	if path.Type == routing.PathPrefix {
		path.Value = strings.TrimRight(path.Value, "/")
	}
	return path, path.Type == routing.PathExact || path.Type == routing.PathPrefix && path.Value != ""
}

// match declares a variable with the number of a route of no virtual host. It asks the matcher about each path that could make a difference to a host.
func (r *renderer) match(variable string, numbers map[string]int) {
	const other = "\x00other" // No rule names this label or segment.
	rules, plain := map[string][]routing.PathMatch{}, r.table.PlainRoutes()
	own := routesByHost(plain)
	for name, route := range plain {
		if path, narrow := rule(route.Path); narrow {
			rules[route.Host] = append(rules[route.Host], path)
		}
		// The matcher is asked only about what the patterns leave, but must know their owners.
		if capability.IsPattern(route.Path) {
			plain[name] = routing.Route{Host: route.Host, Owner: route.Owner}
		}
	}
	matcher := match.CompileIngress(plain)
	site := func(host string) string {
		ask := func(path string) string {
			name, _ := matcher.Match(strings.Replace(host, "*", other, 1), path)
			return name
		}
		paths := slices.Concat(rules[host], rules[""], rules[routing.WildcardOver(host)])
		if len(paths) == 0 {
			return numberOf(numbers, ask("/"+other))
		}
		slices.SortFunc(paths, func(x, y routing.PathMatch) int {
			return cmp.Or(len(y.Value)-len(x.Value), cmp.Compare(x.Type, y.Type), cmp.Compare(x.Value, y.Value))
		})
		var answers []match.Rule
		for _, path := range slices.Compact(paths) {
			sample := path.Value
			if path.Type == routing.PathPrefix {
				sample += "/" + other
			}
			answers = append(answers, match.Rule{Path: path.Value, Exact: path.Type == routing.PathExact, Route: ask(sample)})
		}
		return r.byPath(append(answers, match.Rule{Route: ask("/" + other)}), numbers)
	}
	r.add(`map "=$host" ` + variable + " {\ndefault " + quote(r.withPatterns(own[""], numbers, site(""))) + ";")
	for _, host := range slices.Sorted(maps.Keys(own)) {
		if validHost(host) {
			r.add(hostKey(host) + " " + quote(r.withPatterns(own[host], numbers, site(host))) + ";")
		}
	}
	r.add("}")
}
