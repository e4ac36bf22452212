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

// This file estimates the memory that Gateway API objects would need, so that package cost can apply its limits before
// anything is translated. One object's estimate is a demand. It must be cheap, so it builds no route and compiles no
// regular expression.
//
// An entry is one match of one rule. A route table has a copy of each entry for each listener and host of the route. A
// demand's ClosingBytes is the memory that closes the object's hosts if the object does not fit. See limit.go.

// Estimator estimates the memory of Gateway API objects. It caches each route's size until the route changes.
// The zero value is ready to use.
type Estimator struct {
	sizes map[metav1.Object]*routeSize
}

// routeSize is the part of a route's estimate that does not depend on the route's parents. Sizes are in bytes.
type routeSize struct {
	// operatorBytes is the memory for the route object in the operator.
	operatorBytes int64
	// entryCount is the number of the route's entries.
	entryCount int64
	// bytesPerHost is the proxy's memory for all entries on one host of one listener, not counting the names in them.
	bytesPerHost int64
	// filterBytes is the memory for one copy of each rule's filters.
	filterBytes int64
	// filterBytesPerHost is the memory for a separate copy of the filters in each entry, on one host.
	filterBytesPerHost int64
	backends           []backendRef
	// hasAccessRule is true if the route has an access annotation, or a filter that may restrict access.
	hasAccessRule bool
}

type backendRef struct {
	service types.NamespacedName
	port    gatewayv1.PortNumber
}

// estimate is the working state of one call of Demands.
type estimate struct {
	*Reading
	placements map[types.NamespacedName]Placement
	targets    map[types.NamespacedName]ingress.Target
	grants     grants
	policies   policies
}

// Demands returns a demand for each Gateway, ListenerSet and route, on each load balancer that would serve the object.
func (x *Estimator) Demands(reading *Reading, placements map[types.NamespacedName]Placement, targets []ingress.Target) []*cost.Demand {
	// The cache is rebuilt on each call, so that it forgets routes that have changed or are gone.
	earlier := x.sizes
	x.sizes = map[metav1.Object]*routeSize{}
	if len(reading.gateways) == 0 {
		return nil
	}
	cachedSize := func(r *route) *routeSize {
		size := cmp.Or(x.sizes[r.object], earlier[r.object])
		if size == nil {
			size = sizeOf(r)
		}
		x.sizes[r.object] = size
		return size
	}
	e := &estimate{
		Reading:    reading,
		placements: placements,
		targets:    map[types.NamespacedName]ingress.Target{},
		grants:     indexGrants(reading.source.Grants),
		policies:   indexPolicies(reading.source.Policies),
	}
	for _, target := range targets {
		e.targets[target.Claim] = target
	}
	var demands []*cost.Demand
	for _, gateway := range reading.gateways {
		if _, placed := e.targetOf(gateway); !placed {
			continue
		}
		for _, p := range append([]*parent{gateway}, gateway.listenerSets...) {
			demands = append(demands, e.parentDemand(p))
		}
	}
	for _, r := range routesOf(reading.source.Objects) {
		demands = append(demands, e.routeDemands(r, cachedSize)...)
	}
	return demands
}

// targetOf returns the load balancer that serves a Gateway or ListenerSet, or false if there is none.
func (e *estimate) targetOf(p *parent) (ingress.Target, bool) {
	target, found := e.targets[e.placements[nameOf(p.gateway)].Target]
	return target, found
}

// textBytes returns the length of a value in JSON.
func textBytes[T any](value T) int64 {
	text, _ := json.Marshal(value) // The value was decoded from JSON, so it can be encoded.
	return int64(len(text))
}

// annotationBytes returns the length of those annotations of an object that Berth reads.
func annotationBytes(object metav1.Object) (bytes int64) {
	for key, value := range ingress.RouteAnnotations(object.GetAnnotations()) {
		bytes += int64(len(key) + len(value))
	}
	return bytes
}

// uses is the set of Services, Secrets and ConfigMaps that one demand copies into a table.
type uses map[cost.Use]bool

// add records one copy of an object. The variant is any text that tells apart copies which the table stores separately.
func (u uses) add(kind cost.Kind, name types.NamespacedName, variant string) {
	u[cost.Use{Reference: cost.Reference{Kind: kind, NamespacedName: name}, Variant: variant, Copies: 1}] = true
}

