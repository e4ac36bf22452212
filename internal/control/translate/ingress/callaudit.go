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

// Purpose is the part of an object that says where a proxy calls.
type Purpose string

// The purposes.
const (
	AuthURL      Purpose = "auth URL"
	MirrorURL    Purpose = "mirror URL"
	ExternalName Purpose = "external name"
	Endpoint     Purpose = "endpoint"
)

// Call is a place that an object has its proxies call. It can name other teams' objects, so it is shown only to admins.
type Call struct {
	Object  objectref.Ref
	Purpose Purpose
	Host    string
	Port    uint16
	UDP     bool

	// Refused says that the call lacks the grant in Needs.
	Refused bool
	Needs   Grant
	// LookedUp says that the proxy resolves the host, and checks the addresses that it finds.
	LookedUp bool
	// VerifiedByDefault says that the host needs a certificate from a public CA, though no annotation asks for that.
	VerifiedByDefault bool
}

// Caller is the namespace whose grants the call uses.
func (c Call) Caller() string { return c.Object.Namespace }

// Grant says which object must let a call in. It is the zero value if nothing is at the place that is called.
type Grant struct {
	Service types.NamespacedName
	// Pod is set for a pod that no Service lists on that port.
	Pod  types.NamespacedName
	Node bool
}

// Calls collects the calls of a translation, each once. Give its Add as the input's Observe.
type Calls map[Call]bool

// Add notes a call.
func (all Calls) Add(call Call) { all[call] = true }

// Sorted lists the calls by their object.
func (all Calls) Sorted() []Call {
	return slices.SortedFunc(maps.Keys(all), func(x, y Call) int { return strings.Compare(fmt.Sprint(x), fmt.Sprint(y)) })
}

// extendGrant is the value of a grant's annotation with more entries.
func extendGrant(value string, entries ...string) string {
	all := append(splitGrant(value), entries...)
	slices.Sort(all)
	all = slices.Compact(all)
	if len(all) > maxCallers {
		return routing.AnyCaller
	}
	return strings.Join(all, ",")
}

// CheckResolved does for a call what its proxy would on resolving the host to this address.
func (r *Resolver) CheckResolved(call Call, address netip.Addr) Call {
	x, place := r.services, netip.AddrPortFrom(address.Unmap(), call.Port)
	if x.addresses.cluster.Contains(address) && !x.isGranted(call.Caller(), place, call.UDP) {
		call.Refused, call.Needs = true, x.grantFor(place)
	}
	return call
}

// CheckOtherDomain is for a host that cannot be resolved. It takes SERVICE.NAMESPACE.svc
// under any domain for that Service, if there is one.
func (r *Resolver) CheckOtherDomain(call Call) Call {
	short, _, found := strings.Cut(call.Host, ".svc.")
	named := r.services.serviceNamed(short+".svc", call.Caller())
	if found && named.service != nil && !mayCallService(call.Caller(), named.service) {
		call.Refused, call.Needs = true, Grant{Service: named.name}
	}
	return call
}

func (x *serviceIndex) observe(call Call) {
	if x.observer != nil {
		x.observer(call)
	}
}

func (x *serviceIndex) observeRefusal(call Call, place netip.AddrPort) {
	if x.observer != nil {
		call.Refused, call.Needs = true, x.grantFor(place)
		x.observer(call)
	}
}

// observeLeaks reports the endpoints for which a Service's ClusterIP is refused.
func (x *serviceIndex) observeLeaks(service *corev1.Service) {
	if x.observer == nil {
		return
	}
	for _, port := range service.Spec.Ports {
		endpoints, _ := x.endpoints(service, port)
		_, _ = x.allowedEndpoints(service, endpoints, port.Protocol == corev1.ProtocolUDP) // It tells the observer of each refusal.
	}
}

func (x *serviceIndex) observeExternalTLS(service *corev1.Service, backend routing.Backend) {
	_, asked := service.Annotations[berthv1.AnnotationTLSVerify]
	public := backend.TLS != nil && backend.TLS.PublicRoots
	public = public || backend.Check != nil && backend.Check.TLS != nil && backend.Check.TLS.PublicRoots
	if backend.External != nil && public && !asked {
		call := externalCall(service, *backend.External)
		call.VerifiedByDefault = true
		x.observe(call)
	}
}

func externalCall(service *corev1.Service, name routing.ExternalName) Call {
	return Call{Object: objectref.Of(objectref.Service, service), Purpose: ExternalName, Host: name.Host, Port: name.Port, UDP: name.UDP}
}

// grantFor finds the narrowest grant that would open a place.
func (x *serviceIndex) grantFor(place netip.AddrPort) Grant {
	address := place.Addr()
	var services, pods []types.NamespacedName
	for _, service := range x.addresses.clusterIPs[address] {
		services = append(services, nameOf(service))
	}
	for _, slice := range x.addresses.listings[address] {
		name := endpoints.ServiceOf(slice)
		for _, port := range slice.Ports {
			if ptr.Deref(port.Port, 0) == int32(place.Port()) && x.services[name] != nil && x.addresses.hasPodOf(name.Namespace, address) {
				services = append(services, name)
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

// GrantCommands gives the kubectl commands that grant the refused calls. Each keeps what its annotation already grants.
// It also returns the input as it would be after them.
func GrantCommands(in Input, berthNamespace string, calls []Call) (commands map[Grant]string, granted Input) {
	entries := map[Grant][]string{}
	for _, call := range calls {
		switch {
		case call.Needs.Node:
			entries[call.Needs] = append(entries[call.Needs], fmt.Sprintf("%s:%d", call.Caller(), call.Port))
		case call.Needs.Service.Name != "":
			entries[call.Needs] = append(entries[call.Needs], call.Caller())
		}
	}
	commands = map[Grant]string{}
	if more := entries[Grant{Node: true}]; more != nil {
		in.Network.NodeCallers = extendGrant(in.Network.NodeCallers, more...)
		commands[Grant{Node: true}] = annotate("namespace "+berthNamespace, berthv1.AnnotationAllowNodeCallsFrom, in.Network.NodeCallers)
	}
	in.Services = slices.Clone(in.Services)
	for i, service := range in.Services {
		grant := Grant{Service: nameOf(service)}
		if entries[grant] == nil {
			continue
		}
		value := extendGrant(service.Annotations[berthv1.AnnotationAllowCallsFrom], entries[grant]...)
		in.Services[i] = service.DeepCopy()
		metav1.SetMetaDataAnnotation(&in.Services[i].ObjectMeta, berthv1.AnnotationAllowCallsFrom, value)
		commands[grant] = annotate(fmt.Sprintf("-n %s service %s", service.Namespace, service.Name), berthv1.AnnotationAllowCallsFrom, value)
	}
	return commands, in
}

// UnverifiedCommand is the kubectl command that has a call accept any certificate.
func (c Call) UnverifiedCommand() string {
	_, verify := c.Purpose.TLSAnnotations()
	return annotate(fmt.Sprintf("-n %s %s %s", c.Object.Namespace, strings.ToLower(c.Object.Kind), c.Object.Name), verify, "false")
}

// annotate quotes the value, since a tenant wrote part of it and an admin pastes it into a shell.
func annotate(object, key, value string) string {
	return fmt.Sprintf("kubectl annotate --overwrite %s %s='%s'", object, key, strings.ReplaceAll(value, "'", ""))
}
