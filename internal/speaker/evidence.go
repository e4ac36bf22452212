package speaker

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/lan"
	"github.com/berth-lb/berth/internal/speaker/election"
	"github.com/berth-lb/berth/internal/speaker/health"
	"github.com/berth-lb/berth/internal/speaker/link"
)

// standing is what this node knows by itself of its fitness for an address.
type standing struct {
	election.Evidence
	on     link.Interface
	detail string
}

func (s standing) barred(reason election.Reason, detail string) standing {
	s.Reason, s.detail = reason, detail
	return s
}

type verdicts interface {
	Proxy(netip.AddrPort) health.Verdict
	Rules(port uint16) health.Verdict
}

// localNode is the evidence at hand.
type localNode struct {
	name       string
	assigns    bool
	interfaces link.Interfaces
	checks     verdicts
}

// assess finds the first obstacle to serving an address, which was last on the interface named before.
func (n localNode) assess(address netip.Addr, spec lan.Address, before string) standing {
	on, found := n.interfaces.Choose(address, spec.Network)
	if !found {
		// An interface that is set down loses its IPv6 addresses.
		if on, found = n.interfaces.Named(before); !found || on.Up {
			return standing{}.barred(election.OffNetwork, n.offNetwork(address, spec.Network))
		}
	}
	s := standing{Evidence: election.Evidence{MAC: on.MAC}, on: on}
	if !on.Up {
		return s.barred(election.LinkDown, fmt.Sprintf("interface %s of %s is down or has no carrier", on.Name, n.name))
	}
	if !slices.Contains(spec.Nodes, n.name) {
		return s
	}
	if spec.NeedsProxy {
		if verdict := n.bestProxy(spec); !verdict.OK {
			s.Pending = !verdict.Known
			return s.barred(election.NoProxy, verdict.Problem)
		}
	}
	if port := spec.HealthCheckPort; port != 0 {
		if verdict := n.checks.Rules(port); !verdict.OK {
			if s.Pending = !verdict.Known; s.Pending {
				verdict.Problem = "has not answered yet"
			}
			// kube-proxy does not count a draining proxy but still forwards to it, so a holder has no cause to give way yet.
			s.Pending = s.Pending || slices.ContainsFunc(spec.Proxies, func(proxy lan.Proxy) bool { return proxy.Node == n.name && proxy.Draining })
			return s.barred(election.NoRules, fmt.Sprintf("kube-proxy's health check port %d on %s %s", port, n.name, verdict.Problem))
		}
	}
	other, taken := n.interfaces.Having(address)
	if !taken && !n.assigns && on.HasLease(address) {
		other, taken = on, true
	}
	if taken {
		return s.barred(election.OnInterface, fmt.Sprintf("%s is already on interface %s of %s; remove it there, or choose another address", address, other.Name, n.name))
	}
	return s
}

func (n localNode) offNetwork(address netip.Addr, network lan.Network) string {
	switch {
	case network.Interface != "":
		return fmt.Sprintf("%s has no Ethernet interface named %s; correct network.interface", n.name, network.Interface)
	case len(network.CIDRs) > 0:
		return fmt.Sprintf("%s has no interface with an address in %v; correct network.cidrs", n.name, network.CIDRs)
	}
	return fmt.Sprintf("%s has no interface whose subnet holds %s; set the pool's network.interface, or use addresses of the nodes' network", n.name, address)
}

// bestProxy passes if any local proxy does, so that a rollout moves nothing.
func (n localNode) bestProxy(spec lan.Address) health.Verdict {
	best := health.Verdict{Known: true, Problem: "no proxy runs on " + n.name}
	for _, admin := range n.proxies(spec) {
		switch verdict := n.checks.Proxy(admin); {
		case verdict.OK:
			return verdict
		case !verdict.Known:
			best = health.Verdict{Problem: fmt.Sprintf("the proxy at %s on %s has not answered yet", admin, n.name)}
		case best.Known:
			best.Problem = fmt.Sprintf("the proxy at %s on %s %s", admin, n.name, verdict.Problem)
		}
	}
	return best
}

func (n localNode) proxies(spec lan.Address) []netip.AddrPort {
	var local []netip.AddrPort
	for _, proxy := range spec.Proxies {
		if proxy.Node == n.name {
			local = append(local, proxy.Admin)
		}
	}
	return local
}

// targets are the health checks that assess will ask about.
func (n localNode) targets(config *lan.Config) health.Targets {
	t := health.Targets{Proxies: map[netip.AddrPort]bool{}, Ports: map[uint16]string{}, Hosts: n.hosts(config)}
	for _, spec := range config.Addresses {
		proxies := n.proxies(spec)
		if !slices.Contains(spec.Nodes, n.name) || spec.NeedsProxy && len(proxies) == 0 {
			continue
		}
		if spec.NeedsProxy {
			for _, admin := range proxies {
				t.Proxies[admin] = true
			}
		}
		if port := spec.HealthCheckPort; port != 0 {
			// The addresses of a dual-stack Service share a port; max makes their order irrelevant.
			t.Ports[port] = max(t.Ports[port], strings.Join(spec.Nodes, ",")+fmt.Sprint(proxies))
		}
	}
	return t
}

// hosts are where kube-proxy may listen. An IP in the config is used only while it
// is really this node's, since DHCP may have given it to another.
func (n localNode) hosts(config *lan.Config) []netip.Addr {
	var hosts []netip.Addr
	for _, ip := range config.Nodes[n.name].IPs {
		on, _ := n.interfaces.Choose(ip, lan.Network{})
		if _, ours := n.interfaces.Having(ip); ours {
			hosts = append(hosts, ip)
		} else if i := slices.IndexFunc(on.Prefixes, func(p netip.Prefix) bool { return p.Contains(ip) }); i >= 0 {
			hosts = append(hosts, on.Prefixes[i].Addr())
		}
	}
	return append(hosts, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
}
