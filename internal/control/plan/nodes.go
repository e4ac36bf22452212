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

// NodeIPs lists the addresses that a Node registers, internal ones first.
func NodeIPs(node *corev1.Node) []netip.Addr {
	var ips []netip.Addr
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		for _, address := range node.Status.Addresses {
			if ip, err := netip.ParseAddr(address.Address); err == nil && address.Type == kind && !slices.Contains(ips, ip) {
				ips = append(ips, ip)
			}
		}
	}
	return ips
}

// OutOfTouch says that the API server has lost sight of a node, which may well be serving still.
func OutOfTouch(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
		return condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionUnknown
	})
}

// CatchingUpUntil is when a node that is back in touch will have put its pods'
// readiness right, which it does well after its own. It is zero for any other node.
func CatchingUpUntil(node *corev1.Node, now time.Time) time.Time {
	const catchUp = time.Minute
	for _, condition := range node.Status.Conditions {
		// The time is by the kubelet's clock, which may be ahead. A new node's first turn to Ready is no return.
		back := condition.LastTransitionTime.Time
		if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue &&
			now.Sub(back).Abs() < catchUp && back.Sub(node.CreationTimestamp.Time) > catchUp {
			return back.Add(catchUp)
		}
	}
	return time.Time{}
}

// NodeFilter matches the nodes that the settings' nodeSelector and nodeAffinity select.
func NodeFilter(settings *berthv1.Settings) func(*corev1.Node) bool {
	required := nodeaffinity.NewRequiredNodeAffinity(settings.NodeSelector, &corev1.Affinity{NodeAffinity: settings.NodeAffinity})
	return func(node *corev1.Node) bool {
		selected, _ := required.Match(node) // A malformed affinity has been refused.
		return selected
	}
}

// Allows says whether a node may hold the address.
func (a Address) Allows(node *corev1.Node) bool {
	selector := selectorOrNil(a.NodeSelector)
	return selector == nil || selector.Matches(labels.Set(node.Labels))
}
