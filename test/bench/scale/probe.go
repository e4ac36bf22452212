//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/berth-lb/berth/test/bench/rig"
)

// prober sends HTTP requests to one address.
type prober struct {
	front     netip.AddrPort
	transport *http.Transport
}

// newProber keeps its connections open until close.
func newProber(front netip.AddrPort) prober {
	return prober{front, &http.Transport{MaxIdleConnsPerHost: workers, DisableCompression: true}}
}

// newRedialingProber returns a prober for an address that does not answer yet.
// It dials for each request, with a timeout far below the second that TCP waits to resend a SYN.
func newRedialingProber(front netip.AddrPort) prober {
	dialer := net.Dialer{Timeout: 20 * time.Millisecond}
	return prober{front, &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}}
}

func (p prober) close() { p.transport.CloseIdleConnections() }

// get returns the body of a 200.
func (p prober) get(ctx context.Context, host, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.front.String()+path, nil)
	if err != nil {
		return "", err
	}
	request.Host = host
	response, err := p.transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s at %s answers %s", host, p.front, response.Status)
	}
	return string(body), err
}

// check passes if the route's present endpoint answers.
func (p prober) check(ctx context.Context, r *route) error {
	body, err := p.get(ctx, r.host(), "/")
	if err == nil && body != r.endpoint.String() {
		err = fmt.Errorf("%s at %s is answered by %.40q, want %s", r.host(), p.front, body, r.endpoint)
	}
	return err
}

// awaitRoutes waits until every route has answered.
func (s *routeSet) awaitRoutes(ctx context.Context) error {
	p := newProber(s.front)
	defer p.close()
	return inParallel(ctx, len(s.routes), func(ctx context.Context, i int) error {
		return rig.AwaitWithin(ctx, "a route", longWaitLimit, 500*time.Millisecond, func() error { return p.check(ctx, s.routes[i]) })
	})
}

// poll returns the time from began until check first passes. The pause grows with the wait.
// That keeps the error near 1 ms or 2%, and keeps the checks from taking a slow contender's CPU.
func poll(ctx context.Context, began time.Time, check func() error) (time.Duration, error) {
	for {
		err := check()
		taken := time.Since(began)
		if err == nil {
			return taken, nil
		}
		if taken > rig.WaitLimit || rig.Sleep(ctx, max(time.Millisecond, taken/50)) != nil {
			return 0, fmt.Errorf("no right answer after %s: %w", taken.Round(time.Second), err)
		}
	}
}
