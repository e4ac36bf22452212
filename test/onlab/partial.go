//go:build linux

package onlab

import (
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/test/echo/reply"
)

// Fault is a fault that lasts from Strike until Mend. Neither needs the API server.
// Mend is safe after a Strike that failed. The Mend of a fault of the network also undoes every other Block.
type Fault struct{ Strike, Mend func() error }

// Blocked has the switch drop the frames that match any of these nftables expressions.
func Blocked(matches ...string) Fault {
	return Fault{Strike: func() error { return Block(matches...) }, Mend: Unblock}
}

func setOf(elements ...string) string { return "{ " + strings.Join(elements, ", ") + " }" }

func numberOf(node string) string { return strings.TrimPrefix(node, "node") }

// AddressOf is a node's usual IPv4 address.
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

// CannotReachPods cuts a node off from the backends on other nodes, for IPv6. That stops the clients of a Service, whose packets get the node's address.
func CannotReachPods(node string) Fault {
	return Blocked(fmt.Sprintf("iifname %s ip6 saddr fd18::1%s ip6 daddr fd18:244::/48 tcp dport %d", node, numberOf(node), reply.FirstPort))
}

// DropsForwarded gives a node a firewall that drops the IPv4 packets that it would pass on to other nodes. The node's own packets pass.
func DropsForwarded(node string) Fault { return firewall(node, "forward", "iifname eth0 oifname eth0") }

// SilentBackends drops the IPv4 packets to the backends on a node, whoever sends them.
func SilentBackends(node string) Fault {
	return firewall(node, "postrouting", fmt.Sprint("oifname cni0 tcp dport ", reply.FirstPort))
}

// firewall has a node drop the IPv4 packets that match an nftables expression at a hook.
func firewall(node, hook, match string) Fault {
	nft := func(command string) func() error {
		return func() error {
			_, err := Run("nsenter", "--net=/run/netns/lab-"+node, "nft", command)
			return err
		}
	}
	return Fault{
		Strike: nft(fmt.Sprintf("table ip fault { chain drops { type filter hook %s priority 0; %s drop; }; }", hook, match)),
		Mend:   nft("table ip fault; delete table ip fault"),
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
// The operators may run on those very nodes, so their packets pass, as if they ran on a third one.
// ARP does not pass, so each node is given the other's MAC for those packets.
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
		Strike: func() error { return errors.Join(setNeighbours("permanent"), Block(matches...)) },
		Mend:   func() error { return errors.Join(Unblock(), setNeighbours("stale")) },
	}
}

// macOf is the inverse of HostWith.
func macOf(node string) string { return fmt.Sprintf("02:18:00:00:00:%02x", 10+numberOf(node)[0]-'0') }
