package gcp

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/berth-lb/berth/internal/routing"
)

// changes are what a route's filters come to, since a rule has one of each.
type changes struct {
	redirect     bool
	prefix, host string
	// relocate leads to HTTPS on port 443, with the same path.
	relocate *routing.Relocate
	// The headers are keyed by their names in lower case. Nil removes one.
	request, response map[string]*routing.Header
}

func changesOf(route routing.Route) changes {
	c := changes{request: map[string]*routing.Header{}, response: map[string]*routing.Header{}}
	for _, filter := range route.Filters {
		c.redirect = c.redirect || filter.HTTPSRedirect != nil
		c.relocate = cmp.Or(c.relocate, filter.Relocate)
		if filter.ReplacePrefix != nil {
			c.prefix = filter.ReplacePrefix.With
		}
		fold(c.request, filter.RequestHeaders)
		fold(c.response, filter.ResponseHeaders)
	}
	if host := c.request["host"]; host != nil {
		c.host = host.Value
		delete(c.request, "host")
	}
	return c
}

func fold(headers map[string]*routing.Header, more *routing.HeaderChanges) {
	if more == nil {
		return
	}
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

// unservable gives the cause and remedy, if Google would refuse a whole resource for a route's sake.
func (r *rendering) unservable(route routing.Route) string {
	c := changesOf(route)
	if len(c.host) > 255 {
		return "Google Cloud sets a Host of at most 255 bytes; shorten it"
	}
	for _, headers := range []map[string]*routing.Header{c.request, c.response} {
		for _, name := range slices.Sorted(maps.Keys(headers)) {
			if reserved(name) {
				return fmt.Sprintf("Google Cloud reserves header %.64q; leave it alone", name)
			}
			if header := headers[name]; header != nil && strings.TrimSpace(header.Value) == "" {
				return fmt.Sprintf("Google Cloud sets no blank header; give %.64q a value, or remove it", name)
			}
		}
	}
	for _, share := range route.Backends {
		switch check := r.Table.Backends[share.Name].Check; {
		case check == nil:
		case check.TLS != nil:
			return "provider gcp has no health checks over TLS; check backend " + share.Name + " without it"
		case len(check.Path) > maxPathLength || strings.ContainsFunc(check.Path, func(c rune) bool { return c <= ' ' || c > '~' || strings.ContainsRune("?#\"<>[\\]^`{|}", c) }):
			return "Google Cloud checks health at a plain path with no query; give backend " + share.Name + " such a path"
		}
	}
	return ""
}

func reserved(name string) bool {
	return slices.Contains([]string{"host", "authority", "x-user-ip", "cdn-loop", "proxy-authenticate", "proxy-authorization"}, name) ||
		slices.ContainsFunc([]string{"x-google", "x-goog-", "x-gfe", "x-amz-", "x-envoy-"}, func(start string) bool { return strings.HasPrefix(name, start) })
}
