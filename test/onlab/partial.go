//go:build linux

package onlab

import (
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/test/echo/reply"
)

// Fault is a failure that lasts from Inject until Repair. Neither function needs the API server. Repair is safe to call
// after Inject has failed. Repairing a fault on the switch also undoes every other Block.
type Fault struct{ Inject, Repair func() error }

// Blocked returns a fault in which the switch drops the frames that match any of these nftables expressions.
func Blocked(matches ...string) Fault {
	return Fault{Inject: func() error { return Block(matches...) }, Repair: Unblock}
}

// setOf formats the elements as an nftables set.
func setOf(elements ...string) string { return "{ " + strings.Join(elements, ", ") + " }" }

func numberOf(node string) string { return strings.TrimPrefix(node, "node") }

// AddressOf returns a node's default IPv4 address.
func AddressOf(node string) string { return "198.18.0.1" + numberOf(node) }

// IsolatedPods cuts a node's pods off from the pods of other nodes, as a broken overlay network does.
// The node itself reaches everything, and its pods still reach the client and the API server.
func IsolatedPods(node string) Fault {
	var matches []string
	for _, port := range []string{"iifname ", "oifname "} {
		matches = append(matches,
			port+node+" ip saddr 10.244.0.0/16 ip daddr 10.244.0.0/16",
			port+node+" ip6 saddr fd18:244::/48 ip6 daddr fd18:244::/48")
	}
	return Blocked(matches...)
}

// CannotReachPods drops the IPv6 packets from a node's own address to the backends on other nodes. This also cuts off
// the clients of a Service, because the node forwards their packets with its own address as the source.
func CannotReachPods(node string) Fault {
	return Blocked(fmt.Sprintf("iifname %s ip6 saddr fd18::1%s ip6 daddr fd18:244::/48 tcp dport %d", node, numberOf(node), reply.FirstPort))
}

// DropsForwarded gives a node a firewall that drops the IPv4 packets that it would pass on to other nodes. The node's own packets pass.
func DropsForwarded(node string) Fault { return firewall(node, "forward", "iifname eth0 oifname eth0") }

// SilentBackends drops the IPv4 packets to the backends on a node, whoever sends them.
func SilentBackends(node string) Fault {
	return firewall(node, "postrouting", fmt.Sprint("oifname cni0 tcp dport ", reply.FirstPort))
}

// firewall returns a fault in which a node drops the IPv4 packets that match an nftables expression at a hook.
func firewall(node, hook, match string) Fault {
	nft := func(command string) func() error {
		return func() error {
			_, err := Run("nsenter", "--net=/run/netns/lab-"+node, "nft", command)
			return err
		}
	}
	return Fault{
		Inject: nft(fmt.Sprintf("table ip fault { chain drops { type filter hook %s priority 0; %s drop; }; }", hook, match)),
		Repair: nft("table ip fault; delete table ip fault"),
	}
}

// CannotReceive drops every frame to a node. What the node sends still arrives.
func CannotReceive(node string) Fault { return Blocked("oifname " + node) }

// CannotSend drops every frame from a node. What is sent to the node still arrives.
func CannotSend(node string) Fault { return Blocked("iifname " + node) }

// PacketLoss drops a share of the frames on a node's link, in each direction. The Witness loses none.
func PacketLoss(node string, percent int) Fault {
	atRandom := fmt.Sprintf(" numgen random mod 100 < %d", percent)
	return Blocked("iifname "+node+" oifname != "+Witness+atRandom, "oifname "+node+" iifname != "+Witness+atRandom)
}

// Path is one direction between two nodes.
type Path struct{ From, To string }

// CutPaths drops the frames on some paths between nodes, which still reach every other host.
//
// The operators may run on the same nodes. Their packets are let through, as if they ran on a third node. ARP is
// dropped, so each node gets a permanent neighbour entry for its peer, which the operators' packets need.
func CutPaths(operators []corev1.Pod, paths ...Path) Fault {
	var spared, matches []string
	for _, operator := range operators {
		spared = append(spared, operator.Status.PodIP)
	}
	neighbours := map[Path]bool{}
	for _, path := range paths {
		ports := "iifname " + path.From + " oifname " + path.To
		matches = append(matches, ports+" ether type != ip", ports+" ip saddr != "+setOf(spared...)+" ip daddr != "+setOf(spared...))
		neighbours[path], neighbours[Path{From: path.To, To: path.From}] = true, true
	}
	setNeighbours := func(state string) error {
		var failures []error
		for path := range neighbours {
			_, err := Run("ip", "-n", "lab-"+path.From, "neighbour", "replace", AddressOf(path.To),
				"dev", "eth0", "lladdr", macOf(path.To), "nud", state)
			failures = append(failures, err)
		}
		return errors.Join(failures...)
	}
	return Fault{
		Inject: func() error { return errors.Join(setNeighbours("permanent"), Block(matches...)) },
		Repair: func() error { return errors.Join(Unblock(), setNeighbours("stale")) },
	}
}

// macOf returns a node's MAC address. It is the inverse of HostWith.
func macOf(node string) string { return fmt.Sprintf("02:18:00:00:00:%02x", 10+numberOf(node)[0]-'0') }
