package ingress

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/routing"
)

// ReasonCallNotGranted is the fault of a URL, an external name or an endpoint that leads to what its namespace may not call.
const ReasonCallNotGranted = "CallNotGranted"

// reach makes a backend of an auth or mirror URL. A route closes without its auth service, and is served without its mirror.
func (b *builder) reach(ingress *networkingv1.Ingress, route routing.Route, d *annotations.Destination, purpose Purpose) namedBackend {
	if d == nil {
		return namedBackend{}
	}
	call := Call{Object: sourceOf(ingress), Purpose: purpose, Host: cmp.Or(d.Host, route.Host), Port: d.Port}
	settings := ingress.Annotations
	if d.Default {
		call.Object, settings = b.target.source(), b.target.ClaimAnnotations
	}
	needed := purpose == AuthURL
	if call.Host == "" || call.Host[0] == '*' {
		return explain(unusable(fault.New(ReasonInvalidAnnotation, "$host would let a client choose where the proxy calls").
			WithRemedy("give the rule an exact host, or name one in the URL")), d.Subject, needed)
	}
	found := b.locate(call)
	if found.name != "" {
		found = b.secure(found, call, d.TLS, settings)
	}
	return explain(found, d.Subject, needed)
}

// locate finds the backend of a URL. All namespaces that may call a place share its backend.
func (b *builder) locate(call Call) namedBackend {
	x := b.services
	direct := namedBackend{name: fmt.Sprintf("url/%s:%d", call.Host, call.Port)}
	address, err := netip.ParseAddr(call.Host)
	if err == nil && routing.Forbidden(address) {
		return unusable(fault.New(ReasonInvalidAnnotation, "its host is a loopback, link-local or multicast address").WithRemedy("name a Service"))
	}
	if problem := x.checkHost(call); problem != nil {
		return unusable(problem)
	}
	if err == nil {
		direct.backend.Endpoints = []routing.Endpoint{{Address: netip.AddrPortFrom(address.Unmap(), call.Port)}}
		return direct
	}
	named := x.serviceNamed(call.Host, call.Caller())
	switch {
	case named.onePod:
	case named.name.Namespace == call.Caller():
		return b.resolve(call.Caller(), serviceBackend(named.name.Name, int32(call.Port)), requests)
	case named.service != nil && len(clusterIPsOf(named.service)) > 0:
		// Another namespace's Service is reached as any pod would reach it. Its first ClusterIP is of its primary family.
		address = slices.Concat(parseAddresses([]string{named.service.Spec.ClusterIP}), clusterIPsOf(named.service))[0]
		direct.backend.Endpoints = []routing.Endpoint{{Address: netip.AddrPortFrom(address, call.Port)}}
		return direct
	}
	call.LookedUp = true
	x.observe(call)
	direct.backend.External, direct.caller = &routing.ExternalName{Host: call.Host, Port: call.Port}, call.Caller()
	return direct
}

// clusterName is what a DNS name means inside the cluster. It is the zero value for a name that is taken to be outside.
type clusterName struct {
	name types.NamespacedName
	// service is nil if there is none of that name.
	service *corev1.Service
	// onePod says that the name is that of one pod behind the Service.
	onePod bool
}

// serviceNamed reads SERVICE, SERVICE.NAMESPACE and [POD.]SERVICE.NAMESPACE.svc[.cluster.local].
// Any other name is left to the proxy, which checks what the name resolves to.
func (x *serviceIndex) serviceNamed(host, namespace string) clusterName {
	short, certain := strings.CutSuffix(strings.TrimSuffix(host, ".cluster.local"), ".svc")
	var named clusterName
	switch labels := strings.Split(short, "."); {
	case len(labels) == 1:
		named.name, certain = types.NamespacedName{Namespace: namespace, Name: labels[0]}, true
	case len(labels) == 2:
		named.name = types.NamespacedName{Namespace: labels[1], Name: labels[0]}
	case len(labels) == 3 && certain:
		named.name, named.onePod = types.NamespacedName{Namespace: labels[2], Name: labels[1]}, true
	default:
		return clusterName{}
	}
	named.service = x.find(named.name)
	if named.service == nil && !certain {
		return clusterName{}
	}
	return named
}

