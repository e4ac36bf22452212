// Command berth-speaker runs on every node. It agrees with its peers who holds
// each address, and answers ARP and NDP for those that it holds.
package main

import (
	"context"
	"errors"
	"flag"
	"io/fs"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/berth-lb/berth/internal/base/version"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/mount"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker"
	"github.com/berth-lb/berth/internal/speaker/host"
)

func main() {
	node := flag.String("node", os.Getenv("NODE_NAME"), "this node's name")
	feedDir := flag.String("feed-dir", mount.SourceDir, "folder with the feed's address, ca.crt and token")
	stateDir := flag.String("state-dir", mount.StateDir, "folder, on tmpfs, for the last state from the feed")
	probe := flag.Bool("probe", false, "exit with 0 if the running speaker has settled; it is a file, not a port, since two speakers share a node during an upgrade")
	flag.Parse()

	settledFile := filepath.Join(*stateDir, "settled")
	if *probe {
		if _, err := os.Stat(settledFile); err != nil {
			os.Exit(1)
		}
		return
	}
	logger := slog.New(slog.NewJSONHandler(os.Stderr, nil))
	if err := run(logger, *node, *feedDir, *stateDir, settledFile); err != nil {
		logger.Error("the speaker stopped", "error", err)
		os.Exit(1)
	}
}

func run(logger *slog.Logger, node, feedDir, stateDir, settledFile string) error {
	if node == "" {
		return errors.New("the node has no name; set --node or NODE_NAME")
	}
	if err := os.Remove(settledFile); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	logger.Info("starting", "version", version.Release, "node", node)

	var receiver *feed.Receiver
	local := speaker.New(speaker.Options{
		Node: node, Logger: logger,
		OnReport: func(report speakerapi.Report) { receiver.ReportSpeaker(report) },
		OnKeys:   func(cluster speakerapi.Cluster) { receiver.ReportHeartbeatKeys(cluster) },
	})
	receiver = feed.NewReceiver(feed.ReceiverOptions{
		Logger:    logger,
		Source:    feed.SourceIn(feedDir),
		StateFile: filepath.Join(stateDir, "config.json"),
		Apply: func(edition *feed.Edition) error {
			config, err := feed.DecodeConfig(edition)
			if err == nil {
				local.Apply(config)
			}
			return err
		},
	})

	// The feed outlives the signal, to carry the report of the handover.
	var background sync.WaitGroup
	defer background.Wait()
	running, stopBackground := context.WithCancel(context.Background())
	defer stopBackground()
	background.Go(func() { receiver.Run(running) })
	background.Go(func() { host.Watch(running, receiver.ReportHost) })
	background.Go(func() {
		select {
		case <-running.Done():
		case <-local.Settled():
			if err := os.WriteFile(settledFile, nil, 0o600); err != nil {
				logger.Error("cannot tell the kubelet that the speaker has settled", "error", err)
			}
		}
	})
	ctx, stop := signal.NotifyContext(running, syscall.SIGTERM, os.Interrupt)
	defer stop()
	return local.Run(ctx)
}
