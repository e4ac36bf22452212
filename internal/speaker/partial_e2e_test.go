//go:build e2e && linux

package speaker_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// drop makes the switch drop the frames that match any of the rules.
func (n *network) drop(rules ...string) {
	n.bridge.sh(`nft 'add table bridge faults; add chain bridge faults passing { type filter hook forward priority 0; }'`)
	for _, rule := range rules {
		n.bridge.sh(`nft 'add rule bridge faults passing %s drop'`, rule)
	}
}

func (n *network) mend() { n.bridge.sh("nft delete table bridge faults") }

// awaitPinged waits until the node's speaker has had an answer to a ping, and so has a witness.
func (h *host) awaitPinged() {
	h.await(h.name+" to get an echo reply", func() bool {
		return h.sh(`nstat -as IcmpInEchoReps Icmp6InEchoReplies | sed 1d`) != ""
	})
}

func (h *host) reaches(node *host) bool {
	return h.inside(func() error {
		conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(node.ip(), 8080).String(), time.Second)
		if err != nil {
			return err
		}
		return conn.Close()
	}) == nil
}

func (h *host) awaitSilent(peer *host) {
	h.await(h.name+" to miss "+peer.name, func() bool { return slices.Contains(h.speaker.report.Load().Silent, peer.name) })
}

// outlastTheElection waits until a standby that was going to take over from a silent holder would have done so.
func outlastTheElection() { time.Sleep(1500 * time.Millisecond) }

func TestStandbyThatCannotReceiveTakesNothing(t *testing.T) {
	for name, frames := range map[string]string{"nothing": "", "no IP": "ether type != arp"} {
		t.Run("it receives "+name, func(t *testing.T) {
			bothFamilies(t, func(t *testing.T, address netip.Addr) {
				n, holder := serving(t, 2, address)
				standby := n.other(holder)
				standby.awaitPinged()
				n.drop(fmt.Sprintf("oifname %s %s", standby.name, frames))
				standby.awaitSilent(holder)
				outlastTheElection()
				n.requireOnlyHolder(holder)

				n.mend()
				n.await("it to recover", func() bool { return len(standby.speaker.report.Load().Silent) == 0 })
				n.requireOnlyHolder(holder)
				holder.cutPower()
				n.awaitServed(address, holder)
			})
		})
	}
}

// A switch that has stopped forwarding to a node may still answer it. Nodes learn of such devices from their router solicitations.
func TestSwitchsOwnLinkLocalAddressIsNoWitness(t *testing.T) {
	const switchMAC = "02:00:00:00:00:fe"
	n, address := newNetwork(t, 2), v6(100)
	n.bridge.sh("ip link set br0 address %s; ip addr add fe80::fe/64 dev br0 nodad", switchMAC)
	for _, node := range n.nodes {
		node.sh("ip neigh add fe80::fe dev eth0 lladdr %s nud stale", switchMAC)
	}
	n.offer(address)
	n.startAll()
	holder := n.awaitServed(address, nil)
	standby := n.other(holder)
	standby.awaitPinged()
	n.drop("oifname " + standby.name)
	standby.awaitSilent(holder)
	n.requireOnlyHolder(holder)
}

func TestHolderThatReceivesNoIPLosesItsAddress(t *testing.T) {
	address := v4(100)
	n, holder := serving(t, 2, address)
	holder.awaitPinged()
	n.drop("oifname " + holder.name + " ether type != arp")
	n.awaitServed(address, holder)
}

func TestStandbyTakesOverOnceAClientAsksThoughItsWitnessesHaveGone(t *testing.T) {
	address := v4(100)
	n, holder := serving(t, 2, address)
	standby := n.other(holder)
	standby.awaitPinged()
	n.bridge.sh("ip link set %s down", n.client.name)
	holder.cutPower()
	standby.awaitSilent(holder)
	n.client = n.addHost("newcomer", 10)
	n.await("the standby to serve", func() bool { return n.ask(address, 200*time.Millisecond) == standby.name })
}

func TestDecisionLeavesOneHolderForAsLongAsItIsRenewed(t *testing.T) {
	address := v4(100)
	n, first := serving(t, 2, address)
	second := n.other(first)
	n.drop("iifname "+first.name+" oifname "+second.name, "iifname "+second.name+" oifname "+first.name)
	n.await("both to hold", func() bool { return len(n.holders(address)) == 2 })

	var arbiter speakerapi.Arbiter
	n.await("the arbiter to settle it", func() bool {
		reports := map[string]speakerapi.Report{first.name: *first.speaker.report.Load(), second.name: *second.speaker.report.Load()}
		n.edit(address, func(a *speakerapi.Address) { a.Decision = arbiter.Decide(reports, time.Now())[address] })
		n.applyAll()
		state := first.state(address)
		return !state.Holding && state.Obstacle == speakerapi.ObstacleBlocked && n.ask(address, 200*time.Millisecond) == second.name
	})
	second.cutPower()
	n.awaitServed(address, second).requireCause(address, second.name+" went silent")
}

func TestAddressFollowsTheProxyThatReachesTheBackends(t *testing.T) {
	n, address := newNetwork(t, 2), v4(100)
	n.offer(address)
	var isolated atomic.Pointer[host]
	for _, node := range n.nodes {
		proxy := speakerapi.Proxy{Node: node.name, Admin: netip.AddrPortFrom(node.ip(), 9000)}
		n.edit(address, func(a *speakerapi.Address) { a.NeedsProxy, a.Proxies = true, append(a.Proxies, proxy) })
		node.serve(proxy.Admin.String(), func(w http.ResponseWriter, r *http.Request) {
			for r.Context().Err() == nil {
				status := reachapi.Status{Score: reachapi.Score{Teams: 1, AtLeast: reachapi.TeamPoints, AtMost: reachapi.TeamPoints}}
				if isolated.Load() == node {
					status = reachapi.Status{Score: reachapi.Score{Teams: 1}, CutOff: true}
				}
				_ = json.NewEncoder(w).Encode(status)
				_ = http.NewResponseController(w).Flush()
				time.Sleep(100 * time.Millisecond)
			}
		})
	}
	n.startAll()
	first := n.awaitServed(address, nil)
	isolated.Store(first)
	n.awaitServed(address, first).requireCause(address, first.name+" reached clearly fewer of the backends")
	n.await("the obstacle", func() bool {
		state := first.state(address)
		return state.Obstacle == speakerapi.ObstacleFewerBackends && state.CutOff
	})
}

func TestNodesThatExchangeOnlyBroadcastsKeepOneHolder(t *testing.T) {
	bothFamilies(t, func(t *testing.T, address netip.Addr) {
		n, holder := serving(t, 2, address)
		standby := n.other(holder)
		n.drop("iifname "+holder.name+" ether daddr "+standby.mac(), "iifname "+standby.name+" ether daddr "+holder.mac())
		standby.awaitSilent(holder)
		outlastTheElection()
		n.requireOnlyHolder(holder)
		n.await("the report", func() bool { return standby.state(address).Obstacle == speakerapi.ObstacleBlocked })
		holder.cutPower()
		n.awaitServed(address, holder)
	})
}
