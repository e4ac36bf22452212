package filter

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

func httpsRedirect(spec *routing.HTTPSRedirect) requestStep {
	suffix := ""
	if spec.Port != 443 {
		suffix = ":" + strconv.Itoa(int(spec.Port))
	}
	return func(s *Subject) Answer {
		if s.Secure {
			return Answer{}
		}
		host, path := withoutPort(s.Request.Host), s.Request.Path
		if spec.SpareSolver && strings.HasPrefix(path, routing.SolverPaths) && !routing.HidesDots(routing.PathKey(path)) {
			return Answer{}
		}
		if host == "" {
			return Answer{Status: http.StatusBadRequest}
		}
		// ingress-nginx strips the last byte of the whole target, so a query keeps the path's slash.
		if spec.StripSlash && s.Request.Query == "" {
			path = strings.TrimSuffix(path, "/")
		}
		return Answer{Status: http.StatusPermanentRedirect, Location: "https://" + host + suffix + path + s.Request.Query}
	}
}

func redirect(spec *routing.Redirect) (requestStep, error) {
	if spec.Status < http.StatusMultipleChoices || spec.Status > http.StatusPermanentRedirect {
		return nil, fmt.Errorf("its redirect has status %d; write one from 300 to 308", spec.Status)
	}
	if len(spec.Location) == 0 {
		return nil, errors.New("its redirect has no location; write a URL or a path")
	}
	return func(s *Subject) Answer {
		if spec.OnlyPath != "" && s.key(s.Request.Path) != spec.OnlyPath {
			return Answer{}
		}
		return sendTo(spec.Status, s.ExpandURL(spec.Location))
	}, nil
}

// sendTo refuses a URL whose host came out empty, since a browser would take the path for one.
func sendTo(status int, location string) Answer {
	if scheme, rest, _ := strings.Cut(location, "/"); location == "" || strings.HasSuffix(scheme, ":") && strings.HasPrefix(rest, "//") {
		return Answer{Status: http.StatusBadRequest}
	}
	return Answer{Status: status, Location: location}
}
