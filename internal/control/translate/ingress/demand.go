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

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/routing"
)

// This file estimates what an Ingress would need in a table. The work is in proportion to the Ingress's own text:
// it makes no route, compiles no expression and reads no other object.

// estimate is the state of one Ingress's estimate.
type estimate struct {
	*builder
	ingress *networkingv1.Ingress
	options *options
	guarded bool
	// perPath is for the filters of each path, and expressionCopies is how often a proxy compiles a path's expression.
	perPath, expressionCopies int64

	paths  int64
	demand cost.Demand
	uses   map[cost.Use]bool
}

// demandOf takes a builder whose resolver has no objects, and what that was asked for while it read the options.
func (b *builder) demandOf(ingress *networkingv1.Ingress, o *options, wanted map[dependency]bool) *cost.Demand {
	e := &estimate{builder: b, ingress: ingress, options: o, expressionCopies: 1, uses: map[cost.Use]bool{}, demand: cost.Demand{
		Key: cost.Key{Claim: b.target.Claim, Object: sourceOf(ingress)}, Created: ingress.CreationTimestamp.Time,
		// Not its status or version, or writing the status could change what is served.
		Operator: cost.OperatorPerObject + cost.TextCopies*int64(ingress.Spec.Size()),
	}}
	for key, value := range ingress.Annotations {
		e.demand.Operator += int64(len(key) + len(value))
	}
	if o.nginx.UsesCaptures() {
		e.expressionCopies = 3 // For the match, for a rewrite, and for the other templates.
	}
	e.addFilters()
	e.addSites()
	e.addCertificates()
	e.addAnnotationUses(wanted)
	e.demand.Uses = slices.Collect(maps.Keys(e.uses))
	if e.guarded && o.nginx.Canary == nil {
		for _, host := range hostsToClose(ingress, &o.nginx) {
			e.demand.Closing += cost.ClosedHost(2*len(host) + e.demand.Object.Len() + len(ingress.Namespace))
		}
	}
	return new(e.demand)
}

// sizeOfFilter is a filter's text and expressions, as a proxy has them.
func sizeOfFilter(filter routing.Filter) int64 {
	text, _ := json.Marshal(filter) // It crosses the feed in this form.
	// A short item of a list, such as a source range, is larger decoded than as text.
	const itemBytes = 16
	size := int64(cost.DataCopies*len(text) + itemBytes*bytes.Count(text, []byte(",")))
	for _, pattern := range filter.Patterns() {
		size += routing.PatternBytes(pattern)
	}
	return size
}

// addFilters makes the filters of two paths that have nothing in common. All paths share the filters that come out equal.
func (e *estimate) addFilters() {
	o := e.options
	probe := func(name string) []routing.Filter {
		place := e.place(routing.Route{Path: routing.PathMatch{Type: routing.PathPrefix, Value: "/" + name}, Owner: e.ingress.Namespace}, o)
		place.TLS, place.Written, place.Service, place.Port = len(e.ingress.Spec.TLS) > 0, "/"+name, name, name
		if o.nginx.Auth != nil && o.nginx.Auth.Host == "" {
			place.AuthBackend = name
		}
		if o.nginx.Mirror != nil {
			place.MirrorBackend = cmp.Or(o.nginx.Mirror.Host, name)
		}
		return o.nginx.Filters(place)
	}
	one, other := probe("a"), probe("b")
	e.guarded = o.closed || o.nginx.Host.Closed || slices.ContainsFunc(one, routing.Filter.Guards)
	if e.target.Access.Ranges != nil {
		e.perPath += cost.Filter
	}
	for i, filter := range one {
		e.perPath += cost.Filter
		size := sizeOfFilter(filter)
		// A rewrite has its path's expression, which these two paths lack.
		shared := i < len(other) && reflect.DeepEqual(filter, other[i]) && filter.Rewrite == nil
		if shared && cost.SharesFilters(e.target.Provider) {
			e.demand.Proxy += size
		} else {
			e.perPath += size
		}
	}
	if canary := o.nginx.Canary; canary != nil {
		e.perPath += cost.Filter + sizeOfFilter(routing.Filter{Canary: canary})
	}
}

