package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/cluster/cache"
)

func exportCommand() *cobra.Command {
	var c *cluster
	command := &cobra.Command{
		Use:   "export",
		Short: "Print a cluster's address reservations, for Git",
		Long: `Print every LoadBalancer with its addresses and its owner, and with no status or
UID. Applied to a rebuilt cluster, they give each claim and Service its address back.`,
		Example: "  berth export > reservations.yaml",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if command.Flag("namespace").Changed {
				return errors.New("an export covers every namespace; drop --namespace")
			}
			balancers, err := listBalancers(command.Context(), c)
			if err != nil {
				return failure{err}
			}
			manifests, err := exportManifests(balancers)
			if err == nil {
				_, err = fmt.Fprint(command.OutOrStdout(), manifests)
			}
			if err == nil && manifests == "" {
				fmt.Fprintln(command.ErrOrStderr(), "the cluster has no LoadBalancer")
			}
			return asFailure(err)
		},
	}
	c = addClusterFlags(command)
	hideFlags(command, "namespace", "berth-namespace") // LoadBalancers are cluster-scoped.
	return command
}

// listBalancers lists every LoadBalancer with a single request.
func listBalancers(ctx context.Context, c *cluster) ([]berthv1.LoadBalancer, error) {
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	config.APIPath = "/apis"
	config.GroupVersion = &schema.GroupVersion{Group: berthv1.Group, Version: berthv1.Version}
	config.NegotiatedSerializer = serializer.NewCodecFactory(cache.NewScheme()).WithoutConversion()
	config.Timeout = cmp.Or(config.Timeout, time.Minute)
	api, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, err
	}
	var list berthv1.LoadBalancerList
	switch err := api.Get().Resource("loadbalancers").Do(ctx).Into(&list); {
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("the cluster at %s has no LoadBalancer kind, so Berth is not installed there; check --context", config.Host)
	case apierrors.IsForbidden(err):
		return nil, fmt.Errorf("%w; LoadBalancers are cluster-wide, so export as an admin", err)
	case err != nil:
		return nil, fmt.Errorf("cannot list the LoadBalancers at %s: %w", config.Host, err)
	}
	return list.Items, nil
}

// exportManifests returns the LoadBalancers as YAML, sorted by name. It keeps only the name, labels and spec, so the text
// does not change by itself and suits Git. It skips a LoadBalancer that has no address, or that is being deleted and has
// no owner.
func exportManifests(balancers []berthv1.LoadBalancer) (string, error) {
	var documents []string
	byName := func(x, y berthv1.LoadBalancer) int { return cmp.Compare(x.Name, y.Name) }
	for _, stored := range slices.SortedFunc(slices.Values(balancers), byName) {
		bound := stored.Status.Phase == berthv1.PhaseBound
		if stored.DeletionTimestamp != nil && !bound || len(stored.Spec.Addresses) == 0 {
			continue
		}
		kept := berthv1.LoadBalancer{
			TypeMeta:   metav1.TypeMeta{APIVersion: berthv1.APIVersion, Kind: berthv1.KindLoadBalancer},
			ObjectMeta: metav1.ObjectMeta{Name: stored.Name, Labels: stored.Labels},
			Spec:       stored.Spec,
		}
		// A LoadBalancer with no claimRef has its owner only in its status. A restore loses the status,
		// so the owner is written as a claimRef.
		if bound && kept.Spec.ClaimRef == nil {
			namespace, name, _ := strings.Cut(stored.Status.Owner, "/")
			kept.Spec.ClaimRef = &berthv1.ClaimRef{Kind: berthv1.KindLoadBalancerClaim, Namespace: namespace, Name: name}
		}
		document, err := yaml.Marshal(kept)
		if err != nil {
			return "", fmt.Errorf("LoadBalancer %s: %w", stored.Name, err)
		}
		documents = append(documents, string(document))
	}
	return strings.Join(documents, "---\n"), nil
}
