package logs

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/inspect/overview"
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
	list, err := r.access.own.List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if apierrors.IsForbidden(err) {
		return r.aliasProxies(ctx, err)
	} else if err != nil {
		return nil, fmt.Errorf("find the proxies of %s: %w", r.title(), err)
	}
	var names []string
	for _, pod := range list.Items {
		names = append(names, pod.Name)
	}
	return names, nil
}

// aliasProxies is for a tenant, who was refused the list of pods.
func (r *Reader) aliasProxies(ctx context.Context, refusal error) ([]string, error) {
	var alias corev1.Service
	key := types.NamespacedName{Namespace: r.Claim.Namespace, Name: children.AliasName(r.Claim)}
	if err := r.API.Get(ctx, key, &alias); err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("find the proxies of %s in Service %s: %w", r.title(), key, err)
	}
	if names, listed := children.AliasProxies(&alias); listed {
		return names, nil
	}
	return nil, fmt.Errorf("no Service %s of Berth's lists the proxies of %s, and %w; if berth status shows it running, ask an admin for the logs", key, r.title(), refusal)
}
