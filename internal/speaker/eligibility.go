package speaker

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/election"
	"github.com/berth-lb/berth/internal/speaker/forwarding"
	"github.com/berth-lb/berth/internal/speaker/health"
	"github.com/berth-lb/berth/internal/speaker/layer2"
)

// This file decides from the node's own checks whether it can serve an address. An obstacle is a reason why it cannot.
// A check's result is not Known while the check has no definite answer. The node then does not take the address, but a
// holder keeps it.
//
// The rules are kube-proxy's forwarding rules, and a trace sends a packet through them to see where they lead. A reach
// score says how many of the backends the node can connect to.

// eligibility is the result of this node's own checks for one address.
type eligibility struct {
	election.Evidence
	// iface is the interface on which the address is announced. It is zero if the node is not on the address's network.
	iface layer2.Interface
	// detail explains Evidence.Reason to a person.
	detail string
	// reachesNoBackend is true if none of the backends that this node checks answers.
	reachesNoBackend bool
	// awaitsRules is true if the operator has kept the address out of its Service's status, and no trace has found
	// kube-proxy's rules for it since.
	awaitsRules bool
	// rulesBehind is true while kube-proxy has not caught up with a change of this node's proxies.
	rulesBehind bool
}

// withObstacle returns a copy that is not eligible, for the given reason.
func (e eligibility) withObstacle(reason election.Reason, detail string) eligibility {
	e.Reason = reason
	e.detail = detail
	return e
}

// healthResults gives the latest results of the health checks. It is a *health.Monitor except in tests.
type healthResults interface {
	ProxyResult(netip.AddrPort) health.Result
	PortResult(port uint16) health.Result
	TraceResult(address netip.Addr) health.Result
}

// localNode is what the speaker currently knows about its own node. Its methods do no I/O.
type localNode struct {
	name             string
	assignsAddresses bool
	interfaces       layer2.Interfaces
	checks           healthResults
	// withoutIPv6 has the names of the interfaces that refused an address because IPv6 is disabled on them.
	withoutIPv6 map[string]bool
	// services has the results of the checks of each Service's pods.
	services map[netip.Addr]forwarding.Result
}

// assess decides whether this node can serve an address. If it cannot, the result has the first obstacle that was
// found. lastInterface names the interface that the address used before, if there was one.
func (n localNode) assess(address netip.Addr, spec speakerapi.Address, lastInterface string) eligibility {
	iface, found := n.interfaces.Choose(address, spec.Network)
	if !found {
		// An interface that is set down loses its IPv6 addresses. That is reported as LinkDown below, not as OffNetwork.
		iface, found = n.interfaces.ByName(lastInterface)
		if !found || iface.Up {
			return eligibility{}.withObstacle(election.OffNetwork, n.offNetworkMessage(address, spec.Network))
		}
	}
	e := eligibility{Evidence: election.Evidence{MAC: iface.MAC}, iface: iface}
	if !iface.Up {
		detail := fmt.Sprintf("interface %s of %s is down or has no carrier", iface.Name, n.name)
		return e.withObstacle(election.LinkDown, detail)
	}
	if address.Is6() && n.withoutIPv6[iface.Name] {
		detail := fmt.Sprintf("IPv6 is disabled on interface %s of %s; "+
			"run `sysctl -w net/ipv6/conf/%[1]s/disable_ipv6=0` there, or use only IPv4 addresses", iface.Name, n.name)
		return e.withObstacle(election.LinkDown, detail)
	}
	if !slices.Contains(spec.Nodes, n.name) {
		// The node is only handing the address over, so no health checks run for it.
		return e
	}
	if spec.NeedsProxy {
		proxy := n.bestProxyResult(spec)
		if !proxy.OK {
			e.Pending = !proxy.Known
			return e.withObstacle(election.NoProxy, proxy.Problem)
		}
		e.Reach = proxy.Reach.Score
		e.reachesNoBackend = proxy.Reach.CutOff
	}
	if service, checked := n.services[address]; checked {
		e.Reach = service.Pods.Score
		e.reachesNoBackend = service.Pods.CutOff
		e.IsService = true
		e.PeerCheck = service.Peer
	}
	e.rulesBehind = n.areRulesBehind(address, spec)
	if rules := n.checkRules(address, spec); !rules.OK {
		e.Pending = !rules.Known
		return e.withObstacle(election.NoRules, rules.Problem)
	}
	owner, taken := n.interfaces.ByAddress(address)
	// If this speaker assigns no addresses, then a leased address is some other program's.
	if !taken && !n.assignsAddresses && iface.HasLease(address) {
		owner, taken = iface, true
	}
	if taken {
		detail := fmt.Sprintf("%s is already on interface %s of %s; remove it there, or choose another address",
			address, owner.Name, n.name)
		return e.withObstacle(election.OnInterface, detail)
	}
	return e
}

