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

// firstHostAdminPort starts the ports that proxies on the host network take, since several can share a node.
const firstHostAdminPort = 19254

// Direct is a load balancer that has no address from a pool.
type Direct struct {
	berthv1.Access
	// On is Access.Network, parsed.
	On       speakerapi.Network
	Families []corev1.IPFamily
}

// Pooled says that the load balancer's addresses are in its spec, and speakers announce them.
func (b *Balancer) Pooled() bool {
	return !b.Provisioned() || exposureOf(b.Object.Spec) == berthv1.ExposureVirtualIP
}

func exposureOf(spec berthv1.LoadBalancerSpec) berthv1.Exposure {
	return cmp.Or(spec.Exposure, berthv1.ExposureVirtualIP)
}

// keptExposure is what a claim that names none already has. A new default in its class must not take its address away.
func keptExposure(balancer *Balancer, class *berthv1.LoadBalancerClass) berthv1.Exposure {
	switch {
	case !balancer.Provisioned():
		return berthv1.ExposureVirtualIP
	case checkProviderExposure(exposureOf(balancer.Object.Spec), providerOf(class)) != nil:
	case balancer.Stored != nil && balancer.Object.Spec.ClassName == class.Name:
		return exposureOf(balancer.Object.Spec)
	}
	return ""
}

// exposeDirectly fills in a LoadBalancer whose addresses are those of nodes, or of another controller.
func (b *builder) exposeDirectly(balancer *Balancer, asked request, settings berthv1.Settings, class *berthv1.LoadBalancerClass) *fault.Fault {
	if len(asked.addresses) > 0 {
		return fault.New(ReasonInvalidValue, "%s asks for %s, but exposure %s takes no address from a pool",
			asked.addressesIn, asked.addresses[0], settings.Exposure).WithRemedy("remove it, or use exposure VirtualIP")
	}
	access := &berthv1.Access{Network: class.Spec.Network, AddressTypes: class.Spec.AddressTypes}
	if settings.PoolName != "" {
		p := b.poolNamed(settings.PoolName)
		if p == nil {
			return fault.New(ReasonPoolNotFound, "pool %q does not exist, so its network is unknown", settings.PoolName).
				WithRemedy("ask an admin to create it, or remove poolName")
		}
		if problem := cmp.Or(b.checkOpen(p, need{namespace: balancer.Object.Spec.ClaimRef.Namespace}), checkNetwork(p.Spec.Network)); problem != nil {
			return problem
		}
		access.Network = cmp.Or(p.Spec.Network, access.Network)
	}
	switch settings.Exposure {
	case berthv1.ExposureProvider:
		// What it had under another exposure is not the provider's.
		if balancer.Object.Spec.Exposure != berthv1.ExposureProvider {
			balancer.Object.Status.Addresses, balancer.Object.Status.Nodes = nil, nil
		}
	case berthv1.ExposureHostNetwork:
		access.AdminPort = b.hostAdminPort(balancer, settings)
		access.MaxNodes = b.countHosts(&settings, ptr.Deref(class.Spec.Limits.Replicas, 0))
	case berthv1.ExposureClusterLoadBalancer:
		access.Service = class.Spec.Service
	default:
	}
	balancer.Problem, balancer.Object.Spec.Addresses, balancer.Object.Status.Access = nil, nil, access.DeepCopy()
	return nil
}

// hostAdminPort keeps the port that a load balancer has, since another would replace its proxies.
func (b *builder) hostAdminPort(balancer *Balancer, settings berthv1.Settings) int32 {
	taken := map[int32]bool{}
	for _, listener := range settings.Listeners {
		taken[listener.Port] = true
	}
	isFree := func(port int32) bool {
		return !taken[port] && !slices.ContainsFunc(b.adminPorts[port], func(other *Balancer) bool {
			access := other.Object.Status.Access
			return other != balancer && access != nil && access.AdminPort == port
		})
	}
	if own := balancer.Object.Status.Access; own != nil && own.AdminPort != 0 && isFree(own.AdminPort) {
		return own.AdminPort
	}
	// Only now, so that no tenant's listener can replace another's proxies.
	for _, other := range b.balancers {
		if theirs := other.Object.Status.Settings; theirs != nil && theirs.Exposure == berthv1.ExposureHostNetwork {
			for _, listener := range theirs.Listeners {
				taken[listener.Port] = true
			}
		}
	}
	for _, request := range b.Gateways {
		for _, port := range request.Ports {
			taken[int32(port.Number)] = true
		}
	}
	port := int32(firstHostAdminPort)
	for !isFree(port) {
		port++
	}
	return port
}

func (b *builder) direct(access berthv1.Access, settings *berthv1.Settings) *Direct {
	direct := &Direct{Access: access, Families: orSlice(settings.IPFamilies, []corev1.IPFamily{familyName(b.clusterHas(true))})}
	direct.On, _ = parseNetwork(access.Network) // it was checked before it was stored
	direct.AddressTypes = orSlice(access.AddressTypes, []corev1.NodeAddressType{
		corev1.NodeInternalIP, corev1.NodeHostName, corev1.NodeInternalDNS, corev1.NodeExternalDNS, corev1.NodeExternalIP,
	})
	return direct
}

// directAddresses are all that clients may be sent to. A node that is about to serve counts, so that its certificate is ready first.
func directAddresses(status berthv1.LoadBalancerStatus) []string {
	addresses := slices.Clone(status.Addresses)
	for _, node := range status.Nodes {
		addresses = append(addresses, node.Addresses...)
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

func checkExposedPorts(s berthv1.Settings) *fault.Fault {
	for _, listener := range s.Listeners {
		switch {
		case listener.NodePort != 0 && s.Exposure != berthv1.ExposureNodePort:
			return fault.New(ReasonInvalidValue, "listener %s has nodePort %d, but the exposure is %s", listener.Name, listener.NodePort, s.Exposure).
				WithRemedy("remove it, or use exposure NodePort")
		case s.Exposure == berthv1.ExposureHostNetwork && listener.Protocol == berthv1.ProtocolUDP && listener.Port == speakerapi.HeartbeatPort:
			return fault.New(ReasonInvalidValue, "listener %s has UDP port %d, which the speakers use on every node", listener.Name, listener.Port).
				WithRemedy("choose another")
		}
	}
	return nil
}

func checkServiceTemplate(template berthv1.ServiceTemplate) *fault.Fault {
	if faults := validation.IsQualifiedName(template.LoadBalancerClass); template.LoadBalancerClass != "" && len(faults) > 0 {
		return fault.New(ReasonInvalidValue, "spec.service.loadBalancerClass is %q", template.LoadBalancerClass).
			WithRemedy("write a name such as example.com/balancer: %s", strings.Join(faults, "; "))
	}
	for _, key := range slices.Sorted(maps.Keys(template.Annotations)) {
		if faults := apivalidation.ValidateAnnotations(map[string]string{key: template.Annotations[key]}, field.NewPath("spec.service.annotations")); len(faults) > 0 {
			return fault.New(ReasonInvalidValue, "spec.service.annotations has %q", key).WithRemedy("mend it: %s", faults[0].Detail)
		}
	}
	return nil
}