// addCA adds the Secret or ConfigMap that has a CA certificate.
func (u uses) addCA(kind gatewayv1.Kind, name types.NamespacedName, variant string) {
	if kind == objectref.Secret {
		u.add(cost.Secret, name, variant)
	} else {
		u.add(cost.ConfigMap, name, variant)
	}
}

// parentDemand returns the demand of the listeners of a Gateway or ListenerSet.
// It always sets ClosingBytes, because any route on those listeners may have an access rule.
func (e *estimate) parentDemand(p *parent) *cost.Demand {
	target, _ := e.targetOf(p)
	d := &cost.Demand{
		Key:           cost.Key{Claim: target.Claim, Object: p.key},
		Created:       p.object.GetCreationTimestamp().Time,
		OperatorBytes: cost.OperatorPerObject + cost.OperatorPerRoute*int64(len(p.listeners)),
		// The factor of 2 allows for source ranges that grow when they are parsed, as in sizeOf.
		ProxyBytes: 2 * cost.DataCopies * annotationBytes(p.object),
	}
	used := uses{}
	for _, l := range p.listeners {
		d.ClosingBytes += cost.ClosedHostBytes(2*len(l.virtualHostName()) + len(l.host))
		if !l.terminates() {
			continue
		}
		for _, ref := range ptr.Deref(l.TLS, gatewayv1.ListenerTLSConfig{}).CertificateRefs {
			secret := referencedName(p.key.Namespace, ref.Namespace, ref.Name)
			d.ProxyBytes += cost.TextCopies * int64(len(secret.String()))
			if e.grants.check(p.key, objectref.Secret, secret) == nil {
				used.add(cost.Certificate, secret, "gateway")
			}
		}
		owner := objectref.Of(objectref.Gateway, p.gateway)
		for _, ref := range ptr.Deref(validationFor(p.gateway, l.Port), gatewayv1.FrontendTLSValidation{}).CACertificateRefs {
			name := referencedName(owner.Namespace, ref.Namespace, ref.Name)
			if e.grants.check(owner, string(ref.Kind), name) == nil {
				used.addCA(ref.Kind, name, l.virtualHostName())
			}
		}
	}
	// An open listener needs the same virtual host as a closed one.
	d.ProxyBytes += d.ClosingBytes
	d.Uses = slices.Collect(maps.Keys(used))
	return d
}

// routeDemands returns a route's demand on each load balancer where the route attaches to a listener.
// It calls getSize only for a route that attaches, so a route of another controller costs almost no time.
func (e *estimate) routeDemands(r *route, getSize func(*route) *routeSize) []*cost.Demand {
	demands := map[types.NamespacedName]*cost.Demand{}
	used := map[types.NamespacedName]uses{}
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
		size := getSize(r)
		d := demands[target.Claim]
		if d == nil {
			d = &cost.Demand{
				Key:           cost.Key{Claim: target.Claim, Object: r.key},
				Created:       r.object.GetCreationTimestamp().Time,
				OperatorBytes: size.operatorBytes,
			}
			demands[target.Claim] = d
			used[target.Claim] = uses{}
		}
		inheritedRules := e.countInheritedAccessRules(p, target)
		for _, l := range listeners {
			d.ProxyBytes += size.filterBytes
			for _, host := range l.commonHosts(r.hostnames) {
				// Each entry repeats the names of its route, its listener and its host. See addRoutes.
				nameBytes := 3*d.Object.Len() + 2*len(l.virtualHostName()) + 2*len(host)
				extraPerEntry := cost.TextCopies*int64(nameBytes) + inheritedRules*cost.FilterBytes
				d.ProxyBytes += routing.HostBytes + size.bytesPerHost + size.entryCount*extraPerEntry
				if !cost.SharesFilters(target.Provider) {
					d.ProxyBytes += size.filterBytesPerHost
				}
				d.OperatorBytes += size.entryCount * cost.OperatorPerRoute
				if size.hasAccessRule || inheritedRules > 0 {
					d.ClosingBytes += cost.ClosedHostBytes(nameBytes)
				}
			}
		}
		e.useBackends(used[target.Claim], r, size, p.gateway)
	}
	for claim, d := range demands {
		d.Uses = slices.Collect(maps.Keys(used[claim]))
	}
	return slices.Collect(maps.Values(demands))
}

// countInheritedAccessRules counts the access rules that a route gets from its parents and its claim.
// Each of those rules adds a filter to every entry.
func (e *estimate) countInheritedAccessRules(p *parent, target ingress.Target) (count int64) {
	all := append([]ingress.Access{target.Access}, p.access...)
	if p.listenerSet != nil {
		all = append(all, e.parents[objectref.Of(objectref.Gateway, p.gateway)].access...)
	}
	for _, access := range all {
		if access.Restricts() {
			count++
		}
	}
	return count
}

