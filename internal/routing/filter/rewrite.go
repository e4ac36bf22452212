package filter

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file has the filters that change a request's path. A target is a path with its query. A capture is a group that
// a regular expression has matched. A hidden dot segment is a ".." or "." that only a lenient backend would see, as in
// /a/..%2Fb.

// pathKey returns a path in the form that the filters' patterns are matched against.
func (rc *RequestContext) pathKey(path string) string {
	if rc.IngressNginx {
		return routing.MergeSlashes(routing.PathKey(path))
	}
	return routing.PathKey(path)
}

// findCaptures matches a pattern against a path, and returns the captures or nil. It first keeps %2F escaped.
// If that fails, it tries again with %2F read as a slash and with slashes merged. The router may have matched the path
// only in that form, and such a request must not reach the backend without its rewrite.
func (rc *RequestContext) findCaptures(pattern *regexp.Regexp, path string) []string {
	key := rc.pathKey(path)
	captures := pattern.FindStringSubmatch(key)
	merged := routing.MergeSlashes(strings.ReplaceAll(key, "%2F", "/"))
	if captures == nil && merged != key {
		return pattern.FindStringSubmatch(merged)
	}
	return captures
}

// compileRewrite returns a step that replaces the request's path and merges the queries, as routing.Rewrite describes.
func compileRewrite(spec *routing.Rewrite) (requestStep, error) {
	if len(spec.To) == 0 {
		return nil, errors.New("its rewrite has no target; write a path such as /")
	}
	var pattern *regexp.Regexp
	if spec.Pattern != "" {
		// The pattern is validated as the tenant wrote it, and then compiled with two flags. Flag i ignores case, as a route's
		// PathRegex does. Flag s lets a dot match a newline, which the path contains if the request had %0A.
		_, err := routing.CompilePattern(spec.Pattern)
		if err == nil {
			pattern, err = regexp.Compile("(?is)" + spec.Pattern)
		}
		if err != nil {
			return nil, fmt.Errorf("the pattern of its rewrite is unusable: %w", err)
		}
	}
	// As in nginx, a target that ends with a literal "?" means that the request's query is dropped.
	last := spec.To[len(spec.To)-1]
	dropsQuery := last.Variable == "" && strings.HasSuffix(last.Text, "?")
	// A target such as "$1" needs a leading slash. If the capture starts with a slash too, ExpandURL merges the two.
	targetTemplate := spec.To
	if !strings.HasPrefix(targetTemplate[0].Text, "/") {
		targetTemplate = append(routing.Literal("/"), targetTemplate...)
	}
	return func(rc *RequestContext) Answer {
		if pattern != nil {
			captures := rc.findCaptures(pattern, rc.Request.Path)
			if captures == nil {
				return Answer{}
			}
			rc.captures = captures
		}
		target := rc.ExpandURL(targetTemplate)
		if dropsQuery {
			target = strings.TrimSuffix(target, "?")
		}
		var next message.Request
		if mayEscapeDirectory(target) || next.SetTarget(http.MethodGet, "", target) != nil {
			return Answer{Status: http.StatusBadRequest}
		}
		// A query includes its question mark, so a query of one byte is empty.
		requestQuery := rc.Request.Query
		switch {
		case dropsQuery: // The request's query is not added.
		case len(next.Query) <= 1:
			next.Query = requestQuery
		case len(requestQuery) > 1:
			next.Query += "&" + requestQuery[1:]
		}
		rc.Request.Path, rc.Request.Query = next.Path, next.Query
		return Answer{}
	}, nil
}

// mayEscapeDirectory reports whether a backend could find a dot segment in a target's path, and follow it out of the directory.
func mayEscapeDirectory(target string) bool {
	path, _, _ := strings.Cut(target, "?")
	return routing.HasHiddenDotSegment(routing.PathKey(path))
}

// compileReplacePrefix returns a step that replaces the prefix that the route matched. The step skips segments and not
// bytes, because the request may spell the prefix with different escapes than the route does.
//
// Counting literal slashes is enough. If the router matched only after it merged slashes or read %2F as a slash, the
// request already has the path in that form; see MatchRequest in package match.
func compileReplacePrefix(routePath, newPrefix string) (requestStep, error) {
	prefix, err := normalizePath("prefix", newPrefix)
	if err != nil {
		return nil, err
	}
	segments := strings.Count(strings.TrimRight(routePath, "/"), "/")
	stem := strings.TrimSuffix(prefix, "/")
	return func(rc *RequestContext) Answer {
		rest := rc.Request.Path
		if routing.HasHiddenDotSegment(routing.PathKey(rest)) {
			return Answer{Status: http.StatusBadRequest} // A backend might follow a hidden ".." out of the new prefix.
		}
		for i := 0; i < segments && rest != ""; i++ {
			if slash := strings.IndexByte(rest[1:], '/'); slash >= 0 {
				rest = rest[1+slash:]
			} else {
				rest = ""
			}
		}
		if rest == "" {
			rc.Request.Path = prefix
		} else {
			rc.Request.Path = stem + rest
		}
		return Answer{}
	}, nil
}

func compileReplacePath(newPath string) (requestStep, error) {
	path, err := normalizePath("path", newPath)
	if err != nil {
		return nil, err
	}
	return func(rc *RequestContext) Answer {
		rc.Request.Path = path
		return Answer{}
	}, nil
}

// normalizePath validates a path from a filter's settings, and normalises it in the same way as a request's path.
// The error mentions settingName.
func normalizePath(settingName, path string) (string, error) {
	var target message.Request
	if !strings.HasPrefix(path, "/") || target.SetTarget(http.MethodGet, "", path) != nil || target.Query != "" {
		return "", fmt.Errorf("its new %s %.64q is not an escaped, absolute path; write one such as /v2", settingName, path)
	}
	return target.Path, nil
}
