package gateway

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
)

// This file estimates what Gateway API's objects would need in a table. It makes no route and compiles no expression.

// Estimator remembers each route's estimate until the route changes. The zero value is ready.
type Estimator struct {
	weights map[metav1.Object]*weight
}

// weight is what can be told of a route without its parents.
type weight struct {
	// stored is for the object in the operator.
	stored int64
	// perHost is for all of its entries on one host of one listener, but for the names in them.
	entries, perHost int64
	// filters is for one copy of each rule's filters, and filtersPerHost for a copy in each entry.
	filters, filtersPerHost int64
	backends                []backendRef
	guarded                 bool
}

type backendRef struct {
	service types.NamespacedName
	port    gatewayv1.PortNumber
}

// estimate is the state of one call of Demands.
type estimate struct {
	*Reading
	placements map[types.NamespacedName]Placement
	targets    map[types.NamespacedName]ingress.Target
	grants     grants
	policies   policies
}

// Demands has one for each Gateway, ListenerSet and route on each load balancer that would serve it.
func (x *Estimator) Demands(reading *Reading, placements map[types.NamespacedName]Placement, targets []ingress.Target) []*cost.Demand {
	earlier := x.weights
	x.weights = map[metav1.Object]*weight{}
	if len(reading.gateways) == 0 {
		return nil
	}
	e := &estimate{
		Reading: reading, placements: placements, targets: map[types.NamespacedName]ingress.Target{},
		grants: indexGrants(reading.source.Grants), policies: indexPolicies(reading.source.Policies),
	}
	for _, target := range targets {
		e.targets[target.Claim] = target
	}
	var demands []*cost.Demand
	for _, gateway := range reading.gateways {
		if _, placed := e.targetOf(gateway); !placed {
			continue
		}
		for _, p := range append([]*parent{gateway}, gateway.sets...) {
			demands = append(demands, e.ofParent(p))
		}
	}
	for _, r := range routesOf(reading.source.Objects) {
		demands = append(demands, e.ofRoute(r, func() *weight {
			w := cmp.Or(x.weights[r.object], earlier[r.object])
			if w == nil {
				w = weigh(r)
			}
			x.weights[r.object] = w
			return w
		})...)
	}
	return demands
}

func (e *estimate) targetOf(p *parent) (ingress.Target, bool) {
	target, found := e.targets[e.placements[nameOf(p.gateway)].Target]
	return target, found
}

func textBytes[T any](value T) int64 {
	text, _ := json.Marshal(value) // It came from the API server as JSON.
	return int64(len(text))
}

func annotationBytes(object metav1.Object) (bytes int64) {
	for key, value := range ingress.RouteAnnotations(object.GetAnnotations()) {
		bytes += int64(len(key) + len(value))
	}
	return bytes
}

// uses collects each use once.
type uses map[cost.Use]bool

func (u uses) add(kind cost.Kind, name types.NamespacedName, variant string) {
	u[cost.Use{Reference: cost.Reference{Kind: kind, NamespacedName: name}, Variant: variant, Copies: 1}] = true
}

func (u uses) addAuthorities(kind gatewayv1.Kind, name types.NamespacedName, variant string) {
	if kind == objectref.Secret {
		u.add(cost.Secret, name, variant)
	} else {
		u.add(cost.ConfigMap, name, variant)
	}
}

