//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/berth-lb/berth/internal/feed"
)

// bench holds the state of one run: the workload, its backend and the feed.
type bench struct {
	options
	*workload
	feed      *feed.Server
	proxyCore string
	withTCP   bool
	undo      []func()
}

// running is a contender whose process has been started.
type running struct {
	contender
	*process
	ports
}

func newBench(ctx context.Context, o options, chosen []scenario) (*bench, error) {
	b := &bench{options: o, withTCP: slices.ContainsFunc(chosen, func(s scenario) bool { return s.key == "tcp" })}
	if err := b.setUp(ctx); err != nil {
		b.close()
		return nil, err
	}
	return b, nil
}

func (b *bench) setUp(ctx context.Context) (err error) {
	if err := prepareNetwork(); err != nil {
		return err
	}
	b.proxyCore, err = splitCores(ctx)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "berth-bench")
	if err != nil {
		return err
	}
	b.undo = append(b.undo, func() { _ = os.RemoveAll(dir) })
	b.workload, err = newWorkload(dir, b.nginx, b.oneRoute)
	if err != nil {
		return err
	}
	backend, err := startProcess(b.path("backend.log"), b.nginxCommand("backend.conf")...)
	if err != nil {
		return fmt.Errorf("the backend: %w", err)
	}
	b.undo = append(b.undo, backend.kill)
	return errors.Join(b.startFeed(ctx), backend.await(ctx, func() error {
		_, err := fetch(ctx, "http://"+b.Backend, b.LoadedHost())
		return err
	}))
}

func (b *bench) close() {
	for _, undo := range slices.Backward(b.undo) {
		undo()
	}
}

// start starts the nth contender on its own ports, and returns once it serves every route.
func (b *bench) start(ctx context.Context, c contender, nth int) (*running, error) {
	base := uint16(8100 + 10*nth)
	r := &running{contender: c, ports: ports{HTTP: base, HTTPS: base + 1}}
	if b.withTCP {
		r.TCP = base + 2
	}
	command, err := c.configure(b, r.ports)
	if err != nil {
		return nil, err
	}
	r.process, err = startProcess(b.path(c.key+".log"), append([]string{"taskset", "--cpu-list", b.proxyCore}, command...)...)
	if err != nil {
		return nil, err
	}
	b.undo = append(b.undo, r.kill)
	if err := b.verify(ctx, r); err != nil {
		return nil, fmt.Errorf("%s: %w", c.title, err)
	}
	return r, nil
}

func (b *bench) measure(ctx context.Context, r *results) error {
	loads := slices.DeleteFunc(slices.Clone(r.scenarios), func(s scenario) bool { return s.load == nil })
	if len(loads) < len(r.scenarios) {
		if err := b.measureMemory(ctx, r); err != nil {
			return err
		}
	}
	if len(loads) == 0 {
		return nil
	}
	var proxies []*running
	for i, c := range r.contenders {
		started, err := b.start(ctx, c, i)
		if err != nil {
			return err
		}
		proxies = append(proxies, started)
	}
	// Round 0 warms up: it fills the pools and grows the heaps.
	for round := range b.rounds + 1 {
		for _, s := range loads {
			if err := b.runRound(ctx, r, proxies, s, round); err != nil {
				return err
			}
		}
	}
	if b.profile == "" || proxies[0].key != berth {
		return nil
	}
	failures := []error{os.MkdirAll(b.profile, 0o755)}
	for _, s := range loads {
		failures = append(failures, b.recordProfile(ctx, proxies[0], s))
	}
	return errors.Join(failures...)
}

// runRound measures every proxy once under one scenario.
// A different proxy goes first in each round, so that drift in the machine's speed favours none.
func (b *bench) runRound(ctx context.Context, r *results, proxies []*running, s scenario, round int) error {
	duration := b.duration
	if round == 0 {
		duration = time.Second
	}
	for turn := range proxies {
		each := proxies[(turn+round)%len(proxies)]
		got, err := b.measureLoad(ctx, each, s, duration)
		if err != nil {
			return each.withLogTail(fmt.Errorf("%s, %s: %w", each.title, s.title, err))
		}
		if round > 0 {
			r.add(each.key, s.key, got)
			fmt.Printf("round %d  %-6s %-10s %7.0f per CPU second  %7.1f µs each  p99 %6.1f ms  core %3.0f%% busy\n",
				round, s.key, each.key, got.figure, 1e6/got.figure, milliseconds(got.p99), 100*got.busy)
		}
	}
	return nil
}

// measureLoad runs one load and returns the requests per CPU second.
// Berth's metrics are scraped once halfway, and that CPU time counts.
func (b *bench) measureLoad(ctx context.Context, r *running, s scenario, duration time.Duration) (sample, error) {
	before, err := r.cpuTime()
	if err != nil {
		return sample{}, err
	}
	var scraping sync.WaitGroup
	var scrapeErr error
	if r.key == berth {
		scraping.Go(func() {
			time.Sleep(duration / 2)
			scrapeErr = scrape(ctx, b.routeCount())
		})
	}
	done, loadErr := s.load(ctx, b.workload, r.ports, duration)
	scraping.Wait()
	after, err := r.cpuTime()
	if err := errors.Join(loadErr, scrapeErr, err); err != nil {
		return sample{}, err
	}
	used := (after - before).Seconds()
	return sample{figure: float64(done.requests) / used, p99: done.p99, busy: used / duration.Seconds()}, nil
}