func (e *estimate) addSites() {
	o := e.options
	common := cost.Site{
		AliasCount: int64(len(o.nginx.Aliases)), Aliases: strings.Join(slices.Sorted(slices.Values(o.nginx.Aliases)), ","),
		PerPath: hostFilterBytes(o.nginx.Host), MakesExpressions: o.nginx.Host.Closed,
	}
	var appRoot int64
	if o.nginx.AppRoot != nil {
		appRoot = cost.Filter + sizeOfFilter(routing.Filter{Redirect: o.nginx.AppRoot})
	}
	at := map[string]int{}
	for _, rule := range rulesOf(e.ingress) {
		host, _ := parseHost(rule.Host)
		i, seen := at[host]
		if !seen {
			i, at[host] = len(e.demand.Sites), len(e.demand.Sites)
			site := common
			site.Host, site.Bytes = host, routing.HostBytes
			if fallback := e.ingress.Spec.DefaultBackend; fallback != nil {
				e.addPath(&site, networkingv1.HTTPIngressPath{Backend: *fallback})
			}
			if o.nginx.FromWWW || o.passthrough {
				e.addRoute(&site, 0)
			}
			if appRoot > 0 {
				e.addRoute(&site, 0)
				site.Bytes += appRoot
			}
			e.demand.Sites = append(e.demand.Sites, site)
		}
		for _, path := range pathsOf(rule) {
			e.addPath(&e.demand.Sites[i], path)
		}
	}
}

// hostFilterBytes is for the filters that an Ingress gives the other Ingresses' paths on its hosts.
func hostFilterBytes(host annotations.Host) (size int64) {
	if host.ClientCertificate != nil {
		size += cost.Filter
	}
	if host.Ciphers != nil {
		size += cost.Filter
	}
	if len(host.Headers.Request)+len(host.Headers.Response) > 0 {
		size += cost.Filter + sizeOfFilter(routing.Filter{TemplatedHeaders: &host.Headers})
	}
	return size
}

// addRoute takes the length of the route's path and backend's name.
func (e *estimate) addRoute(site *cost.Site, text int) {
	longestHost := len(site.Host)
	for _, alias := range e.options.nginx.Aliases {
		longestHost = max(longestHost, len(alias))
	}
	text += 2*longestHost + e.demand.Object.Len() + 2*len(e.ingress.Namespace)
	site.Paths++
	site.Bytes += cost.Route + e.perPath + cost.TextCopies*int64(text)
	e.paths++
}

func (e *estimate) addPath(site *cost.Site, path networkingv1.HTTPIngressPath) {
	o, compatible := e.options, e.target.Frontend.IngressNginx
	// The route's name and its match each have the path. JSON and Go's quoting make up to six bytes of an odd one.
	text := 2 * len(path.Path)
	if strings.ContainsFunc(path.Path, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`<>&"`, r) }) {
		text *= 6
	}
	if service := path.Backend.Service; service != nil {
		text += len(service.Name) + len(e.ingress.Name)
		e.useService(service)
	}
	e.addRoute(site, text)
	if compatible && len(path.Path) > 1 && strings.HasSuffix(path.Path, "/") {
		e.addRoute(site, 2*text) // The redirect from the path without its slash.
	}

	_, problem := parsePath(path)
	operators, rewrites := annotations.HasOperator(path.Path), o.nginx.Rewrites(path.Path)
	inDoubt := operators || problem != nil || o.nginx.Paths == annotations.PathsInDoubt
	site.MakesExpressions = site.MakesExpressions || compatible && (o.nginx.Regex || rewrites)
	if path.Path == "/" && !inDoubt || !compatible && !o.nginx.Regex && !inDoubt {
		return
	}
	expression := e.expressionCopies * routing.PatternBytes(path.Path)
	if inDoubt || o.nginx.Regex {
		// A guarded path that cannot be served as it is meant gets a closed expression; see unserved.go.
		expression = max(expression, routing.PatternBytes(coverOf(path.Path)))
	}
	switch {
	case o.nginx.Regex || operators && rewrites:
		site.Bytes += expression
	case e.guarded && inDoubt:
		e.addRoute(site, text)
		site.Bytes += expression
	default:
		site.AsExpressions += expression
	}
}

