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

// A tenant can make a proxy connect somewhere with an auth URL, a mirror URL, an ExternalName Service or an EndpointSlice.
// Such a connection is a call, and the tenant's namespace is the caller.
// A call to a node, or to another namespace's pod or Service, needs a grant. This file makes those checks.

// ReasonCallNotGranted is the reason of the fault for a URL, an external name or an endpoint that its namespace may not call.
const ReasonCallNotGranted = "CallNotGranted"

// resolveURL returns the backend for a route's auth URL or mirror URL. It returns the zero value if the destination is nil.
// A fault in an auth URL closes the route. After a fault in a mirror URL, the route is served without the mirror.
func (b *builder) resolveURL(ingress *networkingv1.Ingress, route routing.Route, d *annotations.Destination, purpose Purpose) namedBackend {
	if d == nil {
		return namedBackend{}
	}
	call := Call{Object: sourceOf(ingress), Purpose: purpose, Host: cmp.Or(d.Host, route.Host), Port: d.Port}
	tlsAnnotations := ingress.Annotations
	if d.IsDefault {
		// The claim wrote the URL, so the claim's grants and TLS annotations apply.
		call.Object = b.target.claimRef()
		tlsAnnotations = b.target.ClaimAnnotations
	}
	required := purpose == AuthURL
	// The URL's host is $host, and the rule has no host or a wildcard. The client's Host header would then pick the
	// server.
	if call.Host == "" || call.Host[0] == '*' {
		problem := fault.New(ReasonInvalidAnnotation, "$host would let a client choose which server the proxy calls").
			WithRemedy("give the rule an exact host, or replace $host in the URL with a name")
		return attributeProblems(unusable(problem), d.Subject, required)
	}
	found := b.backendForCall(call)
	if found.isUsable() {
		found = b.applyURLTLS(found, call, d.TLS, tlsAnnotations)
	}
	return attributeProblems(found, d.Subject, required)
}

// backendForCall returns the backend for a URL's host and port, without the URL's TLS settings.
// All namespaces that may call the same host and port share one backend.
func (b *builder) backendForCall(call Call) namedBackend {
	address, err := netip.ParseAddr(call.Host)
	isAddress := err == nil
	if isAddress && routing.IsForbiddenAddress(address) {
		return unusable(fault.New(ReasonInvalidAnnotation, "its host is a loopback, link-local or multicast address").
			WithRemedy("name a Service"))
	}
	if problem := b.services.checkCall(call); problem != nil {
		return unusable(problem)
	}
	direct := namedBackend{name: fmt.Sprintf("url/%s:%d", call.Host, call.Port)}
	if isAddress {
		direct.backend.Endpoints = []routing.Endpoint{{Address: netip.AddrPortFrom(address.Unmap(), call.Port)}}
		return direct
	}
	named := b.services.parseClusterName(call.Host, call.Caller())
	switch {
	case named.isPod:
		// Only DNS knows which pod has the name, so the proxy looks it up, as below.
	case named.name.Namespace == call.Caller():
		return b.resolveBackend(call.Caller(), serviceBackend(named.name.Name, int32(call.Port)), httpTraffic)
	case named.service != nil && len(clusterIPsOf(named.service)) > 0:
		// The proxy reaches another namespace's Service at its cluster IP, as any pod would.
		// spec.clusterIP comes first, because it is of the Service's primary IP family.
		clusterIPs := slices.Concat(parseAddresses([]string{named.service.Spec.ClusterIP}), clusterIPsOf(named.service))
		direct.backend.Endpoints = []routing.Endpoint{{Address: netip.AddrPortFrom(clusterIPs[0], call.Port)}}
		return direct
	}
	// The proxy must look the name up in DNS, and check the addresses that it gets.
	call.LookedUp = true
	b.services.observe(call)
	direct.backend.External = &routing.ExternalName{Host: call.Host, Port: call.Port}
	direct.caller = call.Caller()
	return direct
}

// clusterName is the Service that a DNS name refers to. It is the zero value for a name that seems to be outside the cluster.
type clusterName struct {
	name types.NamespacedName
	// service is nil if no Service has that name.
	service *corev1.Service
	// isPod is true if the DNS name refers to a single pod of the Service.
	isPod bool
}

