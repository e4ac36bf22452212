package traefik

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/dataplane/pathregex"
	"github.com/berth-lb/berth/internal/routing"
)

func re2() pathregex.Dialect {
	return pathregex.Dialect{Wide: `[^\x00-\x7f]|%[89a-f].(?:%[89ab].)*`, Group: func(int) string { return "(" }}
}

// patternRule takes every path if the expression cannot be restated. Its route is then closed.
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

// rewrite gives the change, and one that takes a result which could leave the target's folder back to that folder.
func rewrite(path routing.PathMatch, change *routing.Rewrite) ([]*replacePathRegex, error) {
	expression, captures, err := re2().Rewrite(path, change)
	if err != nil {
		return nil, err
	}
	to := ""
	for _, part := range change.To {
		to += part.Text // The route was checked, so it is plain.
		for number := 1; number <= captures; number++ {
			if part.Variable == routing.VarCapture && part.Name == fmt.Sprint(number) {
				to += fmt.Sprintf("${%d}", number)
			}
		}
	}
	const slash = `(?:/|%2f|\\|%5c)`
	start := change.To[0].Text
	return []*replacePathRegex{
		{Regex: expression + ".*", Replacement: to},
		{Regex: `(?is)^.*` + slash + `(?:\.|%2e){1,2}(?:(?:` + slash + `|;|%3b).*)?$`, Replacement: start[:strings.LastIndexByte(start, '/')+1]},
	}, nil
}

func login(auth *routing.BasicAuth) (*basicAuth, error) {
	made := &basicAuth{Realm: strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(auth.Realm), RemoveHeader: true}
	for _, user := range slices.Sorted(maps.Keys(auth.Users)) {
		if strings.Contains(user+string(auth.Users[user]), ":") {
			return nil, errors.New("a user's name or hash holds a colon; remove it")
		}
		made.Users = append(made.Users, user+":"+string(auth.Users[user]))
	}
	return made, nil
}

// outside lists the networks that hold every address but the denied ones. Traefik has only a list that allows.
func outside(denied []netip.Prefix) []netip.Prefix {
	var rest func(whole netip.Prefix, denied []netip.Prefix) []netip.Prefix
	rest = func(whole netip.Prefix, denied []netip.Prefix) []netip.Prefix {
		denied = slices.DeleteFunc(slices.Clone(denied), func(each netip.Prefix) bool { return !each.Overlaps(whole) })
		if len(denied) == 0 {
			return []netip.Prefix{whole}
		}
		if slices.ContainsFunc(denied, func(each netip.Prefix) bool { return each.Bits() <= whole.Bits() }) {
			return nil
		}
		upper := whole.Addr().AsSlice()
		upper[whole.Bits()/8] |= 0x80 >> (whole.Bits() % 8)
		second, _ := netip.AddrFromSlice(upper)
		return append(rest(netip.PrefixFrom(whole.Addr(), whole.Bits()+1), denied), rest(netip.PrefixFrom(second, whole.Bits()+1), denied)...)
	}
	return append(rest(netip.PrefixFrom(netip.IPv4Unspecified(), 0), denied), rest(netip.PrefixFrom(netip.IPv6Unspecified(), 0), denied)...)
}

// admitted gives the clients that a filter of ranges lets in.
func admitted(filter routing.Filter) []netip.Prefix {
	if filter.DenyRanges != nil {
		return outside(filter.DenyRanges.Deny)
	}
	return filter.SourceRanges.Allow
}
