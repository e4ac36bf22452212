package ingress

import (
	"cmp"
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

// equip gives a route its backend and filters. helpers are the backends of the filters.
func (b *builder) equip(ingress *networkingv1.Ingress, route *routing.Route, path networkingv1.HTTPIngressPath, carried traffic, o *options) (main namedBackend, helpers []namedBackend) {
	main = b.resolve(route.Owner, path.Backend, carried)
	closed := o.closed
	var place annotations.Place
	if ingress != nil {
		place = b.place(*route, o)
		place.Ingress, place.Written = ingress.Name, path.Path
		// One handshake serves all who share the host.
		if first := b.firstOnHost[route.Host]; place.Host.Ciphers != nil && first != nil && first.Namespace != route.Owner {
			place.Host.Ciphers = nil
			b.report(ingress, fault.New(ReasonHostConflict, "ssl-ciphers is ignored for host %q, which the older %s routes",
				route.Host, sourceFor(route.Owner, first.Namespace, sourceOf(first))).WithRemedy("set it there, or remove it"))
		}
		if main.name != "" {
			place.Service, place.Port = main.service.Name, strconv.Itoa(int(main.port))
		}
		spare := b.spareBackend(route.Owner, o.nginx.DefaultBackend)
		if empty := main.backend.External == nil && len(main.backend.Endpoints) == 0; empty && len(spare.backend.Endpoints) > 0 {
			spare.problems = nil
			for _, p := range main.problems {
				spare.problems = append(spare.problems, fault.New(p.Reason, "%w", p))
			}
			main = spare
		} else {
			main = b.vary(main, ingress, o.nginx.Upstream)
		}
		if o.nginx.Errors != nil && o.nginx.DefaultBackend == "" && b.target.DefaultBackend != nil {
			spare = b.resolve(b.target.Claim.Namespace, networkingv1.IngressBackend{Service: b.target.DefaultBackend}, requests)
			spare.problems = nil // The claim is told.
		}
		auth, mirror := b.reach(ingress, *route, o.nginx.Auth, AuthURL), b.reach(ingress, *route, o.nginx.Mirror, MirrorURL)
		place.AuthCaller, place.MirrorCaller = auth.caller, mirror.caller
		helpers = []namedBackend{spare, auth, mirror}
		place.ErrorsBackend, place.AuthBackend, place.MirrorBackend = spare.name, auth.name, mirror.name
		closed = closed || o.nginx.Auth != nil && auth.name == ""
		if by := b.site(route.Host, route.Owner).closedBy; by != nil && by != ingress && carried == requests && !place.Solver {
			closed = true
			b.report(ingress, fault.New(ReasonInvalidAccessRule, "no traffic is let through on host %q, since %s has a server-snippet or client "+
				"certificate for it that cannot be applied", route.Host, sourceOf(by)).WithRemedy("mend that").Closing())
		}
	}
	route.IdleTimeout = o.idleTimeout
	if closed {
		return main, helpers
	}
	if main.name != "" {
		route.Backends = []routing.WeightedBackend{{Name: main.name, Weight: 1}}
	}
	route.Filters = o.filters.Share(o.nginx.Filters(place))
	return main, helpers
}

func (b *builder) place(route routing.Route, o *options) annotations.Place {
	// An Ingress's own rule is never traded for a neighbour's, which may be weaker.
	host, own := b.site(route.Host, route.Owner).Host, o.nginx.Host
	host.ClientCertificate, host.Ciphers = cmp.Or(own.ClientCertificate, host.ClientCertificate), cmp.Or(own.Ciphers, host.Ciphers)
	if len(own.Headers.Request)+len(own.Headers.Response) > 0 {
		host.Headers = own.Headers
	}
	return annotations.Place{
		Path: route.Path, Host: host, Namespace: route.Owner, TLS: b.listsTLS(route.Host, route.Owner), Solver: isSolver(route.Path),
		Own: o.own,
	}
}

func serviceBackend(name string, port int32) networkingv1.IngressBackend {
	return networkingv1.IngressBackend{Service: &networkingv1.IngressServiceBackend{Name: name, Port: networkingv1.ServiceBackendPort{Number: port}}}
}

// spareBackend is the first port of the Service that default-backend names.
func (b *builder) spareBackend(namespace, name string) namedBackend {
	if name == "" {
		return namedBackend{}
	}
	port := int32(80)
	if service := b.services.find(types.NamespacedName{Namespace: namespace, Name: name}); service != nil && len(service.Spec.Ports) > 0 {
		port = service.Spec.Ports[0].Port
	}
	return explain(b.resolve(namespace, serviceBackend(name, port), requests), "annotation default-backend", false)
}

// explain says which annotation a helper's problems are about, and whether the route closes without it.
func explain(helper namedBackend, subject string, needed bool) namedBackend {
	helper.problems = about(subject, helper.problems)
	for _, p := range helper.problems {
		p.Closes = p.Closes && needed
	}
	return helper
}

// vary applies an Ingress's annotations to a backend, which gets a name of its own if they change it.
func (b *builder) vary(resolved namedBackend, ingress *networkingv1.Ingress, upstream annotations.Upstream) namedBackend {
	if resolved.name == "" || upstream == (annotations.Upstream{}) {
		return resolved
	}
	service := resolved.service
	serverName := service.Name + "." + service.Namespace + ".svc"
	if external := resolved.backend.External; external != nil {
		serverName = external.Host
	}
	// ingress-nginx's annotations can bring TLS to a Service that has none.
	backend := upstream.Apply(resolved.backend, serverName, wantsVerification(&annotationReader{values: service.Annotations}, service))
	if !upstream.NeedsTLS {
		b.services.observeExternalTLS(service, backend)
	}
	if _, own := service.Annotations[berthv1.AnnotationBalance]; !own {
		backend.Balance = upstream.Balance
	}
	// A headless Service has no address, and is reached as ever.
	ip, err := netip.ParseAddr(service.Spec.ClusterIP)
	if upstream.ClusterIP && err == nil && b.target.NodePorts == nil && resolved.port != routing.AdminPort && b.services.isContained(service) {
		backend.Endpoints = []routing.Endpoint{{Address: netip.AddrPortFrom(ip, resolved.port)}}
		backend.FromSlices = false
	}
	switch {
	case backend.HTTP2 && backend.ProxyProtocol != 0:
		return unusable(fault.New(ReasonInvalidBackendSetting, "backend-protocol asks for HTTP/2, and Service %s for a PROXY header", nameOf(service)).
			WithRemedy("remove one of the two"))
	case backend.TLS == nil && upstream.NeedsTLS:
		return unusable(fault.New(ReasonInvalidBackendSetting, "the proxy-ssl annotations need TLS, which Service %s is not spoken to with", nameOf(service)).
			WithRemedy("set backend-protocol to HTTPS or GRPCS"))
	case !reflect.DeepEqual(backend, resolved.backend):
		resolved.name, resolved.backend = resolved.name+"@"+ingress.Name, backend
	}
	if backend.TLS == nil && upstream.TunesTLS {
		resolved.problems = append(slices.Clip(resolved.problems), fault.New(ReasonInvalidAnnotation, "the proxy-ssl annotations do nothing, since Service %s is "+
			"not spoken to with TLS", nameOf(service)).WithRemedy("set backend-protocol to HTTPS or GRPCS, or remove them"))
	}
	return resolved
}
