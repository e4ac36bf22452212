// Command berth-proxy serves one load balancer's route table. It runs in each proxy pod. This file reads the flags, and
// package pod does the work.
package main

import (
	"context"
	"flag"
	"log/slog"
	"net/netip"
	"os"
	"os/signal"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/berth-lb/berth/internal/base/version"
	"github.com/berth-lb/berth/internal/dataplane/builtin"
	"github.com/berth-lb/berth/internal/dataplane/pod"
	"github.com/berth-lb/berth/internal/feed/mount"
)

func main() {
	options := pod.Options{Logger: slog.New(slog.NewJSONHandler(os.Stderr, nil))}
	flag.StringVar(&options.FeedDir, "feed-dir", mount.SourceDir, "folder with the feed's address, ca.crt and token")
	flag.StringVar(&options.StateDir, "state-dir", mount.StateDir, "folder, on tmpfs, for the last route table")
	flag.DurationVar(&options.DrainTimeout, "drain-timeout", time.Minute, "how long open connections may take to finish at a stop")
	flag.Int64Var(&options.MemoryLimit, "memory-limit", 0,
		"the container's memory limit in bytes; work that would not fit is refused (default 4 GiB)")
	flag.Func("addresses", "the addresses to listen on, separated by commas (default all)", addressesInto(&options.Addresses))
	flag.Func("admin-addresses", "the addresses for the admin port, separated by commas (default all)",
		addressesInto(&options.AdminAddresses))
	flag.Func("admin-port", "the port for probes and metrics (default 9254)", func(text string) error {
		port, err := strconv.ParseUint(text, 10, 16)
		options.AdminPort = uint16(port)
		return err
	})
	flag.Func("host-ports", "on the host network, the only ports to open, such as 80/TCP,53/UDP", func(text string) error {
		options.HostPorts = strings.Split(text, ",")
		return nil
	})
	flag.StringVar(&options.Provider, "provider", "builtin", "the engine: builtin, or nginx or traefik from PATH")
	flag.StringVar(&options.EngineSettings, "engine-settings", "{}", "the settings of nginx or Traefik, as JSON")
	install := flag.String("install", "", "copy this program into a folder, and exit")
	bindsLowPorts := flag.Bool("install-capability", false, "with -install, let the copy bind ports below 1024")
	flag.Parse()
	if *install != "" {
		if err := pod.Install(*install, *bindsLowPorts); err != nil {
			options.Logger.Error("cannot install the proxy", "error", err)
			os.Exit(1)
		}
		return
	}
	if ips := os.Getenv("POD_IPS"); ips != "" {
		if err := addressesInto(&options.PodIPs)(ips); err != nil {
			options.Logger.Warn("ignoring POD_IPS, which should be addresses separated by commas", "error", err)
		}
	}
	options.MemoryLimit = pod.MemoryLimit(options.MemoryLimit, os.Getenv("MEMORY_LIMIT"))
	if options.MemoryLimit > 0 {
		debug.SetMemoryLimit(builtin.RuntimeLimit(options.MemoryLimit))
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(builtin.SmallHeapGCPercent)
	}

	// A container is stopped with the signal that its image names, and the official nginx image names SIGQUIT.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGQUIT, os.Interrupt)
	options.Logger.Info("starting", "version", version.Release)
	err := pod.Run(ctx, options)
	stop()
	if err != nil {
		options.Logger.Error("the proxy stopped", "error", err)
		os.Exit(1)
	}
}

// addressesInto returns a flag parser that appends a comma-separated list of IP addresses to a slice.
func addressesInto(addresses *[]netip.Addr) func(string) error {
	return func(list string) error {
		for text := range strings.SplitSeq(list, ",") {
			address, err := netip.ParseAddr(text)
			if err != nil {
				return err
			}
			*addresses = append(*addresses, address)
		}
		return nil
	}
}
