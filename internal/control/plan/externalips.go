package plan

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	netutils "k8s.io/utils/net"

	"github.com/berth-lb/berth/internal/base/fault"
)

// ExternalIPs reads a Service's spec.externalIPs as kube-proxy does, which accepts leading zeros and IPv4 written as IPv6.
func ExternalIPs(service *corev1.Service) []netip.Addr {
	var addresses []netip.Addr
	for _, text := range service.Spec.ExternalIPs {
		address, valid := netip.AddrFromSlice(netutils.ParseIPSloppy(text))
		if valid {
			addresses = append(addresses, address.Unmap())
		}
	}
	return addresses
}

// readExternalIPs keeps every external IP from being picked. kube-proxy would send that address's traffic to the Service that lists it.
func (b *builder) readExternalIPs() {
	b.externalIPs = map[netip.Addr][]*corev1.Service{}
	listing := slices.DeleteFunc(slices.Clone(b.Services), func(service *corev1.Service) bool { return len(service.Spec.ExternalIPs) == 0 })
	for _, service := range oldestFirst(listing) {
		for _, address := range ExternalIPs(service) {
			b.allocator.Avoid(address)
			b.externalIPs[address] = append(b.externalIPs[address], service)
		}
	}
}

// checkExternalIP refuses an address that another namespace lists. A team may name one that it lists itself, as it does in a migration.
func (b *builder) checkExternalIP(n need, address netip.Addr) *fault.Fault {
	for _, service := range b.externalIPs[address] {
		if service.Namespace != n.namespace {
			other := b.describeRef(serviceRef(service), n.namespace)
			return other.in(fault.New(ReasonAddressTaken, "address %s is in spec.externalIPs of %s", address, other.text).
				WithRemedy("remove %s or choose another address", n.askedIn))
		}
	}
	return nil
}

// Diversion is a Service that lists an address of a load balancer in spec.externalIPs, and so can get its traffic.
type Diversion struct {
	Address netip.Addr
	Service *corev1.Service
}

// findDiversions marks the load balancers whose traffic kube-proxy may send elsewhere. They keep their addresses and go on serving.
func (b *builder) findDiversions() {
	if len(b.externalIPs) == 0 {
		return
	}
	for _, balancer := range b.balancers {
		for _, address := range balancer.reachableAt() {
			for _, service := range b.externalIPs[address] {
				if balancer.competesWith(service) {
					balancer.Diversions = append(balancer.Diversions, Diversion{address, service})
				}
			}
		}
		if len(balancer.Diversions) == 0 {
			continue
		}
		first := balancer.Diversions[0]
		other := b.describeRef(serviceRef(first.Service), balancer.onlyNamespace())
		balancer.Diverted = other.in(fault.New(ReasonExternalIPInUse, "address %s is in spec.externalIPs of %s, which can take its traffic",
			first.Address, other.text).WithRemedy("have an admin remove the address from that Service, which `berth doctor` names"))
	}
}

// reachableAt lists the addresses at which clients reach a bound load balancer.
func (b *Balancer) reachableAt() []netip.Addr {
	if len(b.Services) > 0 {
		return b.Addresses()
	}
	if b.Serving == nil {
		return nil
	}
	var addresses []netip.Addr
	for _, text := range b.Serving.Reachable {
		address, err := netip.ParseAddr(text)
		if err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// competesWith judges a Service that lists one of the load balancer's addresses. An address from a pool is one team's on every port.
// On a team's own address, and on a node's, the two compete only if they have a port in common.
func (b *Balancer) competesWith(service *corev1.Service) bool {
	sameTeam := b.Claim != nil && b.Claim.Stored.Namespace == service.Namespace
	for _, member := range b.Services {
		if member.Stored == service {
			return false
		}
		sameTeam = sameTeam || member.Stored.Namespace == service.Namespace
	}
	if b.Pooled() && !sameTeam {
		return true
	}
	ports := b.ports()
	return slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return ports[portOf(port)] })
}

type transportPort struct {
	number   int32
	protocol corev1.Protocol
}

func portOf(servicePort corev1.ServicePort) transportPort {
	return transportPort{servicePort.Port, cmp.Or(servicePort.Protocol, corev1.ProtocolTCP)}
}

// ports are those on which clients reach the load balancer.
func (b *Balancer) ports() map[transportPort]bool {
	ports := map[transportPort]bool{}
	for _, member := range b.Services {
		for _, each := range member.Stored.Spec.Ports {
			ports[portOf(each)] = true
		}
	}
	if b.Serving == nil {
		return ports
	}
	for _, listener := range b.Serving.Settings.Listeners {
		each := transportPort{listener.Port, Transport(listener)}
		for _, nodePort := range b.Object.Status.NodePorts {
			if nodePort.Listener == listener.Name {
				each.number = nodePort.Port
			}
		}
		ports[each] = true
	}
	return ports
}
