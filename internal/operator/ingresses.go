package operator

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/operator/mirror"
	"github.com/berth-lb/berth/internal/operator/status"
	"github.com/berth-lb/berth/internal/plan"
)

const (
	// writesPerPass keeps thousands of new Ingresses, or their events, from holding up a claim or a failover.
	writesPerPass = 100
	// contestRest is how long another controller's overwrite is left standing, so that two writers do not spin.
	contestRest = time.Minute
)

// writeIngresses lists each bound Ingress's addresses in its status, and clears
// those that Berth wrote on any other. It reports whether it has come to all of the
// latter. One that the API server refuses is tried again later, and holds up no claim's deletion.
func (p *pass) writeIngresses(ctx context.Context) bool {
	balancers := map[types.NamespacedName]*plan.Balancer{}
	for _, balancer := range p.plan.Balancers {
		if balancer.Serving != nil {
			balancers[balancer.Claim.Key()] = balancer
		}
	}
	cleared, budget := true, writesPerPass
	for _, ingress := range p.Ingresses {
		var desired networkingv1.IngressLoadBalancerStatus
		var addresses []string
		balancer := balancers[p.Routes.Bindings[client.ObjectKeyFromObject(ingress)]]
		if balancer != nil {
			addresses = status.Addresses(balancer, p.health[balancer])
			desired = status.OfIngress(addresses)
		}
		ours := mirror.WroteStatus(ingress)
		if balancer == nil && !ours || equality.Semantic.DeepEqual(desired, ingress.Status.LoadBalancer) {
			continue
		}
		if budget == 0 {
			p.againIn(0)
			cleared = cleared && balancer != nil
			continue
		}
		foreign := !ours && len(ingress.Status.LoadBalancer.Ingress) > 0
		lastTaken, takenBefore := p.contested[idOf(ingress)]
		if rest := contestRest - time.Since(lastTaken); foreign && takenBefore && rest > 0 {
			p.againIn(rest)
			continue
		}
		budget--
		if err := setStatus(ctx, p.writes, ingress.DeepCopy(), "/status/loadBalancer", desired); !p.check(err) {
			cleared = cleared && (balancer != nil || !errors.Is(err, errStale))
			continue
		}
		if foreign {
			p.contested[idOf(ingress)] = time.Now()
		}
		switch {
		case balancer == nil:
			p.emit(ctx, ingress, corev1.EventTypeNormal, "Unbound", "no longer served by a Berth load balancer")
		case len(addresses) == 0:
		case foreign && takenBefore:
			p.emit(ctx, ingress, corev1.EventTypeWarning, "StatusContested", fmt.Sprintf(
				"another controller keeps writing this Ingress's status, though claim %s serves it; stop that controller, or withdraw the class's grant", balancer.Claim.Key()))
		default:
			p.emit(ctx, ingress, corev1.EventTypeNormal, "Bound", fmt.Sprintf("served by claim %s at %s", balancer.Claim.Key(), strings.Join(addresses, " and ")))
		}
	}
	return cleared
}
