package children

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// This file finds a load balancer's candidates: the nodes that it selects for its proxies. It uses the speakers'
// reports to tell whether each node is on the load balancer's network.
//
// serving.Direct is set for every exposure except VirtualIP. A network is explicit if an admin has given its interface
// or CIDRs. With no explicit network, a direct exposure uses the addresses that the Node object lists.

// The reasons why a selected node cannot serve.
const (
	ReasonOffNetwork     = "OffNetwork"
	ReasonNetworkUnknown = "NetworkUnknown"
	ReasonLinkDown       = "LinkDown"
	ReasonNoAddress      = "NoAddress"
	ReasonTainted        = "Tainted"
	ReasonPortTaken      = "PortTaken"
)

// Candidate is a node that a load balancer's settings and pools select for its proxies.
type Candidate struct {
	*corev1.Node
	// Addresses are where clients reach the node. They are set only for the exposures HostNetwork and NodePort.
	Addresses []string
	// Obstacle tells why the node cannot serve, and is nil if it can.
	// Obstacle.Waiting is set if the obstacle may be temporary.
	Obstacle *fault.Fault
}

// IsOffNetwork reports whether the node is known not to be on the load balancer's network.
func (c Candidate) IsOffNetwork() bool {
	return c.Obstacle != nil && c.Obstacle.Reason == ReasonOffNetwork
}

func (c Candidate) isLinkDown() bool { return c.Obstacle != nil && c.Obstacle.Reason == ReasonLinkDown }

// AllOffNetwork reports whether every candidate is off the load balancer's network. It is true of an empty list.
func AllOffNetwork(candidates []Candidate) bool {
	return !slices.ContainsFunc(candidates, func(c Candidate) bool { return !c.IsOffNetwork() })
}

// FindCandidates returns the nodes that a load balancer selects, sorted by name, each with its addresses or its obstacle.
// The argument earlier is the stored status.nodes. It is used for a node whose speaker is not reporting,
// so that a restart of a speaker or of the operator moves no proxy.
func FindCandidates(
	serving *plan.Serving, nodes []*corev1.Node, speakers map[string]speakerapi.Report, earlier []berthv1.Node,
) []Candidate {
	earlierByName := map[string]berthv1.Node{}
	for _, node := range earlier {
		earlierByName[node.Name] = node
	}
	var candidates []Candidate
	selects := nodeMatcher(serving)
	for _, node := range nodes {
		if !selects(node) {
			continue
		}
		candidate := Candidate{Node: node}
		last := earlierByName[node.Name]
		interfaces := speakers[node.Name].Interfaces
		switch {
		case serving.Direct != nil && !serving.Direct.ParsedNetwork.IsExplicit():
			candidate.Addresses = registeredAddresses(node, serving.Direct)
		case len(interfaces) > 0:
			candidate.Addresses, candidate.Obstacle = addressesOnNetwork(serving, node, interfaces)
		// In the remaining cases the node's speaker is not reporting.
		case last.Reason == ReasonOffNetwork:
			candidate.Obstacle = fault.New(last.Reason, "%s", last.Message)
		case last.Reason == ReasonLinkDown:
			candidate.Addresses = last.Addresses
			candidate.Obstacle = fault.Waitingf(last.Reason, "%s", last.Message)
		// A host name cannot have come from a speaker, so it is no evidence that the node is on the network.
		case len(last.Addresses) > 0 && !slices.ContainsFunc(last.Addresses, isHostName):
			candidate.Addresses = last.Addresses
		case serving.UsesNodeAddresses():
			candidate.Obstacle = fault.Waitingf(ReasonNetworkUnknown, "no speaker on node %s has reported whether the node is on %s",
				node.Name, serving.Direct.ParsedNetwork)
		}
		switch {
		case !serving.UsesNodeAddresses():
			candidate.Addresses = nil
		case candidate.Obstacle == nil && len(candidate.Addresses) == 0:
			candidate.Obstacle = fault.New(ReasonNoAddress, "node %s lists no %v address of the types %v",
				node.Name, serving.Direct.Families, serving.Direct.AddressTypes).
				WithRemedy("ask an admin to check the class's addressTypes")
		}
		candidates = append(candidates, candidate)
	}
	slices.SortFunc(candidates, func(x, y Candidate) int { return cmp.Compare(x.Name, y.Name) })
	return candidates
}

