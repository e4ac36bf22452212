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

// changes are what a route's filters come to, since a rule has one of each.
type changes struct {
	prefix, host string
	// redirect leads to HTTPS on port 443, with the same path.
	redirect *routing.Redirect
	// unknown is set if the route has a filter that a URL map cannot apply.
	unknown error
	// The headers are keyed by their names in lower case. Nil removes one.
	request, response map[string]*routing.Header
}

func changesOf(route routing.Route) changes {
	c := changes{request: map[string]*routing.Header{}, response: map[string]*routing.Header{}}
	for _, filter := range route.Filters {
		switch {
		case filter.Redirect != nil && len(filter.Redirect.Location) == 0:
			c.redirect = cmp.Or(c.redirect, filter.Redirect)
		case filter.ReplacePrefix != nil:
			c.prefix = filter.ReplacePrefix.With
		case filter.RequestHeaders != nil:
			fold(c.request, filter.RequestHeaders)
		case filter.ResponseHeaders != nil:
			fold(c.response, filter.ResponseHeaders)
		default:
			c.unknown = remoteapi.CannotApply("gcp", filter)
		}
	}
	if host := c.request["host"]; host != nil {
		c.host = host.Value
		delete(c.request, "host")
	}
	return c
}

func fold(headers map[string]*routing.Header, more *routing.HeaderChanges) {
	for _, name := range more.Remove {
		headers[strings.ToLower(name)] = nil
	}
	for _, header := range more.Set {
		headers[strings.ToLower(header.Name)] = &header
	}
}

func (c changes) headerAction() *compute.HttpHeaderAction {
	if len(c.request)+len(c.response) == 0 {
		return nil
	}
	var action compute.HttpHeaderAction
	action.RequestHeadersToAdd, action.RequestHeadersToRemove = options(c.request)
	action.ResponseHeadersToAdd, action.ResponseHeadersToRemove = options(c.response)
	return &action
}

func options(headers map[string]*routing.Header) (add []*compute.HttpHeaderOption, remove []string) {
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if header := headers[name]; header == nil {
			remove = append(remove, name)
		} else {
			add = append(add, &compute.HttpHeaderOption{HeaderName: header.Name, HeaderValue: header.Value, Replace: true})
		}
	}
	return add, remove
}

// unservable says why a route must be closed. For most causes, Google would refuse a whole resource for the route's sake.
func (r *rendering) unservable(route routing.Route) error {
	c := changesOf(route)
	if c.unknown != nil {
		return c.unknown
	}
	if len(c.host) > 255 {
		return fault.Errorf("Google Cloud sets a Host of at most 255 bytes").WithRemedy("shorten it")
	}
	for _, headers := range []map[string]*routing.Header{c.request, c.response} {
		for _, name := range slices.Sorted(maps.Keys(headers)) {
			if reserved(name) {
				return fault.Errorf("Google Cloud reserves header %.64q", name).WithRemedy("leave it alone")
			}
			if header := headers[name]; header != nil && strings.TrimSpace(header.Value) == "" {
				return fault.Errorf("Google Cloud sets no blank header").WithRemedy("give %.64q a value, or remove it", name)
			}
		}
	}
	for _, share := range route.Backends {
		switch check := r.Table.Backends[share.Name].Check; {
		case check == nil:
		case check.TLS != nil:
			return fault.Errorf("provider gcp has no health checks over TLS").WithRemedy("check backend %s without it", share.Name)
		case len(check.Path) > maxPathLength || strings.ContainsFunc(check.Path, func(c rune) bool { return c <= ' ' || c > '~' || strings.ContainsRune("?#\"<>[\\]^`{|}", c) }):
			return fault.Errorf("Google Cloud checks health at a plain path with no query").WithRemedy("give backend %s such a path", share.Name)
		}
	}
	return nil
}

func reserved(name string) bool {
	return slices.Contains([]string{"host", "authority", "x-user-ip", "cdn-loop", "proxy-authenticate", "proxy-authorization"}, name) ||
		slices.ContainsFunc([]string{"x-google", "x-goog-", "x-gfe", "x-amz-", "x-envoy-"}, func(start string) bool { return strings.HasPrefix(name, start) })
}
