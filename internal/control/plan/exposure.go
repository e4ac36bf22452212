package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// This file plans the direct exposures, which are all except VirtualIP. For these, the plan takes no address from a
// pool. It fills in the LoadBalancer's status.access instead, which says how clients reach the load balancer.
//
// The admin port is where a proxy serves its health checks. A provisioned LoadBalancer is one that Berth created.

// firstHostAdminPort is the lowest admin port for proxies on the host network.
// Each such load balancer gets a port of its own, because several can run on one node.
const firstHostAdminPort = 19254

// Direct describes how clients reach a load balancer whose exposure is not VirtualIP. Such a load balancer has no
// address from a pool. It uses the nodes' addresses, or an address from another controller or from its provider.
type Direct struct {
	berthv1.Access
	// ParsedNetwork is the parsed form of Access.Network.
	ParsedNetwork speakerapi.Network
	Families      []corev1.IPFamily
}

// HasVirtualIP reports whether the load balancer has exposure VirtualIP, and so has its addresses in its spec.
// A LoadBalancer that an admin created always does.
func (b *Balancer) HasVirtualIP() bool {
	return !b.IsCreatedByBerth() || exposureOf(b.Object.Spec) == berthv1.ExposureVirtualIP
}

func exposureOf(spec berthv1.LoadBalancerSpec) berthv1.Exposure {
	return cmp.Or(spec.Exposure, berthv1.ExposureVirtualIP)
}

// exposureToKeep returns the exposure for a claim that sets none. That is the load balancer's current exposure, because
// a new default in the class must not take the claim's address away. It returns "" if the class's default applies: the
// claim is new, has changed class, or has a provider that does not support the current exposure.
func exposureToKeep(balancer *Balancer, class *berthv1.LoadBalancerClass) berthv1.Exposure {
	if !balancer.IsCreatedByBerth() {
		return berthv1.ExposureVirtualIP
	}
	current := exposureOf(balancer.Object.Spec)
	sameClass := balancer.Stored != nil && balancer.Object.Spec.ClassName == class.Name
	if sameClass && checkProviderExposure(current, providerOf(class)) == nil {
		return current
	}
	return ""
}

// exposeDirectly fills in status.access for a claim whose exposure is not VirtualIP, and clears spec.addresses.
func (b *builder) exposeDirectly(
	balancer *Balancer, request claimRequest, settings berthv1.Settings, class *berthv1.LoadBalancerClass,
) *fault.Fault {
	if len(request.addresses) > 0 {
		return fault.New(ReasonInvalidValue, "%s asks for %s, but exposure %s takes no address from a pool",
			request.addressSource, request.addresses[0], settings.Exposure).WithRemedy("remove the address, or use exposure VirtualIP")
	}
	object := balancer.Object
	access := &berthv1.Access{Network: class.Spec.Network, AddressTypes: class.Spec.AddressTypes}
	// A pool gives a direct exposure no address. The claim uses only the pool's spec.network.
	if settings.PoolName != "" {
		p := b.poolNamed(settings.PoolName)
		if p == nil {
			return fault.New(ReasonPoolNotFound, "pool %q does not exist, so its network is unknown", settings.PoolName).
				WithRemedy("ask an admin to create it, or remove poolName")
		}
		problem := cmp.Or(b.checkPoolOpen(p, addressRequest{namespace: balancer.namespace()}), checkNetwork(p.Spec.Network))
		if problem != nil {
			return problem
		}
		access.Network = cmp.Or(p.Spec.Network, access.Network)
	}
	switch settings.Exposure {
	case berthv1.ExposureProvider:
		// Clear the addresses of the previous exposure, so that they are not taken for the provider's.
		if object.Spec.Exposure != berthv1.ExposureProvider {
			object.Status.Addresses = nil
			object.Status.Nodes = nil
		}
	case berthv1.ExposureHostNetwork:
		access.AdminPort = b.chooseHostAdminPort(balancer, settings)
		access.MaxNodes = b.countHostNetworkProxies(&settings, ptr.Deref(class.Spec.Limits.Replicas, 0))
	case berthv1.ExposureClusterLoadBalancer:
		access.Service = class.Spec.Service
	default:
	}
	balancer.Problem = nil
	object.Spec.Addresses = nil
	object.Status.Access = access.DeepCopy()
	return nil
}

