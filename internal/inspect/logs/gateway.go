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

// gatewayProxies names the proxy pods of a Gateway. If the Gateway shares a claim, they are that claim's proxies.
// Otherwise they are found by their labels, because a Gateway's status does not list its proxies.
func (r *Reader) gatewayProxies(ctx context.Context) ([]string, error) {
	var stored gatewayv1.Gateway
	if err := r.API.Get(ctx, r.Claim, &stored); err != nil {
		return nil, fmt.Errorf("read %s: %w; check its name and --namespace", r.title(), err)
	}
	if claim := overview.SharedClaim(&stored); claim != "" {
		return r.claimProxies(ctx, types.NamespacedName{Namespace: stored.Namespace, Name: claim})
	}
	key := plan.SyntheticClaimKey(r.Claim)
	selector := labels.Set{berthv1.LabelClaimNamespace: key.Namespace, berthv1.LabelClaimName: key.Name}
	list, err := r.client.asUser.List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if apierrors.IsForbidden(err) {
		return r.proxiesFromAliasService(ctx, err)
	}
	if err != nil {
		return nil, fmt.Errorf("find the proxies of %s: %w", r.title(), err)
	}
	var names []string
	for _, pod := range list.Items {
		names = append(names, pod.Name)
	}
	return names, nil
}

// proxiesFromAliasService names a Gateway's proxy pods for a tenant, who may not list the pods of Berth's namespace. It
// reads the Gateway's alias: an ExternalName Service that the operator creates in the Gateway's namespace, and annotates
// with the pods' names. listErr is the error of listing the pods, which is quoted if the alias does not have the names.
func (r *Reader) proxiesFromAliasService(ctx context.Context, listErr error) ([]string, error) {
	var alias corev1.Service
	key := types.NamespacedName{Namespace: r.Claim.Namespace, Name: children.AliasName(r.Claim)}
	if err := r.API.Get(ctx, key, &alias); err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("find the proxies of %s in Service %s: %w", r.title(), key, err)
	}
	if names, listed := children.AliasProxies(&alias); listed {
		return names, nil
	}
	return nil, fmt.Errorf("no Service %s of Berth's lists the proxies of %s, and %w; "+
		"if berth status shows it running, ask an admin for the logs", key, r.title(), listErr)
}
