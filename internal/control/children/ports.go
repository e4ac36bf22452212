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

// hostPorts are the ports that the scheduler counts as a pod's.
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

func everywhere(port corev1.ContainerPort) bool {
	ip, err := netip.ParseAddr(port.HostIP)
	return err != nil || ip.IsUnspecified()
}

// clashes lists the ports that both pods want on the same address.
func clashes(wanted, other corev1.PodSpec) []string {
	var names []string
	theirs := hostPorts(other)
	for _, port := range hostPorts(wanted) {
		if slices.ContainsFunc(theirs, func(their corev1.ContainerPort) bool {
			return their.HostPort == port.HostPort && their.Protocol == port.Protocol && (their.HostIP == port.HostIP || everywhere(their) || everywhere(port))
		}) {
			names = append(names, portName(port.HostPort, port.Protocol))
		}
	}
	return slices.Compact(names)
}

func hasPorts(spec, wanted corev1.PodSpec) bool {
	has := hostPorts(spec)
	return !slices.ContainsFunc(hostPorts(wanted), func(port corev1.ContainerPort) bool { return port.Name == "" && !slices.Contains(has, port) })
}

// listensOn says whether a proxy can be reached at an address, which it cannot if it is bound to a node's old one.
func listensOn(spec corev1.PodSpec, address string) bool {
	return slices.ContainsFunc(hostPorts(spec), func(port corev1.ContainerPort) bool {
		return port.Name == "" && (everywhere(port) || port.HostIP == address)
	})
}

// Unschedulable finds a proxy that the scheduler has turned down, or nil.
func (h Host) Unschedulable() *corev1.Pod {
	for _, proxy := range h.Proxies {
		if problem := diagnosePod(proxy.Pod); problem != nil && problem.Reason == ReasonUnschedulable && proxy.DeletionTimestamp == nil {
			return proxy.Pod
		}
	}
	return nil
}

// Diagnose says why a node does not serve, or nil. Neighbours are the node's pods, needed
// only for a proxy that is unschedulable; unbound has the ports that each proxy could not open.
func (h Host) Diagnose(neighbours []corev1.Pod, unbound map[string][]string) *fault.Fault {
	if h.Obstacle != nil || h.Serves() {
		return h.Obstacle
	}
	pending := h.Unschedulable()
	if pending != nil {
		for _, pod := range neighbours {
			if ports := clashes(pending.Spec, pod.Spec); len(ports) > 0 && !Ended(&pod) && pod.Labels[berthv1.LabelLoadBalancer] != pending.Labels[berthv1.LabelLoadBalancer] {
				return portTaken(h.Name, ports, describePod(&pod, pending.Labels[berthv1.LabelClaimNamespace]))
			}
		}
	}
	for _, proxy := range h.Proxies {
		if ports := unbound[proxy.Name]; len(ports) > 0 && proxy.DeletionTimestamp == nil {
			return portTaken(h.Name, ports, "a process on the host (ss -lntup there names it)")
		}
	}
	if pending != nil {
		cause, _ := schedulersMessage(pending)
		return fault.New(ReasonUnschedulable, "node %s cannot take a proxy", h.Name).
			WithRemedy("lower resources, or leave the node out with nodeSelector: %s", cause)
	}
	return Diagnose(h.Live, h.Proxies)
}

// describeClaim refers to the claim of a proxy or its Deployment in a message to the namespace reader, which is told only its own names.
func describeClaim(labels map[string]string, reader string) string {
	if labels[berthv1.LabelClaimNamespace] != reader {
		return "a claim of another namespace"
	}
	return "claim " + reader + "/" + labels[berthv1.LabelClaimName]
}

// describePod refers to a pod in a message to the namespace reader.
func describePod(pod *corev1.Pod, reader string) string {
	if pod.Namespace != reader {
		return "a pod of another namespace"
	}
	holder := "pod " + pod.Namespace + "/" + pod.Name
	for _, owner := range pod.OwnerReferences {
		if owner.Kind == "DaemonSet" {
			holder += " of DaemonSet " + owner.Name
		}
	}
	return holder
}

func portTaken(node string, ports []string, holder string) *fault.Fault {
	subject := "port " + ports[0] + " is"
	if len(ports) > 1 {
		subject = "ports " + strings.Join(ports, ", ") + " are"
	}
	return fault.New(ReasonPortTaken, "on node %s, %s taken by %s", node, subject, holder).
		WithRemedy("move that off the node, leave the node out with nodeSelector, or change listeners")
}
