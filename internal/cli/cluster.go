package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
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
	"github.com/berth-lb/berth/internal/inspect/team"
)

// cluster is the cluster that a command's kubeconfig flags select.
type cluster struct {
	kubeconfig clientcmd.ClientConfig
	overrides  *clientcmd.ConfigOverrides
	// berthNamespace is where Berth is installed.
	berthNamespace string
	// readSnapshot reads all objects that the operator would read. Its last argument is Berth's namespace. It is
	// cache.Read unless a command replaces it.
	readSnapshot func(context.Context, client.WithWatch, string) (*snapshot.Snapshot, error)

	// mu protects team, which is the last result of teamClient.
	mu   sync.Mutex
	team *team.Client
}

// addClusterFlags gives a command kubectl's flags, and returns the cluster that they will select.
func addClusterFlags(command *cobra.Command) *cluster {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	overrides := &clientcmd.ConfigOverrides{}
	c := &cluster{
		kubeconfig:   clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides),
		overrides:    overrides,
		readSnapshot: cache.Read,
	}
	flags := command.Flags()
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	clientcmd.BindOverrideFlags(overrides, flags, names)
	// These flags work as in kubectl. They are hidden so that the help shows mostly the command's own flags.
	for _, rare := range []string{
		"as", "as-group", "as-uid", "certificate-authority", "client-certificate", "client-key", "cluster", "disable-compression",
		"insecure-skip-tls-verify", "password", "proxy-url", "request-timeout", "server", "tls-server-name", "token", "user", "username",
	} {
		_ = flags.MarkHidden(rare) // Fails only for a flag that does not exist.
	}
	flags.Lookup("context").Usage = "`NAME` of the kubeconfig context"
	flags.Lookup("namespace").Usage = "`NAME` of the namespace; default: the context's"
	flags.StringVar(&rules.ExplicitPath, "kubeconfig", "", "`PATH` of the kubeconfig file; kubectl's other flags work too")
	flags.StringVar(&c.berthNamespace, "berth-namespace", "berth-system", "`NAME` of the namespace that Berth is installed in")
	return c
}

var errNoCluster = errors.New("no cluster is configured; set KUBECONFIG or pass --kubeconfig")

func (c *cluster) config() (*rest.Config, error) { return restConfig(c.kubeconfig) }

// restConfig loads the client configuration. It turns off client-side rate limits, warnings and the client's log.
func restConfig(kubeconfig clientcmd.ClientConfig) (*rest.Config, error) {
	controllerlog.SetLogger(logr.Discard())
	config, err := kubeconfig.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errNoCluster
	}
	if err == nil {
		config.QPS = -1
		config.WarningHandler = rest.NoWarnings{}
	}
	return config, err
}

// client returns a client whose calls time out after callTimeout, or never if that is 0. --request-timeout
// overrides callTimeout. The timeout also covers API discovery, which takes no context.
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

// namespace returns the value of --namespace, or else the context's namespace, or else "default".
func (c *cluster) namespace() string {
	if namespace, _, err := c.kubeconfig.Namespace(); err == nil && namespace != "" {
		return namespace
	}
	return "default"
}

// claimKey parses NAME or NAMESPACE/NAME. A plain NAME is in the command's namespace.
func (c *cluster) claimKey(text string) types.NamespacedName {
	if namespace, name, qualified := strings.Cut(text, "/"); qualified {
		return types.NamespacedName{Namespace: namespace, Name: name}
	}
	return types.NamespacedName{Namespace: c.namespace(), Name: text}
}

// ownerKey parses the name of a claim, or of a Gateway if the text starts with "gateway/". To name a claim in a
// namespace called gateway, the user must pass -n.
func (c *cluster) ownerKey(text string) (key types.NamespacedName, isGateway bool) {
	name, isGateway := strings.CutPrefix(text, "gateway/")
	return c.claimKey(name), isGateway
}

// resolve reads the objects that the operator reads, and computes the same plan and route tables as the operator.
func (c *cluster) resolve(ctx context.Context) (resolved, error) {
	api, err := c.client(0)
	if err != nil {
		return resolved{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	objects, err := c.readSnapshot(ctx, api, c.berthNamespace)
	if err != nil {
		return resolved{}, c.withRemedy(err, "this command reads the whole cluster, so run it as an admin")
	}
	return resolved{objects, resolve.Cluster(objects, c.berthNamespace, nil, time.Now())}, nil
}

// completeClaims is the shell completion for a command whose one argument is a claim. It offers the namespace's
// claims.
func (c *cluster) completeClaims(command *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	var names []string
	var claims berthv1.LoadBalancerClaimList
	ctx, cancel := context.WithTimeout(command.Context(), 3*time.Second)
	defer cancel()
	api, err := c.client(0)
	if len(args) == 0 && err == nil && api.List(ctx, &claims, client.InNamespace(c.namespace())) == nil {
		for _, claim := range claims.Items {
			names = append(names, claim.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// withRemedy rewords the error of a failed read for the user; see explainFailure.
func (c *cluster) withRemedy(err error, forbiddenRemedy string) error {
	return c.explainFailure("read", err, forbiddenRemedy)
}

// explainFailure rewords an error from the API server for the user. action is a verb, such as "read" in "cannot read the
// cluster". forbiddenRemedy is added only to a Forbidden error.
func (c *cluster) explainFailure(action string, err error, forbiddenRemedy string) error {
	host := "the cluster"
	if config, err := c.config(); err == nil {
		host += " at " + config.Host
	}
	switch {
	case meta.IsNoMatchError(err):
		return fmt.Errorf("%s does not have Berth's CRDs, so Berth is not installed there; check --context", host)
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%w; %s", err, forbiddenRemedy)
	}
	return fmt.Errorf("cannot %s %s: %w", action, host, err)
}
