package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-lb/berth/internal/cli/rotation"
	"github.com/berth-lb/berth/internal/cluster/probe"
)

func rotateKeysCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "rotate-keys",
		Short: "Replace the heartbeat key, the feed's key and the metrics token",
		Long: `Replace a cluster's keys while it serves. No request fails, no pod restarts and no
address moves.

There are three stages: trust the new keys, use them, and drop the old ones. Each
begins only when every operator, speaker and proxy has finished the stage before, so
a node that is down or cut off delays the rotation. The command names such a node.

It is safe to interrupt. Run it again to continue.`,
		Example: `  berth rotate-keys
  berth rotate-keys --without-node node3`,
		Args: cobra.NoArgs,
	}
	c := addClusterFlags(command)
	flags := command.Flags()
	hideFlags(command, "namespace")
	var run rotation.Rotation
	flags.StringSliceVar(&run.WithoutNodes, "without-node", nil,
		"do not wait for the node `NAME`, which you have powered off; may be repeated")
	flags.DurationVar(&run.ScraperGrace, "scraper-grace", 3*time.Minute,
		"accept the old metrics token for `DURATION` after publishing the new one")
	timeout := flags.Duration("timeout", 5*time.Minute, "give up after `DURATION`, not counting --scraper-grace")
	command.RunE = func(command *cobra.Command, _ []string) error {
		switch {
		case command.Flag("namespace").Changed:
			return errors.New("--namespace does not apply, because the keys are in Berth's namespace; use --berth-namespace")
		case *timeout <= 0:
			return fmt.Errorf("--timeout %s is not positive; write a duration such as 5m", *timeout)
		case run.ScraperGrace < 0:
			return fmt.Errorf("--scraper-grace %s is negative; write 0s to drop the old token at once", run.ScraperGrace)
		}
		return asFailure(rotateKeys(command, c, &run, *timeout+run.ScraperGrace))
	}
	return command
}

// rotateKeys connects the rotation to the cluster and to the command's output, and runs it.
func rotateKeys(command *cobra.Command, c *cluster, run *rotation.Rotation, timeout time.Duration) error {
	config, err := c.config()
	if err != nil {
		return err
	}
	prober, err := probe.New(config)
	if err != nil {
		return err
	}
	run.API, err = newClient(config)
	if err != nil {
		return err
	}
	progressLine := newProgress(command)
	defer progressLine.done()
	run.Ask = prober.Get
	run.Namespace = c.berthNamespace
	run.Progress = progressLine.show
	run.Report = func(line string) {
		progressLine.done()
		fmt.Fprintln(command.OutOrStdout(), printable(line))
	}
	// An interrupt ends the run as a timeout does, so the error still names the stage that was reached.
	ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = run.Run(ctx)
	if err == nil {
		return nil
	}
	// printable would replace the line breaks too, so it gets one line at a time.
	var lines []string
	for line := range strings.SplitSeq(err.Error(), "\n") {
		lines = append(lines, printable(line))
	}
	return errors.New(strings.Join(lines, "\n"))
}
