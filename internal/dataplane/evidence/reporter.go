// Package evidence makes a proxy's traffic reports. Package pod sends them to the operator, and `berth run` keeps them itself.
//
// Start with Run in reporter.go. A report has the requests that the proxy has counted, and the results of the checks in
// checks.go. The checks work in the same way for every provider, and show a dead endpoint before any client meets it.
package evidence

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/berth-lb/berth/internal/feed/handshake"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
)

// Options connect Run to a proxy.
type Options struct {
	// Traffic returns what the proxy has counted since the last call.
	Traffic func(context.Context) trafficapi.Report
	// Endpoints returns the TCP endpoints of the current route table. It must return the same slice while they are unchanged.
	Endpoints func() []netip.AddrPort
	// Try makes one check. It is handshake.Try except in tests.
	Try handshake.Func
	// Send gets each report. It must not block.
	Send func(trafficapi.Report)
}

// Run checks the endpoints and sends reports, until the context ends.
func Run(ctx context.Context, options Options) {
	var attempts sync.WaitGroup
	defer attempts.Wait()
	checks := &checks{}
	ticker := time.NewTicker(tick)
	defer ticker.Stop()

	idleFor := trafficapi.IdleInterval // The first report is sent even if it is empty.
	wasEmpty := true
	for ticks := 1; ; ticks++ {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		checks.watch(options.Endpoints())
		for _, address := range checks.nextTick() {
			attempts.Go(func() { checks.record(address, options.Try(ctx, address)) })
		}
		if ticks%int(trafficapi.Interval/tick) != 0 {
			continue
		}

		report := options.Traffic(ctx)
		report.Checks = checks.takeResults()
		checks.repeatAfterFailures(report.Routes)
		idleFor += trafficapi.Interval
		// The first empty report is sent too, because it ends the last report's list of unhealthy endpoints.
		if !report.IsEmpty() || !wasEmpty || idleFor >= trafficapi.IdleInterval {
			options.Send(report)
			idleFor = 0
		}
		wasEmpty = report.IsEmpty()
	}
}

// AppendCheckable appends the addresses of a backend's endpoints, for Options.Endpoints. It leaves out the proxies'
// admin port, which no route may reach.
func AppendCheckable(addresses []netip.AddrPort, endpoints []routing.Endpoint) []netip.AddrPort {
	for _, endpoint := range endpoints {
		if endpoint.Address.Port() != routing.AdminPort {
			addresses = append(addresses, endpoint.Address)
		}
	}
	return addresses
}
