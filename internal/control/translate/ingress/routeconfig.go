package ingress

import (
	"net/netip"
	"reflect"
	"slices"
	"strconv"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/routing"
)

// This file gives one route its backends and filters, from the Ingress's parsed annotations. routes.go then adds the
// route to the table.

// routeBackends are the backends that one route needs. A backend that the route does not need is the zero value.
type routeBackends struct {
	// main gets the route's requests. The other three are called by the route's filters.
	main, errorPages, auth, mirror namedBackend
}

// configureRoute sets a route's backend, filters and timeout. A route that must be closed gets no backend and no filters.
// It returns the backends for the caller to add to the table. The Ingress is nil for the claim's default backend.
func (b *builder) configureRoute(
	ingress *networkingv1.Ingress, route *routing.Route, path networkingv1.HTTPIngressPath, o *options,
) routeBackends {
	isPassthrough := route.Path.Type == routing.PathPassthrough
	kind := httpTraffic
	if isPassthrough {
		kind = tcpTraffic
	}
	backends := routeBackends{main: b.resolveBackend(route.Owner, path.Backend, kind)}
	closed := o.closed
	var context annotations.RouteContext
	if ingress != nil {
		context = b.routeContext(*route, o)
		context.Ingress = ingress.Name
		context.WrittenPath = path.Path
		if context.Host.Ciphers != nil && !b.checkCiphersAllowed(ingress, *route) {
			context.Host.Ciphers = nil
		}
		if backends.main.isUsable() {
			context.Service = backends.main.service.Name
			context.Port = strconv.Itoa(int(backends.main.port))
		}
		backends = b.annotatedBackends(ingress, *route, backends.main, o)
		context.ErrorsBackend = backends.errorPages.name
		context.AuthBackend, context.AuthCaller = backends.auth.name, backends.auth.caller
		context.MirrorBackend, context.MirrorCaller = backends.mirror.name, backends.mirror.caller

		// Without its auth service, the route could not check any client.
		if o.nginx.Auth != nil && !backends.auth.isUsable() {
			closed = true
		}
		closedBy := b.scope(route.Host, route.Owner).closedBy
		// Another Ingress of the namespace has a broken access rule for the whole host. That closes this route too,
		// unless the route is a passthrough or an ACME challenge, to which such a rule never applies.
		if closedBy != nil && closedBy != ingress && !isPassthrough && !context.IsACMESolver {
			closed = true
			b.report(ingress, fault.New(ReasonInvalidAccessRule,
				"no traffic is let through on host %q, since %s has a server-snippet or auth-tls annotation for that host that cannot be applied",
				route.Host, sourceOf(closedBy)).WithRemedy("correct that Ingress as its event says").Closing())
		}
	}
	route.IdleTimeout = o.idleTimeout
	if closed {
		return backends
	}
	if backends.main.isUsable() {
		route.Backends = []routing.WeightedBackend{{Name: backends.main.name, Weight: 1}}
	}
	route.Filters = o.filterPool.Share(o.nginx.Filters(context))
	return backends
}

// routeContext returns the facts about a route that its filters depend on, except for those about its backends.
func (b *builder) routeContext(route routing.Route, o *options) annotations.RouteContext {
	return annotations.RouteContext{
		Path: route.Path,
		// The Ingress's own settings win over those of other Ingresses on the host, whose access rules may be weaker.
		Host:         mergeHostSettings(o.nginx.Host, b.scope(route.Host, route.Owner).settings),
		HasTLS:       b.hasTLS(route.Host, route.Owner),
		IsACMESolver: isACMESolver(route.Path),
		Namespace:    route.Owner,
		Berth:        o.berth,
	}
}

// checkCiphersAllowed reports whether a route's namespace may choose the host's cipher suites, and records a fault if it may not.
// One TLS handshake serves every namespace on a host, so only the namespace of the host's oldest Ingress may choose.
func (b *builder) checkCiphersAllowed(ingress *networkingv1.Ingress, route routing.Route) bool {
	first := b.firstOnHost[route.Host]
	if first == nil || first.Namespace == route.Owner {
		return true
	}
	b.report(ingress, fault.New(ReasonHostConflict, "ssl-ciphers is ignored for host %q, which the older %s routes",
		route.Host, describeIngressTo(route.Owner, first.Namespace, sourceOf(first))).
		WithRemedy("set ssl-ciphers on the older Ingress, or remove the annotation"))
	return false
}

// annotatedBackends applies ingress-nginx's annotations to a route's main backend, and resolves the other backends that they name.
func (b *builder) annotatedBackends(ingress *networkingv1.Ingress, route routing.Route, main namedBackend, o *options) routeBackends {
	defaultBackend := b.resolveDefaultBackend(route.Owner, o.nginx.DefaultBackend)
	mainIsEmpty := main.backend.External == nil && len(main.backend.Endpoints) == 0
	if mainIsEmpty && len(defaultBackend.backend.Endpoints) > 0 {
		// The default backend takes over. The main backend's faults are still reported, but they no longer close the route.
		defaultBackend.problems = nil
		for _, problem := range main.problems {
			defaultBackend.problems = append(defaultBackend.problems, fault.New(problem.Reason, "%w", problem))
		}
		main = defaultBackend
	} else {
		main = b.applyBackendSettings(main, ingress, o.nginx.Backend)
	}

	errorPages := defaultBackend
	// If custom-http-errors is set without default-backend, the claim's default backend serves the error pages.
	if o.nginx.ErrorStatuses != nil && o.nginx.DefaultBackend == "" && b.target.DefaultBackend != nil {
		errorPages = b.resolveBackend(b.target.Claim.Namespace, networkingv1.IngressBackend{Service: b.target.DefaultBackend}, httpTraffic)
		errorPages.problems = nil // addClaimDefaultBackend reports these faults on the claim.
	}
	return routeBackends{
		main:       main,
		errorPages: errorPages,
		auth:       b.resolveURL(ingress, route, o.nginx.Auth, AuthURL),
		mirror:     b.resolveURL(ingress, route, o.nginx.Mirror, MirrorURL),
	}
}

