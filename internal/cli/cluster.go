package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	controllerlog "sigs.k8s.io/controller-runtime/pkg/log"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
)

// cluster is what kubectl's flags name.
type cluster struct {
	kubeconfig clientcmd.ClientConfig
	overrides  *clientcmd.ConfigOverrides
	// berthNamespace is where Berth is installed.
	berthNamespace string
	// world is mirror.Read, unless the command reads again and again.
	world func(context.Context, client.WithWatch, string) (*snapshot.World, error)
}

// addClusterFlags gives a command kubectl's flags.
func addClusterFlags(command *cobra.Command) *cluster {
	rules, overrides := clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{}
	c := &cluster{kubeconfig: clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides), overrides: overrides, world: cache.Read}
	flags, names := command.Flags(), clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	clientcmd.BindOverrideFlags(overrides, flags, names)
	// They work as in kubectl, and would crowd out the command's own.
	for _, rare := range []string{
		"as", "as-group", "as-uid", "certificate-authority", "client-certificate", "client-key", "cluster", "disable-compression",
		"insecure-skip-tls-verify", "password", "proxy-url", "request-timeout", "server", "tls-server-name", "token", "user", "username",
	} {
		_ = flags.MarkHidden(rare) // Fails only for a flag that does not exist.
	}
	flags.Lookup("context").Usage, flags.Lookup("namespace").Usage = "`NAME` of the kubeconfig context", "`NAME` of the namespace; default: the context's"
	flags.StringVar(&rules.ExplicitPath, "kubeconfig", "", "`PATH` of the kubeconfig file; kubectl's other flags work too")
	flags.StringVar(&c.berthNamespace, "berth-namespace", "berth-system", "`NAME` of the namespace that Berth is installed in")
	return c
}

var errNoCluster = errors.New("no cluster is configured; set KUBECONFIG or pass --kubeconfig")

func (c *cluster) config() (*rest.Config, error) { return restConfig(c.kubeconfig) }

func restConfig(kubeconfig clientcmd.ClientConfig) (*rest.Config, error) {
	controllerlog.SetLogger(logr.Discard())
	config, err := kubeconfig.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errNoCluster
	}
	if err == nil {
		config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	}
	return config, err
}

// client bounds each call, discovery too, which takes no context. With 0, only --request-timeout does.
func (c *cluster) client(callTimeout time.Duration) (client.WithWatch, error) {
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	config.Timeout = cmp.Or(config.Timeout, callTimeout)
	return newClient(config)
}

func newClient(config *rest.Config) (client.WithWatch, error) {
	return client.NewWithWatch(config, client.Options{Scheme: cache.NewScheme()})
}

// namespace is that of the flag, else the context's, else default.
func (c *cluster) namespace() string {
	if namespace, _, err := c.kubeconfig.Namespace(); err == nil && namespace != "" {
		return namespace
	}
	return "default"
}

// claimKey reads NAME or NAMESPACE/NAME.
func (c *cluster) claimKey(text string) types.NamespacedName {
	if namespace, name, qualified := strings.Cut(text, "/"); qualified {
		return types.NamespacedName{Namespace: namespace, Name: name}
	}
	return types.NamespacedName{Namespace: c.namespace(), Name: text}
}

// ownerKey reads gateway/NAME, or else a claim's name. A claim in a namespace called gateway takes -n.
func (c *cluster) ownerKey(text string) (key types.NamespacedName, isGateway bool) {
	name, isGateway := strings.CutPrefix(text, "gateway/")
	return c.claimKey(name), isGateway
}

// resolve reads all that the operator does, and works out the same plan and routes.
func (c *cluster) resolve(ctx context.Context) (resolved, error) {
	api, err := c.client(0)
	if err != nil {
		return resolved{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	world, err := c.world(ctx, api, c.berthNamespace)
	if err != nil {
		return resolved{}, c.explain(err, "this reads the whole cluster, so run it as an admin")
	}
	return resolved{world, resolve.Cluster(world, c.berthNamespace, nil, time.Now())}, nil
}

// completeClaims offers the claims of the namespace as a command's one argument.
func (c *cluster) completeClaims(command *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	var names []string
	var claims berthv1.LoadBalancerClaimList
	ctx, cancel := context.WithTimeout(command.Context(), 3*time.Second)
	defer cancel()
	if api, err := c.client(0); len(args) == 0 && err == nil && api.List(ctx, &claims, client.InNamespace(c.namespace())) == nil {
		for _, claim := range claims.Items {
			names = append(names, claim.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// explain adds the remedy to an error of the API server's.
func (c *cluster) explain(err error, ifForbidden string) error {
	host := "the cluster"
	if config, err := c.config(); err == nil {
		host += " at " + config.Host
	}
	switch {
	case meta.IsNoMatchError(err):
		return fmt.Errorf("%s lacks Berth's kinds, so Berth is not installed there; check --context", host)
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%w; %s", err, ifForbidden)
	}
	return fmt.Errorf("cannot read %s: %w", host, err)
}
