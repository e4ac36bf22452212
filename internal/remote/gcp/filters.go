package gcp

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/internal/routing"
)

// filterEffects is the combined effect of a route's filters. The filters must be combined because a URL map's rule has
// only one redirect, one rewrite and one header action.
type filterEffects struct {
	// prefix and host replace the request's path prefix and Host header, unless they are empty.
	prefix, host string
	// redirect leads to HTTPS on port 443, with the same path.
	redirect *routing.Redirect
	// unsupported is set if the route has a filter that a URL map cannot apply.
	unsupported error
	// request and response hold the header changes, by lower-case name. A nil value removes the header.
	request, response map[string]*routing.Header
}

func combineFilters(route routing.Route) filterEffects {
	c := filterEffects{request: map[string]*routing.Header{}, response: map[string]*routing.Header{}}
	for _, filter := range route.Filters {
		switch {
		case filter.Redirect != nil && len(filter.Redirect.Location) == 0:
			c.redirect = cmp.Or(c.redirect, filter.Redirect)
		case filter.ReplacePrefix != nil:
			c.prefix = filter.ReplacePrefix.With
		case filter.RequestHeaders != nil:
			mergeHeaderChanges(c.request, filter.RequestHeaders)
		case filter.ResponseHeaders != nil:
			mergeHeaderChanges(c.response, filter.ResponseHeaders)
		default:
			c.unsupported = remoteapi.UnsupportedFilter("gcp", filter)
		}
	}
	if host := c.request["host"]; host != nil {
		c.host = host.Value
		delete(c.request, "host")
	}
	return c
}

// mergeHeaderChanges applies one filter's changes to the collected headers. A later change to a header replaces an
// earlier one.
func mergeHeaderChanges(headers map[string]*routing.Header, changes *routing.HeaderChanges) {
	for _, name := range changes.Remove {
		headers[strings.ToLower(name)] = nil
	}
	for _, header := range changes.Set {
		headers[strings.ToLower(header.Name)] = &header
	}
}

func (c filterEffects) headerAction() *compute.HttpHeaderAction {
	if len(c.request)+len(c.response) == 0 {
		return nil
	}
	var action compute.HttpHeaderAction
	action.RequestHeadersToAdd, action.RequestHeadersToRemove = headerOptions(c.request)
	action.ResponseHeadersToAdd, action.ResponseHeadersToRemove = headerOptions(c.response)
	return &action
}

func headerOptions(headers map[string]*routing.Header) (add []*compute.HttpHeaderOption, remove []string) {
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if header := headers[name]; header == nil {
			remove = append(remove, name)
		} else {
			add = append(add, &compute.HttpHeaderOption{HeaderName: header.Name, HeaderValue: header.Value, Replace: true})
		}
	}
	return add, remove
}

// checkRoute returns an error if the route must be closed. In most cases, sending the route would make Google refuse a
// whole resource that other routes share.
func (r *renderer) checkRoute(route routing.Route) error {
	c := combineFilters(route)
	if c.unsupported != nil {
		return c.unsupported
	}
	if len(c.host) > 255 {
		return fault.Errorf("Google Cloud cannot set a Host header of more than 255 bytes").WithRemedy("shorten the Host header's value")
	}
	for _, headers := range []map[string]*routing.Header{c.request, c.response} {
		for _, name := range slices.Sorted(maps.Keys(headers)) {
			if isReservedHeader(name) {
				return fault.Errorf("Google Cloud reserves header %.64q", name).WithRemedy("do not set or remove that header")
			}
			if header := headers[name]; header != nil && strings.TrimSpace(header.Value) == "" {
				return fault.Errorf("Google Cloud cannot set a header to a blank value").WithRemedy("give %.64q a value, or remove it", name)
			}
		}
	}
	for _, weighted := range route.Backends {
		switch check := r.Table.Backends[weighted.Name].Check; {
		case check == nil:
		case check.TLS != nil:
			return fault.Errorf("provider gcp does not support health checks over TLS").
				WithRemedy("check backend %s without TLS", weighted.Name)
		case len(check.Path) > maxPathLength || strings.ContainsFunc(check.Path, isInvalidInCheckPath):
			return fault.Errorf("Google Cloud needs a plain health check path with no query").
				WithRemedy("change the health check path of backend %s", weighted.Name)
		}
	}
	return nil
}

// isInvalidInCheckPath reports whether Google refuses a character in a health check's path.
func isInvalidInCheckPath(c rune) bool {
	return c <= ' ' || c > '~' || strings.ContainsRune("?#\"<>[\\]^`{|}", c)
}

// isReservedHeader reports whether Google forbids changes to a header. The name must be in lower case.
func isReservedHeader(name string) bool {
	names := []string{"host", "authority", "x-user-ip", "cdn-loop", "proxy-authenticate", "proxy-authorization"}
	prefixes := []string{"x-google", "x-goog-", "x-gfe", "x-amz-", "x-envoy-"}
	return slices.Contains(names, name) ||
		slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
