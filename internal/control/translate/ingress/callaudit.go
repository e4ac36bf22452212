package ingress

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/routing"
)

// This file tells admins about calls. A call is a connection that a tenant makes a proxy open, such as to an auth URL.
// The doctor and the migrate command use this file to print the kubectl commands that grant the refused calls.

// Purpose is the kind of setting that makes a proxy call somewhere.
type Purpose string

// The purposes. Their values appear in messages.
const (
	AuthURL      Purpose = "auth URL"
	MirrorURL    Purpose = "mirror URL"
	ExternalName Purpose = "external name"
	Endpoint     Purpose = "endpoint"
)

// Call is a host and port that an object makes its proxies connect to. It can name other teams' objects, so only admins may see it.
type Call struct {
	// Object is the Ingress, claim or Service that has the setting.
	Object  objectref.Ref
	Purpose Purpose
	Host    string
	Port    uint16
	UDP     bool

	// Refused is true if the call lacks a grant. Needs then says which grant.
	Refused bool
	Needs   Grant
	// LookedUp is true if the proxy resolves the host in DNS, and checks the resulting addresses itself.
	LookedUp bool
	// VerifiedByDefault is true if the host must show a certificate from a public CA, though no annotation asks for that.
	VerifiedByDefault bool
}

// Caller returns the namespace whose grants apply to the call.
func (c Call) Caller() string { return c.Object.Namespace }

// Grant names the object whose owner must allow a call. At most one field is set.
// It is the zero value if no object has the address or the name that is called.
type Grant struct {
	Service types.NamespacedName
	// Pod is set for a pod that no Service lists on the called port.
	Pod types.NamespacedName
	// Node is true if the address is a node's, which only an admin can grant.
	Node bool
}

// Calls is a set of calls. To collect the calls of a translation, set Input.Observe to its Add method.
type Calls map[Call]bool

// Add puts a call in the set.
func (all Calls) Add(call Call) { all[call] = true }

// Sorted returns the calls, ordered by their objects.
func (all Calls) Sorted() []Call {
	return slices.SortedFunc(maps.Keys(all), func(x, y Call) int { return strings.Compare(fmt.Sprint(x), fmt.Sprint(y)) })
}

// CheckResolved makes the check that a proxy would make if the call's host resolved to the address.
// It returns the call, with Refused and Needs set if the proxy would refuse.
func (r *Resolver) CheckResolved(call Call, address netip.Addr) Call {
	index := r.services
	destination := netip.AddrPortFrom(address.Unmap(), call.Port)
	if index.addresses.cluster.Contains(address) && !index.isGranted(call.Caller(), destination, call.UDP) {
		call.Refused = true
		call.Needs = index.grantFor(destination)
	}
	return call
}

// CheckUnresolved checks a call whose host could not be looked up in DNS. It returns the call, with Refused and Needs set
// if the proxy would probably refuse.
// The cluster's domain need not be cluster.local. So SERVICE.NAMESPACE.svc.ANY-DOMAIN is taken to mean that Service, if
// the Service exists.
func (r *Resolver) CheckUnresolved(call Call) Call {
	short, _, found := strings.Cut(call.Host, ".svc.")
	named := r.services.parseClusterName(short+".svc", call.Caller())
	if found && named.service != nil && !mayCallService(call.Caller(), named.service) {
		call.Refused = true
		call.Needs = Grant{Service: named.name}
	}
	return call
}

// observe passes a call to Input.Observe, if that is set.
func (x *serviceIndex) observe(call Call) {
	if x.observer != nil {
		x.observer(call)
	}
}

// observeRefusal passes a refused call to Input.Observe, together with the grant that the call needs.
func (x *serviceIndex) observeRefusal(call Call, destination netip.AddrPort) {
	if x.observer != nil {
		call.Refused = true
		call.Needs = x.grantFor(destination)
		x.observer(call)
	}
}

// observeRefusedEndpoints passes to Input.Observe each endpoint that a Service lists, but that the Service's namespace
// may not call. These are the endpoints that make isContained false.
func (x *serviceIndex) observeRefusedEndpoints(service *corev1.Service) {
	if x.observer == nil {
		return
	}
	for _, port := range service.Spec.Ports {
		all, _ := x.endpointsOf(service, port)
		_, _ = x.allowedEndpoints(service, all, port.Protocol == corev1.ProtocolUDP) // This calls observeRefusal for each one.
	}
}

// observeIfVerifiedByDefault passes an ExternalName Service's call to Input.Observe,
// if the backend must show a certificate from a public CA though the Service's annotations do not ask for that.
func (x *serviceIndex) observeIfVerifiedByDefault(service *corev1.Service, backend routing.Backend) {
	_, isExplicit := service.Annotations[berthv1.AnnotationTLSVerify]
	verifiesRequests := backend.TLS != nil && backend.TLS.PublicRoots
	verifiesChecks := backend.Check != nil && backend.Check.TLS != nil && backend.Check.TLS.PublicRoots
	if backend.External != nil && !isExplicit && (verifiesRequests || verifiesChecks) {
		call := externalNameCall(service, *backend.External)
		call.VerifiedByDefault = true
		x.observe(call)
	}
}

