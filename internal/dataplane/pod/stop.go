package pod

import (
	"context"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/synfilter"
)

// This file shuts a proxy down. The node keeps the address for as long as the proxy sends its liveness stream to the
// speaker, so the proxy drains first and ends the stream last. drain.go decides the steps of the drain.

const (
	// When no connection has come for quietPeriod, a replacement has taken this proxy's place in the Service. If
	// connections still come after maxLinger, there is no replacement, and the address has to move to another node.
	quietPeriod = 3 * time.Second
	maxLinger   = 15 * time.Second
	// drainPoll is how often a drain checks the active requests.
	drainPoll = 100 * time.Millisecond
	// firstRequestWait is the time for connections that were just accepted to send their request.
	firstRequestWait = 100 * time.Millisecond
	// retransmitWait is the time for a client to resend packets that were dropped before its connection was accepted.
	retransmitWait = 400 * time.Millisecond
	// handoverWait is the time for the speakers to move the address.
	handoverWait = 2 * time.Second
)

// stop shuts the proxy down without failing a request. Shutdown ends the liveness stream, the address then moves, and
// the move cuts every connection to the address. So stop drains the connections first.
func stop(ctx context.Context, proxy server, listeners *listenerSet, stopFeed func(), options Options) {
	options.Logger.Info("stopping: serving until another proxy replaces this one, or until the requests under way have ended")
	proxy.Retire()
	awaitQuiet(proxy)
	release := awaitDrain(ctx, proxy, listeners, options)
	defer release()
	stopFeed()
	shutDown(ctx, proxy, options)
	time.Sleep(handoverWait)
}

// stopOnHostNetwork shuts down a proxy that uses the node's ports. The next proxy cannot start until this one has
// exited, so this one waits for no replacement and no handover.
func stopOnHostNetwork(ctx context.Context, proxy server, listeners *listenerSet, stopFeed func(), options Options) {
	options.Logger.Info("stopping: serving until the requests under way have ended")
	proxy.Retire()
	release := awaitDrain(ctx, proxy, listeners, options)
	defer release()
	stopFeed()
	shutDown(ctx, proxy, options)
}

// awaitQuiet returns when connections stop coming, or after maxLinger.
func awaitQuiet(proxy server) {
	for range maxLinger / quietPeriod {
		before := proxy.Accepted()
		time.Sleep(quietPeriod)
		if proxy.Accepted() == before {
			return
		}
	}
}

// awaitDrain returns when the proxy may give up its address. New clients then go unanswered until release is called.
func awaitDrain(ctx context.Context, proxy server, listeners *listenerSet, options Options) (release func()) {
	draining := newDrain(options.DrainTimeout, time.Now())
	requests := proxy.FollowRequests()
	release = func() {}
	for step := accept; ctx.Err() == nil; {
		now := time.Now()
		previous := step
		step = draining.next(now, activeWork{startTimes: requests(now), udpActive: now.Sub(listeners.lastDatagram()) < quietPeriod})
		switch step {
		case leave:
			return release
		case previous: // The step has not changed.
			time.Sleep(drainPoll)
		case pause:
			release = beginPause(listeners, options)
		default: // The pause is over, so accept again.
			release()
			err := listeners.answerNewClients()
			if err != nil {
				options.Logger.Warn("cannot resume the listeners, so new connections go unanswered until the address has moved",
					"error", err)
			}
		}
	}
	return release
}

// beginPause starts ignoring new clients. It returns once the clients that were already accepted have had time to send
// a request.
func beginPause(listeners *listenerSet, options Options) (release func()) {
	release, err := listeners.ignoreNewClients(synfilter.Filter)
	if err != nil {
		options.Logger.Warn("cannot pause the listeners, so new connections are refused until the address has moved",
			"error", err)
	}
	before := listeners.accepted.Load()
	time.Sleep(firstRequestWait)
	// With the TTL filter, a connection that was accepted just now may have lost its first packets.
	if listeners.minTTLSet.Load() && listeners.accepted.Load() != before {
		time.Sleep(retransmitWait)
	}
	return release
}

func shutDown(ctx context.Context, proxy server, options Options) {
	grace, cancel := context.WithTimeout(ctx, minDrainTimeout)
	defer cancel()
	err := proxy.Shutdown(grace)
	if err != nil {
		options.Logger.Warn("closed the connections that were still open at the drain timeout", "error", err)
	}
}
