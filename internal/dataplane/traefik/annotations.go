package traefik

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/berth-lb/berth/internal/dataplane/pathregex"
	"github.com/berth-lb/berth/internal/routing"
)

// This file translates features that mostly come from ingress-nginx's annotations: path patterns, rewrites, basic auth
// and source ranges. A pattern is a route's path that is a regular expression or a string prefix.

// re2 returns the dialect of Traefik's regular expressions. NonASCII matches one character outside ASCII, either raw or
// as percent-encoded UTF-8.
func re2() pathregex.Dialect {
	return pathregex.Dialect{NonASCII: `[^\x00-\x7f]|%[89a-f].(?:%[89ab].)*`, Group: func(int) string { return "(" }}
}

// patternRule returns the rule for a path pattern. If the expression cannot be translated, the rule matches every path,
// and the route is closed.
func patternRule(path routing.PathMatch) string {
	if path.Type == routing.PathBegins {
		return "PathRegexp(`^" + pathLiteral(path.Value) + "`)"
	}
	expression, err := re2().Path(path)
	if err != nil {
		return "PathPrefix(`/`)"
	}
	return "PathRegexp(`" + expression + "`)"
}

// rewrite returns two middlewares. The first rewrites the path. If the result could leave the target's folder, the
// second replaces the result with that folder.
func rewrite(path routing.PathMatch, change *routing.Rewrite) ([]middleware, error) {
	expression, captures, err := re2().Rewrite(path, change)
	if err != nil {
		return nil, err
	}
	to := ""
	for _, part := range change.To {
		to += part.Text // The route's check allows no special characters here, so none needs escaping.
		for number := 1; number <= captures; number++ {
			if part.Variable == routing.VarCapture && part.Name == fmt.Sprint(number) {
				to += fmt.Sprintf("${%d}", number)
			}
		}
	}
	const slash = `(?:/|%2f|\\|%5c)`
	// escapesFolder matches a whole path that has a "." or ".." segment, however the dots and slashes are encoded.
	const escapesFolder = `(?is)^.*` + slash + `(?:\.|%2e){1,2}(?:(?:` + slash + `|;|%3b).*)?$`
	start := change.To[0].Text
	return []middleware{
		{ReplacePathRegex: &replacePathRegex{Regex: expression + ".*", Replacement: to}},
		{ReplacePathRegex: &replacePathRegex{Regex: escapesFolder, Replacement: start[:strings.LastIndexByte(start, '/')+1]}},
	}, nil
}

// basicAuthFor translates a basic auth filter.
func basicAuthFor(auth *routing.BasicAuth) (*basicAuth, error) {
	result := &basicAuth{Realm: strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(auth.Realm), RemoveHeader: true}
	for _, user := range slices.Sorted(maps.Keys(auth.Users)) {
		if strings.Contains(user+string(auth.Users[user]), ":") {
			return nil, errors.New("a basic auth user name or password hash contains a colon; remove the colon")
		}
		result.Users = append(result.Users, user+":"+string(auth.Users[user]))
	}
	return result, nil
}

// allowList translates a filter of allowed or denied source ranges. Traefik has no deny list, so denied ranges become
// an allow list of all other networks.
func allowList(filter routing.Filter) *ipAllowList {
	if filter.SourceRanges != nil {
		return &ipAllowList{SourceRange: orNobody(networks(filter.SourceRanges.Allow))}
	}
	var others netipx.IPSetBuilder
	others.Complement()
	for _, network := range filter.DenyRanges.Deny {
		others.RemovePrefix(network)
	}
	admitted, _ := others.IPSet() // The error reports an invalid prefix, which holds no client.
	return &ipAllowList{SourceRange: orNobody(networks(admitted.Prefixes()))}
}
