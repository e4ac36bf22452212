package pod

import (
	"context"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/synfilter"
)

const (
	// A proxy that is replaced is out of its Service once no connection has come for quietPeriod.
	// After maxLinger it is not being replaced, and its node's address has to move.
	quietPeriod = 3 * time.Second
	maxLinger   = 15 * time.Second
	// drainPoll is how often a drain looks at what is under way.
	drainPoll = 100 * time.Millisecond
	// handshakes is the time for connections that were just accepted to send their request.
	handshakes = 100 * time.Millisecond
	// resend is the time for a client to send again what was dropped before its connection was accepted.
	resend = 400 * time.Millisecond
	// handover is the time for the speakers to move the address.
	handover = 2 * time.Second
)

// stop leaves without failing a request. Moving an address cuts its connections,
// and it moves when Shutdown ends the pulse, so they are given their time before that.
func stop(ctx context.Context, engine server, front *entrance, stopFeed func(), options Options) {
	options.Logger.Info("stopping: serving until replaced, or until the requests under way have ended")
	engine.Retire()
	awaitQuiet(engine)
	release := awaitDrain(ctx, engine, front, options)
	defer release()
	stopFeed()
	shutDown(ctx, engine, options)
	time.Sleep(handover)
}

// vacate leaves the host's ports. The next proxy cannot start until this one has ended, so it waits for no replacement and no handover.
func vacate(ctx context.Context, engine server, front *entrance, stopFeed func(), options Options) {
	options.Logger.Info("stopping: serving until the requests under way have ended")
	engine.Retire()
	release := awaitDrain(ctx, engine, front, options)
	defer release()
	stopFeed()
	shutDown(ctx, engine, options)
}

// awaitQuiet returns when connections stop coming, or after maxLinger.
func awaitQuiet(engine server) {
	for range maxLinger / quietPeriod {
		before := engine.Accepted()
		time.Sleep(quietPeriod)
		if engine.Accepted() == before {
			return
		}
	}
}

// awaitDrain returns when the proxy may leave. New clients then go unanswered until release is called.
func awaitDrain(ctx context.Context, engine server, front *entrance, options Options) (release func()) {
	plan, requests := newDrain(options.DrainTimeout, time.Now()), engine.FollowRequests()
	release = func() {}
	for step := accept; ctx.Err() == nil; {
		now, earlier := time.Now(), step
		step = plan.next(now, work{begun: requests(now), datagrams: now.Sub(front.lastDatagram()) < quietPeriod})
		switch step {
		case leave:
			return release
		case earlier:
			time.Sleep(drainPoll)
		case pause:
			release = beginPause(front, options)
		default:
			release()
			err := front.answerNewClients()
			if err != nil {
				options.Logger.Warn("new connections go unanswered until the address has moved", "error", err)
			}
		}
	}
	return release
}

// beginPause returns once the clients that were let in before the pause have had the time to send a request.
func beginPause(front *entrance, options Options) (release func()) {
	release, err := front.ignoreNewClients(synfilter.Filter)
	if err != nil {
		options.Logger.Warn("new connections are refused until the address has moved", "error", err)
	}
	before := front.accepted.Load()
	time.Sleep(handshakes)
	if front.deaf.Load() && front.accepted.Load() != before {
		time.Sleep(resend)
	}
	return release
}

func shutDown(ctx context.Context, engine server, options Options) {
	last, cancel := context.WithTimeout(ctx, leastTimeout)
	defer cancel()
	err := engine.Shutdown(last)
	if err != nil {
		options.Logger.Warn("closed the connections that outlasted the drain", "error", err)
	}
}