// parseClusterName recognises the names SERVICE, SERVICE.NAMESPACE and [POD.]SERVICE.NAMESPACE.svc[.cluster.local].
// The first form means a Service in the given namespace. Any other name is left to the proxy, which checks what it resolves to.
func (x *serviceIndex) parseClusterName(host, namespace string) clusterName {
	short, hasSvcSuffix := strings.CutSuffix(strings.TrimSuffix(host, ".cluster.local"), ".svc")
	labels := strings.Split(short, ".")
	var named clusterName
	switch {
	case len(labels) == 1:
		named.name = types.NamespacedName{Namespace: namespace, Name: labels[0]}
	case len(labels) == 2:
		named.name = types.NamespacedName{Namespace: labels[1], Name: labels[0]}
	case len(labels) == 3 && hasSvcSuffix:
		named.name = types.NamespacedName{Namespace: labels[2], Name: labels[1]}
		named.isPod = true
	default:
		return clusterName{}
	}
	named.service = x.find(named.name)
	// A name such as example.com has the form SERVICE.NAMESPACE too. It counts as a cluster name only if that Service exists.
	if named.service == nil && len(labels) == 2 && !hasSvcSuffix {
		return clusterName{}
	}
	return named
}

// checkCall returns a fault if the caller may not call the host of a URL or of an ExternalName Service.
// It can check only addresses and the names of Services. The proxy checks other names after it has looked them up.
// The message for a missing grant is the same whatever is at the host, so that it reveals nothing about another team's objects.
func (x *serviceIndex) checkCall(call Call) *fault.Fault {
	// The input lacks other namespaces' Services, so their grants cannot be checked.
	if x.oneNamespace {
		return nil
	}
	caller := call.Caller()
	if address, err := netip.ParseAddr(call.Host); err == nil {
		destination := netip.AddrPortFrom(address.Unmap(), call.Port)
		if x.mayCallAddress(caller, destination, call.UDP) {
			return nil
		}
		x.observeRefusal(call, destination)
		return fault.New(ReasonCallNotGranted, "namespace %s may not call %s", caller, destination).WithRemedy("%s", remedyForAddress(caller))
	}
	named := x.parseClusterName(call.Host, caller)
	// A name outside the cluster, or in the caller's own namespace, needs no grant.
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
			WithRemedy("correct the name, or ask the Service's owner to add %s to the annotation %s on that Service",
				caller, berthv1.AnnotationAllowCallsFrom)
	}
	// The remaining checks are for a call that goes through the Service's cluster IP.
	if named.isPod || len(clusterIPsOf(named.service)) == 0 {
		return nil
	}
	protocol := streamTraffic(call.UDP).protocol()
	if _, problem := findPort(named.service, networkingv1.ServiceBackendPort{Number: int32(call.Port)}, protocol); problem != nil {
		return fault.New(ReasonServicePortNotFound, "%s has no %s port %d", call.Host, protocol, call.Port).WithRemedy("correct the port")
	}
	if !x.isContained(named.service) {
		x.observeRefusedEndpoints(named.service)
		return fault.New(ReasonCallNotGranted,
			"namespace %s may not call %s, since that Service has endpoints in the cluster that are not pods of its own namespace",
			caller, call.Host).
			WithRemedy("ask the Service's owner to remove those endpoints")
	}
	return nil
}

// remedyForAddress names both kinds of grant, so that the message does not reveal whether the address is a pod's or a node's.
func remedyForAddress(caller string) string {
	return fmt.Sprintf("ask the destination's owner to add %s to the annotation %s on its Service, "+
		"or, if it is a node, ask an admin to add %s to %s on Berth's namespace",
		caller, berthv1.AnnotationAllowCallsFrom, caller, berthv1.AnnotationAllowNodeCallsFrom)
}

// allowedEndpoints removes from the list the endpoints that the Service's namespace may not call, and returns a fault for the first.
// An endpoint that is not ready is removed with no fault, because a deleted pod may still be listed after another pod has its address.
func (x *serviceIndex) allowedEndpoints(service *corev1.Service, all []routing.Endpoint, udp bool) ([]routing.Endpoint, *fault.Fault) {
	var refusal *fault.Fault
	allowed := slices.DeleteFunc(all, func(endpoint routing.Endpoint) bool {
		if x.mayListEndpoint(service.Namespace, endpoint.Address, udp) {
			return false
		}
		if endpoint.LastResort {
			return true
		}
		x.observeRefusal(endpointCall(service, endpoint.Address, udp), endpoint.Address)
		if refusal == nil {
			refusal = fault.New(ReasonCallNotGranted,
				"Service %s has the endpoint %s, which namespace %s may not call, so that endpoint gets no traffic",
				nameOf(service), endpoint.Address, service.Namespace).WithRemedy("remove the endpoint, or %s", remedyForAddress(service.Namespace))
		}
		return true
	})
	return allowed, refusal
}

func endpointCall(service *corev1.Service, endpoint netip.AddrPort, udp bool) Call {
	return Call{
		Object:  objectref.Of(objectref.Service, service),
		Purpose: Endpoint,
		Host:    endpoint.Addr().String(),
		Port:    endpoint.Port(),
		UDP:     udp,
	}
}
