package children

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
)

// This file finds port conflicts for exposure HostNetwork, and explains why one node cannot run its proxy. A NodePlan is
// the plan for that node.

// hostPorts returns the ports that a pod takes on its node, as the scheduler counts them.
// The scheduler includes sidecars, but not other init containers.
func hostPorts(spec corev1.PodSpec) []corev1.ContainerPort {
	var ports []corev1.ContainerPort
	sidecars := slices.DeleteFunc(slices.Clone(spec.InitContainers), func(each corev1.Container) bool { return each.RestartPolicy == nil })
	for _, container := range slices.Concat(spec.Containers, sidecars) {
		for _, port := range container.Ports {
			if port.HostPort != 0 {
				port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
				ports = append(ports, port)
			}
		}
	}
	return ports
}

func bindsAllAddresses(port corev1.ContainerPort) bool {
	ip, err := netip.ParseAddr(port.HostIP)
	return err != nil || ip.IsUnspecified()
}

// isListenerPort reports whether a proxy's port is for a listener. The only other port is the admin port, which has a name.
func isListenerPort(port corev1.ContainerPort) bool { return port.Name == "" }

// conflictingPorts returns the host ports that both pods want on the same address, in the form "80/TCP".
func conflictingPorts(wanted, other corev1.PodSpec) []string {
	var names []string
	otherPorts := hostPorts(other)
	for _, port := range hostPorts(wanted) {
		conflicts := func(taken corev1.ContainerPort) bool {
			return taken.HostPort == port.HostPort && taken.Protocol == port.Protocol &&
				(taken.HostIP == port.HostIP || bindsAllAddresses(taken) || bindsAllAddresses(port))
		}
		if slices.ContainsFunc(otherPorts, conflicts) {
			names = append(names, portName(port.HostPort, port.Protocol))
		}
	}
	return slices.Compact(names)
}

// hasListenerPorts reports whether a proxy's pod has every listener port of the wanted pod.
func hasListenerPorts(spec, wanted corev1.PodSpec) bool {
	has := hostPorts(spec)
	for _, port := range hostPorts(wanted) {
		if isListenerPort(port) && !slices.Contains(has, port) {
			return false
		}
	}
	return true
}

// listensOn reports whether a proxy has a listener on an address of its node.
// It is false for a node's new address while the proxy is still bound to the old one.
func listensOn(spec corev1.PodSpec, address string) bool {
	return slices.ContainsFunc(hostPorts(spec), func(port corev1.ContainerPort) bool {
		return isListenerPort(port) && (bindsAllAddresses(port) || port.HostIP == address)
	})
}

// UnschedulablePod returns the node's proxy pod if the scheduler has refused it, and otherwise nil.
func (h NodePlan) UnschedulablePod() *corev1.Pod {
	for _, proxy := range h.Proxies {
		if _, unschedulable := schedulerMessage(proxy.Pod); unschedulable && proxy.DeletionTimestamp == nil {
			return proxy.Pod
		}
	}
	return nil
}

// Diagnose returns why the node cannot run the desired proxy, or nil if no cause is known.
// The list podsOnNode is needed only if UnschedulablePod is not nil.
// The map unopenedPorts has the ports that each proxy could not open, by pod name.
func (h NodePlan) Diagnose(podsOnNode []corev1.Pod, unopenedPorts map[string][]string) *fault.Fault {
	if h.Obstacle != nil || h.Serves() {
		return h.Obstacle
	}
	pending := h.UnschedulablePod()
	if pending != nil {
		for _, pod := range podsOnNode {
			ports := conflictingPorts(pending.Spec, pod.Spec)
			sameBalancer := pod.Labels[berthv1.LabelLoadBalancer] == pending.Labels[berthv1.LabelLoadBalancer]
			if len(ports) > 0 && !HasEnded(&pod) && !sameBalancer {
				return portTakenFault(h.Name, ports, describePod(&pod, pending.Labels[berthv1.LabelClaimNamespace]))
			}
		}
	}
	for _, proxy := range h.Proxies {
		if ports := unopenedPorts[proxy.Name]; len(ports) > 0 && proxy.DeletionTimestamp == nil {
			return portTakenFault(h.Name, ports, "a process on the host (run `ss -lntup` on the node to find it)")
		}
	}
	if pending != nil {
		reasons, _ := schedulerMessage(pending)
		return fault.New(ReasonUnschedulable, "node %s %s", h.Name, withDetail("cannot take a proxy", reasons)).
			WithRemedy("lower resources, or leave the node out with nodeSelector")
	}
	return Diagnose(h.Live, h.Proxies)
}

// describeClaim names the claim in the labels of a proxy or its Deployment, for a message that is shown in readerNamespace.
// It hides the name of another namespace's claim.
func describeClaim(labels map[string]string, readerNamespace string) string {
	if labels[berthv1.LabelClaimNamespace] != readerNamespace {
		return "a claim of another namespace"
	}
	return "claim " + readerNamespace + "/" + labels[berthv1.LabelClaimName]
}

// describePod names a pod, for a message that is shown in readerNamespace. It hides the name of another namespace's pod.
func describePod(pod *corev1.Pod, readerNamespace string) string {
	if pod.Namespace != readerNamespace {
		return "a pod of another namespace"
	}
	description := "pod " + pod.Namespace + "/" + pod.Name
	for _, owner := range pod.OwnerReferences {
		if owner.Kind == "DaemonSet" {
			description += " of DaemonSet " + owner.Name
		}
	}
	return description
}

// portTakenFault is the fault of a node on which something else has some of the proxy's ports.
// The argument takenBy describes that pod, claim or process.
func portTakenFault(node string, ports []string, takenBy string) *fault.Fault {
	subject := "port " + ports[0] + " is"
	if len(ports) > 1 {
		subject = "ports " + strings.Join(ports, ", ") + " are"
	}
	return fault.New(ReasonPortTaken, "on node %s, %s taken by %s", node, subject, takenBy).
		WithRemedy("free the port on that node, leave the node out with nodeSelector, or change the claim's listeners")
}
