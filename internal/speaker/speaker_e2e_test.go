//go:build e2e && linux

package speaker_test

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

func bothFamilies(t *testing.T, test func(t *testing.T, address netip.Addr)) {
	t.Run("IPv4", func(t *testing.T) { test(t, v4(100)) })
	t.Run("IPv6", func(t *testing.T) { test(t, v6(100)) })
}

// serving starts a network in which every node may hold the address. It also returns the node that holds it.
func serving(t *testing.T, nodes int, address netip.Addr) (*network, *host) {
	n := newNetwork(t, nodes)
	n.offer(address)
	n.startAll()
	return n, n.awaitServed(address, nil)
}

// requireOnlyHolder fails if another node's speaker has ever held anything.
func (n *network) requireOnlyHolder(holder *host) {
	n.t.Helper()
	for _, node := range n.nodes {
		if node != holder && node.speaker.held.Load() {
			n.t.Errorf("%s took an address from %s", node.name, holder.name)
		}
	}
}

func (n *network) other(than *host) *host {
	return n.nodes[slices.IndexFunc(n.nodes, func(h *host) bool { return h != than })]
}

func (h *host) requireCause(address netip.Addr, want string) {
	h.t.Helper()
	if got := h.state(address).Cause; got != want {
		h.t.Errorf("cause = %q, want %q", got, want)
	}
}

// resolveRepeatedly sends requests to the address until finish is called, and empties the client's neighbour cache
// before each. The test fails unless holder answers every request.
func (n *network) resolveRepeatedly(address netip.Addr, holder *host) (finish func()) {
	var stop atomic.Bool
	var asking sync.WaitGroup
	asking.Go(func() {
		for i := 0; i < 3000 && !stop.Load(); i++ {
			n.client.sh("ip neigh flush dev eth0")
			if got := n.ask(address, 5*time.Second); got != holder.name {
				n.t.Errorf("request %d was served by %q, want %s", i, got, holder.name)
				return
			}
			time.Sleep(10 * time.Millisecond)
		}
	})
	finish = func() {
		stop.Store(true)
		asking.Wait()
	}
	n.t.Cleanup(finish)
	return finish
}

func TestPowerCutMovesTheAddressForGood(t *testing.T) {
	bothFamilies(t, func(t *testing.T, address netip.Addr) {
		n, first := serving(t, 3, address)
		term := first.state(address).Term
		first.cutPower()
		second := n.awaitServed(address, first)
		second.requireCause(address, first.name+" went silent")
		if got := second.state(address); got.Term <= term || got.Interface != "eth0" {
			t.Errorf("state = %+v, want eth0 and a term above %d", got, term)
		}
		n.await("the silence to be reported", func() bool { return slices.Equal(second.speaker.report.Load().Silent, []string{first.name}) })
		if got := second.speaker.report.Load(); got.Peers != 2 || got.Takeovers[speakerapi.TakeoverWentSilent] != 1 {
			t.Errorf("it reports %d peers and the takeovers %v, want 2 and one for silence", got.Peers, got.Takeovers)
		}

		// The node returns with another IP, which is not in the config.
		first.sh("ip addr del %s/24 dev eth0; ip addr add %s/24 dev eth0", first.ip(), v4(50))
		first.plugIn()
		n.await("it to settle", first.start(false).settled.Load)
		n.await("its heartbeats to arrive", func() bool { return len(second.speaker.report.Load().Silent) == 0 })
		if n.awaitServed(address, nil) != second || first.speaker.held.Load() {
			t.Error("the address went back")
		}
	})
}

func TestPulledCable(t *testing.T) {
	address := v4(100)
	n, first := serving(t, 2, address)
	n.bridge.sh("ip link set %s down", first.name)
	second := n.awaitServed(address, first)
	n.await("the obstacle", func() bool { return first.state(address).Obstacle == speakerapi.ObstacleLinkDown })
	first.plugIn()
	n.await("the link", func() bool { return first.state(address).Obstacle == "" })
	second.speaker.stop(syscall.SIGTERM)
	n.awaitServed(address, second)
}

