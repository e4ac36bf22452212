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

// The reasons why a node is left out.
const (
	ReasonOffNetwork     = "OffNetwork"
	ReasonNetworkUnknown = "NetworkUnknown"
	ReasonLinkDown       = "LinkDown"
	ReasonNoAddress      = "NoAddress"
	ReasonTainted        = "Tainted"
	ReasonPortTaken      = "PortTaken"
)

// Site is a node that a load balancer's settings select.
type Site struct {
	*corev1.Node
	// Addresses are where clients reach the node, with exposure HostNetwork or NodePort.
	Addresses []string
	// Obstacle is why it cannot serve. It is Waiting while that is not known for certain.
	Obstacle *fault.Fault
}

// OffNetwork says that the node is known not to be on the load balancer's network.
func (s Site) OffNetwork() bool { return s.Obstacle != nil && s.Obstacle.Reason == ReasonOffNetwork }

func (s Site) linkDown() bool { return s.Obstacle != nil && s.Obstacle.Reason == ReasonLinkDown }

// Survey lists the selected nodes by name. Where a node's speaker does not
// report, what status said before stands, so that a restart moves nothing.
func Survey(serving *plan.Serving, nodes []*corev1.Node, speakers map[string]speakerapi.Report, earlier []berthv1.Node) []Site {
	known := map[string]berthv1.Node{}
	for _, node := range earlier {
		known[node.Name] = node
	}
	var sites []Site
	selects := selection(serving)
	for _, node := range nodes {
		if !selects(node) {
			continue
		}
		site, last := Site{Node: node}, known[node.Name]
		switch interfaces := speakers[node.Name].Interfaces; {
		case serving.Direct != nil && !serving.Direct.On.Named():
			site.Addresses = registeredAddresses(node, serving.Direct)
		case len(interfaces) > 0:
			site.Addresses, site.Obstacle = locate(serving, node, interfaces)
		case last.Reason == ReasonOffNetwork:
			site.Obstacle = fault.New(last.Reason, "%s", last.Message)
		case last.Reason == ReasonLinkDown:
			site.Addresses, site.Obstacle = last.Addresses, fault.Waitingf(last.Reason, "%s", last.Message)
		case len(last.Addresses) > 0 && !slices.ContainsFunc(last.Addresses, isHostName):
			site.Addresses = last.Addresses
		case serving.OnNodes():
			site.Obstacle = fault.Waitingf(ReasonNetworkUnknown, "node %s has no speaker that tells whether it is on %s", node.Name, serving.Direct.On)
		}
		switch {
		case !serving.OnNodes():
			site.Addresses = nil
		case site.Obstacle == nil && len(site.Addresses) == 0:
			site.Obstacle = fault.New(ReasonNoAddress, "node %s lists no %v address of the types %v", node.Name, serving.Direct.Families, serving.Direct.AddressTypes).
				WithRemedy("ask an admin to check the class's addressTypes")
		}
		sites = append(sites, site)
	}
	slices.SortFunc(sites, func(x, y Site) int { return cmp.Compare(x.Name, y.Name) })
	return sites
}

// locate finds a node on the load balancer's network.
func locate(serving *plan.Serving, node *corev1.Node, interfaces []speakerapi.Interface) ([]string, *fault.Fault) {
	off := func(lacks string) *fault.Fault {
		return fault.New(ReasonOffNetwork, "node %s %s", node.Name, lacks).WithRemedy("connect it, or leave it out with nodeSelector")
	}
	for _, address := range serving.Addresses {
		switch {
		case address.Network.Reaches(interfaces, address.IP):
		case address.Network.Named():
			return nil, off(fmt.Sprintf("is not on %s", address.Network))
		default:
			return nil, off(fmt.Sprintf("is on no subnet that holds %s", address.IP))
		}
	}
	if serving.Direct == nil {
		return nil, nil
	}
	candidates := serving.Direct.On.AddressesOn(interfaces)
	// Of several, the one that the Node lists is the least likely to go away.
	registered := slices.DeleteFunc(plan.NodeIPs(node), func(ip netip.Addr) bool { return !slices.Contains(candidates, ip) })
	addresses := onePerFamily(append(registered, candidates...), serving.Direct.Families)
	if len(addresses) == 0 {
		return nil, off(fmt.Sprintf("has no %v address on %s", serving.Direct.Families, serving.Direct.On))
	}
	return addresses, checkLink(node, interfaces, addresses[0])
}

// checkLink waits, so that the proxy stays and serves as soon as the cable is back.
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

// registeredAddresses are those of the first type that the Node has.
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
