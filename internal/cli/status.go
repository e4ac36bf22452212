package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/inspect/overview"
)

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
	c := addClusterFlags(command)
	output := addOutputFlag(command)
	everywhere := command.Flags().BoolP("all-namespaces", "A", false, "show every namespace, and the pools")
	command.ValidArgsFunction = c.completeClaims
	command.RunE = func(command *cobra.Command, args []string) error {
		namespace := c.namespace()
		var name string
		var isGateway bool
		switch {
		case len(args) == 1 && *everywhere:
			return errors.New("-A cannot be used with a claim's name; write NAMESPACE/CLAIM without -A, or leave the claim out")
		case len(args) == 1:
			var key types.NamespacedName
			key, isGateway = c.ownerKey(args[0])
			namespace, name = key.Namespace, key.Name
			if namespace == "" || name == "" {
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
			narrowOverview(&view, namespace, name, isGateway)
		}
		if isGateway && len(view.ClasslessGateways) > 0 {
			return failure{errors.New(view.ClasslessGateways[0].Message)}
		}
		if isGateway && len(view.LoadBalancers) == 0 {
			return failure{
				fmt.Errorf("namespace %q has no Gateway %q that Berth serves and you may read; check -n, and its gatewayClassName",
					namespace, name),
			}
		}
		if name != "" && len(view.LoadBalancers) == 0 {
			return failure{fmt.Errorf("namespace %q has no claim %q; check -n, or make it with `berth claim`", namespace, name)}
		}
		notReady := slices.ContainsFunc(view.LoadBalancers, func(b overview.LoadBalancer) bool {
			return (b.Kind == berthv1.KindLoadBalancerClaim || b.Kind == berthv1.KindGateway) && !b.Ready
		})
		return printResult(command.OutOrStdout(), *output, view, func() {
			printStatus(command.OutOrStdout(), view)
			for _, each := range view.ClasslessGateways {
				fmt.Fprintln(command.ErrOrStderr(), "note:", printable(each.Message))
			}
			if len(view.LoadBalancers) == 0 {
				fmt.Fprintln(command.ErrOrStderr(), "no load balancer found; try -n NAMESPACE or -A, or create one with `berth claim NAME`")
			}
		}, notReady)
	}
	return command
}

// narrowOverview removes the pools, and everything outside the namespace. If a name is given, it keeps only the load
// balancer of that claim or Gateway.
func narrowOverview(view *overview.Overview, namespace, name string, isGateway bool) {
	view.Pools = []overview.Pool{}
	view.LoadBalancers = slices.DeleteFunc(view.LoadBalancers, func(b overview.LoadBalancer) bool {
		if b.Namespace != namespace {
			return true
		}
		if isGateway {
			return !slices.ContainsFunc(b.Gateways, func(g overview.Gateway) bool { return g.Name == name })
		}
		isNamed := b.Name == name && b.Kind == berthv1.KindLoadBalancerClaim
		return name != "" && !isNamed
	})
	view.ClasslessGateways = slices.DeleteFunc(view.ClasslessGateways, func(g overview.ClasslessGateway) bool {
		isNamed := isGateway && g.Name == name
		return g.Namespace != namespace || name != "" && !isNamed
	})
}
