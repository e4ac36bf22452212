package ingress

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/routing"
)

// This file estimates how much memory an Ingress would need in a route table. The estimate is called a demand, and
// package cost decides from it whether the Ingress is translated.
// So the estimate must be cheap, and takes time only in proportion to the Ingress's own text. It makes no route, compiles
// no regular expression and reads no other object. It only lists the Services, Secrets and ConfigMaps that the Ingress
// uses, and sizes.go measures them.

// estimator adds up the memory demand of one Ingress.
type estimator struct {
	*builder
	ingress *networkingv1.Ingress
	options *options
	// protected is true if the Ingress has an access rule.
	protected bool
	// filterBytesPerRoute is the memory that each route needs for its filters.
	filterBytesPerRoute int64
	// regexCopies is how many times a proxy compiles each path's regular expression.
	regexCopies int64

	routeCount int64
	demand     cost.Demand
	// uses becomes demand.Uses. It is a set, so that equal uses count once.
	uses map[cost.Use]bool
}

// demandOf estimates the memory that an Ingress needs. The builder's resolver must have no objects.
// referenced has the Secrets and ConfigMaps that the resolver was asked for while the options were read.
func (b *builder) demandOf(ingress *networkingv1.Ingress, o *options, referenced map[dependency]bool) *cost.Demand {
	e := &estimator{builder: b, ingress: ingress, options: o, regexCopies: 1, uses: map[cost.Use]bool{}}
	e.demand = cost.Demand{
		Key:     cost.Key{Claim: b.target.Claim, Object: sourceOf(ingress)},
		Created: ingress.CreationTimestamp.Time,
		// Only the spec and the annotations count. If the status counted, writing the status could change what is served.
		OperatorBytes: cost.OperatorPerObject + cost.TextCopies*int64(ingress.Spec.Size()),
	}
	for key, value := range ingress.Annotations {
		e.demand.OperatorBytes += int64(len(key) + len(value))
	}
	if o.nginx.UsesCaptures() {
		e.regexCopies = 3 // The match, the rewrite and the other templates each have a copy.
	}
	e.countFilters()
	e.countHosts()
	e.countCertificates()
	e.countReferencedObjects(referenced)
	e.demand.Uses = slices.Collect(maps.Keys(e.uses))
	// If the Ingress does not fit, limit.go closes its hosts, which takes memory too. A canary has no routes to protect.
	if e.protected && o.nginx.Canary == nil {
		for _, host := range hostsToClose(ingress, &o.nginx) {
			e.demand.ClosingBytes += cost.ClosedHostBytes(2*len(host) + e.demand.Object.Len() + len(ingress.Namespace))
		}
	}
	return new(e.demand)
}

// sizeOfFilter estimates the bytes that a proxy needs for a filter's data and compiled regular expressions.
func sizeOfFilter(filter routing.Filter) int64 {
	text, _ := json.Marshal(filter) // The feed sends the filter in this form.
	// A short item of a list, such as a source range, takes more memory once it is decoded. The commas give the number of items.
	const itemBytes = 16
	size := int64(cost.DataCopies*len(text) + itemBytes*bytes.Count(text, []byte(",")))
	for _, pattern := range filter.Patterns() {
		size += routing.PatternBytes(pattern)
	}
	return size
}

// countFilters estimates the Ingress's filters. It builds the filters of two sample routes that have nothing in common.
// A filter that is equal in both samples is counted once, if the provider lets routes share filters.
// Every other filter is counted for each route.
func (e *estimator) countFilters() {
	o := e.options
	first, second := e.sampleFilters("a"), e.sampleFilters("b")
	e.protected = o.closed || o.nginx.Host.Closed || slices.ContainsFunc(first, routing.Filter.IsAccessRule)
	// The claim's own source ranges add a filter to every route.
	if e.target.Access.Ranges != nil {
		e.filterBytesPerRoute += cost.FilterBytes
	}
	for i, filter := range first {
		e.filterBytesPerRoute += cost.FilterBytes
		size := sizeOfFilter(filter)
		// A rewrite is never shared. In a real route it has the path's regular expression, which the samples lack.
		shared := i < len(second) && reflect.DeepEqual(filter, second[i]) && filter.Rewrite == nil
		if shared && cost.SharesFilters(e.target.Provider) {
			e.demand.ProxyBytes += size
		} else {
			e.filterBytesPerRoute += size
		}
	}
	if canary := o.nginx.Canary; canary != nil {
		e.filterBytesPerRoute += cost.FilterBytes + sizeOfFilter(routing.Filter{Canary: canary})
	}
}