func (e *estimate) use(kind cost.Kind, name, variant string, copies int64) {
	reference := cost.Reference{Kind: kind, NamespacedName: types.NamespacedName{Namespace: e.ingress.Namespace, Name: name}}
	e.uses[cost.Use{Reference: reference, Variant: variant, Copies: copies}] = true
}

func (e *estimate) useService(service *networkingv1.IngressServiceBackend) {
	o := e.options
	variant := fmt.Sprint(service.Port.Name, service.Port.Number)
	switch {
	case o.nginx.Canary != nil:
		// Each path may join another Ingress, which gives the backend another name.
		variant = fmt.Sprint(variant, "@", e.ingress.Name, "@", e.paths)
	case o.nginx.Upstream != annotations.Upstream{}:
		variant += "@" + e.ingress.Name
	case o.passthrough:
		variant += string(tcpStreams)
	}
	e.use(cost.Endpoints, service.Name, variant, 1)
}

func (e *estimate) addCertificates() {
	const hostInCertificate = 200
	for _, entry := range e.ingress.Spec.TLS {
		if entry.SecretName != "" {
			e.use(cost.Certificate, entry.SecretName, "", 1)
		}
	}
	for _, host := range tlsHosts(e.ingress) {
		e.demand.Proxy += hostInCertificate + cost.TextCopies*int64(len(host))
	}
}

// addAnnotationUses counts the objects that annotations name. Each Ingress reads them for itself, so each pays for its own copy.
func (e *estimate) addAnnotationUses(wanted map[dependency]bool) {
	o, name := e.options, e.ingress.Name
	hosts := int64(len(e.demand.Sites) + len(o.nginx.Aliases))
	clients, backends := o.nginx.SecretsOfTLS()
	for each := range wanted {
		kind, copies := cost.Secret, int64(1)
		switch {
		case each.kind == onConfigMap:
			kind, copies = cost.ConfigMap, e.paths // Its headers may name each path's Service.
		case each.kind != onSecret:
			continue
		case each.name.Name == backends:
			copies = 2 * e.paths // Each path may have a backend of its own, and a canary's.
		case !cost.SharesFilters(e.target.Provider):
			copies = e.paths * int64(1+len(o.nginx.Aliases))
		case each.name.Name == clients || o.nginx.Auth != nil && o.nginx.Auth.Host == "":
			copies = hosts
		}
		e.use(kind, each.name.Name, name, max(copies, 1))
	}
	if o.nginx.DefaultBackend != "" {
		e.use(cost.Endpoints, o.nginx.DefaultBackend, "first port", 1)
	}
	e.useURL(o.nginx.Auth, AuthURL)
	e.useURL(o.nginx.Mirror, MirrorURL)
}

// useURL takes a URL's host for a Service of the Ingress's namespace, since any other host makes a smaller backend.
func (e *estimate) useURL(d *annotations.Destination, purpose Purpose) {
	if d == nil {
		return
	}
	caKey, _ := purpose.TLSAnnotations()
	authorities := strings.TrimSpace(e.ingress.Annotations[caKey])
	for _, site := range e.demand.Sites {
		host := cmp.Or(d.Host, site.Host)
		service, _, _ := strings.Cut(host, ".")
		variant := fmt.Sprint(host, ":", d.Port, d.TLS, authorities)
		e.use(cost.Endpoints, service, variant, 1)
		if authorities != "" {
			e.use(cost.Secret, authorities, variant, 1)
		}
	}
}

// demandOfClaim is for the claim's own default backend, listeners and certificate. With no creation time, it is the oldest.
func demandOfClaim(target Target) *cost.Demand {
	claim := target.Claim
	d := &cost.Demand{Key: cost.Key{Claim: claim, Object: objectref.To(objectref.Claim, claim)}}
	use := func(kind cost.Kind, name, variant string) {
		reference := cost.Reference{Kind: kind, NamespacedName: types.NamespacedName{Namespace: claim.Namespace, Name: name}}
		d.Uses = append(d.Uses, cost.Use{Reference: reference, Variant: variant, Copies: 1})
	}
	if service := target.DefaultBackend; service != nil {
		d.Proxy += cost.Route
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
	return d
}
