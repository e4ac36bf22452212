package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/berth-lb/berth/internal/inspect/dashboard"
	"github.com/berth-lb/berth/internal/standalone"
)

func runCommand() *cobra.Command {
	var options standalone.Options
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
			if err := cmp.Or(options.Group.Validate(), options.Metrics.Validate()); err != nil {
				return err
			}
			return serveFiles(command, func(ctx context.Context, logger *slog.Logger, show func(standalone.Status)) error {
				printer := standalone.NewPrinter(command.OutOrStdout())
				options.Logger = logger
				options.OnStatus = func(status standalone.Status) {
					show(status)
					printer.Print(status)
				}
				return standalone.Run(ctx, options)
			})
		},
	}
	addFilesFlag(command, &options.Paths, "`PATH` of a manifest or a folder of them; may be repeated")
	command.Flags().StringVar(&options.StateDir, "state-dir", "",
		"keep addresses and the CA across restarts in `DIR` (default: keep nothing)")
	addHostFlags(command, &options)
	addDashboardFlag(command)
	return command
}

// addHostFlags adds the flags for sharing addresses with peer hosts and ports with local backends, and for serving
// metrics. `berth run` and `berth generate` both take them.
func addHostFlags(command *cobra.Command, options *standalone.Options) {
	addPeers := func(value string) error {
		for text := range strings.SplitSeq(value, ",") {
			address, err := netip.ParseAddr(strings.TrimSpace(text))
			if err != nil {
				return errors.New("not an IP address; write one such as 192.0.2.11, with no port (a name would make the election depend on DNS)")
			}
			options.Group.Peers = append(options.Group.Peers, address)
		}
		return nil
	}
	flags := command.Flags()
	flags.Func("peer",
		"IP `ADDRESS` of each host that serves these files, this one included; repeat it, or separate with commas",
		addPeers)
	flags.StringVar(&options.Group.KeyFile, "key-file", "", "`FILE` with the key that the peers share, of at least 32 bytes")
	flags.Uint16Var(&options.Group.Port, "heartbeat-port", standalone.DefaultHeartbeatPort,
		"UDP `PORT` on which the peers exchange heartbeats")
	flags.BoolVar(&options.SharePorts, "share-ports", false, "let a TCP listener have the same port as a backend on this host")
	setMetricsAddress := func(value string) error {
		address, err := netip.ParseAddrPort(value)
		if err != nil || address.Port() == 0 || address.Addr().Zone() != "" {
			return errors.New("not an IP address and a port; write one such as 127.0.0.1:9254, or 0.0.0.0:9254 for every address")
		}
		options.Metrics.Address = address
		return nil
	}
	flags.Func("metrics", "serve /metrics for Prometheus on `ADDRESS`, such as 127.0.0.1:9254 (default: off)", setMetricsAddress)
	flags.StringVar(&options.Metrics.TokenFile, "metrics-token-file", "", "require the bearer token in `FILE` for /metrics")
}

// serveFiles runs a server for `berth run` and `berth demo`, with the dashboard if --dashboard is given. The function
// serve must pass each new status to its callback, which updates the dashboard. The first SIGINT or SIGTERM cancels the
// context of serve, and a second signal kills the process.
func serveFiles(command *cobra.Command, serve func(ctx context.Context, logger *slog.Logger, show func(standalone.Status)) error) error {
	show := func(standalone.Status) {}
	listen := command.Flag("dashboard").Value.String()
	if listen != "" {
		address, err := dashboard.ParseAddress(listen)
		if err != nil {
			return fmt.Errorf("--dashboard %w", err)
		}
		files := &dashboard.Files{}
		link, stopDashboard, err := dashboard.Start(address, files.Source())
		if err != nil {
			return failure{err}
		}
		defer stopDashboard()
		fmt.Fprintln(command.OutOrStdout(), "dashboard:", link)
		show = files.SetStatus
	}
	ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	noticePrinted := make(chan struct{})
	cancelNotice := context.AfterFunc(ctx, func() {
		defer close(noticePrinted)
		stop() // This restores the default handling of signals, so the next signal kills the process.
		fmt.Fprintln(command.ErrOrStderr(), "stopping: requests under way may finish; interrupt again to stop at once")
	})
	logger := slog.New(slog.NewTextHandler(command.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	err := serve(ctx, logger, show)
	if !cancelNotice() {
		<-noticePrinted
	}
	return asFailure(err)
}
