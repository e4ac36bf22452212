package nginx

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/dataplane/pathregex"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
)

// This file renders patterns and rewrites. A pattern is a route's path that is a regular expression or a string prefix,
// as ingress-nginx's annotations allow. A map that chooses a route gives the route's number, or "closed" for a 503, or
// "long" for a 414.

// limitedRegexPrefix starts every regular expression that comes from a tenant, and limits PCRE's backtracking. When
// PCRE gives up, a map takes its default.
const limitedRegexPrefix = "~(*LIMIT_MATCH=200000)(*LIMIT_RECURSION=20000)"

// captureMark stands for the start of a capture's name until the expression has been quoted. namePlaceholder cannot be
// used earlier, because the function quote strips it.
const captureMark = "\x01"

// pcre returns the dialect of nginx's regular expressions. group returns the text that opens a capture group. NonASCII
// matches the bytes of one UTF-8 character, each raw or percent-encoded.
func pcre(group func(int) string) pathregex.Dialect {
	return pathregex.Dialect{NonASCII: `(?:[\x80-\xff]|%[89a-f].)(?:[\x80-\xbf]|%[89ab].)*+`, Group: group}
}

// pathKey returns the key that matches a route's path in a map of $path.
func pathKey(path routing.PathMatch) (string, error) {
	expression, whole := anyEncoding(path.Value)
	key := "~^" + expression
	switch path.Type {
	case routing.PathExact:
		key += "$"
	case routing.PathPrefix:
		key += "(?:/|$)"
	case routing.PathRegex:
		restated, err := pcre(func(int) string { return "(?:" }).Path(path)
		if err != nil {
			return "", err
		}
		key = limitedRegexPrefix + restated
		whole = len(quote(key)) <= maxWord
	}
	if !whole {
		return "", errors.New("the route's path is too long for nginx; keep it under 200 characters")
	}
	return quote(key), nil
}

// withPatterns declares a variable that tries the named routes of one host in the order of Berth's own matcher. If no
// route matches, the variable has the value of fallback. If none of the routes has a pattern, withPatterns declares
// nothing and returns fallback.
func (r *renderer) withPatterns(names []string, numbers map[string]int, fallback string) string {
	if !slices.ContainsFunc(names, func(name string) bool { return capability.IsPattern(r.table.Routes[name].Path) }) {
		return fallback
	}
	slices.SortStableFunc(names, func(x, y string) int {
		return cmp.Compare(pathregex.Rank(r.table.Routes[y].Path), pathregex.Rank(r.table.Routes[x].Path))
	})
	var body []string
	// Matching a very long path against this host's expressions would cost too much, so such a path gets a 414.
	if longest := r.router.Ingress.LongestPath(r.table.Routes[names[0]].Host); longest > 0 {
		body = append(body, quote(fmt.Sprintf("~^.{%d}", longest+1))+" long;")
	}
	// Nobody can tell which requests an unusable expression would have matched. So all later routes of its namespace
	// are closed, and so is the fallback. Otherwise those routes would get requests that the broken route should have
	// checked.
	closedOwners := map[string]bool{}
	for _, name := range names {
		route := r.table.Routes[name]
		path, _ := normalizePath(route.Path)
		if !capability.IsPattern(path) && path.Type != routing.PathExact && path.Type != routing.PathPrefix {
			continue
		}
		key, err := pathKey(path)
		answer := fmt.Sprint(numbers[name])
		switch {
		case path.Type == routing.PathRegex && (err != nil || r.rejected[name]):
			closedOwners[route.Owner] = true
			fallback = "closed"
			continue
		case path.Type == routing.PathRegex:
			// Declare the expression alone too, so that a rejection by nginx points at this route only.
			r.variable(name, "map", "$path", key+" 1;")
		case err != nil: // The path is too long, so close every path with the same beginning.
			beginning, _ := anyEncoding(path.Value)
			key = quote("~^" + beginning)
			answer = "closed"
		}
		if closedOwners[route.Owner] {
			answer = "closed"
		}
		body = append(body, key+" "+answer+";")
	}
	// "~^" matches every path. So the default applies only when PCRE gives up, and the request then gets a 503.
	text := strings.Join(append(body, `"~^" `+quote(fallback)+";", "default closed;"), "\n")
	return r.variable("", "map", "$path", text)
}

func routesByHost(routes map[string]routing.Route) map[string][]string {
	names := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(routes)) {
		names[routes[name].Host] = append(names[routes[name].Host], name)
	}
	return names
}

// rewrite declares a variable with the rewritten path. text is a directive that answers 400 if the new path could leave
// its target folder.
func (r *renderer) rewrite(name string, route routing.Route, rewrite *routing.Rewrite, path string) (text, rewritten string, err error) {
	namedGroup := func(number int) string { return fmt.Sprintf("(?<%s%d>", captureMark, number) }
	expression, captures, err := pcre(namedGroup).Rewrite(route.Path, rewrite)
	if err != nil {
		return "", "", err
	}
	to := ""
	for _, part := range rewrite.To {
		to += escapeDollars(part.Text)
		for number := 1; number <= captures; number++ {
			if part.Variable == routing.VarCapture && part.Name == fmt.Sprint(number) {
				to += fmt.Sprintf("${%s%d}", captureMark, number)
			}
		}
	}
	entry := strings.ReplaceAll(quote(limitedRegexPrefix+expression)+" "+quote(to), captureMark, namePlaceholder+"_")
	// A path that the expression does not match stays as it is. If PCRE gives up, the default "/.." leads to the 400
	// below.
	rewritten = r.variable(name, "map", bare(path), entry+";\n"+`"~^" `+quote(path)+";\n"+`default "/..";`)
	escapesFolder := r.variable(name, "map", bare(rewritten), quote(hiddenDots)+" 1;")
	return "if (" + bare(escapesFolder) + ") { return 400; }\n", rewritten, nil
}