// addressesOnNetwork checks that a node's interfaces are on the load balancer's network, and returns the node's own
// addresses there, one for each IP family. For a virtual IP it only checks, and returns no addresses.
func addressesOnNetwork(serving *plan.Serving, node *corev1.Node, interfaces []speakerapi.Interface) ([]string, *fault.Fault) {
	offNetwork := func(cause string) *fault.Fault {
		return fault.New(ReasonOffNetwork, "node %s %s", node.Name, cause).
			WithRemedy("connect the node to that network, or leave the node out with nodeSelector")
	}
	for _, address := range serving.Addresses {
		if address.Network.CanAnnounce(interfaces, address.IP) {
			continue
		}
		if address.Network.IsExplicit() {
			return nil, offNetwork(fmt.Sprintf("is not on %s", address.Network))
		}
		return nil, offNetwork(fmt.Sprintf("is on no subnet that holds %s", address.IP))
	}
	if serving.Direct == nil {
		return nil, nil
	}
	onNetwork := serving.Direct.ParsedNetwork.AddressesOn(interfaces)
	// Prefer an address that the Node object lists, because it is the least likely to go away.
	registered := slices.DeleteFunc(plan.NodeIPs(node), func(ip netip.Addr) bool { return !slices.Contains(onNetwork, ip) })
	addresses := onePerFamily(append(registered, onNetwork...), serving.Direct.Families)
	if len(addresses) == 0 {
		return nil, offNetwork(fmt.Sprintf("has no %v address on %s", serving.Direct.Families, serving.Direct.ParsedNetwork))
	}
	return addresses, checkLink(node, interfaces, addresses[0])
}

// checkLink returns a fault if every interface that has the address is down. The fault has Waiting set, so the node keeps
// its proxy and serves again as soon as the link is back.
func checkLink(node *corev1.Node, interfaces []speakerapi.Interface, address string) *fault.Fault {
	var problem *fault.Fault
	for _, each := range interfaces {
		if !slices.ContainsFunc(each.Prefixes, func(prefix netip.Prefix) bool { return prefix.Addr().String() == address }) {
			continue
		}
		if !each.Down {
			return nil
		}
		problem = fault.Waitingf(ReasonLinkDown, "node %s has no link on interface %s, which has %s", node.Name, each.Name, address).
			WithRemedy("check its cable and switch port")
	}
	return problem
}

// registeredAddresses returns addresses from a Node's status. It tries the class's addressTypes in order.
// The result is one IP for each family, or one host name.
func registeredAddresses(node *corev1.Node, direct *plan.Direct) []string {
	for _, kind := range direct.AddressTypes {
		var ips []netip.Addr
		for _, address := range node.Status.Addresses {
			if address.Type != kind || address.Address == "" {
				continue
			}
			ip, err := netip.ParseAddr(address.Address)
			if err != nil {
				return []string{address.Address}
			}
			ips = append(ips, ip)
		}
		if addresses := onePerFamily(ips, direct.Families); len(addresses) > 0 {
			return addresses
		}
	}
	return nil
}

// onePerFamily returns the first IP of each of the families.
func onePerFamily(ips []netip.Addr, families []corev1.IPFamily) []string {
	var addresses []string
	for _, family := range families {
		if i := slices.IndexFunc(ips, func(ip netip.Addr) bool { return ip.Is4() == (family == corev1.IPv4Protocol) }); i >= 0 {
			addresses = append(addresses, ips[i].String())
		}
	}
	return addresses
}

func isHostName(address string) bool {
	_, err := netip.ParseAddr(address)
	return err != nil
}
