// Command berth-speaker runs on every node. It agrees with its peers on who holds each address, and answers ARP and NDP
// for the addresses that its node holds. This file connects package speaker to the operator's feed.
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
	probe := flag.Bool("probe", false, "run as a startup probe: exit with 0 if the running speaker has finished starting, or else with 1")
	flag.Parse()

	// The startup probe checks a file and not a port, because two speakers share a node's ports during an upgrade.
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

// run runs the speaker and its feed until SIGTERM. It creates settledFile once the speaker has finished starting.
func run(logger *slog.Logger, node, feedDir, stateDir, settledFile string) error {
	if node == "" {
		return errors.New("the speaker does not know its node's name; set --node or NODE_NAME")
	}
	// The folder survives a restart of the container, so the file may be left from an earlier run.
	if err := os.Remove(settledFile); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	logger.Info("starting", "version", version.Release, "node", node)

	var receiver *feed.Receiver
	local := speaker.New(speaker.Options{
		Node:     node,
		Logger:   logger,
		OnReport: func(report speakerapi.Report) { receiver.ReportSpeaker(report) },
		OnKeys:   func(cluster speakerapi.Cluster) { receiver.ReportHeartbeatKeys(cluster) },
	})
	receiver = feed.NewReceiver(feed.ReceiverOptions{
		Logger:    logger,
		Source:    feed.SourceFromDir(feedDir),
		StateFile: filepath.Join(stateDir, "config.json"),
		Apply: func(edition *feed.Edition) error {
			config, err := feed.DecodeConfig(edition)
			if err == nil {
				local.Apply(config)
			}
			return err
		},
	})

	// The feed goes on after the signal, so that the operator gets the report of the handover.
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
				logger.Error("cannot write the file that the startup probe checks, so the probe will fail", "error", err)
			}
		}
	})
	ctx, stop := signal.NotifyContext(running, syscall.SIGTERM, os.Interrupt)
	defer stop()
	return local.Run(ctx)
}
