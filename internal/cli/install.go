package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/cli/install"
)

func installCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "install",
		Short: "Install or upgrade Berth in a cluster",
		Long: `Install applies the manifests that are built into this program, and adds a first pool.

It waits for an API server that is not up yet, and is safe to repeat and to run from several
hosts at once, so it suits a boot script. It never downgrades, never changes a pool, and
refuses to take over a Helm release.`,
		Example: `  berth install --registry registry.example.com/platform --pool 192.0.2.100-192.0.2.199
  berth install --dry-run > berth.yaml`,
		Args: cobra.NoArgs,
	}
	var options install.Options
	run := addInstallFlags(command)
	flags := command.Flags()
	flags.StringVar(&options.Registry, "registry", "", "`PREFIX` of the images; default: the installed one, else localhost")
	flags.StringSliceVar(&options.Pool, "pool", nil, "`RANGE`, CIDR or address for the first pool; may be repeated")
	flags.BoolVar(&options.Wait, "wait", true, "wait until the operator and the speakers run")
	flags.BoolVar(&options.ForceConflicts, "force-conflicts", false,
		"overwrite edits to the installed objects; a change of version or registry always overwrites them")
	dryRun := flags.Bool("dry-run", false, "print the manifests, and contact no cluster")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if err := cmp.Or(run.check(), options.Check()); err != nil {
			return err
		}
		if !*dryRun {
			run.awaitsKubeconfig = true
			return run.runSession(command, func(ctx context.Context, session *install.Session) error { return session.Install(ctx, options) })
		}
		manifests, err := install.Manifests(options)
		if err == nil {
			_, err = fmt.Fprint(command.OutOrStdout(), manifests)
		}
		return asFailure(err)
	}
	return command
}

// installRun holds the flags that `berth install` and `berth uninstall` share.
type installRun struct {
	*cluster
	timeout time.Duration
	// awaitsKubeconfig makes a missing kubeconfig a reason to wait, and not an error.
	awaitsKubeconfig bool
}

func addInstallFlags(command *cobra.Command) *installRun {
	run := &installRun{cluster: addClusterFlags(command)}
	command.Flags().DurationVar(&run.timeout, "timeout", 10*time.Minute, "give up after `DURATION`")
	hideFlags(command, "namespace", "berth-namespace") // The manifests fix the namespace.
	return run
}

func (r *installRun) check() error {
	if r.timeout <= 0 {
		return fmt.Errorf("--timeout %s is not positive; write a duration such as 10m", r.timeout)
	}
	return nil
}

// runSession makes a session that prints to the command's output, and passes it to the given function. The function's
// context ends after --timeout.
func (r *installRun) runSession(command *cobra.Command, work func(context.Context, *install.Session) error) error {
	for _, name := range []string{"namespace", "berth-namespace"} {
		if flag := command.Flag(name); flag.Changed && flag.Value.String() != install.Namespace {
			return fmt.Errorf("--%s %s: this command supports only namespace %s; for others, use the Helm chart",
				name, flag.Value, install.Namespace)
		}
	}
	ctx, cancel := context.WithTimeout(command.Context(), r.timeout)
	defer cancel()
	progressLine := newProgress(command)
	defer progressLine.done()
	report := func(line string) {
		progressLine.done()
		fmt.Fprintln(command.OutOrStdout(), printable(line))
	}
	err := work(ctx, &install.Session{Connect: r.connect, Progress: progressLine.show, Report: report})
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		err = fmt.Errorf("%w; run this as a cluster admin", err)
	}
	if err != nil {
		return failure{errors.New(printable(err.Error()))}
	}
	return nil
}

// connect returns a new client. It reads the kubeconfig file again, because cluster.config caches its first read
// and the file may have appeared or changed since.
func (r *installRun) connect() (client.Client, error) {
	fresh := r.kubeconfig
	if rules, is := r.kubeconfig.ConfigAccess().(*clientcmd.ClientConfigLoadingRules); is {
		fresh = clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, r.overrides)
	}
	config, err := restConfig(fresh)
	switch {
	case r.awaitsKubeconfig && errors.Is(err, errNoCluster):
		return nil, install.Pending("a kubeconfig, at KUBECONFIG or --kubeconfig")
	case r.awaitsKubeconfig && errors.Is(err, fs.ErrNotExist):
		return nil, install.Pending("a kubeconfig: " + err.Error())
	case err != nil:
		return nil, err
	}
	config.Timeout = cmp.Or(config.Timeout, min(r.timeout, 30*time.Second))
	return newClient(config)
}

func uninstallCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove Berth and every load balancer from a cluster",
		Long: `Uninstall lists the load balancers, and without --force changes nothing.

With --force it deletes every claim, waits while the operator cleans up at remote providers,
and removes everything else that belongs to Berth, including the CA. Services and Ingresses stay, with no address.
It is safe to repeat.`,
		Example: `  berth uninstall
  berth uninstall --force`,
		Args: cobra.NoArgs,
	}
	run := addInstallFlags(command)
	force := command.Flags().Bool("force", false, "remove Berth, even though clients lose service")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if err := run.check(); err != nil {
			return err
		}
		return run.runSession(command, func(ctx context.Context, session *install.Session) error { return session.Uninstall(ctx, *force) })
	}
	return command
}
