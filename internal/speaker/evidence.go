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

// standing is what this node knows by itself of its fitness for an address.
type standing struct {
	election.Evidence
	on     layer2.Interface
	detail string
	// cutOff says that none of the backends that this node checks answers.
	cutOff bool
	// awaitsRules says that the address was withheld from kube-proxy, and that its rules have not passed a check since.
	awaitsRules bool
	// rulesBehind says that kube-proxy has yet to follow a change of this node's proxies.
	rulesBehind bool
}

func (s standing) barred(reason election.Reason, detail string) standing {
	s.Reason, s.detail = reason, detail
	return s
}

type verdicts interface {
	Proxy(netip.AddrPort) health.Verdict
	Rules(port uint16) health.Verdict
	Path(address netip.Addr) health.Verdict
}

// localNode is the evidence at hand.
type localNode struct {
	name       string
	assigns    bool
	interfaces layer2.Interfaces
	checks     verdicts
	services   map[netip.Addr]forwarding.Result
}

// assess finds the first obstacle to serving an address, which was last on the interface named before.
func (n localNode) assess(address netip.Addr, spec speakerapi.Address, before string) standing {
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
		verdict := n.bestProxy(spec)
		if !verdict.OK {
			s.Pending = !verdict.Known
			return s.barred(election.NoProxy, verdict.Problem)
		}
		s.Reach, s.cutOff = verdict.Reach.Figure, verdict.Reach.CutOff
	}
	if result, checked := n.services[address]; checked {
		s.Reach, s.cutOff = result.Pods.Figure, result.Pods.CutOff
		s.Forwards, s.Found = true, result.Peer
	}
	s.rulesBehind = n.rulesBehind(address, spec)
	if rules := n.judgeRules(address, spec); !rules.OK {
		s.Pending = !rules.Known
		return s.barred(election.NoRules, rules.Problem)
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

func (n localNode) offNetwork(address netip.Addr, network speakerapi.Network) string {
	switch {
	case network.Interface != "":
		return fmt.Sprintf("%s has no Ethernet interface named %s; correct network.interface", n.name, network.Interface)
	case len(network.CIDRs) > 0:
		return fmt.Sprintf("%s has no interface with an address in %v; correct network.cidrs", n.name, network.CIDRs)
	}
	return fmt.Sprintf("%s has no interface whose subnet holds %s; set the pool's network.interface, or use addresses of the nodes' network", n.name, address)
}

// bestProxy passes if any local proxy does, so that a rollout moves nothing. Of two that pass, it takes the one that reaches more.
func (n localNode) bestProxy(spec speakerapi.Address) health.Verdict {
	best := health.Verdict{Known: true, Problem: "no proxy runs on " + n.name}
	for _, admin := range n.proxies(spec) {
		switch verdict := n.checks.Proxy(admin); {
		case best.OK:
			if verdict.Reach.ClearlyBetterThan(best.Reach.Figure) {
				best = verdict
			}
		case verdict.OK:
			best = verdict
		case !verdict.Known:
			best = health.Verdict{Problem: fmt.Sprintf("the proxy at %s on %s has not answered yet", admin, n.name)}
		case best.Known:
			best.Problem = fmt.Sprintf("the proxy at %s on %s %s", admin, n.name, verdict.Problem)
		}
	}
	return best
}

func (n localNode) proxies(spec speakerapi.Address) []netip.AddrPort {
	var local []netip.AddrPort
	for _, proxy := range spec.Proxies {
		if proxy.Node == n.name {
			local = append(local, proxy.Admin)
		}
	}
	return local
}

// targets are the health checks that assess will ask about.
func (n localNode) targets(config *speakerapi.Config) health.Targets {
	t := health.Targets{
		Proxies: map[netip.AddrPort]bool{}, Ports: map[uint16][]netip.Addr{}, Paths: map[netip.Addr]health.Path{}, Hosts: n.hosts(config),
	}
	for address, spec := range config.Addresses {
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
			// The addresses of a dual-stack Service share a port. Sorting makes their order irrelevant.
			t.Ports[port] = append(t.Ports[port], n.ownEndpoints(spec)...)
			slices.SortFunc(t.Ports[port], netip.Addr.Compare)
		}
		if spec.Forwarding.To.IsValid() {
			t.Paths[address] = health.Path{Forwarding: spec.Forwarding, Node: n.name, ToProxies: spec.NeedsProxy}
		}
	}
	return t
}

// hosts are where kube-proxy may listen. An IP in the config is used only while it
// is really this node's, since DHCP may have given it to another.
func (n localNode) hosts(config *speakerapi.Config) []netip.Addr {
	var hosts []netip.Addr
	for _, ip := range config.Nodes[n.name].IPs {
		on, _ := n.interfaces.Choose(ip, speakerapi.Network{})
		if _, ours := n.interfaces.Having(ip); ours {
			hosts = append(hosts, ip)
		} else if i := slices.IndexFunc(on.Prefixes, func(p netip.Prefix) bool { return p.Contains(ip) }); i >= 0 {
			hosts = append(hosts, on.Prefixes[i].Addr())
		}
	}
	return append(hosts, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
}
