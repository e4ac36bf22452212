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
	overtime      = 2 * time.Minute
	warmUp        = 5 * time.Second
	finalIdleTime = 15 * time.Second
)

// soak is the state of one run. Only the field observed may be used from several goroutines.
type soak struct {
	options
	api      client.Client
	judge    *judge.Judge
	observed observations
	began    time.Time

	frontends map[schedule.Frontend]*frontend
	written   map[objectKey]judge.Stored
	// secrets maps each tenant to the name of its current TLS Secret.
	secrets map[string]string
	// expectedReasons maps each invalid object that is still to be checked to the reason that Berth must report for it.
	expectedReasons map[objectKey]string
	auditedUntil    time.Time

	steps          []string
	finishedRounds []schedule.Round
	breaches       []judge.Breach
	dumps          int
}

func newSoak(o options, api client.Client) *soak {
	now := time.Now()
	return &soak{
		options: o, api: api, judge: judge.New(poolAddresses()), began: now, auditedUntil: now,
		frontends:       map[schedule.Frontend]*frontend{},
		written:         map[objectKey]judge.Stored{},
		expectedReasons: map[objectKey]string{},
		secrets:         map[string]string{},
	}
}

// run sets up, runs the rounds and tears down. It returns an error only if it could not continue. Broken invariants are
// collected in s.breaches.
func (s *soak) run(ctx context.Context, rounds []schedule.Round) error {
	s.logStep("starting %s", s.options)
	if err := onlab.PlugWitness(); err != nil {
		return err
	}
	defer func() { _ = onlab.UnplugWitness() }() // if this fails, the next run replaces the witness
	tap, err := onlab.Tap(onlab.Witness)
	if err != nil {
		return err
	}
	defer tap.Close()

	var watchers sync.WaitGroup
	defer watchers.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer s.stopTraffic()
	watchers.Go(func() { stop(s.watchLAN(ctx, tap)) })
	watchers.Go(func() { s.watchAddresses(ctx) })

	before, err := s.setUp(ctx, schedule.Lasting(rounds))
	if err != nil {
		return err
	}
	start := time.Now()
	for i, round := range rounds {
		if time.Since(start) > s.duration+overtime {
			s.logStep("out of time, with %d rounds left", len(rounds)-i)
			break
		}
		if err := sleep(ctx, time.Until(start.Add(round.At))); err != nil {
			return err
		}
		if schedule.IsTooLateForFaults(time.Since(start), s.duration) {
			round = round.WithoutFaults()
		}
		s.logStep("round %d of %d", i+1, len(rounds))
		if err := s.runRound(ctx, round); err != nil {
			return err
		}
		s.finishedRounds = append(s.finishedRounds, round)
	}
	if err := s.checkIdle(ctx, finalIdleTime); err != nil {
		return err
	}
	return s.tearDown(ctx, before)
}

// setUp creates the tenants and the frontends that last the whole run, and measures Berth's baseline resource usage. It
// returns the objects that existed beforehand, so that tearDown can find leftovers.
func (s *soak) setUp(ctx context.Context, frontends []schedule.Frontend) (before []string, err error) {
	if err := s.awaitHealthy(ctx, nil); err != nil {
		return nil, err
	}
	before, err = s.listObjects(ctx)
	if err != nil {
		return nil, err
	}
	restarted, err := s.countSpeakersGoroutines(ctx, s.judge.RecordBaseline)
	if err != nil {
		return nil, err
	}
	if err := s.createTenants(ctx); err != nil {
		return nil, err
	}
	if err := s.awaitHealthy(ctx, restarted); err != nil {
		return nil, err
	}
	for _, frontend := range frontends {
		if err := s.add(ctx, frontend); err != nil {
			return nil, err
		}
	}
	if err := s.awaitHealthy(ctx, nil); err != nil {
		return nil, err
	}
	if err := sleep(ctx, warmUp); err != nil {
		return nil, err
	}
	return before, s.measure(ctx, s.judge.RecordBaseline)
}

// runRound makes a round's changes, injects its faults, and checks the results.
func (s *soak) runRound(ctx context.Context, round schedule.Round) error {
	for _, change := range round.BeforeFaults {
		if err := s.changeAndWait(ctx, change); err != nil {
			return err
		}
	}
	// Berth's failover times apply only to a load balancer that is highly available, so wait for that first.
	if err := s.awaitHealthy(ctx, nil); err != nil {
		return err
	}
	s.reportBreaches()
	if len(round.Faults) > 0 {
		if err := s.runFaults(ctx, round); err != nil {
			return err
		}
	}
	if err := errors.Join(s.checkReasonsReported(ctx), s.checkObjects(ctx)); err != nil {
		return err
	}
	s.reportBreaches()
	if round.IdleTime > 0 {
		return s.checkIdle(ctx, round.IdleTime)
	}
	return nil
}

// tearDown deletes every frontend, and checks for leftover objects and leaks.
func (s *soak) tearDown(ctx context.Context, before []string) error {
	s.logStep("deleting everything")
	for name := range s.frontends {
		if err := s.remove(ctx, name); err != nil {
			return err
		}
	}
	nothingLeft := func() error { return s.checkNothingLeft(ctx, before) }
	if err := s.expect(ctx, judge.NothingLeft, "the cluster", 2*time.Minute, nothingLeft); err != nil {
		return err
	}
	checkUsage := func(usage judge.Usage) { s.judge.CheckUsage(time.Now(), usage) }
	if err := errors.Join(s.checkObjects(ctx), s.measure(ctx, checkUsage)); err != nil {
		return err
	}
	if _, err := s.countSpeakersGoroutines(ctx, checkUsage); err != nil {
		return err
	}
	s.reportBreaches()
	_, err := onlab.Run("kubectl", "delete", "--wait=false", "namespace/"+schedule.TenantA, "namespace/"+schedule.TenantB,
		"gatewayclass/"+sharedName, "addresspool/"+sharedName, "loadbalancerclass/"+classOf(""),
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
func await(ctx context.Context, timeout, every time.Duration, check func() error) error {
	for deadline := time.Now().Add(timeout); ; {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s: %w", timeout, err)
		}
		if err := sleep(ctx, every); err != nil {
			return err
		}
	}
}

// expect records a breach if check does not pass in time. It returns an error only if the run was stopped.
func (s *soak) expect(ctx context.Context, rule judge.Rule, subject string, timeout time.Duration, check func() error) error {
	if err := await(ctx, timeout, 250*time.Millisecond, check); err != nil && ctx.Err() == nil {
		s.judge.RecordBreach(rule, time.Now(), subject, "%v", err)
	}
	return context.Cause(ctx)
}

// retry repeats a request to the API server for up to a minute, because the last fault may have cut the connection.
func retry(ctx context.Context, request func() error) error {
	return await(ctx, time.Minute, time.Second, request)
}