// offNetworkMessage explains why no interface of this node can announce the address.
func (n localNode) offNetworkMessage(address netip.Addr, network speakerapi.Network) string {
	switch {
	case network.Interface != "":
		return fmt.Sprintf("%s has no Ethernet interface named %s; correct network.interface in the pool or class", n.name, network.Interface)
	case len(network.CIDRs) > 0:
		return fmt.Sprintf("%s has no interface with an address in %v; correct network.cidrs in the pool or class", n.name, network.CIDRs)
	}
	return fmt.Sprintf("%s has no interface whose subnet holds %s; "+
		"set the pool's network.interface, or use addresses of the nodes' network", n.name, address)
}

// bestProxyResult combines the results of an address's proxies on this node. It passes if any proxy passes, so that a
// rollout moves no address. Of several that pass, it prefers a proxy that reaches clearly more backends. If none
// passes, the result is not Known as long as any proxy has yet to answer.
func (n localNode) bestProxyResult(spec speakerapi.Address) health.Result {
	best := health.Result{Known: true, Problem: "no proxy runs on " + n.name}
	for _, admin := range n.proxyAdminPorts(spec) {
		switch result := n.checks.ProxyResult(admin); {
		case best.OK:
			if result.Reach.ClearlyBetterThan(best.Reach.Score) {
				best = result
			}
		case result.OK:
			best = result
		case !result.Known:
			best = health.Result{Problem: fmt.Sprintf("the proxy at %s on %s has not answered yet", admin, n.name)}
		case best.Known:
			best.Problem = fmt.Sprintf("the proxy at %s on %s %s", admin, n.name, result.Problem)
		}
	}
	return best
}

// proxyAdminPorts returns the IP and admin port of each of the address's proxies on this node.
func (n localNode) proxyAdminPorts(spec speakerapi.Address) []netip.AddrPort {
	var local []netip.AddrPort
	for _, proxy := range spec.Proxies {
		if proxy.Node == n.name {
			local = append(local, proxy.Admin)
		}
	}
	return local
}

// healthTargets returns the health checks whose results assess needs.
func (n localNode) healthTargets(config *speakerapi.Config) health.Targets {
	t := health.Targets{
		Proxies: map[netip.AddrPort]bool{},
		Ports:   map[uint16][]netip.Addr{},
		Traces:  map[netip.Addr]health.TraceTarget{},
		NodeIPs: n.nodeIPs(config),
	}
	for address, spec := range config.Addresses {
		proxies := n.proxyAdminPorts(spec)
		lacksProxy := spec.NeedsProxy && len(proxies) == 0
		if !slices.Contains(spec.Nodes, n.name) || lacksProxy {
			continue
		}
		if spec.NeedsProxy {
			for _, admin := range proxies {
				t.Proxies[admin] = true
			}
		}
		if port := spec.HealthCheckPort; port != 0 {
			// The addresses of a dual-stack Service share a port. Sorting makes their order irrelevant.
			t.Ports[port] = append(t.Ports[port], n.ownEndpoints(spec)...)
			slices.SortFunc(t.Ports[port], netip.Addr.Compare)
		}
		if spec.Forwarding.To.IsValid() {
			t.Traces[address] = health.TraceTarget{Forwarding: spec.Forwarding, Node: n.name, ToProxies: spec.NeedsProxy}
		}
	}
	return t
}

// nodeIPs returns the IPs on which kube-proxy may serve its health check ports, with 127.0.0.1 last. DHCP may have
// given an IP from the config to another machine. Such an IP is replaced by this node's current IP on the same subnet.
func (n localNode) nodeIPs(config *speakerapi.Config) []netip.Addr {
	var ips []netip.Addr
	for _, ip := range config.Nodes[n.name].IPs {
		if _, isOurs := n.interfaces.ByAddress(ip); isOurs {
			ips = append(ips, ip)
			continue
		}
		iface, _ := n.interfaces.Choose(ip, speakerapi.Network{})
		if i := slices.IndexFunc(iface.Prefixes, func(p netip.Prefix) bool { return p.Contains(ip) }); i >= 0 {
			ips = append(ips, iface.Prefixes[i].Addr())
		}
	}
	return append(ips, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
}
