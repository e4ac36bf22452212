// Package pod runs a proxy as a pod: fed by the operator, watched
// by the kubelet and the speaker, and stopped without failing a request.
package pod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/admin"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/handshake"
	"github.com/berth-lb/berth/internal/routing"
)

// Options are berth-proxy's flags and environment.
type Options struct {
	Logger       *slog.Logger
	FeedDir      string
	StateDir     string
	DrainTimeout time.Duration
	// MemoryLimit is the container's, in bytes, or zero.
	MemoryLimit int64
	// Addresses and AdminAddresses are where to listen; none means everywhere.
	Addresses, AdminAddresses []netip.Addr
	// AdminPort defaults to routing.AdminPort.
	AdminPort uint16
	// Provider is builtin, nginx or traefik. EngineSettings are JSON, for the last two.
	Provider, EngineSettings string
	// HostPorts, on the host network, are the ports that the pod declares, such as 80/TCP. No other is opened.
	HostPorts []string
	// PodIPs are for the operator, which hears of them from the kubelet only later.
	PodIPs []netip.Addr
}

// Run serves until the context ends, and then drains.
func Run(ctx context.Context, options Options) error {
	adminSockets, err := (&binding{addresses: options.AdminAddresses}).listen(routing.Listener{Port: cmp.Or(options.AdminPort, routing.AdminPort)})
	if err != nil {
		return fmt.Errorf("open the admin port: %w", err)
	}
	front := entrance{binding: binding{addresses: options.Addresses}}
	engine, err := newServer(options, &front)
	if err != nil {
		return err
	}
	endpoints := newEndpointIndex()
	monitor := newReachMonitor(endpoints, handshake.Try)
	var decoder feed.TableDecoder
	var receiver *feed.Receiver
	receiver = feed.NewReceiver(feed.ReceiverOptions{
		Logger:     options.Logger,
		Source:     feed.SourceIn(options.FeedDir),
		StateFile:  filepath.Join(options.StateDir, "table.json"),
		SpareBytes: options.MemoryLimit / 10,
		Apply: func(edition *feed.Edition) error {
			delta, err := decoder.Decode(edition)
			if err != nil {
				return err
			}
			if len(options.HostPorts) > 0 {
				delta.Listeners = slices.DeleteFunc(delta.Listeners, func(spec routing.Listener) bool { return !slices.Contains(options.HostPorts, portName(spec)) })
			}
			endpoints.update(delta)
			before := front.taken
			front.taken = nil
			err = engine.Update(delta)
			if !slices.Equal(front.taken, before) {
				receiver.ReportTakenPorts(front.taken)
			}
			return err
		},
	})
	receiver.ReportPodIPs(options.PodIPs)

	var background sync.WaitGroup
	defer background.Wait()
	handler := requireToken(receiver.AdminPolicy, newReacher(endpoints).around(admin.WithReach(engine.AdminHandler(), monitor.current)))
	adminServer := &http.Server{Handler: handler, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: time.Minute}
	defer adminServer.Close()
	for _, socket := range adminSockets {
		background.Go(func() {
			if err := adminServer.Serve(socket); !errors.Is(err, http.ErrServerClosed) {
				options.Logger.Error("the admin port stopped", "error", err)
			}
		})
	}
	fed, stopFeed := context.WithCancel(context.WithoutCancel(ctx))
	background.Go(func() { receiver.Run(fed) })
	background.Go(func() { monitor.run(fed) })

	<-ctx.Done()
	if len(options.HostPorts) > 0 {
		vacate(context.WithoutCancel(ctx), engine, &front, stopFeed, options)
	} else {
		stop(context.WithoutCancel(ctx), engine, &front, stopFeed, options)
	}
	return nil
}