// ofParent is for the listeners of a Gateway or a ListenerSet. Their routes may have access rules, so closing always has a price.
func (e *estimate) ofParent(p *parent) *cost.Demand {
	target, _ := e.targetOf(p)
	d := &cost.Demand{
		Key: cost.Key{Claim: target.Claim, Object: p.key}, Created: p.object.GetCreationTimestamp().Time,
		Operator: cost.OperatorPerObject + cost.OperatorPerRoute*int64(len(p.listeners)), Proxy: 2 * cost.DataCopies * annotationBytes(p.object),
	}
	used := uses{}
	for _, l := range p.listeners {
		d.Closing += cost.ClosedHost(2*len(l.name()) + len(l.host))
		if !l.terminates() {
			continue
		}
		for _, ref := range ptr.Deref(l.TLS, gatewayv1.ListenerTLSConfig{}).CertificateRefs {
			secret := referredTo(p.key.Namespace, ref.Namespace, ref.Name)
			d.Proxy += cost.TextCopies * int64(len(secret.String()))
			if e.grants.check(p.key, objectref.Secret, secret) == nil {
				used.add(cost.Certificate, secret, "gateway")
			}
		}
		owner := objectref.Of(objectref.Gateway, p.gateway)
		for _, ref := range ptr.Deref(validationFor(p.gateway, l.Port), gatewayv1.FrontendTLSValidation{}).CACertificateRefs {
			name := referredTo(owner.Namespace, ref.Namespace, ref.Name)
			if e.grants.check(owner, string(ref.Kind), name) == nil {
				used.addAuthorities(ref.Kind, name, l.name())
			}
		}
	}
	d.Proxy += d.Closing
	d.Uses = slices.Collect(maps.Keys(used))
	return d
}

// ofRoute asks for the route's weight only if it attaches to a listener.
func (e *estimate) ofRoute(r *route, weightOf func() *weight) []*cost.Demand {
	demands, used := map[types.NamespacedName]*cost.Demand{}, map[types.NamespacedName]uses{}
	for _, ref := range r.parents {
		p := e.parentOf(r, ref)
		if p == nil {
			continue
		}
		target, placed := e.targetOf(p)
		listeners, refusal := e.listenersFor(r, ref, p)
		if !placed || refusal != nil {
			continue
		}
		w := weightOf()
		d := demands[target.Claim]
		if d == nil {
			d = &cost.Demand{
				Key: cost.Key{Claim: target.Claim, Object: r.key}, Created: r.object.GetCreationTimestamp().Time, Operator: w.stored,
			}
			demands[target.Claim], used[target.Claim] = d, uses{}
		}
		inherited := e.accessRulesOver(p, target)
		for _, l := range listeners {
			d.Proxy += w.filters
			for _, host := range l.hostsFor(r.hostnames) {
				text := 3*d.Object.Len() + 2*len(l.name()) + 2*len(host)
				d.Proxy += routing.HostBytes + w.perHost + w.entries*(cost.TextCopies*int64(text)+inherited*cost.Filter)
				if !cost.SharesFilters(target.Provider) {
					d.Proxy += w.filtersPerHost
				}
				d.Operator += w.entries * cost.OperatorPerRoute
				if w.guarded || inherited > 0 {
					d.Closing += cost.ClosedHost(text)
				}
			}
		}
		e.useBackends(used[target.Claim], r, w, p.gateway)
	}
	for claim, d := range demands {
		d.Uses = slices.Collect(maps.Keys(used[claim]))
	}
	return slices.Collect(maps.Values(demands))
}

// accessRulesOver counts the access rules that a route gets from its parents and its claim. Each is a filter on every entry.
func (e *estimate) accessRulesOver(p *parent, target ingress.Target) (count int64) {
	all := append([]ingress.Access{target.Access}, p.access...)
	if p.set != nil {
		all = append(all, e.parents[objectref.Of(objectref.Gateway, p.gateway)].access...)
	}
	for _, access := range all {
		if access.Restricts() {
			count++
		}
	}
	return count
}