// sampleFilters returns the filters of a made-up route. The route's path, Service, port and other per-route values are
// all set to the given name.
func (e *estimator) sampleFilters(name string) []routing.Filter {
	o := e.options
	route := routing.Route{Path: routing.PathMatch{Type: routing.PathPrefix, Value: "/" + name}, Owner: e.ingress.Namespace}
	sample := e.routeContext(route, o)
	sample.HasTLS = len(e.ingress.Spec.TLS) > 0
	sample.WrittenPath = "/" + name
	sample.Service, sample.Port = name, name
	if o.authUsesRouteHost() {
		sample.AuthBackend = name
	}
	if o.nginx.Mirror != nil {
		sample.MirrorBackend = cmp.Or(o.nginx.Mirror.Host, name)
	}
	return o.nginx.Filters(sample)
}

// countHosts estimates the routes on each of the Ingress's hosts.
func (e *estimator) countHosts() {
	indexOfHost := map[string]int{}
	o := e.options
	common := cost.HostDemand{
		AliasCount:       int64(len(o.nginx.Aliases)),
		Aliases:          strings.Join(slices.Sorted(slices.Values(o.nginx.Aliases)), ","),
		PerPath:          sizeOfHostFilters(o.nginx.Host),
		MakesExpressions: o.nginx.Host.Closed,
	}
	var appRootBytes int64
	if o.nginx.AppRoot != nil {
		appRootBytes = cost.FilterBytes + sizeOfFilter(routing.Filter{Redirect: o.nginx.AppRoot})
	}
	for _, rule := range rulesOf(e.ingress) {
		host, _ := parseHost(rule.Host)
		if _, seen := indexOfHost[host]; !seen {
			// These routes exist once for each host, however many rules name the host.
			onHost := common
			onHost.Host = host
			onHost.Bytes = routing.HostBytes
			if fallback := e.ingress.Spec.DefaultBackend; fallback != nil {
				e.countPath(&onHost, networkingv1.HTTPIngressPath{Backend: *fallback})
			}
			if o.nginx.RedirectWWW || o.passthrough {
				e.countRoute(&onHost, 0) // Each of the two can add a redirect.
			}
			if appRootBytes > 0 {
				e.countRoute(&onHost, 0)
				onHost.Bytes += appRootBytes
			}
			indexOfHost[host] = len(e.demand.Hosts)
			e.demand.Hosts = append(e.demand.Hosts, onHost)
		}
		for _, path := range pathsOf(rule) {
			e.countPath(&e.demand.Hosts[indexOfHost[host]], path)
		}
	}
}

// sizeOfHostFilters estimates the filters that an Ingress's host settings add to each route of other Ingresses on the same host.
func sizeOfHostFilters(host annotations.HostSettings) (size int64) {
	if host.ClientCertificate != nil {
		size += cost.FilterBytes
	}
	if host.Ciphers != nil {
		size += cost.FilterBytes
	}
	if hasHeaders(host.Headers) {
		size += cost.FilterBytes + sizeOfFilter(routing.Filter{TemplatedHeaders: &host.Headers})
	}
	return size
}

// countRoute adds one route to a host's demand. textBytes is the length of the route's path and of its backend's name.
func (e *estimator) countRoute(onHost *cost.HostDemand, textBytes int) {
	longestHost := len(onHost.Host)
	for _, alias := range e.options.nginx.Aliases {
		longestHost = max(longestHost, len(alias))
	}
	textBytes += 2*longestHost + e.demand.Object.Len() + 2*len(e.ingress.Namespace)
	onHost.Paths++
	onHost.Bytes += cost.RouteBytes + e.filterBytesPerRoute + cost.TextCopies*int64(textBytes)
	e.routeCount++
}

