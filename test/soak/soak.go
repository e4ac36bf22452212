//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/test/onlab"
	"github.com/berth-lb/berth/test/soak/judge"
	"github.com/berth-lb/berth/test/soak/schedule"
)

const (
	// overtime is how long after the duration a late round may still start.
	overtime = 2 * time.Minute
	warmUp   = 5 * time.Second
	lastRest = 15 * time.Second
)

// soak is one run. Only sights is for more than one goroutine.
type soak struct {
	options
	api    client.Client
	judge  *judge.Judge
	sights sights
	began  time.Time

	sites   map[schedule.Site]*site
	written map[objectKey]judge.Stored
	// secrets has the name of each tenant's present TLS Secret.
	secrets map[string]string
	// untold has the bad objects, each with the reason that its author has yet to be given.
	untold  map[objectKey]string
	audited time.Time

	steps    []string
	played   []schedule.Round
	breaches []judge.Breach
	dumps    int
}

func newSoak(o options, api client.Client) *soak {
	now := time.Now()
	return &soak{
		options: o, api: api, judge: judge.New(poolAddresses()), began: now, audited: now,
		sites: map[schedule.Site]*site{}, written: map[objectKey]judge.Stored{}, untold: map[objectKey]string{}, secrets: map[string]string{},
	}
}

// run returns an error if it could not go on. Breaches are in s.breaches.
func (s *soak) run(ctx context.Context, rounds []schedule.Round) error {
	s.step("starting %s", s.options)
	if err := onlab.PlugWitness(); err != nil {
		return err
	}
	defer func() { _ = onlab.UnplugWitness() }() // the next run would replace it
	wire, err := onlab.Tap(onlab.Witness)
	if err != nil {
		return err
	}
	defer wire.Close()

	var watchers sync.WaitGroup
	defer watchers.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer s.stopTraffic()
	watchers.Go(func() { stop(s.watchLAN(ctx, wire)) })
	watchers.Go(func() { s.watchAddresses(ctx) })

	before, err := s.setUp(ctx, schedule.Lasting(rounds))
	if err != nil {
		return err
	}
	start := time.Now()
	for i, round := range rounds {
		if time.Since(start) > s.duration+overtime {
			s.step("out of time, with %d rounds left", len(rounds)-i)
			break
		}
		if err := sleep(ctx, time.Until(start.Add(round.At))); err != nil {
			return err
		}
		if schedule.IsCalm(time.Since(start), s.duration) {
			round = round.WithoutFaults()
		}
		s.step("round %d of %d", i+1, len(rounds))
		if err := s.play(ctx, round); err != nil {
			return err
		}
		s.played = append(s.played, round)
	}
	if err := s.rest(ctx, lastRest); err != nil {
		return err
	}
	return s.tearDown(ctx, before)
}

// setUp starts the sites that last the whole run, and returns the census from before them.
func (s *soak) setUp(ctx context.Context, sites []schedule.Site) (before []string, err error) {
	if err := s.settle(ctx, nil); err != nil {
		return nil, err
	}
	if before, err = s.census(ctx); err != nil {
		return nil, err
	}
	restarted, err := s.countSpeakersGoroutines(ctx, s.judge.Usual)
	if err != nil {
		return nil, err
	}
	if err := s.createTenants(ctx); err != nil {
		return nil, err
	}
	if err := s.settle(ctx, restarted); err != nil {
		return nil, err
	}
	for _, site := range sites {
		if err := s.add(ctx, site); err != nil {
			return nil, err
		}
	}
	if err := s.settle(ctx, nil); err != nil {
		return nil, err
	}
	if err := sleep(ctx, warmUp); err != nil {
		return nil, err
	}
	return before, s.measure(ctx, s.judge.Usual)
}

func (s *soak) play(ctx context.Context, round schedule.Round) error {
	for _, change := range round.Calm {
		if err := s.changeInCalm(ctx, change); err != nil {
			return err
		}
	}
	// What a fault may cost is promised only of a load balancer that is highly available.
	if err := s.settle(ctx, nil); err != nil {
		return err
	}
	s.review()
	if len(round.Faults) > 0 {
		if err := s.suffer(ctx, round); err != nil {
			return err
		}
	}
	if err := errors.Join(s.checkTold(ctx), s.checkObjects(ctx)); err != nil {
		return err
	}
	s.review()
	if round.Rest > 0 {
		return s.rest(ctx, round.Rest)
	}
	return nil
}

// tearDown deletes every site, and looks for what is left.
func (s *soak) tearDown(ctx context.Context, before []string) error {
	s.step("deleting everything")
	for name := range s.sites {
		if err := s.remove(ctx, name); err != nil {
			return err
		}
	}
	if err := s.expect(ctx, judge.NothingLeft, "the cluster", 2*time.Minute, func() error { return s.checkNothingLeft(ctx, before) }); err != nil {
		return err
	}
	uses := func(usage judge.Usage) { s.judge.Uses(time.Now(), usage) }
	if err := errors.Join(s.checkObjects(ctx), s.measure(ctx, uses)); err != nil {
		return err
	}
	if _, err := s.countSpeakersGoroutines(ctx, uses); err != nil {
		return err
	}
	s.review()
	_, err := onlab.Run("kubectl", "delete", "--wait=false", "namespace/"+schedule.TenantA, "namespace/"+schedule.TenantB,
		"gatewayclass/"+adminsName, "addresspool/"+adminsName, "loadbalancerclass/"+classOf(""),
		"loadbalancerclass/"+classOf(schedule.Nginx), "loadbalancerclass/"+classOf(schedule.Traefik))
	return err
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return context.Cause(ctx)
}

// await waits for check to pass, and otherwise returns its last error.
func await(ctx context.Context, patience, every time.Duration, check func() error) error {
	for deadline := time.Now().Add(patience); ; {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s: %w", patience, err)
		}
		if err := sleep(ctx, every); err != nil {
			return err
		}
	}
}

// expect notes a breach if check does not pass in time. It fails only if the run was stopped.
func (s *soak) expect(ctx context.Context, rule judge.Rule, subject string, patience time.Duration, check func() error) error {
	if err := await(ctx, patience, 250*time.Millisecond, check); err != nil && ctx.Err() == nil {
		s.judge.Broke(rule, time.Now(), subject, "%v", err)
	}
	return context.Cause(ctx)
}

// retry is for requests to the API server, whose connection may have been cut by the last fault.
func retry(ctx context.Context, request func() error) error {
	return await(ctx, time.Minute, time.Second, request)
}
