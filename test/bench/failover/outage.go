//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/berth-lb/berth/test/bench/rig"
	"github.com/berth-lb/berth/test/traffic"
)

const (
	connectEvery = 10 * time.Millisecond
	// timerPeriod is the time between Berth's heartbeats, and between keepalived's adverts.
	timerPeriod = 100 * time.Millisecond
	// margin is how long the clients run before a cut, and after the recovery.
	margin = 500 * time.Millisecond
	// requestTimeout is too short for TCP to send a lost SYN again.
	requestTimeout = 900 * time.Millisecond
	recoveryLimit  = 15 * time.Second
)

// outageTimer times the outage of a set of addresses.
// Connecting to each of a hundred addresses would load the machine more than the failover does.
// So one stream of connections shows when the outage began, and one request to the last address to move shows when it ended.
type outageTimer struct {
	addresses []netip.Addr
	stream    *traffic.Run
	recovered time.Time
	err       error
}

// timeCut cuts the holder's power, and returns the outage of each set of addresses.
func timeCut(ctx context.Context, holder node, sets [][]netip.Addr) ([]time.Duration, error) {
	moves, err := watchArrivals(holder.other())
	if err != nil {
		return nil, err
	}
	defer moves.close()
	ctx, cancel := context.WithTimeout(ctx, recoveryLimit)
	defer cancel()
	var timers []*outageTimer
	for _, addresses := range sets {
		stream := traffic.Start(ctx, traffic.Options{To: netip.AddrPortFrom(addresses[0], 80), Every: connectEvery, Timeout: requestTimeout})
		defer stream.Stop()
		timers = append(timers, &outageTimer{addresses: addresses, stream: stream})
	}
	if err := rig.Sleep(ctx, margin+rand.N(timerPeriod)); err != nil {
		return nil, err
	}

	cut := time.Now()
	var waiting sync.WaitGroup
	for _, g := range timers {
		waiting.Go(func() { g.err = g.awaitRecovery(ctx, moves, cut) })
	}
	err = holder.powerOff(ctx)
	waiting.Wait()
	var outages []time.Duration
	for _, g := range timers {
		err = errors.Join(err, g.err)
		outages = append(outages, outage(g.stream.Since(cut), g.recovered))
	}
	return outages, err
}

func (g *outageTimer) awaitRecovery(ctx context.Context, moves *arrivals, cut time.Time) error {
	last, err := moves.awaitLast(ctx, g.addresses, cut)
	if err != nil {
		return err
	}
	for err := get(ctx, last); err != nil; err = get(ctx, last) {
		if rig.Sleep(ctx, connectEvery) != nil {
			return fmt.Errorf("%s moved, but does not serve: %w", last, err)
		}
	}
	g.recovered = time.Now()
	return rig.Sleep(ctx, margin)
}

// outage returns the stream's longest gap, extended to the time when the last address of the set answered.
func outage(stream traffic.Report, recovered time.Time) time.Duration {
	return max(stream.LongestGap, recovered.Sub(stream.GapStart))
}

// get requires an HTTP 200 on a new connection.
func get(ctx context.Context, address netip.Addr) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+netip.AddrPortFrom(address, 80).String(), nil)
	if err != nil {
		return err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return fmt.Errorf("%s: %w", address, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", address, response.Status)
	}
	return nil
}

func checkAllServe(ctx context.Context, addresses []netip.Addr) error {
	for _, address := range addresses {
		if err := get(ctx, address); err != nil {
			return err
		}
	}
	return nil
}
