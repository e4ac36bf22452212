package plan

import (
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// NodeIPs lists the IP addresses in a Node's status, with the internal addresses first and no duplicates.
func NodeIPs(node *corev1.Node) []netip.Addr {
	var ips []netip.Addr
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		for _, address := range node.Status.Addresses {
			ip, err := netip.ParseAddr(address.Address)
			if err == nil && address.Type == kind && !slices.Contains(ips, ip) {
				ips = append(ips, ip)
			}
		}
	}
	return ips
}

// IsNodeUnreachable reports whether a node's kubelet has stopped reporting to the API server.
// The node and its pods may still be serving.
func IsNodeUnreachable(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
		return condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionUnknown
	})
}

// PodReadinessStaleUntil returns the time until which the readiness of a node's pods cannot be trusted, or zero if it can.
// Kubernetes marks the pods of an unreachable node as not ready. When the node returns, its kubelet reports the node as
// ready well before it corrects the pods.
func PodReadinessStaleUntil(node *corev1.Node, now time.Time) time.Time {
	const stalePeriod = time.Minute
	for _, condition := range node.Status.Conditions {
		if condition.Type != corev1.NodeReady || condition.Status != corev1.ConditionTrue {
			continue
		}
		// The kubelet's clock sets this time, and may be ahead of the caller's.
		readySince := condition.LastTransitionTime.Time
		justBecameReady := now.Sub(readySince).Abs() < stalePeriod
		isNewNode := readySince.Sub(node.CreationTimestamp.Time) <= stalePeriod
		if justBecameReady && !isNewNode {
			return readySince.Add(stalePeriod)
		}
	}
	return time.Time{}
}

// NodeFilter returns a function that reports whether the settings' nodeSelector and required nodeAffinity select a node.
func NodeFilter(settings *berthv1.Settings) func(*corev1.Node) bool {
	required := nodeaffinity.NewRequiredNodeAffinity(settings.NodeSelector, &corev1.Affinity{NodeAffinity: settings.NodeAffinity})
	return func(node *corev1.Node) bool {
		selected, _ := required.Match(node) // checkNodeAffinity has already refused a malformed affinity.
		return selected
	}
}

// AllowsNode reports whether the nodeSelector of the address's pool lets a node hold the address.
func (a Address) AllowsNode(node *corev1.Node) bool {
	selector := selectorOrNil(a.NodeSelector)
	return selector == nil || selector.Matches(labels.Set(node.Labels))
}