// useBackends counts each backend with the CAs of its policies and the Gateway's client certificate, which it has copies of.
func (e *estimate) useBackends(used uses, r *route, w *weight, gateway *gatewayv1.Gateway) {
	var client types.NamespacedName
	if backend := tlsOf(gateway).Backend; backend != nil && backend.ClientCertificateRef != nil {
		ref := backend.ClientCertificateRef
		client = referredTo(gateway.Namespace, ref.Namespace, ref.Name)
	}
	for _, ref := range w.backends {
		if e.grants.check(r.key, objectref.Service, ref.service) != nil {
			continue
		}
		variant := fmt.Sprint(ref.service, ":", ref.port, " ", r.key.Kind, " ", client)
		used.add(cost.Endpoints, ref.service, variant)
		if client.Name != "" && e.grants.check(objectref.Of(objectref.Gateway, gateway), objectref.Secret, client) == nil {
			used.add(cost.Certificate, client, variant)
		}
		for _, aim := range e.policies.aimedAt[ref.service] {
			for i, ca := range aim.stored.Spec.Validation.CACertificateRefs {
				used.addAuthorities(ca.Kind, types.NamespacedName{Namespace: ref.service.Namespace, Name: string(ca.Name)}, fmt.Sprint(variant, i))
			}
		}
	}
}

func weigh(r *route) *weight {
	rules, annotations := r.rules(), annotationBytes(r.object)
	w := &weight{
		stored:  cost.OperatorPerObject + cost.TextCopies*textBytes(rules) + annotations,
		guarded: ingress.ReadAccess(r.object.GetAnnotations()).Restricts(),
	}
	// Ranges that are written as bare addresses grow when they are parsed.
	ranges := 2 * cost.DataCopies * annotations
	w.filters = ranges
	for _, rule := range rules {
		perEntry, filters := w.addAction(r, rule)
		w.filters += filters
		matches := rule.Matches
		if len(matches) == 0 {
			matches = []gatewayv1.HTTPRouteMatch{{}}
		}
		for _, match := range matches {
			w.entries++
			w.perHost += perEntry + matchBytes(match)
			w.filtersPerHost += filters + ranges
		}
	}
	return w
}

// addAction notes a rule's backends. It returns what each of the rule's entries needs for them, and the size of the rule's filters.
func (w *weight) addAction(r *route, rule gatewayv1.HTTPRouteRule) (perEntry, filters int64) {
	const shareBytes = 150
	perEntry = cost.Route
	useBackend := func(ref gatewayv1.BackendObjectReference) {
		service := referredTo(r.key.Namespace, ref.Namespace, ref.Name)
		w.backends = append(w.backends, backendRef{service, ptr.Deref(ref.Port, 0)})
		perEntry += shareBytes + cost.TextCopies*int64(len(service.String()))
	}
	addFilters := func(specs []gatewayv1.HTTPRouteFilter) {
		for _, spec := range specs {
			perEntry += cost.Filter
			filters += cost.DataCopies * textBytes(spec)
			if spec.RequestMirror != nil {
				useBackend(spec.RequestMirror.BackendRef)
			}
			// Berth cannot apply these two, and closes their rules because they may guard access.
			w.guarded = w.guarded || spec.Type == gatewayv1.HTTPRouteFilterExtensionRef || spec.Type == gatewayv1.HTTPRouteFilterExternalAuth
		}
	}
	addFilters(rule.Filters)
	for _, ref := range rule.BackendRefs {
		useBackend(ref.BackendObjectReference)
		addFilters(ref.Filters)
	}
	for _, present := range []bool{rule.Timeouts != nil, rule.Retry != nil, w.guarded} {
		if present {
			perEntry += cost.Filter
		}
	}
	if rule.Retry != nil {
		filters += cost.DataCopies * textBytes(rule.Retry)
	}
	return perEntry, filters
}

func matchBytes(match gatewayv1.HTTPRouteMatch) int64 {
	bytes := cost.DataCopies * textBytes(match)
	if path := match.Path; path != nil && ptr.Deref(path.Type, "") == gatewayv1.PathMatchRegularExpression {
		bytes += routing.PatternBytes(ptr.Deref(path.Value, "/"))
	}
	for _, header := range match.Headers {
		if ptr.Deref(header.Type, "") == gatewayv1.HeaderMatchRegularExpression {
			bytes += routing.PatternBytes(header.Value)
		}
	}
	for _, parameter := range match.QueryParams {
		if ptr.Deref(parameter.Type, "") == gatewayv1.QueryParamMatchRegularExpression {
			bytes += routing.PatternBytes(parameter.Value)
		}
	}
	return bytes
}
