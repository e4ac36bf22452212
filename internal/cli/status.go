package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/overview"
)

func statusCommands() []*cobra.Command { return []*cobra.Command{statusCommand(), dashboardCommand()} }

func statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "status [CLAIM | gateway/NAME]",
		Short: "Show load balancers from address to pod, as a tree",
		Long: `Show each load balancer of a namespace with its addresses, holders, proxies,
listeners, Ingresses, Gateways and endpoints, and the remedy where something is wrong.

The role view in one namespace is enough. The exit code is 1 if a claim or Gateway
that is shown is not ready.`,
		Example: `  berth status -n shop
  berth status shop/web
  berth status -A -o json`,
		Args: cobra.MaximumNArgs(1),
	}
	c, output := addClusterFlags(command), addOutputFlag(command)
	everywhere := command.Flags().BoolP("all-namespaces", "A", false, "show every namespace, and the pools")
	command.ValidArgsFunction = c.completeClaims
	command.RunE = func(command *cobra.Command, args []string) error {
		namespace, name, isGateway := c.namespace(), "", false
		switch {
		case len(args) == 1 && *everywhere:
			return errors.New("a claim is named, and -A asks for all; write NAMESPACE/CLAIM, or leave the claim out")
		case len(args) == 1:
			var key types.NamespacedName
			key, isGateway = c.ownerKey(args[0])
			if namespace, name = key.Namespace, key.Name; namespace == "" || name == "" {
				return fmt.Errorf("%q names no claim; write CLAIM or NAMESPACE/CLAIM", args[0])
			}
		case *everywhere:
			namespace = ""
		}
		view, err := readOverview(command.Context(), c, namespace)
		if err != nil {
			return failure{err}
		}
		if namespace != "" {
			view.Pools = []overview.Pool{}
			view.LoadBalancers = slices.DeleteFunc(view.LoadBalancers, func(b overview.LoadBalancer) bool {
				if isGateway {
					return b.Namespace != namespace || !slices.ContainsFunc(b.Gateways, func(g overview.Gateway) bool { return g.Name == name })
				}
				return b.Namespace != namespace || name != "" && (b.Name != name || b.Kind != berthv1.KindLoadBalancerClaim)
			})
		}
		if isGateway && len(view.LoadBalancers) == 0 {
			return failure{fmt.Errorf("namespace %q has no Gateway %q that Berth serves and you may read; check -n, and its gatewayClassName", namespace, name)}
		}
		if name != "" && len(view.LoadBalancers) == 0 {
			return failure{fmt.Errorf("namespace %q has no claim %q; check -n, or make it with `berth claim`", namespace, name)}
		}
		if *output == asJSON {
			err = printJSON(command.OutOrStdout(), view)
		} else {
			printStatus(command.OutOrStdout(), view)
			if len(view.LoadBalancers) == 0 {
				fmt.Fprintln(command.ErrOrStderr(), "no load balancer here; look elsewhere with -n or -A, or make one with `berth claim NAME`")
			}
		}
		if err == nil && slices.ContainsFunc(view.LoadBalancers, func(b overview.LoadBalancer) bool {
			return (b.Kind == berthv1.KindLoadBalancerClaim || b.Kind == berthv1.KindGateway) && !b.Ready
		}) {
			return errReported
		}
		return err
	}
	return command
}

// readOverview gives an admin the whole cluster, and anyone else the namespace; "" is all of them.
func readOverview(ctx context.Context, c *cluster, namespace string) (overview.Overview, error) {
	api, err := c.client()
	if err != nil {
		return overview.Overview{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	// Asking first keeps a tenant's refused reads of Secrets out of the audit log.
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "list", Resource: "secrets"},
	}}
	if err := api.Create(ctx, review); err != nil && !apierrors.IsForbidden(err) {
		return overview.Overview{}, c.explain(err, "")
	}
	if review.Status.Allowed {
		world, resolution, err := c.resolve(ctx)
		if err == nil {
			objects := overview.Objects{Services: world.Services, EndpointSlices: world.EndpointSlices, GatewayAPI: world.GatewayAPI}
			return overview.Build(overview.Input{Objects: objects, Plan: resolution.Plan, Routes: resolution.Routes, Gateways: resolution.Gateways}), nil
		} else if !apierrors.IsForbidden(err) {
			return overview.Overview{}, err
		}
	}
	var (
		claims    berthv1.LoadBalancerClaimList
		ingresses networkingv1.IngressList
		services  corev1.ServiceList
		endpoints discoveryv1.EndpointSliceList
	)
	for _, list := range []client.ObjectList{&claims, &ingresses, &services, &endpoints} {
		if err := api.List(ctx, list, client.InNamespace(namespace)); err != nil {
			return overview.Overview{}, c.explain(err, "name with -n a namespace in which you have the role view")
		}
	}
	gateways, hidden, err := readOwnGateways(ctx, api, namespace)
	if err != nil {
		return overview.Overview{}, c.explain(err, "")
	}
	view := overview.ForTenant(overview.Objects{
		GatewayAPI: gateways,
		Claims:     statusItems(claims.Items), Ingresses: statusItems(ingresses.Items), Services: statusItems(services.Items), EndpointSlices: statusItems(endpoints.Items),
	})
	if hidden {
		view.NotShown = append(view.NotShown, "Gateways or routes that you may not list")
	}
	return view, nil
}

func statusItems[T any](items []T) []*T {
	pointers := make([]*T, len(items))
	for i := range items {
		pointers[i] = &items[i]
	}
	return pointers
}
