package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/berth-lb/berth/internal/cli/install"
)

func uninstallCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove Berth and every load balancer from a cluster",
		Long: `Uninstall lists the load balancers, and without --force changes nothing.

With --force it deletes every claim, waits while the operator cleans up at remote providers,
and removes all else of Berth's, the CA included. Services and Ingresses stay, with no address.
It is safe to repeat.`,
		Example: `  berth uninstall
  berth uninstall --force`,
		Args: cobra.NoArgs,
	}
	run := addInstallFlags(command)
	force := command.Flags().Bool("force", false, "go ahead, though clients lose service")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if err := run.check(); err != nil {
			return err
		}
		return run.do(command, func(ctx context.Context, session *install.Session) error { return session.Uninstall(ctx, *force) })
	}
	return command
}
