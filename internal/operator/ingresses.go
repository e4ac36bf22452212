package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/status"
)

// This file writes the addresses in the status of Ingresses. An Ingress is bound if a claim serves it.

// contestedStatusDelay is the least time between two writes that take an Ingress's status back from another controller.
// Without it, the two controllers would overwrite each other in a tight loop.
const contestedStatusDelay = time.Minute

// writeBudget returns how many route statuses, or how many events, one step of a reconcile may write.
// The limit keeps thousands of new routes from delaying a claim or a failover.
// It grows with the cluster, because a large cluster has slower reconciles and would also need more of them to finish its writes.
func (r *reconciliation) writeBudget() int {
	return 100 + len(r.view.Claims)/10 + len(r.view.Ingresses)/500
}

// boundIngresses has the number of Ingresses that are bound to one claim, and the addresses and status that each of them should show.
type boundIngresses struct {
	count     int32
	addresses []string
	status    networkingv1.IngressLoadBalancerStatus
}

// writeIngressStatuses writes the claim's addresses in the status of each bound Ingress.
// From an Ingress that is not bound, it removes the addresses that Berth wrote earlier.
//
// allRemoved is false if a removal was put off, because the write budget ran out or the cached Ingress was stale. Deleted claims
// then keep their finalizers. Any other failure is retried but leaves allRemoved true, so that one broken Ingress cannot block
// a claim's deletion.
func (r *reconciliation) writeIngressStatuses(ctx context.Context) (byClaim map[types.NamespacedName]*boundIngresses, allRemoved bool) {
	byClaim = make(map[types.NamespacedName]*boundIngresses, len(r.plan.Balancers))
	for _, balancer := range r.plan.Balancers {
		if balancer.Serving != nil {
			addresses := status.Addresses(balancer, r.health[balancer])
			byClaim[balancer.Claim.Key()] = &boundIngresses{addresses: addresses, status: status.OfIngress(addresses)}
		}
	}
	allRemoved = true
	budget := r.writeBudget()
	for _, ingress := range r.view.Ingresses {
		var desired networkingv1.IngressLoadBalancerStatus
		claim := r.view.Routes.Bindings[types.NamespacedName{Namespace: ingress.Namespace, Name: ingress.Name}]
		bound := byClaim[claim]
		if bound != nil {
			bound.count++
			desired = bound.status
		}
		if slices.EqualFunc(desired.Ingress, ingress.Status.LoadBalancer.Ingress, sameIngressAddress) {
			continue
		}
		writtenByBerth := cache.WroteStatus(ingress)
		// The addresses of an Ingress that Berth does not serve are another controller's, unless Berth wrote them.
		if bound == nil && !writtenByBerth {
			continue
		}
		if budget == 0 {
			r.requeueAfter(0)
			if bound == nil {
				allRemoved = false
			}
			continue
		}
		writtenByOther := !writtenByBerth && len(ingress.Status.LoadBalancer.Ingress) > 0
		retakenAt, retakenBefore := r.state.statusRetakenAt[refOf(ingress)]
		contested := writtenByOther && retakenBefore
		if wait := contestedStatusDelay - time.Since(retakenAt); contested && wait > 0 {
			r.requeueAfter(wait)
			continue
		}
		err := setStatus(ctx, r.writer, ingress.DeepCopy(), "/status/loadBalancer", desired)
		// A stale write does not count. Otherwise, while the cache lags, each reconcile would spend its budget on the
		// Ingresses that the previous reconcile wrote.
		stale := errors.Is(err, errStale)
		if !stale {
			budget--
		}
		written := r.noteResult(err)
		if !written {
			if bound == nil && stale {
				allRemoved = false
			}
			continue
		}
		if writtenByOther {
			r.state.statusRetakenAt[refOf(ingress)] = time.Now()
		}
		switch {
		case bound == nil:
			r.emit(ctx, ingress, corev1.EventTypeNormal, "Unbound", "no longer served by a Berth load balancer")
		case len(bound.addresses) == 0: // There is no address to tell of yet.
		case contested:
			message := fmt.Sprintf("another controller keeps writing this Ingress's status, though claim %s serves it; "+
				"stop that controller, or remove the grant from ingressClassGrants in the LoadBalancerClass", claim)
			r.emit(ctx, ingress, corev1.EventTypeWarning, "StatusContested", message)
		default:
			message := fmt.Sprintf("served by claim %s at %s", claim, strings.Join(bound.addresses, " and "))
			r.emit(ctx, ingress, corev1.EventTypeNormal, "Bound", message)
		}
	}
	return byClaim, allRemoved
}

// sameIngressAddress reports whether a stored entry needs no write. Berth writes no ports, so an entry with ports
// differs.
func sameIngressAddress(desired, stored networkingv1.IngressLoadBalancerIngress) bool {
	return desired.IP == stored.IP && desired.Hostname == stored.Hostname && len(stored.Ports) == 0
}
