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

// contestRest is how long another controller's overwrite is left standing, so that two writers do not spin.
const contestRest = time.Minute

// writeBudget keeps thousands of new Ingresses, or their events, from holding up a claim or a failover.
// It grows with the cost of a pass, or the passes for a backlog would take quadratic time.
func (p *pass) writeBudget() int { return 100 + len(p.view.Claims)/10 + len(p.view.Ingresses)/500 }

// boundIngresses is what the Ingresses of one claim have in common.
type boundIngresses struct {
	count     int32
	addresses []string
	status    networkingv1.IngressLoadBalancerStatus
}

// writeIngresses lists each bound Ingress's addresses in its status, and clears
// those that Berth wrote on any other. It reports whether it has come to all of the
// latter. One that the API server refuses is tried again later, and holds up no claim's deletion.
func (p *pass) writeIngresses(ctx context.Context) (byClaim map[types.NamespacedName]*boundIngresses, cleared bool) {
	byClaim = make(map[types.NamespacedName]*boundIngresses, len(p.plan.Balancers))
	for _, balancer := range p.plan.Balancers {
		if balancer.Serving != nil {
			addresses := status.Addresses(balancer, p.health[balancer])
			byClaim[balancer.Claim.Key()] = &boundIngresses{addresses: addresses, status: status.OfIngress(addresses)}
		}
	}
	cleared, budget := true, p.writeBudget()
	for _, ingress := range p.view.Ingresses {
		var desired networkingv1.IngressLoadBalancerStatus
		claim := p.view.Routes.Bindings[types.NamespacedName{Namespace: ingress.Namespace, Name: ingress.Name}]
		bound := byClaim[claim]
		if bound != nil {
			bound.count++
			desired = bound.status
		}
		if slices.EqualFunc(desired.Ingress, ingress.Status.LoadBalancer.Ingress, samePoint) {
			continue
		}
		ours := cache.WroteStatus(ingress)
		if bound == nil && !ours {
			continue
		}
		if budget == 0 {
			p.againIn(0)
			cleared = cleared && bound != nil
			continue
		}
		foreign := !ours && len(ingress.Status.LoadBalancer.Ingress) > 0
		lastTaken, takenBefore := p.memory.contested[idOf(ingress)]
		if rest := contestRest - time.Since(lastTaken); foreign && takenBefore && rest > 0 {
			p.againIn(rest)
			continue
		}
		err := setStatus(ctx, p.writes, ingress.DeepCopy(), "/status/loadBalancer", desired)
		// Otherwise, while the cache lags, pass after pass would spend its budget on what the last one wrote.
		if !errors.Is(err, errStale) {
			budget--
		}
		if !p.check(err) {
			cleared = cleared && (bound != nil || !errors.Is(err, errStale))
			continue
		}
		if foreign {
			p.memory.contested[idOf(ingress)] = time.Now()
		}
		switch {
		case bound == nil:
			p.emit(ctx, ingress, corev1.EventTypeNormal, "Unbound", "no longer served by a Berth load balancer")
		case len(bound.addresses) == 0:
		case foreign && takenBefore:
			p.emit(ctx, ingress, corev1.EventTypeWarning, "StatusContested", fmt.Sprintf(
				"another controller keeps writing this Ingress's status, though claim %s serves it; stop that controller, or withdraw the class's grant", claim))
		default:
			p.emit(ctx, ingress, corev1.EventTypeNormal, "Bound", fmt.Sprintf("served by claim %s at %s", claim, strings.Join(bound.addresses, " and ")))
		}
	}
	return byClaim, cleared
}

func samePoint(desired, stored networkingv1.IngressLoadBalancerIngress) bool {
	return desired.IP == stored.IP && desired.Hostname == stored.Hostname && len(stored.Ports) == 0
}