// countPath adds one path of a rule to a host's demand. That includes the path's extra routes and its regular expression.
func (e *estimator) countPath(onHost *cost.HostDemand, path networkingv1.HTTPIngressPath) {
	o := e.options
	compatible := e.target.Frontend.IngressNginx
	textBytes := 2 * len(path.Path) // The route's name and its match each contain the path.
	needsEscaping := func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`<>&"`, r) }
	if strings.ContainsFunc(path.Path, needsEscaping) {
		textBytes *= 6 // JSON and Go's quoting can turn one byte into six.
	}
	if service := path.Backend.Service; service != nil {
		textBytes += len(service.Name) + len(e.ingress.Name)
		e.useService(service)
	}
	e.countRoute(onHost, textBytes)
	if compatible && len(path.Path) > 1 && strings.HasSuffix(path.Path, "/") {
		e.countRoute(onHost, 2*textBytes) // This is the redirect from the path without its final slash.
	}

	_, problem := parsePath(path)
	hasOperator := annotations.HasRegexOperator(path.Path)
	rewrites := o.nginx.Rewrites(path.Path)
	mayBeMeantAsRegex := hasOperator || problem != nil || o.nginx.RegexIntent == annotations.RegexUnclear
	if compatible && (o.nginx.Regex || rewrites) {
		onHost.MakesExpressions = true
	}
	// With compatibility, another Ingress on the host can make this path a regular expression. The path / never becomes
	// one.
	canBecomeRegex := path.Path != "/" && (compatible || o.nginx.Regex)
	if !canBecomeRegex && !mayBeMeantAsRegex {
		return
	}
	regexBytes := e.regexCopies * routing.PatternBytes(path.Path)
	if mayBeMeantAsRegex || o.nginx.Regex {
		// If the path is protected and cannot be served as it is meant, protected.go closes it with another regular expression.
		regexBytes = max(regexBytes, routing.PatternBytes(coveringRegex(path.Path)))
	}
	switch {
	case o.nginx.Regex || hasOperator && rewrites:
		// The path is a regular expression.
		onHost.Bytes += regexBytes
	case e.protected && mayBeMeantAsRegex:
		// The path is literal, and gets a second, closed route that is a regular expression.
		e.countRoute(onHost, textBytes)
		onHost.Bytes += regexBytes
	default:
		// The path is literal, unless an annotation makes regular expressions of all paths on the host.
		onHost.ExtraRegexBytes += regexBytes
	}
}

// use records that the table would have copies of an object from the Ingress's namespace.
// The variant is any text that tells apart copies which the table stores separately, such as two ports of one Service.
// Uses with the same variant are counted once.
func (e *estimator) use(kind cost.Kind, name, variant string, copies int64) {
	reference := cost.Reference{Kind: kind, NamespacedName: types.NamespacedName{Namespace: e.ingress.Namespace, Name: name}}
	e.uses[cost.Use{Reference: reference, Variant: variant, Copies: copies}] = true
}

// useService records a use of a Service's endpoints. The variant differs wherever the backend's name in the table may differ.
func (e *estimator) useService(service *networkingv1.IngressServiceBackend) {
	o := e.options
	variant := fmt.Sprint(service.Port.Name, service.Port.Number)
	switch {
	case o.nginx.Canary != nil:
		// Each of a canary's paths may join a different Ingress, which gives the backend a different name.
		variant = fmt.Sprint(variant, "@", e.ingress.Name, "@", e.routeCount)
	case o.nginx.Backend != annotations.BackendSettings{}:
		// An Ingress with its own backend settings gets its own backend. See applyBackendSettings.
		variant += "@" + e.ingress.Name
	case o.passthrough:
		variant += string(tcpTraffic)
	}
	e.use(cost.Endpoints, service.Name, variant, 1)
}