func serviceBackend(name string, port int32) networkingv1.IngressBackend {
	return networkingv1.IngressBackend{
		Service: &networkingv1.IngressServiceBackend{Name: name, Port: networkingv1.ServiceBackendPort{Number: port}},
	}
}

// resolveDefaultBackend resolves the first port of the Service that the default-backend annotation names. The name may be empty.
func (b *builder) resolveDefaultBackend(namespace, name string) namedBackend {
	if name == "" {
		return namedBackend{}
	}
	// 80 is a placeholder for a Service that is missing or lists no ports.
	port := int32(80)
	if service := b.services.find(types.NamespacedName{Namespace: namespace, Name: name}); service != nil && len(service.Spec.Ports) > 0 {
		port = service.Spec.Ports[0].Port
	}
	resolved := b.resolveBackend(namespace, serviceBackend(name, port), httpTraffic)
	return attributeProblems(resolved, "annotation default-backend", false)
}

// attributeProblems puts a subject before the message of each of a backend's faults. The subject is the annotation that
// names the backend.
// Pass false for required if the route can be served without the backend. None of the faults then closes the route.
func attributeProblems(resolved namedBackend, subject string, required bool) namedBackend {
	resolved.problems = prependSubject(subject, resolved.problems)
	for _, problem := range resolved.problems {
		problem.Closes = problem.Closes && required
	}
	return resolved
}

// applyBackendSettings applies an Ingress's annotations to a backend.
// Other Ingresses may use the same Service port. So a backend that the annotations change gets a name of its own, ending in @INGRESS.
func (b *builder) applyBackendSettings(
	resolved namedBackend, ingress *networkingv1.Ingress, settings annotations.BackendSettings,
) namedBackend {
	if !resolved.isUsable() || settings == (annotations.BackendSettings{}) {
		return resolved
	}
	// The annotations can turn on TLS for a Service that has no TLS settings of its own. These two values are the defaults for that case.
	service := resolved.service
	serverName := service.Name + "." + service.Namespace + ".svc"
	if external := resolved.backend.External; external != nil {
		serverName = external.Host
	}
	verify := wantsVerification(&annotationReader{values: service.Annotations}, service)

	backend := settings.Apply(resolved.backend, serverName, verify)
	if !settings.NeedsTLS {
		b.services.observeIfVerifiedByDefault(service, backend)
	}
	if _, setByService := service.Annotations[berthv1.AnnotationBalance]; !setByService {
		backend.Balance = settings.Balance
	}
	// service-upstream asks for the cluster IP. The backend keeps its endpoints if the Service is headless, if the class
	// uses node ports, or if the port is the proxies' admin port. It also keeps them if the Service is not contained,
	// because kube-proxy would then forward to endpoints that the namespace has no grant for.
	clusterIP, err := netip.ParseAddr(service.Spec.ClusterIP)
	canUseClusterIP := err == nil && b.target.NodePorts == nil && resolved.port != routing.AdminPort
	if settings.UseClusterIP && canUseClusterIP && b.services.isContained(service) {
		backend.Endpoints = []routing.Endpoint{{Address: netip.AddrPortFrom(clusterIP, resolved.port)}}
		backend.FromSlices = false
	}

	switch {
	case backend.HTTP2 && backend.ProxyProtocol != 0:
		return unusable(fault.New(ReasonInvalidBackendSetting,
			"backend-protocol asks for HTTP/2, which cannot carry the PROXY header that Service %s asks for", nameOf(service)).
			WithRemedy("change backend-protocol, or remove the Service's annotation berth.dev/proxy-protocol"))
	case backend.TLS == nil && settings.NeedsTLS:
		return unusable(fault.New(ReasonInvalidBackendSetting,
			"the proxy-ssl annotations need TLS, but the proxy connects to Service %s without TLS", nameOf(service)).
			WithRemedy("set backend-protocol to HTTPS or GRPCS"))
	case !reflect.DeepEqual(backend, resolved.backend):
		resolved.name += "@" + ingress.Name
		resolved.backend = backend
	}
	if backend.TLS == nil && settings.HasTLSAnnotation {
		problem := fault.New(ReasonInvalidAnnotation,
			"the proxy-ssl annotations do nothing, since the proxy connects to Service %s without TLS", nameOf(service)).
			WithRemedy("set backend-protocol to HTTPS or GRPCS, or remove the proxy-ssl annotations")
		resolved.problems = append(slices.Clip(resolved.problems), problem)
	}
	return resolved
}