func TestStoppingHandsOver(t *testing.T) {
	address := v4(100)
	n, first := serving(t, 2, address)
	first.speaker.stop(syscall.SIGTERM)
	if !first.speaker.command.ProcessState.Success() {
		t.Errorf("the speaker ended with %v", first.speaker.command.ProcessState)
	}
	n.awaitServed(address, first).requireCause(address, first.name+" stopped its speaker")
}

func TestSurgeKeepsTheAddressOnItsNode(t *testing.T) {
	for _, nodes := range []int{1, 4} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			address := v4(100)
			n, holder := serving(t, nodes, address)
			finish := n.resolveRepeatedly(address, holder)
			for _, node := range append(n.nodes, holder) {
				old := node.speaker
				n.await("the new speaker to settle", node.start(false).settled.Load)
				if node == holder && !node.state(address).Holding {
					t.Error("the new speaker settled without the address")
				}
				old.stop(syscall.SIGTERM)
				if node != holder && old.held.Load() {
					t.Errorf("%s took the address", node.name)
				}
			}
			finish()
			n.requireOnlyHolder(holder)
			holder.requireCause(address, "the speaker on "+holder.name+" was replaced")
		})
	}
}

func TestKilledSpeakerLosesItsAddress(t *testing.T) {
	address := v4(100)
	n, first := serving(t, 2, address)
	first.speaker.stop(syscall.SIGKILL)
	n.awaitServed(address, first)
}

func TestStarvedSpeakerKeepsItsAddress(t *testing.T) {
	address := v4(100)
	n, holder := serving(t, 2, address)
	for _, node := range n.nodes {
		_ = node.speaker.command.Process.Signal(syscall.SIGSTOP)
		time.Sleep(700 * time.Millisecond) // The fault: seven missed heartbeats.
		_ = node.speaker.command.Process.Signal(syscall.SIGCONT)
		n.client.sh("ip neigh flush dev eth0")
		n.awaitServed(address, nil)
	}
	n.requireOnlyHolder(holder)
}

func TestBlockedHeartbeatsMoveNothing(t *testing.T) {
	bothFamilies(t, func(t *testing.T, address netip.Addr) {
		n, holder := serving(t, 2, address)
		standby := n.other(holder)
		holder.sh(`nft 'table inet wall { chain in { type filter hook input priority 0; udp dport %d drop; }; `+
			`chain out { type filter hook output priority 0; udp dport %[1]d drop; }; }'`, speakerapi.HeartbeatPort)
		blocked := func() bool { return standby.state(address).Obstacle == speakerapi.ObstacleBlocked }
		n.await("the report", blocked)
		n.requireOnlyHolder(holder)

		standby.speaker.stop(syscall.SIGKILL)
		standby.start(false)
		n.await("the report of a speaker that never had a heartbeat from the holder", blocked)
		n.requireOnlyHolder(holder)
		holder.cutPower()
		n.awaitServed(address, holder)
	})
}

func TestPartitionHeals(t *testing.T) {
	bothFamilies(t, func(t *testing.T, address netip.Addr) {
		n, holder := serving(t, 2, address)
		// The client is on the holder's side, so its cache still names the node that is to lose.
		standby, bystander := n.other(holder), n.addHost("bystander", 20)
		n.bridge.sh("ip link add br1 up type bridge; ip link set %s master br1; ip link set %s master br1", standby.name, bystander.name)
		// A node that receives nothing takes nothing, so some machine on its side must speak.
		n.await("the standby to answer", func() bool { return bystander.reaches(standby) })
		n.await("a holder on each side", func() bool { return len(n.holders(address)) == 2 })
		n.bridge.sh("ip link set %s master br0", standby.name)
		n.awaitServed(address, nil)
	})
}

