package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/berth-lb/berth/internal/inspect/dashboard"
	"github.com/berth-lb/berth/internal/inspect/doctor"
)

const dashboardAddress = "127.0.0.1:0"

func dashboardCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "dashboard",
		Short: "Serve a read-only page of pools, load balancers and findings",
		Long: `Serve a page on this machine that draws each load balancer from address to pod,
with each route's traffic and the findings of 'berth doctor', until Ctrl-C. The
cluster is watched only while the page is in view, and for a minute after.
If you have rights to only one namespace, name it with -n. The page then shows
that namespace's routes, on whichever load balancer serves them.`,
		Example: `  berth dashboard
  berth dashboard -n shop
  berth dashboard --listen 127.0.0.1:8800`,
		Args: cobra.NoArgs,
	}
	c := addClusterFlags(command)
	listen := command.Flags().String("listen", dashboardAddress, "loopback `ADDRESS:PORT` to serve on; port 0 takes a free one")
	command.RunE = func(command *cobra.Command, _ []string) error {
		address, err := dashboard.ParseAddress(*listen)
		if err != nil {
			return fmt.Errorf("--listen %w", err)
		}
		config, err := c.config()
		if err != nil {
			return failure{err}
		}
		ctx, release := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
		defer release()
		namespace := c.namespace()
		c.kubeconfig = boundedKubeconfig{c.kubeconfig, ctx}
		watching := &watchingReader{}
		c.readSnapshot = watching.read
		defer watching.stop()
		link, stop, err := dashboard.Start(address, dashboard.Source{
			Name: "the cluster at " + config.Host,
			Read: func(ctx context.Context) (dashboard.State, error) {
				view, _, err := readOverview(ctx, c, namespace)
				if err != nil {
					// Watches are slow to catch up after an outage, so the page would show old data as current.
					// Stopping them makes the next read list the objects again.
					watching.stop()
				}
				return dashboard.State{Name: config.Host, Overview: view}, err
			},
			Examine: c.examineRepeatedly,
		})
		if err != nil {
			return failure{err}
		}
		defer stop()
		fmt.Fprintln(command.OutOrStdout(), "dashboard:", link)
		<-ctx.Done()
		return nil
	}
	return command
}

// examineRepeatedly is like examine, for a caller that runs the doctor again and again. It first asks whether the user
// may list nodes, so that a team's open page does not fill the audit log with refused reads of the whole cluster.
func (c *cluster) examineRepeatedly(ctx context.Context) (doctor.Report, error) {
	options := doctor.Options{BerthNamespace: c.berthNamespace}
	api, err := c.client(0)
	if err != nil {
		return doctor.Report{}, err
	}
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "list", Resource: "nodes"},
	}}
	if err := api.Create(ctx, review); err != nil || review.Status.Allowed {
		return c.examine(ctx, options)
	}
	return c.examineNamespace(ctx, options)
}

// addDashboardFlag adds --dashboard, which serveFiles reads. Call it after the command's Args is set.
func addDashboardFlag(command *cobra.Command) {
	listen := command.Flags().String("dashboard", "",
		"also serve the dashboard, on a free port; to choose a loopback address, write --dashboard=`ADDRESS:PORT`")
	command.Flags().Lookup("dashboard").NoOptDefVal = dashboardAddress
	checkArgs := command.Args
	command.Args = func(command *cobra.Command, args []string) error {
		// The flag's value is optional, so "--dashboard ADDRESS" without "=" arrives here as an argument.
		if len(args) == 1 && *listen != "" && strings.Contains(args[0], ":") {
			return fmt.Errorf("unexpected argument %q; write --dashboard=%s", args[0], args[0])
		}
		return checkArgs(command, args)
	}
}
