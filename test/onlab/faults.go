//go:build linux

package onlab

import (
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Witness is a host that no fault cuts off. Asking from it teaches the client nothing.
const (
	Witness      = "witness"
	witnessOctet = "3"
)

// PlugWitness adds the Witness to the LAN, in place of any that an earlier run left.
func PlugWitness() error {
	_ = UnplugWitness() // as a rule there is none
	_, err := Run("sh", "-ec", `ip netns add lab-$0
		ip -n lab-lan link add $0 type veth peer name eth0 netns lab-$0
		ip -n lab-lan link set $0 master br0 up
		ip -n lab-$0 link set eth0 up
		ip -n lab-$0 addr add 198.18.0.$1/24 dev eth0
		ip -n lab-$0 addr add fd18::$1/64 dev eth0 nodad`, Witness, witnessOctet)
	return err
}

// UnplugWitness removes it.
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
	return onSwitch("add table bridge faults; add chain bridge faults forward { type filter hook forward priority 0; }; " +
		"add rule bridge faults forward " + strings.Join(matches, " drop; add rule bridge faults forward ") + " drop")
}

// Between matches every frame, either way, between one host and the others.
func Between(host string, others ...string) []string {
	set := "{ " + strings.Join(others, ", ") + " }"
	return []string{"iifname " + host + " oifname " + set, "oifname " + host + " iifname " + set}
}

// Unblock undoes every Block.
func Unblock() error { return onSwitch("add table bridge faults; delete table bridge faults") }

func onSwitch(commands string) error {
	_, err := Run("nsenter", "--net=/run/netns/lab-lan", "nft", commands)
	return err
}

// Signal sends a signal, such as SIGKILL, to a pod's container. It needs no API server.
func Signal(pod corev1.Pod, signal string) error {
	return Lab("ctr", pod.Spec.NodeName, "tasks", "kill", "--signal", signal, ContainerID(pod))
}