func TestForeignMachineKeepsItsAddressUntilSilent(t *testing.T) {
	bothFamilies(t, func(t *testing.T, address netip.Addr) {
		n := newNetwork(t, 3)
		foreign := n.addHost("foreign", 20)
		foreign.sh("ip addr add %s dev eth0", address)
		n.offer(address)
		n.startAll()
		for _, node := range n.nodes {
			n.await("the report", func() bool {
				state := node.state(address)
				return state.Obstacle == speakerapi.ObstacleForeign && state.ForeignMAC == foreign.mac()
			})
		}
		n.requireOnlyHolder(foreign)
		foreign.sh("ip addr del %s/%d dev eth0", address, address.BitLen())
		if state := n.awaitServed(address, nil).state(address); state.Obstacle != "" {
			t.Errorf("state = %+v, want no obstacle", state)
		}
	})
}

// Another cluster's speaker plays the older announcer: it answers from user space, with a node's own MAC.
func TestOlderAnnouncerOnANode(t *testing.T) {
	for i := range 2 {
		t.Run(fmt.Sprint("node", i+1), func(t *testing.T) {
			n, address := newNetwork(t, 2), v4(100)
			node, ours := n.nodes[i], n.config
			n.config = speakerapi.Config{Addresses: map[netip.Addr]speakerapi.Address{address: {Nodes: []string{node.name}}}}
			older := node.start(false)
			n.awaitServed(address, nil)
			n.config = ours
			n.startAll()
			n.offer(address)
			n.applyAll()
			for _, each := range n.nodes {
				n.await("the report", func() bool { return each.state(address).ForeignMAC == node.mac() })
			}
			n.requireOnlyHolder(nil)
			older.stop(syscall.SIGKILL)
			n.awaitServed(address, nil)
		})
	}
}

func TestProxyRolloutThenDeath(t *testing.T) {
	n, address := newNetwork(t, 2), v4(100)
	n.offer(address)
	servers := map[*host]*http.Server{}
	roll := func(port uint16) {
		for _, node := range n.nodes {
			proxy, server := node.serveProxy(port)
			n.edit(address, func(a *speakerapi.Address) { a.NeedsProxy, a.Proxies = true, append(a.Proxies, proxy) })
			servers[node] = server
		}
	}
	roll(9000)
	n.startAll()
	holder := n.awaitServed(address, nil)
	old := servers[holder]

	// The hardest rollout: one config both adds the new proxy and drops the old.
	n.edit(address, func(a *speakerapi.Address) { a.Proxies = nil })
	roll(9001)
	marker := v4(101)
	n.config.Addresses[marker] = speakerapi.Address{Nodes: []string{holder.name}}
	n.applyAll()
	n.awaitServed(marker, nil)
	old.Close()
	n.awaitServed(address, nil)
	n.requireOnlyHolder(holder)

	servers[holder].Close()
	second := n.awaitServed(address, holder)
	second.requireCause(address, holder.name+" lost its proxy")
	servers[second].Close()
	n.await("the last holder to stay", func() bool {
		state := second.state(address)
		return state.Holding && state.Obstacle == speakerapi.ObstacleNoProxy
	})
}

func TestDrainThenUnlistThenRemove(t *testing.T) {
	n, address := newNetwork(t, 3), v4(100)
	n.offer(address)
	n.edit(address, func(a *speakerapi.Address) { a.HealthCheckPort = 30000 })
	var drained atomic.Pointer[host]
	for _, node := range n.nodes {
		node.serve(netip.AddrPortFrom(node.ip(), 30000).String(), func(w http.ResponseWriter, _ *http.Request) {
			endpoints := 1
			if drained.Load() == node {
				endpoints = 0
			}
			w.WriteHeader(http.StatusServiceUnavailable)
			fmt.Fprintf(w, `{"localEndpoints": %d, "serviceProxyHealthy": false}`, endpoints)
		})
	}
	n.startAll()
	first := n.awaitServed(address, nil)
	drained.Store(first)
	second := n.awaitServed(address, first)
	second.requireCause(address, first.name+" had no current kube-proxy rule to a ready pod")

	n.edit(address, func(a *speakerapi.Address) {
		a.Nodes = slices.DeleteFunc(a.Nodes, func(name string) bool { return name == second.name })
	})
	n.applyAll()
	third := n.awaitServed(address, second)
	third.requireCause(address, second.name+" may no longer hold it")

	clear(n.config.Addresses)
	n.applyAll()
	n.await("the address to go", func() bool { return len(third.speaker.report.Load().Addresses) == 0 })
	n.client.sh("ip neigh flush dev eth0")
	if got := n.ask(address, 300*time.Millisecond); got != "" {
		t.Errorf("%s still serves a removed address", got)
	}
}

