package cli

import (
	"context"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/berth-lb/berth/internal/standalone"
	"github.com/berth-lb/berth/internal/standalone/demo"
)

func demoCommand() *cobra.Command {
	var options demo.Options
	command := &cobra.Command{
		Use:   "demo",
		Short: "See two teams get a load balancer each, with no cluster and no root",
		Long: `Start two echo backends, write manifests in which two teams each claim a load
balancer for the same host name, serve them as 'berth run' does, and send a
request to each. It then keeps serving, and follows your edits, until Ctrl-C.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return serveFiles(command, func(ctx context.Context, logger *slog.Logger, show func(standalone.Status)) error {
				options.Logger = logger
				options.Out = command.OutOrStdout()
				options.OnStatus = show
				return demo.Run(ctx, options)
			})
		},
	}
	command.Flags().BoolVar(&options.Once, "once", false, "exit after the demo's own requests")
	command.Flags().StringVar(&options.Dir, "dir", "",
		"keep the manifests in `DIR`; files that are there are used as they are (default: a temporary folder)")
	addDashboardFlag(command)
	return command
}