// chooseHostAdminPort returns the admin port for a load balancer on the host network.
// It keeps the current port if it can, because a new port replaces the proxies.
func (b *builder) chooseHostAdminPort(balancer *Balancer, settings berthv1.Settings) int32 {
	listenerPorts := map[int32]bool{}
	for _, listener := range settings.Listeners {
		listenerPorts[listener.Port] = true
	}
	isFree := func(port int32) bool {
		isAdminPortOfOther := slices.ContainsFunc(b.adminPorts[port], func(other *Balancer) bool {
			access := other.Object.Status.Access
			return other != balancer && access != nil && access.AdminPort == port
		})
		return !listenerPorts[port] && !isAdminPortOfOther
	}
	if current := balancer.Object.Status.Access; current != nil && current.AdminPort != 0 && isFree(current.AdminPort) {
		return current.AdminPort
	}

	// A newly chosen admin port also avoids the listeners of other load balancers. The check of the current port,
	// above, ignores those listeners. Otherwise one team could replace another team's proxies by adding a listener.
	for _, other := range b.balancers {
		if accepted := other.Object.Status.Settings; accepted != nil && accepted.Exposure == berthv1.ExposureHostNetwork {
			for _, listener := range accepted.Listeners {
				listenerPorts[listener.Port] = true
			}
		}
	}
	for _, request := range b.Gateways {
		for _, port := range request.Ports {
			listenerPorts[int32(port.Number)] = true
		}
	}
	port := int32(firstHostAdminPort)
	for !isFree(port) {
		port++
	}
	return port
}

// newDirect parses a LoadBalancer's status.access, and fills in the default IP family and address types.
func (b *builder) newDirect(access berthv1.Access, settings *berthv1.Settings) *Direct {
	clusterHasIPv4 := b.clusterHasFamily(true)
	direct := &Direct{
		Access:   access,
		Families: firstNonEmpty(settings.IPFamilies, []corev1.IPFamily{familyName(clusterHasIPv4)}),
	}
	direct.ParsedNetwork, _ = parseNetwork(access.Network) // The network was checked before it was stored.
	direct.AddressTypes = firstNonEmpty(access.AddressTypes, []corev1.NodeAddressType{
		corev1.NodeInternalIP, corev1.NodeHostName, corev1.NodeInternalDNS, corev1.NodeExternalDNS, corev1.NodeExternalIP,
	})
	return direct
}

// directAddresses lists every address in a LoadBalancer's status that clients may use, sorted. It includes the
// addresses of nodes that do not serve yet, so that the default certificate covers a node before clients reach it.
func directAddresses(status berthv1.LoadBalancerStatus) []string {
	addresses := slices.Clone(status.Addresses)
	for _, node := range status.Nodes {
		addresses = append(addresses, node.Addresses...)
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

// checkExposedPorts checks that each listener's ports can be used with the claim's exposure.
func checkExposedPorts(s berthv1.Settings) *fault.Fault {
	for _, listener := range s.Listeners {
		isHeartbeatPort := listener.Protocol == berthv1.ProtocolUDP && listener.Port == speakerapi.HeartbeatPort
		switch {
		case listener.NodePort != 0 && s.Exposure != berthv1.ExposureNodePort:
			return fault.New(ReasonInvalidValue, "listener %s has nodePort %d, but the exposure is %s",
				listener.Name, listener.NodePort, s.Exposure).WithRemedy("remove nodePort, or use exposure NodePort")
		case isHeartbeatPort && s.Exposure == berthv1.ExposureHostNetwork:
			return fault.New(ReasonInvalidValue, "listener %s has UDP port %d, which the speakers use on every node",
				listener.Name, listener.Port).WithRemedy("choose another port")
		}
	}
	return nil
}

// checkServiceTemplate checks that the API server would accept a class's spec.service as part of a Service.
func checkServiceTemplate(template berthv1.ServiceTemplate) *fault.Fault {
	if name := template.LoadBalancerClass; name != "" {
		if messages := validation.IsQualifiedName(name); len(messages) > 0 {
			return fault.New(ReasonInvalidValue, "spec.service.loadBalancerClass is %q", name).
				WithRemedy("write a name such as example.com/balancer: %s", strings.Join(messages, "; "))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(template.Annotations)) {
		annotation := map[string]string{key: template.Annotations[key]}
		if errs := apivalidation.ValidateAnnotations(annotation, field.NewPath("spec.service.annotations")); len(errs) > 0 {
			return fault.New(ReasonInvalidValue, "spec.service.annotations has %q", key).WithRemedy("fix it: %s", errs[0].Detail)
		}
	}
	return nil
}
