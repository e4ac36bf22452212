package gcp

import (
	"maps"
	"net/http"
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/berth-lb/berth/internal/base/fault"
)

// withoutServices takes the services that could not be made out of the URL maps, so that they hold back no other route.
func (r *rendering) withoutServices(unmade func(link string) bool) {
	for _, each := range r.objects {
		if m, is := each.body.(*compute.UrlMap); is {
			for _, matcher := range m.PathMatchers {
				for _, rule := range matcher.RouteRules {
					r.bypass(rule, unmade)
				}
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(r.Table.Routes)) {
		route := r.Table.Routes[key]
		for _, share := range route.Backends {
			if unmade(r.link(r.global(services, digest(share.Name)))) {
				r.Refuse(route.Source, fault.Errorf("backend %s gets no requests: Google Cloud has not made its backend service", share.Name).
					WithRemedy("see the claim's status"))
			}
		}
	}
}

func (r *rendering) bypass(rule *compute.HttpRouteRule, unmade func(link string) bool) {
	closed := unmade(rule.Service)
	if action := rule.RouteAction; action != nil && len(action.WeightedBackendServices) > 0 {
		action.WeightedBackendServices = slices.DeleteFunc(action.WeightedBackendServices, func(share *compute.WeightedBackendService) bool { return unmade(share.BackendService) })
		closed = len(action.WeightedBackendServices) == 0
	}
	if closed {
		*rule = compute.HttpRouteRule{Priority: rule.Priority, MatchRules: rule.MatchRules, Service: r.nowhere(), RouteAction: abort(http.StatusServiceUnavailable)}
	}
}

// withoutCertificates takes those that could not be made off the proxies. Any of them may be a renewal, so the old ones stay.
func (r *rendering) withoutCertificates(unmade func(link string) bool, found inventory) {
	for _, each := range r.objects.ordered() {
		if each.ref.kind() == httpsProxies {
			r.keepCertificates(each, unmade, found)
		}
	}
}

func (r *rendering) keepCertificates(wanted *object, unmade func(link string) bool, found inventory) {
	proxy := wanted.body.(*compute.TargetHttpsProxy)
	links := slices.DeleteFunc(slices.Clone(proxy.SslCertificates), unmade)
	if len(links) == len(proxy.SslCertificates) {
		return
	}
	var old []string
	if have := found[wanted.ref]; have != nil {
		old = have.body.(*compute.TargetHttpsProxy).SslCertificates
	}
	// The first is served for unknown names, so no team's may take the default's place.
	if unmade(proxy.SslCertificates[0]) {
		if len(old) == 0 || !r.owns(found[refOf(old[0])]) {
			return
		}
		links = slices.Insert(slices.DeleteFunc(links, func(link string) bool { return link == old[0] }), 0, old[0])
	}
	for _, link := range old {
		if r.owns(found[refOf(link)]) && !slices.Contains(links, link) {
			links = append(links, link)
		}
	}
	if len(links) > maxCertificates {
		return // The proxy stays as it is, rather than lose one that may be in use.
	}
	for _, link := range links {
		if at := refOf(link); r.objects[at] == nil {
			r.objects[at] = found[at]
		}
	}
	proxy.SslCertificates = links
}

func (r *rendering) owns(o *object) bool { return o != nil && o.description == r.mark }
