// Package pod runs a proxy as a pod. It gets the route table from the operator, answers the kubelet and the speaker,
// and stops without failing a request. The command berth-proxy calls it.
//
// Start in run.go. server.go chooses the provider, stop.go and drain.go shut the proxy down, and reach.go and
// reachmonitor.go check whether endpoints can be reached.
//
// Terms:
//   - The liveness stream is the response to /pulse on the admin port. The node's speaker reads it, and gives up the
//     address when the stream ends.
//   - To retire is to close each client connection after its next response, while still accepting new clients.
//   - To pause is to leave new clients' SYN packets unanswered, so that the clients retry and are not refused.
//   - Reach is whether this pod can connect to the endpoints of its route table.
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
	"github.com/berth-lb/berth/internal/dataplane/evidence"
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
	// MemoryLimit is the container's memory limit in bytes, or zero for none.
	MemoryLimit int64
	// Addresses and AdminAddresses are where to listen; none means everywhere.
	Addresses, AdminAddresses []netip.Addr
	// AdminPort defaults to routing.AdminPort.
	AdminPort uint16
	// Provider is builtin, nginx or traefik. EngineSettings holds the settings of nginx or Traefik, as JSON.
	Provider, EngineSettings string
	// HostPorts lists the ports that a pod on the host network declares, such as 80/TCP. If set, no other listener is
	// opened.
	HostPorts []string
	// PodIPs are reported to the operator, which would learn them from the kubelet only later.
	PodIPs []netip.Addr
}

// Run serves until the context ends, and then drains.
func Run(ctx context.Context, options Options) error {
	adminBinder := &binder{addresses: options.AdminAddresses}
	adminSockets, err := adminBinder.listen(routing.Listener{Port: cmp.Or(options.AdminPort, routing.AdminPort)})
	if err != nil {
		return fmt.Errorf("open the admin port: %w", err)
	}
	listeners := listenerSet{binder: binder{addresses: options.Addresses}}
	proxy, err := newServer(options, &listeners)
	if err != nil {
		return err
	}
	endpoints := newEndpointIndex()
	monitor := newReachMonitor(endpoints, handshake.Try)
	var decoder feed.TableDecoder
	var receiver *feed.Receiver
	receiver = feed.NewReceiver(feed.ReceiverOptions{
		Logger:            options.Logger,
		Source:            feed.SourceFromDir(options.FeedDir),
		StateFile:         filepath.Join(options.StateDir, "table.json"),
		MaxStateCopyBytes: options.MemoryLimit / 10,
		Apply: func(edition *feed.Edition) error {
			delta, err := decoder.Decode(edition)
			if err != nil {
				return err
			}
			if len(options.HostPorts) > 0 {
				delta.Listeners = slices.DeleteFunc(delta.Listeners, func(spec routing.Listener) bool {
					return !slices.Contains(options.HostPorts, portName(spec))
				})
			}
			endpoints.update(delta)
			// The update opens the listeners, and so records afresh which ports another program has taken.
			before := listeners.taken
			listeners.taken = nil
			err = proxy.Update(delta)
			if !slices.Equal(listeners.taken, before) {
				receiver.ReportTakenPorts(listeners.taken)
			}
			return err
		},
	})
	receiver.ReportPodIPs(options.PodIPs)

	var background sync.WaitGroup
	defer background.Wait()
	handler := admin.WithReach(proxy.AdminHandler(), monitor.current)
	handler = requireToken(receiver.AdminPolicy, newReachHandler(endpoints).wrap(handler))
	adminServer := &http.Server{Handler: handler, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: time.Minute}
	defer adminServer.Close()
	for _, socket := range adminSockets {
		background.Go(func() {
			if err := adminServer.Serve(socket); !errors.Is(err, http.ErrServerClosed) {
				options.Logger.Error("the admin port stopped", "error", err)
			}
		})
	}
	// The feed outlives ctx, so that the proxy keeps getting route changes while it drains.
	feedCtx, stopFeed := context.WithCancel(context.WithoutCancel(ctx))
	background.Go(func() { receiver.Run(feedCtx) })
	background.Go(func() { monitor.run(feedCtx) })
	background.Go(func() {
		evidence.Run(feedCtx, evidence.Options{
			Traffic: proxy.Traffic, Endpoints: endpoints.tcp, Try: handshake.Try, Send: receiver.ReportTraffic,
		})
	})

	<-ctx.Done()
	if len(options.HostPorts) > 0 {
		stopOnHostNetwork(context.WithoutCancel(ctx), proxy, &listeners, stopFeed, options)
	} else {
		stop(context.WithoutCancel(ctx), proxy, &listeners, stopFeed, options)
	}
	return nil
}
