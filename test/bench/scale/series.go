//go:build linux

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/berth-lb/berth/test/bench/rig"
)

// fewestSamples are taken however slow the contender is.
const fewestSamples = 9

// pace is how changes follow one another.
type pace struct {
	samples      int
	pause, limit time.Duration
}

// series is the timed changes of one kind.
type series struct {
	// Both times start when the write is sent. served ends at the first right answer, and written at the API server's reply.
	served, written []time.Duration
}

func (s series) median() time.Duration { return rig.Median(s.served) }

func (s series) String() string {
	return fmt.Sprintf("%s ms (%s to %s, of %d)", millis(s.median()),
		millis(slices.Min(s.served)), millis(slices.Max(s.served)), len(s.served))
}

func millis(d time.Duration) string { return fmt.Sprintf("%.1f", d.Seconds()*1000) }

// change is a route as it will be, and the one write that makes it so.
type change struct {
	route *route
	write func() error
}

// run times changes one after another. The first is a warm-up.
func (p pace) run(ctx context.Context, s *routeSet, next func(i int) change) (series, error) {
	asker := newProber(s.front)
	defer asker.close()
	var got series
	start := time.Now()
	for i := 0; i <= p.samples && (i <= fewestSamples || time.Since(start) < p.limit); i++ {
		c := next(i)
		check := func() error { return asker.check(ctx, c.route) }
		if check() == nil {
			return got, fmt.Errorf("%s had the new answer before the change", c.route.host())
		}
		if err := rig.Sleep(ctx, p.pause); err != nil {
			return got, err
		}
		began := time.Now()
		if err := c.write(); err != nil {
			return got, err
		}
		written := time.Since(began)
		served, err := poll(ctx, began, check)
		if err != nil {
			return got, err
		}
		if i > 0 {
			got.served, got.written = append(got.served, served), append(got.written, written)
		}
	}
	return got, nil
}

// timeEndpoints gives routes, picked at random, another endpoint.
func (k *routeFactory) timeEndpoints(ctx context.Context, s *routeSet, p pace) (series, error) {
	return p.run(ctx, s, func(int) change {
		r := s.routes[rand.N(len(s.routes))]
		r.endpoint = k.nextEndpoint()
		slice := r.slice()
		return change{r, func() error { return k.api.Update(ctx, slice) }}
	})
}

// timeRoutes creates the Ingresses of prepared routes, of which it needs one more than the samples.
func (k *routeFactory) timeRoutes(ctx context.Context, s *routeSet, spares []*route, p pace) (series, error) {
	return p.run(ctx, s, func(i int) change {
		ingress := spares[i].ingress()
		return change{spares[i], func() error { return k.api.Create(ctx, ingress) }}
	})
}

// timing is one contender's turn.
type timing struct{ routes, endpoints series }

func (t timing) String() string {
	return fmt.Sprintf("a new route takes %s, a changed endpoint %s", t.routes, t.endpoints)
}

// timeBoth times endpoint changes and new routes, and then removes the new routes.
// It calls settle once the spare Services exist.
func (k *routeFactory) timeBoth(ctx context.Context, s *routeSet, p pace, settle func(context.Context) error) (got timing, err error) {
	spares, err := k.prepare(ctx, s, p.samples+1)
	if err != nil {
		return got, err
	}
	err = settle(ctx)
	if err != nil {
		return got, err
	}
	got.endpoints, err = k.timeEndpoints(ctx, s, p)
	if err != nil {
		return got, fmt.Errorf("a changed endpoint: %w", err)
	}
	got.routes, err = k.timeRoutes(ctx, s, spares, p)
	if err != nil {
		return got, fmt.Errorf("a new route: %w", err)
	}
	return got, k.remove(ctx, spares)
}
