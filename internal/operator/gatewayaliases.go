package operator

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/control/children"
)

// syncGatewayAliases gives each Gateway an alias, which is a Service in the Gateway's own namespace, and deletes unwanted aliases.
// An error is logged and retried but does not fail the reconcile, because traffic does not depend on an alias.
func (r *reconciliation) syncGatewayAliases(ctx context.Context) {
	if !r.options.Proxies.GatewayAliases {
		return
	}
	wanted := map[types.NamespacedName]*corev1.Service{}
	for _, gateway := range r.plan.Gateways {
		if alias := children.Alias(r.options.Proxies, gateway, r.view.proxyPods); alias != nil {
			wanted[client.ObjectKeyFromObject(alias)] = alias
		}
	}
	retryOnError := func(err error) {
		if err == nil {
			return
		}
		// A namespace that is being deleted refuses new objects. Its Gateways will soon be gone, so that needs no warning.
		if !errors.Is(err, errStale) && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			r.warnThrottled("cannot write the Service that a Gateway gets in its own namespace; trying again", err)
		}
		r.requeueAfter(refusalRetryDelay)
	}
	for _, live := range r.view.Services {
		if len(wanted) == 0 && !children.IsAlias(live) {
			continue // This only saves time in a cluster with many Services.
		}
		key := client.ObjectKeyFromObject(live)
		switch desired := wanted[key]; {
		case !children.IsAlias(live): // A user's own Service with the alias's name is left alone.
		case desired != nil:
			_, err := ensure(ctx, r, desired, live, children.CopyAlias)
			retryOnError(err)
		case live.DeletionTimestamp == nil:
			retryOnError(r.writer.delete(ctx, live.DeepCopy()))
		}
		delete(wanted, key)
	}
	for _, desired := range wanted {
		_, err := ensure(ctx, r, desired, nil, children.CopyAlias)
		retryOnError(err)
	}
}