func TestAThousandAddresses(t *testing.T) {
	n := newNetwork(t, 3)
	for i := range 1000 {
		n.offer(v6(i))
	}
	n.startAll()
	allHeld := func() bool {
		for address := range n.config.Addresses {
			if len(n.holders(address)) != 1 {
				return false
			}
		}
		return true
	}
	n.await("a holder for each", allHeld)
	n.nodes[0].cutPower()
	n.await("a holder for each again", allHeld)
	for i := 0; i < 1000; i += 50 {
		n.awaitServed(v6(i), n.nodes[0])
	}
}

func TestAssignAddresses(t *testing.T) {
	bothFamilies(t, func(t *testing.T, address netip.Addr) {
		n := newNetwork(t, 1)
		node := n.nodes[0]
		node.sh("nft flush ruleset")
		node.serveName(":80")
		n.config.Key = nil
		n.offer(address, node.ip())
		assigned := func() bool { return strings.Contains(node.sh("ip addr show eth0"), address.String()+"/") }
		node.start(true)
		n.awaitServed(address, nil)
		if got := node.state(node.ip()); got.Holding || got.Obstacle != speakerapi.ObstacleForeign {
			t.Errorf("the host's own address: %+v, want it refused", got)
		}
		if sockets := node.sh("ss -Hlun sport = %d", speakerapi.HeartbeatPort); sockets != "" {
			t.Errorf("a lone speaker listens for heartbeats: %s", sockets)
		}
		node.sh("ip addr del %s/%d dev eth0", address, address.BitLen())
		n.await("a flushed address to return", assigned)

		node.speaker.stop(syscall.SIGKILL)
		node.start(true)
		n.awaitServed(address, nil)
		node.speaker.stop(syscall.SIGTERM)
		if assigned() || !strings.Contains(node.sh("ip addr show eth0"), node.ip().String()+"/24") {
			t.Errorf("after exit: %s", node.sh("ip addr show eth0"))
		}

		node.start(true)
		n.awaitServed(address, nil)
		node.speaker.stop(syscall.SIGKILL)
		n.await("a killed speaker's address to expire", func() bool { return !assigned() })
	})
}

// A node forwards the packets that its rules do not translate, such as those of the old holder's connections.
// Its kernel then sends the client an ICMPv6 redirect, with the MAC that the node's neighbour table has for the address.
func TestNewHolderRedirectsNoClientToTheOldHolder(t *testing.T) {
	address := v6(100)
	n, first := serving(t, 2, address)
	second := n.other(first)
	second.sh("sysctl -qw net.ipv6.conf.all.forwarding=1")
	second.sh("ip neigh replace %s dev eth0 lladdr %s nud stale", address, first.mac())
	first.cutPower()
	n.awaitServed(address, first)
	// The holder's next announcement would hide the damage.
	n.client.sh(`nft 'table ip6 test { chain in { type filter hook input priority 0; ip6 daddr ff02::1 drop; }; }'`)

	// Linux ignores the redirect for a first SYN, which arrives while connect still runs. The dial waits for a second SYN.
	portWithoutRule := netip.AddrPortFrom(address, 81).String()
	n.await("the client to get two redirects", func() bool {
		_ = n.client.inside(func() error {
			_, err := net.DialTimeout("tcp", portWithoutRule, 1500*time.Millisecond)
			return err
		})
		return n.client.sh("awk '$1 == \"Icmp6InRedirects\" && $2 >= 2' /proc/net/snmp6") != ""
	})
	if entry := n.client.sh("ip neigh show %s", address); !strings.Contains(entry, second.mac()) {
		t.Errorf("the client's neighbour entry is %q, and the holder's MAC is %s", entry, second.mac())
	}
}
