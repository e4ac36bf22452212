package logs

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/overview"
	"github.com/berth-lb/berth/internal/plan"
)

func (o Options) title() string {
	if o.Gateway {
		return "Gateway " + o.Claim.String()
	}
	return "claim " + o.Claim.String()
}

// gatewayProxies are those of the claim that it shares, or else its own, which its status does not list.
func (r *Reader) gatewayProxies(ctx context.Context) ([]string, error) {
	var stored gatewayv1.Gateway
	if err := r.API.Get(ctx, r.Claim, &stored); err != nil {
		return nil, fmt.Errorf("read %s: %w; check its name and --namespace", r.title(), err)
	}
	if claim := overview.SharedClaim(&stored); claim != "" {
		return r.claimProxies(ctx, types.NamespacedName{Namespace: stored.Namespace, Name: claim})
	}
	key := plan.StandInKey(r.Claim)
	selector := labels.Set{berthv1.LabelClaimNamespace: key.Namespace, berthv1.LabelClaimName: key.Name}
	pods, err := r.own.List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return nil, fmt.Errorf("find the proxies of %s: %w; ask an admin, who may list the pods of namespace %s", r.title(), err, r.BerthNamespace)
	}
	var names []string
	for _, pod := range pods.Items {
		names = append(names, pod.Name)
	}
	return names, nil
}