func externalNameCall(service *corev1.Service, name routing.ExternalName) Call {
	return Call{Object: objectref.Of(objectref.Service, service), Purpose: ExternalName, Host: name.Host, Port: name.Port, UDP: name.UDP}
}

// grantFor returns the narrowest grant that would allow a call to a destination.
// If several objects would do, it picks the first by name, so that the result is stable.
func (x *serviceIndex) grantFor(destination netip.AddrPort) Grant {
	address := destination.Addr()
	var services, pods []types.NamespacedName
	for _, service := range x.addresses.clusterIPs[address] {
		services = append(services, nameOf(service))
	}
	for _, slice := range x.addresses.endpointSlices[address] {
		service := endpoints.ServiceOf(slice)
		// A Service can grant only the pods of its own namespace.
		if x.services[service] == nil || !x.addresses.hasPodOf(service.Namespace, address) {
			continue
		}
		for _, port := range slice.Ports {
			if ptr.Deref(port.Port, 0) == int32(destination.Port()) {
				services = append(services, service)
			}
		}
	}
	for _, pod := range x.addresses.pods[address] {
		pods = append(pods, nameOf(pod))
	}
	switch {
	case len(services) > 0:
		return Grant{Service: slices.MinFunc(services, compareNames)}
	case x.addresses.isNode(address):
		return Grant{Node: true}
	case len(pods) > 0:
		return Grant{Pod: slices.MinFunc(pods, compareNames)}
	}
	return Grant{}
}

// GrantCommands returns the kubectl commands that grant the refused calls. Each command keeps what its annotation already grants.
// It also returns a copy of the input as it would be after the commands have run.
func GrantCommands(in Input, berthNamespace string, calls []Call) (commands map[Grant]string, granted Input) {
	newEntries := map[Grant][]string{}
	for _, call := range calls {
		switch {
		case call.Needs.Node:
			newEntries[call.Needs] = append(newEntries[call.Needs], fmt.Sprintf("%s:%d", call.Caller(), call.Port))
		case call.Needs.Service.Name != "":
			newEntries[call.Needs] = append(newEntries[call.Needs], call.Caller())
		}
	}
	commands = map[Grant]string{}
	nodeGrant := Grant{Node: true}
	if newEntries[nodeGrant] != nil {
		in.Network.NodeCallers = extendGrant(in.Network.NodeCallers, newEntries[nodeGrant]...)
		commands[nodeGrant] = annotateCommand("namespace "+berthNamespace, berthv1.AnnotationAllowNodeCallsFrom, in.Network.NodeCallers)
	}
	in.Services = slices.Clone(in.Services)
	for i, service := range in.Services {
		grant := Grant{Service: nameOf(service)}
		if newEntries[grant] == nil {
			continue
		}
		value := extendGrant(service.Annotations[berthv1.AnnotationAllowCallsFrom], newEntries[grant]...)
		// A Service's entries past maxCallers are ignored, so only a grant to every namespace covers that many callers.
		if len(splitGrant(value)) > maxCallers {
			value = routing.AnyCaller
		}
		in.Services[i] = service.DeepCopy()
		metav1.SetMetaDataAnnotation(&in.Services[i].ObjectMeta, berthv1.AnnotationAllowCallsFrom, value)
		object := fmt.Sprintf("-n %s service %s", service.Namespace, service.Name)
		commands[grant] = annotateCommand(object, berthv1.AnnotationAllowCallsFrom, value)
	}
	return commands, in
}

// extendGrant adds entries to the value of a grant's annotation.
func extendGrant(value string, entries ...string) string {
	all := append(splitGrant(value), entries...)
	slices.Sort(all)
	return strings.Join(slices.Compact(all), ",")
}

// UnverifiedCommand returns the kubectl command that makes the call accept any certificate.
func (c Call) UnverifiedCommand() string {
	_, verifyKey := c.Purpose.TLSAnnotations()
	object := fmt.Sprintf("-n %s %s %s", c.Object.Namespace, strings.ToLower(c.Object.Kind), c.Object.Name)
	return annotateCommand(object, verifyKey, "false")
}

// annotateCommand returns the kubectl command that sets an annotation.
// A tenant wrote part of the value, and an admin pastes the command into a shell. So the value is put in single quotes,
// and any single quote inside it is removed. Otherwise the tenant could add a command of its own.
func annotateCommand(object, key, value string) string {
	return fmt.Sprintf("kubectl annotate --overwrite %s %s='%s'", object, key, strings.ReplaceAll(value, "'", ""))
}
