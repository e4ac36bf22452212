package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/berth-lb/berth/internal/inspect/dashboard"
	"github.com/berth-lb/berth/internal/inspect/doctor"
)

const dashboardAddress = "127.0.0.1:0"

func dashboardCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "dashboard",
		Short: "Serve a read-only page of pools, load balancers and findings",
		Long: `Serve a page on this machine that draws each load balancer from address to pod,
with the findings of 'berth doctor', until Ctrl-C. The cluster is watched only
while the page is in view, and for a minute after.
If you have rights to only one namespace, name it with -n.`,
		Example: `  berth dashboard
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
		watching := &watchingReader{}
		c.readSnapshot = watching.read
		defer watching.stop()
		link, stop, err := dashboard.Start(address, dashboard.Source{
			Read: func(ctx context.Context) (dashboard.State, error) {
				view, _, err := readOverview(ctx, c, namespace)
				if err != nil {
					// Watches are slow to catch up after an outage, so the page would show old data as current.
					// Stopping them makes the next read list the objects again.
					watching.stop()
				}
				return dashboard.State{Name: config.Host, Overview: view}, err
			},
			Examine: func(ctx context.Context) (doctor.Report, error) {
				return c.examine(ctx, doctor.Options{BerthNamespace: c.berthNamespace})
			},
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
