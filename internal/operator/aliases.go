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

// keepAliases gives each Gateway its Service. A failure is not the pass's, since traffic does not depend on it.
func (p *pass) keepAliases(ctx context.Context) {
	if !p.options.Proxies.GatewayAliases {
		return
	}
	wanted := map[types.NamespacedName]*corev1.Service{}
	for _, g := range p.plan.Gateways {
		if alias := children.Alias(p.options.Proxies, g, p.view.proxyPods); alias != nil {
			wanted[client.ObjectKeyFromObject(alias)] = alias
		}
	}
	note := func(err error) {
		// A namespace that is being deleted refuses new objects, and its Gateways soon go.
		if err != nil && !errors.Is(err, errStale) && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			p.warnSeldom("a Gateway has no Service in its namespace", err)
		}
		if err != nil {
			p.againIn(refusalRest)
		}
	}
	for _, live := range p.view.Services {
		if len(wanted) == 0 && !children.IsAlias(live) {
			continue
		}
		key := client.ObjectKeyFromObject(live)
		switch desired := wanted[key]; {
		case !children.IsAlias(live): // A user's own Service of that name stays as it is.
		case desired != nil:
			_, err := ensure(ctx, p, desired, live, children.CopyAlias)
			note(err)
		case live.DeletionTimestamp == nil:
			note(p.writes.delete(ctx, live.DeepCopy()))
		}
		delete(wanted, key)
	}
	for _, desired := range wanted {
		_, err := ensure(ctx, p, desired, nil, children.CopyAlias)
		note(err)
	}
}