// checkHost refuses the host of a URL or an external name, if it is plain without DNS that the caller may not call it.
// A refusal reads the same whatever is at the host, so that its author learns nothing of another team's objects.
func (x *serviceIndex) checkHost(call Call) *fault.Fault {
	caller := call.Caller()
	if x.oneNamespace {
		return nil
	}
	address, err := netip.ParseAddr(call.Host)
	if err == nil {
		place := netip.AddrPortFrom(address.Unmap(), call.Port)
		if x.mayCallAddress(caller, place, call.UDP) {
			return nil
		}
		x.observeRefusal(call, place)
		return fault.New(ReasonCallNotGranted, "namespace %s may not call %s", caller, place).WithRemedy("%s", remedyForAddress(caller))
	}
	named := x.serviceNamed(call.Host, caller)
	if named.name.Name == "" || named.name.Namespace == caller {
		return nil
	}
	if named.service == nil || !mayCallService(caller, named.service) {
		call.Refused = true
		if named.service != nil {
			call.Needs.Service = named.name
		}
		x.observe(call)
		return fault.New(ReasonCallNotGranted, "namespace %s may not call %s", caller, call.Host).
			WithRemedy("correct the name, or ask its owner to add %s to the annotation %s on that Service", caller, berthv1.AnnotationAllowCallsFrom)
	}
	if named.onePod || len(clusterIPsOf(named.service)) == 0 {
		return nil
	}
	protocol := streams(call.UDP).protocol()
	if _, problem := findPort(named.service, networkingv1.ServiceBackendPort{Number: int32(call.Port)}, protocol); problem != nil {
		return fault.New(ReasonServicePortNotFound, "%s has no %s port %d", call.Host, protocol, call.Port).WithRemedy("correct the port")
	}
	if !x.isContained(named.service) {
		x.observeLeaks(named.service)
		return fault.New(ReasonCallNotGranted, "namespace %s may not call %s, since that Service has endpoints in the cluster that are not its own",
			caller, call.Host).WithRemedy("ask its owner to remove them")
	}
	return nil
}

func remedyForAddress(caller string) string {
	return fmt.Sprintf("ask its owner to add %s to the annotation %s on its Service, or for a node ask an admin to add %s to %s "+
		"on Berth's namespace", caller, berthv1.AnnotationAllowCallsFrom, caller, berthv1.AnnotationAllowNodeCallsFrom)
}

// allowedEndpoints leaves out the endpoints that the Service's namespace may not call. Only a ready one is a fault,
// because a pod that has gone may still be listed while another pod takes its address.
func (x *serviceIndex) allowedEndpoints(service *corev1.Service, endpoints []routing.Endpoint, udp bool) ([]routing.Endpoint, *fault.Fault) {
	var refusal *fault.Fault
	endpoints = slices.DeleteFunc(endpoints, func(endpoint routing.Endpoint) bool {
		place := endpoint.Address
		if x.mayList(service.Namespace, place, udp) {
			return false
		}
		if endpoint.LastResort {
			return true
		}
		x.observeRefusal(endpointCall(service, place, udp), place)
		if refusal == nil {
			refusal = fault.New(ReasonCallNotGranted, "Service %s has the endpoint %s, which namespace %s may not call, so it gets no traffic",
				nameOf(service), place, service.Namespace).WithRemedy("remove it, or %s", remedyForAddress(service.Namespace))
		}
		return true
	})
	return endpoints, refusal
}

func endpointCall(service *corev1.Service, place netip.AddrPort, udp bool) Call {
	return Call{Object: objectref.Of(objectref.Service, service), Purpose: Endpoint, Host: place.Addr().String(), Port: place.Port(), UDP: udp}
}
