package doctor

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/status"
)

// wentDark says that a load balancer which had been ready no longer answers its clients.
//
// A new load balancer gets its false Ready condition when it is created. So a condition that turned false later had been true.
func wentDark(ready *metav1.Condition, owner metav1.Object, balancer *plan.Balancer) bool {
	darkReasons := []string{
		status.ReasonNoHolder, status.ReasonBackendsUnreachable, status.ReasonProxyStarting, status.ReasonNotServing,
		status.ReasonNodeSilent, status.ReasonOffNetwork, status.ReasonWaitingForAddress, children.ReasonLinkDown,
	}
	if !slices.Contains(darkReasons, ready.Reason) || balancer == nil || balancer.Stored == nil {
		return false
	}
	isLongAfter := func(created metav1.Time) bool {
		return !created.IsZero() && ready.LastTransitionTime.Sub(created.Time) > settling
	}
	// A retained LoadBalancer is older than its claim, and a Service can be older than its LoadBalancer.
	return isLongAfter(owner.GetCreationTimestamp()) && isLongAfter(balancer.Stored.CreationTimestamp)
}

// standbyMayCome says that HighlyAvailable has turned false so recently that a second node may yet serve with no help.
// The claim is nil for a Service.
func (e *evidence) standbyMayCome(redundant *metav1.Condition, claim *plan.Claim) bool {
	if e.within(settling, redundant.LastTransitionTime) {
		return true
	}
	isStarting := func(proxy *corev1.Pod) bool {
		return !e.steady(proxy) && children.Diagnose(nil, []children.Proxy{{Pod: proxy}}) == nil
	}
	return claim != nil && e.within(starting, redundant.LastTransitionTime) && slices.ContainsFunc(e.proxiesOf(claim.Key()), isStarting)
}