func (e *estimator) countCertificates() {
	const bytesPerHost = 200 // Each host has an entry in its certificate's list of hosts.
	for _, entry := range e.ingress.Spec.TLS {
		if entry.SecretName != "" {
			e.use(cost.Certificate, entry.SecretName, "", 1)
		}
	}
	for _, host := range tlsHosts(e.ingress) {
		e.demand.ProxyBytes += bytesPerHost + cost.TextCopies*int64(len(host))
	}
}

// countReferencedObjects records the uses of the Secrets, ConfigMaps and Services that annotations name.
// Each Ingress parses a Secret or ConfigMap for itself, so two Ingresses that name the same one are both charged for it.
func (e *estimator) countReferencedObjects(referenced map[dependency]bool) {
	o := e.options
	hostCount := int64(len(e.demand.Hosts) + len(o.nginx.Aliases))
	clientCASecret, backendTLSSecret := o.nginx.TLSSecrets()
	for object := range referenced {
		kind := cost.Secret
		copies := int64(1)
		switch {
		case object.kind == onConfigMap:
			kind = cost.ConfigMap
			copies = e.routeCount // A header's value may name each route's own Service.
		case object.kind != onSecret:
			continue
		case object.name.Name == backendTLSSecret:
			copies = 2 * e.routeCount // Each route may have its own backend, and a canary's backend too.
		case !cost.SharesFilters(e.target.Provider):
			// The provider repeats a filter, with the Secret's content, in each route and in each alias's copy of the
			// route.
			copies = e.routeCount * int64(1+len(o.nginx.Aliases))
		case object.name.Name == clientCASecret || o.authUsesRouteHost():
			// The filter that holds the Secret's content differs from host to host.
			copies = hostCount
		}
		e.use(kind, object.name.Name, e.ingress.Name, max(copies, 1))
	}
	if o.nginx.DefaultBackend != "" {
		e.use(cost.Endpoints, o.nginx.DefaultBackend, "first port", 1)
	}
	e.useURL(o.nginx.Auth, AuthURL)
	e.useURL(o.nginx.Mirror, MirrorURL)
}

// useURL records the backend of an auth or mirror URL, and the Secret of its CA.
// It assumes that the URL names a Service in the Ingress's namespace. That is the worst case, since any other host has one endpoint.
func (e *estimator) useURL(d *annotations.Destination, purpose Purpose) {
	if d == nil {
		return
	}
	caKey, _ := purpose.TLSAnnotations()
	caSecret := strings.TrimSpace(e.ingress.Annotations[caKey])
	for _, onHost := range e.demand.Hosts {
		host := cmp.Or(d.Host, onHost.Host)
		service, _, _ := strings.Cut(host, ".")
		variant := fmt.Sprint(host, ":", d.Port, d.TLS, caSecret)
		e.use(cost.Endpoints, service, variant, 1)
		if caSecret != "" {
			e.use(cost.Secret, caSecret, variant, 1)
		}
	}
}

// demandOfClaim estimates the memory for the claim's own default backend, listeners and certificate.
// The demand has no creation time, so it counts as older than every Ingress.
func demandOfClaim(target Target) *cost.Demand {
	claim := target.Claim
	demand := &cost.Demand{Key: cost.Key{Claim: claim, Object: target.claimRef()}}
	use := func(kind cost.Kind, name, variant string) {
		reference := cost.Reference{Kind: kind, NamespacedName: types.NamespacedName{Namespace: claim.Namespace, Name: name}}
		demand.Uses = append(demand.Uses, cost.Use{Reference: reference, Variant: variant, Copies: 1})
	}
	if service := target.DefaultBackend; service != nil {
		demand.ProxyBytes += cost.RouteBytes
		use(cost.Endpoints, service.Name, fmt.Sprint(service.Port.Name, service.Port.Number))
	}
	for listener, service := range target.ListenerBackends {
		if service != nil {
			use(cost.Endpoints, service.Name, "listener "+listener)
		}
	}
	if target.DefaultCertificateSecret != "" {
		use(cost.Certificate, target.DefaultCertificateSecret, "default")
	}
	return demand
}
