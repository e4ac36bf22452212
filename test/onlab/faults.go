//go:build linux

package onlab

import (
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Witness is an extra host on the LAN that no fault cuts off. Tests send ARP and NDP queries from the witness, because
// the replies then leave the client's neighbour table unchanged.
const (
	Witness      = "witness"
	witnessOctet = "3"
)

// PlugWitness adds the Witness to the LAN. It replaces a witness that an earlier run left behind.
func PlugWitness() error {
	_ = UnplugWitness() // usually there is none
	_, err := Run("sh", "-ec", `ip netns add lab-$0
		ip -n lab-lan link add $0 type veth peer name eth0 netns lab-$0
		ip -n lab-lan link set $0 master br0 up
		ip -n lab-$0 link set eth0 up
		ip -n lab-$0 addr add 198.18.0.$1/24 dev eth0
		ip -n lab-$0 addr add fd18::$1/64 dev eth0 nodad`, Witness, witnessOctet)
	return err
}

// UnplugWitness removes the Witness from the LAN.
func UnplugWitness() error {
	_, linkErr := Run("ip", "-n", "lab-lan", "link", "del", Witness)
	_, err := Run("ip", "netns", "del", "lab-"+Witness)
	return errors.Join(linkErr, err)
}

// SetCable sets a host's port on the switch "up" or "down".
func SetCable(host, state string) error {
	_, err := Run("ip", "-n", "lab-lan", "link", "set", host, state)
	return err
}

// Block has the switch drop the frames that match any of these nftables expressions.
func Block(matches ...string) error {
	return runNftOnSwitch("add table bridge faults; add chain bridge faults forward { type filter hook forward priority 0; }; " +
		"add rule bridge faults forward " + strings.Join(matches, " drop; add rule bridge faults forward ") + " drop")
}

// Between returns expressions for Block that match all frames between host and the other hosts, in both directions.
func Between(host string, others ...string) []string {
	set := "{ " + strings.Join(others, ", ") + " }"
	return []string{"iifname " + host + " oifname " + set, "oifname " + host + " iifname " + set}
}

// Unblock undoes every Block.
func Unblock() error { return runNftOnSwitch("add table bridge faults; delete table bridge faults") }

// runNftOnSwitch runs nftables commands in the network namespace of the LAN's switch.
func runNftOnSwitch(commands string) error {
	_, err := Run("nsenter", "--net=/run/netns/lab-lan", "nft", commands)
	return err
}

// Signal sends a signal, such as SIGKILL, to a pod's container. It needs no API server.
func Signal(pod corev1.Pod, signal string) error {
	return Lab("ctr", pod.Spec.NodeName, "tasks", "kill", "--signal", signal, ContainerID(pod))
}
