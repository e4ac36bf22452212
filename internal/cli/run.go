package cli

import (
	"context"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/berth-lb/berth/internal/standalone"
)

func runCommand() *cobra.Command {
	var options standalone.Options
	var startDashboard dashboardStarter
	command := &cobra.Command{
		Use:   "run -f PATH",
		Short: "Serve claims from files, with no cluster",
		Long: `Serve the claims, Ingresses, Gateways and routes in files, with their Services,
EndpointSlices and Secrets, and follow edits. A broken file is reported while its
last good version keeps serving.

A claim that names a loopback address needs no pool and no root. Any other
address comes from an AddressPool and is announced on the LAN, which takes Linux
and root.

With --peer, several hosts serve the same files and elect a holder for each
address. Each claim must then name its addresses.`,
		Example: `  berth run -f examples/standalone
  sudo berth run -f /etc/berth --state-dir /var/lib/berth
  sudo berth run -f /etc/berth --peer 192.0.2.11,192.0.2.12 --key-file /etc/berth/key`,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := options.Group.Validate(); err != nil {
				return err
			}
			show, stop, err := startDashboard()
			if err != nil {
				return err
			}
			defer stop()
			return serveUntilSignal(command, func(ctx context.Context, logger *slog.Logger) error {
				printer := standalone.NewPrinter(command.OutOrStdout())
				options.Logger, options.OnStatus = logger, func(status standalone.Status) {
					show(status)
					printer.Print(status)
				}
				return standalone.Run(ctx, options)
			})
		},
	}
	addFilesFlag(command, &options.Paths, "`PATH` of a manifest or a folder of them; may be repeated")
	command.Flags().StringVar(&options.StateDir, "state-dir", "", "keep addresses and the CA across restarts in `DIR` (default: keep nothing)")
	addHostFlags(command, &options)
	startDashboard = addDashboardFlag(command)
	return command
}