// useBackends adds a route's backends to the set. A backend has its own copy of its policies' CAs and of the Gateway's client
// certificate, so those are added once for each backend.
func (e *estimate) useBackends(used uses, r *route, size *routeSize, gateway *gatewayv1.Gateway) {
	var client types.NamespacedName
	if backend := tlsOf(gateway).Backend; backend != nil && backend.ClientCertificateRef != nil {
		ref := backend.ClientCertificateRef
		client = referencedName(gateway.Namespace, ref.Namespace, ref.Name)
	}
	for _, ref := range size.backends {
		if e.grants.check(r.key, objectref.Service, ref.service) != nil {
			continue
		}
		variant := fmt.Sprint(ref.service, ":", ref.port, " ", r.key.Kind, " ", client)
		used.add(cost.Endpoints, ref.service, variant)
		if client.Name != "" && e.grants.check(objectref.Of(objectref.Gateway, gateway), objectref.Secret, client) == nil {
			used.add(cost.Certificate, client, variant)
		}
		for _, target := range e.policies.byService[ref.service] {
			for i, ca := range target.stored.Spec.Validation.CACertificateRefs {
				name := types.NamespacedName{Namespace: ref.service.Namespace, Name: string(ca.Name)}
				used.addCA(ca.Kind, name, fmt.Sprint(variant, i))
			}
		}
	}
}

// sizeOf estimates a route's size from its own rules and annotations.
func sizeOf(r *route) *routeSize {
	rules := r.rules()
	annotations := annotationBytes(r.object)
	size := &routeSize{
		operatorBytes: cost.OperatorPerObject + cost.TextCopies*textBytes(rules) + annotations,
		hasAccessRule: ingress.ReadAccess(r.object.GetAnnotations()).Restricts(),
	}
	// The factor of 2 allows for source ranges that are written as bare addresses, which grow when they are parsed.
	ranges := 2 * cost.DataCopies * annotations
	size.filterBytes = ranges
	for _, rule := range rules {
		perEntry, filters := size.addAction(r, rule)
		size.filterBytes += filters
		for _, match := range matchesOf(rule) {
			size.entryCount++
			size.bytesPerHost += perEntry + matchBytes(match)
			size.filterBytesPerHost += filters + ranges
		}
	}
	return size
}

// addAction records a rule's backends, and sets hasAccessRule if one of the rule's filters may restrict access.
// It returns the size of one entry of the rule without its match, and the size of one copy of the rule's filters.
func (s *routeSize) addAction(r *route, rule gatewayv1.HTTPRouteRule) (perEntry, filters int64) {
	const weightedBackendBytes = 150
	perEntry = cost.RouteBytes
	useBackend := func(ref gatewayv1.BackendObjectReference) {
		service := referencedName(r.key.Namespace, ref.Namespace, ref.Name)
		s.backends = append(s.backends, backendRef{service, ptr.Deref(ref.Port, 0)})
		perEntry += weightedBackendBytes + cost.TextCopies*int64(len(service.String()))
	}
	addFilters := func(specs []gatewayv1.HTTPRouteFilter) {
		for _, spec := range specs {
			perEntry += cost.FilterBytes
			filters += cost.DataCopies * textBytes(spec)
			if spec.RequestMirror != nil {
				useBackend(spec.RequestMirror.BackendRef)
			}
			// Berth cannot apply these two filters. It closes their rules, because the filters may restrict access.
			if spec.Type == gatewayv1.HTTPRouteFilterExtensionRef || spec.Type == gatewayv1.HTTPRouteFilterExternalAuth {
				s.hasAccessRule = true
			}
		}
	}
	addFilters(rule.Filters)
	for _, ref := range rule.BackendRefs {
		useBackend(ref.BackendObjectReference)
		addFilters(ref.Filters)
	}
	// Timeouts, retries and an access rule each become one more filter.
	for _, present := range []bool{rule.Timeouts != nil, rule.Retry != nil, s.hasAccessRule} {
		if present {
			perEntry += cost.FilterBytes
		}
	}
	if rule.Retry != nil {
		filters += cost.DataCopies * textBytes(rule.Retry)
	}
	return perEntry, filters
}

// matchBytes estimates the size of a match, including the compiled form of its regular expressions.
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
