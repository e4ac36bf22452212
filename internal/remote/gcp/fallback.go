package gcp

import (
	"maps"
	"net/http"
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/berth-lb/berth/internal/base/fault"
)

// This file changes the wanted resources after Google has refused to create a backend service or a certificate.
// Otherwise each URL map or target proxy that refers to the missing resource would fail too. A failed resource is one that
// Google refused to create, and notCreated reports whether a URL names one.

// dropFailedServices removes the failed backend services from the URL maps, so that Google still
// accepts the maps. It records a fault on each route that loses a backend.
func (r *renderer) dropFailedServices(notCreated func(link string) bool) {
	for _, each := range r.objects {
		if m, isURLMap := each.body.(*compute.UrlMap); isURLMap {
			for _, matcher := range m.PathMatchers {
				for _, rule := range matcher.RouteRules {
					r.dropFailedServicesFromRule(rule, notCreated)
				}
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(r.Table.Routes)) {
		route := r.Table.Routes[key]
		for _, weighted := range route.Backends {
			if notCreated(r.link(r.globalRef(services, digest(weighted.Name)))) {
				r.Refuse(route.Source, fault.Errorf(
					"backend %s gets no requests: Google Cloud has not made its backend service", weighted.Name).
					WithRemedy("read the claim's Ready condition for the cause"))
			}
		}
	}
}

// dropFailedServicesFromRule removes the failed backend services from one rule. A rule with no
// service left answers 503.
func (r *renderer) dropFailedServicesFromRule(rule *compute.HttpRouteRule, notCreated func(link string) bool) {
	closed := notCreated(rule.Service)
	if action := rule.RouteAction; action != nil && len(action.WeightedBackendServices) > 0 {
		action.WeightedBackendServices = slices.DeleteFunc(action.WeightedBackendServices,
			func(weighted *compute.WeightedBackendService) bool { return notCreated(weighted.BackendService) })
		closed = len(action.WeightedBackendServices) == 0
	}
	if closed {
		*rule = compute.HttpRouteRule{
			Priority:    rule.Priority,
			MatchRules:  rule.MatchRules,
			Service:     r.emptyServiceLink(),
			RouteAction: abortAction(http.StatusServiceUnavailable),
		}
	}
}

// dropFailedCertificates removes the failed certificates from the HTTPS target proxies.
func (r *renderer) dropFailedCertificates(notCreated func(link string) bool, found inventory) {
	for _, each := range r.objects.ordered() {
		if each.ref.kind() == httpsProxies {
			r.fallBackToOldCertificates(each, notCreated, found)
		}
	}
}

// fallBackToOldCertificates removes the failed certificates from one target proxy. Any of them may
// be a renewal, so the proxy keeps its old certificates too. If the list would lack a default certificate or be too
// long, the wanted proxy is left unchanged. Its write is then skipped, because it depends on a failed certificate.
func (r *renderer) fallBackToOldCertificates(wanted *object, notCreated func(link string) bool, found inventory) {
	proxy := wanted.body.(*compute.TargetHttpsProxy)
	links := slices.DeleteFunc(slices.Clone(proxy.SslCertificates), notCreated)
	if len(links) == len(proxy.SslCertificates) {
		return
	}
	var old []string
	if have := found[wanted.ref]; have != nil {
		old = have.body.(*compute.TargetHttpsProxy).SslCertificates
	}
	// Google serves the first certificate for unknown names. If the new default failed, the old default must stay
	// first, so that no team's certificate takes its place.
	if notCreated(proxy.SslCertificates[0]) {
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
		return // Leave the proxy unchanged, rather than drop a certificate that may be in use.
	}
	// Count the old certificates as wanted, so that the new plan does not delete them.
	for _, link := range links {
		if at := refOf(link); r.objects[at] == nil {
			r.objects[at] = found[at]
		}
	}
	proxy.SslCertificates = links
}

// owns reports whether a resource exists and has this load balancer's mark.
func (r *renderer) owns(o *object) bool { return o != nil && o.description == r.mark }
