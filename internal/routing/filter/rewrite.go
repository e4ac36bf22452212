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

func (s *Subject) key(path string) string {
	if s.IngressNginx {
		return routing.MergeSlashes(routing.PathKey(path))
	}
	return routing.PathKey(path)
}

// find keeps %2F in the captures, unless the pattern needs it as a slash. A path that
// matched its route only so must not reach the backend without its rewrite.
func (s *Subject) find(pattern *regexp.Regexp, path string) []string {
	key := s.key(path)
	captures := pattern.FindStringSubmatch(key)
	if merged := routing.MergeSlashes(strings.ReplaceAll(key, "%2F", "/")); captures == nil && merged != key {
		return pattern.FindStringSubmatch(merged)
	}
	return captures
}

func rewrite(spec *routing.Rewrite) (requestStep, error) {
	if len(spec.To) == 0 {
		return nil, errors.New("its rewrite has no target; write a path such as /")
	}
	var pattern *regexp.Regexp
	if spec.Pattern != "" {
		_, err := routing.CompilePattern(spec.Pattern)
		if err == nil {
			pattern, err = regexp.Compile("(?is)" + spec.Pattern)
		}
		if err != nil {
			return nil, fmt.Errorf("the pattern of its rewrite is unusable: %w", err)
		}
	}
	last := spec.To[len(spec.To)-1]
	dropsQuery := last.Variable == "" && strings.HasSuffix(last.Text, "?")
	// The slash is for a target such as $1. A second one is dropped.
	to := spec.To
	if !strings.HasPrefix(to[0].Text, "/") {
		to = append(routing.Literal("/"), to...)
	}
	return func(s *Subject) Answer {
		if pattern != nil {
			captures := s.find(pattern, s.Request.Path)
			if captures == nil {
				return Answer{}
			}
			s.captures = captures
		}
		target := s.ExpandURL(to)
		if dropsQuery {
			target = strings.TrimSuffix(target, "?")
		}
		var next message.Request
		if climbs(target) || next.SetTarget(http.MethodGet, "", target) != nil {
			return Answer{Status: http.StatusBadRequest}
		}
		switch own := s.Request.Query; {
		case dropsQuery:
		case len(next.Query) <= 1:
			next.Query = own
		case len(own) > 1:
			next.Query += "&" + own[1:]
		}
		s.Request.Path, s.Request.Query = next.Path, next.Query
		return Answer{}
	}, nil
}

// climbs reports whether a backend could find dots in a target's path, and follow them out of its folder.
func climbs(target string) bool {
	path, _, _ := strings.Cut(target, "?")
	return routing.HidesDots(routing.PathKey(path))
}

// replacePrefix counts segments, since the request may spell the prefix with other escapes than the route does.
func replacePrefix(matched, with string) (requestStep, error) {
	prefix, err := newPath("prefix", with)
	if err != nil {
		return nil, err
	}
	segments := strings.Count(strings.TrimRight(matched, "/"), "/")
	stem := strings.TrimSuffix(prefix, "/")
	return func(s *Subject) Answer {
		rest := s.Request.Path
		if routing.HidesDots(routing.PathKey(rest)) {
			return Answer{Status: http.StatusBadRequest} // A backend might follow them out of the new prefix.
		}
		for i := 0; i < segments && rest != ""; i++ {
			if slash := strings.IndexByte(rest[1:], '/'); slash >= 0 {
				rest = rest[1+slash:]
			} else {
				rest = ""
			}
		}
		if s.Request.Path = prefix; rest != "" {
			s.Request.Path = stem + rest
		}
		return Answer{}
	}, nil
}

func replacePath(with string) (requestStep, error) {
	path, err := newPath("path", with)
	if err != nil {
		return nil, err
	}
	return func(s *Subject) Answer {
		s.Request.Path = path
		return Answer{}
	}, nil
}

// newPath normalises a filter's path as a request's is.
func newPath(what, with string) (string, error) {
	var target message.Request
	if !strings.HasPrefix(with, "/") || target.SetTarget(http.MethodGet, "", with) != nil || target.Query != "" {
		return "", fmt.Errorf("its new %s %.64q is not an escaped, absolute path; write one such as /v2", what, with)
	}
	return target.Path, nil
}
