package plan

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	netutils "k8s.io/utils/net"

	"github.com/berth-lb/berth/internal/base/fault"
)

// kube-proxy sends the traffic for any IP address in a Service's spec.externalIPs to that Service. This file keeps load
// balancers off such addresses, and reports a Service that lists an address which a load balancer already has.

// ExternalIPs parses a Service's spec.externalIPs as kube-proxy does.
// So it accepts leading zeros, and IPv4 addresses that are written as IPv6.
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

// readExternalIPs indexes the Services' external IPs, and keeps the allocator from picking them.
// If a load balancer had such an address, kube-proxy could send its traffic to the Service that lists the address.
func (b *builder) readExternalIPs() {
	b.servicesByExternalIP = map[netip.Addr][]*corev1.Service{}
	withExternalIPs := filter(b.Services, func(service *corev1.Service) bool { return len(service.Spec.ExternalIPs) > 0 })
	for _, service := range oldestFirst(withExternalIPs) {
		for _, address := range ExternalIPs(service) {
			b.allocator.Avoid(address)
			b.servicesByExternalIP[address] = append(b.servicesByExternalIP[address], service)
		}
	}
}

// checkExternalIP refuses a named address that is an external IP of a Service in another namespace.
// A team may name its own Service's external IP, which it needs to do to migrate that Service.
func (b *builder) checkExternalIP(request addressRequest, address netip.Addr) *fault.Fault {
	for _, service := range b.servicesByExternalIP[address] {
		if service.Namespace != request.namespace {
			other := b.describeRef(serviceRef(service), request.namespace)
			return other.attachTo(fault.New(ReasonAddressTaken, "address %s is in spec.externalIPs of %s", address, other.text).
				WithRemedy("remove %s or choose another address", request.addressSource))
		}
	}
	return nil
}

// ExternalIPConflict is a Service that lists a load balancer's address in spec.externalIPs, and so can take its traffic.
type ExternalIPConflict struct {
	Address netip.Addr
	Service *corev1.Service
}

// findExternalIPConflicts sets a fault on each load balancer whose traffic kube-proxy may send to another Service.
// The load balancer keeps its addresses and keeps serving.
func (b *builder) findExternalIPConflicts() {
	if len(b.servicesByExternalIP) == 0 {
		return
	}
	for _, balancer := range b.balancers {
		for _, address := range balancer.reachableIPs() {
			for _, service := range b.servicesByExternalIP[address] {
				if balancer.conflictsWith(service) {
					balancer.ExternalIPConflicts = append(balancer.ExternalIPConflicts, ExternalIPConflict{Address: address, Service: service})
				}
			}
		}
		if len(balancer.ExternalIPConflicts) == 0 {
			continue
		}
		first := balancer.ExternalIPConflicts[0]
		other := b.describeRef(serviceRef(first.Service), balancer.onlyNamespace())
		problem := fault.New(ReasonExternalIPInUse, "address %s is in spec.externalIPs of %s, which can take its traffic",
			first.Address, other.text).
			WithRemedy("ask an admin to find that Service with `berth doctor`, and to remove the address from it")
		balancer.ExternalIPFault = other.attachTo(problem)
	}
}

// reachableIPs lists the IP addresses at which clients reach the load balancer. It is empty if nothing is bound.
func (b *Balancer) reachableIPs() []netip.Addr {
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

// conflictsWith reports whether a Service conflicts with the load balancer, given that the Service lists one of the
// load balancer's addresses as an external IP. A virtual IP belongs to one team on every port, so another team's
// Service always conflicts. For the team's own Service, and for a node's address, there is a conflict only if the
// Service and the load balancer have a port in common.
func (b *Balancer) conflictsWith(service *corev1.Service) bool {
	sameTeam := b.Claim != nil && b.Claim.Stored.Namespace == service.Namespace
	for _, member := range b.Services {
		if member.Stored == service {
			return false
		}
		sameTeam = sameTeam || member.Stored.Namespace == service.Namespace
	}
	if b.HasVirtualIP() && !sameTeam {
		return true
	}
	ports := b.clientPorts()
	return slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return ports[portOf(port)] })
}

// transportPort is a port number with its transport protocol.
type transportPort struct {
	number   int32
	protocol corev1.Protocol
}

func portOf(servicePort corev1.ServicePort) transportPort {
	return transportPort{servicePort.Port, cmp.Or(servicePort.Protocol, corev1.ProtocolTCP)}
}

// clientPorts returns the ports on which clients reach the load balancer.
// If a listener has a node port, clients use that port and not the listener's own.
func (b *Balancer) clientPorts() map[transportPort]bool {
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
