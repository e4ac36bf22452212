package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/test/bench/controlplane"
)

// trial is one run.
type trial struct {
	options
	api      client.WithWatch
	operator procfs.Proc
	// proxies are by team. claimNamespace is the team whose claim has the greedy team's routes.
	proxies        map[string]*proxy
	claimNamespace string
	// version counts the neighbour's changes.
	version int
}

func measure(ctx context.Context, o options) (_ results, err error) {
	environment := controlplane.New(o.gatewayCRDs)
	config, err := environment.Start()
	if err != nil {
		return results{}, err
	}
	defer func() { err = errors.Join(err, environment.Stop()) }()
	t := &trial{options: o, proxies: map[string]*proxy{}, claimNamespace: greedy}
	if o.shared {
		t.claimNamespace = neighbour
	}
	t.api, err = client.NewWithWatch(config, client.Options{Scheme: cache.NewScheme()})
	if err != nil {
		return results{}, err
	}
	if err := controlplane.Install(ctx, t.api); err != nil {
		return results{}, err
	}
	if err := setUp(ctx, t.api); err != nil {
		return results{}, err
	}
	folder, err := os.MkdirTemp("", "berth-greedy")
	if err != nil {
		return results{}, err
	}
	defer os.RemoveAll(folder)

	ctx, stop := context.WithCancelCause(ctx)
	var parts sync.WaitGroup
	defer parts.Wait()
	defer stop(nil)
	operator, err := controlplane.Operator(ctx, environment, o.operator, folder)
	if err == nil {
		err = operator.Start()
	}
	if err != nil {
		return results{}, err
	}
	parts.Go(func() { stop(errors.Join(errors.New("the operator has stopped"), operator.Wait())) })
	t.operator, err = procfs.NewProc(operator.Process.Pid)
	if err != nil {
		return results{}, err
	}
	for _, team := range []string{greedy, neighbour} {
		p, err := newProxy(ctx, t.api, team)
		if err != nil {
			return results{}, errors.Join(err, context.Cause(ctx))
		}
		t.proxies[team] = p
		parts.Go(func() { p.Run(ctx) })
	}
	measured, err := t.run(ctx)
	if err != nil {
		return results{}, errors.Join(err, context.Cause(ctx))
	}
	return measured, nil
}

// run times the quiet cluster before the fills and after them, in case the machine's speed drifts.
func (t *trial) run(ctx context.Context) (r results, err error) {
	if err := t.proxies[neighbour].awaitEndpoint(ctx, endpointOf(neighbour, 0)); err != nil {
		return r, err
	}
	empty, err := t.snapshot(ctx)
	if err != nil {
		return r, err
	}
	r.quiet, err = t.timeNeighbour(ctx, t.changes/2)
	if err != nil {
		return r, err
	}
	r.quiet.name = "none"
	for _, f := range t.fills {
		filled, err := t.timeWithFill(ctx, f, *empty)
		if err != nil {
			return r, fmt.Errorf("fill %s: %w", f.name, err)
		}
		r.filled = append(r.filled, filled)
	}
	after, err := t.timeNeighbour(ctx, t.changes/2)
	r.quiet.times = append(r.quiet.times, after.times...)
	return r, err
}

func (t *trial) snapshot(ctx context.Context) (*snapshot.Snapshot, error) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	seen := cache.New(t.api, controlplane.Namespace, func() {})
	running.Go(func() { seen.Run(ctx) })
	if !seen.WaitForSync(ctx) {
		return nil, context.Cause(ctx)
	}
	return seen.Snapshot(), nil
}

// unitsThatFit returns how many units of a fill stay within the namespace's limit.
// It has the operator's code compute the cost of too many units, and scales that down.
func (t *trial) unitsThatFit(f fill, world snapshot.Snapshot) (int, error) {
	for _, object := range f.objects(t.claimNamespace, f.tooMany, 0) {
		switch typed := object.(type) {
		case *networkingv1.Ingress:
			world.Ingresses = append(slices.Clip(world.Ingresses), typed)
		case *gatewayv1.HTTPRoute:
			world.GatewayAPI.HTTPRoutes = append(slices.Clip(world.GatewayAPI.HTTPRoutes), typed)
		}
	}
	needed := resolve.Cluster(&world, controlplane.Namespace, nil, time.Now()).Routes.Needs.Namespaces[greedy]
	if needed == 0 {
		return 0, fmt.Errorf("%d units are within the limit; raise its tooMany", f.tooMany)
	}
	// One part in a hundred is left for the defaults that the API server adds.
	return int(int64(f.tooMany) * cost.DefaultLimit / needed * 99 / 100), nil
}

func (t *trial) awaitRoutes(ctx context.Context, want int) error {
	return await(ctx, fmt.Sprintf("%d routes of the greedy team on the feed", want), func() (bool, error) {
		routes, err := t.proxies[t.claimNamespace].routesOf(greedy)
		return routes == want, err
	})
}

func (t *trial) timeWithFill(ctx context.Context, f fill, empty snapshot.Snapshot) (series, error) {
	units, err := t.unitsThatFit(f, empty)
	if err != nil {
		return series{}, err
	}
	fmt.Fprintf(os.Stderr, "%s: %d routes\n", f.name, units*f.routes)
	creating, createCtx := errgroup.WithContext(ctx)
	creating.SetLimit(4)
	for _, object := range f.objects(t.claimNamespace, units, 0) {
		creating.Go(func() error { return t.api.Create(createCtx, object) })
	}
	if err := creating.Wait(); err != nil {
		return series{}, err
	}
	if err := t.awaitRoutes(ctx, units*f.routes); err != nil {
		return series{}, err
	}
	if err := t.awaitIdle(ctx); err != nil {
		return series{}, err
	}

	changing, stopChanging := context.WithCancel(ctx)
	var greedyTeam errgroup.Group
	var changes int
	greedyTeam.Go(func() (err error) {
		changes, err = t.runChanges(changing, f, units)
		return err
	})
	timed, err := t.timeNeighbour(ctx, t.changes)
	stopChanging()
	if err := errors.Join(err, greedyTeam.Wait()); err != nil {
		return series{}, err
	}
	timed.name = f.name
	timed.routes = units * f.routes
	timed.greedyChanges = changes

	// Check that the routes are still served. A fill that was refused would have cost the operator too little.
	if err := t.awaitRoutes(ctx, timed.routes); err != nil {
		return series{}, err
	}
	for _, kind := range []client.Object{&networkingv1.Ingress{}, &gatewayv1.HTTPRoute{}} {
		if err := t.api.DeleteAllOf(ctx, kind, client.InNamespace(greedy)); err != nil {
			return series{}, err
		}
	}
	if err := t.awaitRoutes(ctx, 0); err != nil {
		return series{}, err
	}
	return timed, t.awaitIdle(ctx)
}

// runChanges changes the greedy team's objects in turn, and its endpoints with each, until the context ends.
func (t *trial) runChanges(ctx context.Context, f fill, units int) (changes int, _ error) {
	for version := 1; ; version++ {
		for _, object := range f.objects(t.claimNamespace, units, version) {
			changes++
			err := errors.Join(t.api.Patch(ctx, object, client.Merge), t.api.Patch(ctx, sliceOf(greedy, changes), client.Merge))
			select {
			case <-ctx.Done():
				return changes, nil
			case <-time.After(t.every):
			}
			if err != nil {
				return changes, err
			}
		}
	}
}

func (t *trial) cpuSeconds() (float64, error) {
	stat, err := t.operator.Stat()
	return stat.CPUTime(), err
}

// awaitIdle waits until the operator has written its statuses, and uses under a tenth of a core.
func (t *trial) awaitIdle(ctx context.Context) error {
	const window = time.Second
	var since time.Time
	var last float64
	return await(ctx, "the operator to rest", func() (bool, error) {
		if time.Since(since) < window {
			return false, nil
		}
		used, err := t.cpuSeconds()
		idle := !since.IsZero() && used-last < window.Seconds()/10
		since, last = time.Now(), used
		return idle, err
	})
}

// timeNeighbour times changes from before the write until the neighbour's proxy has the endpoint.
func (t *trial) timeNeighbour(ctx context.Context, count int) (series, error) {
	var timed series
	first := time.Now()
	usedBefore, err := t.cpuSeconds()
	if err != nil {
		return timed, err
	}
	for range count {
		// The pause is random, so that the changes do not fall in step with the greedy team's.
		select {
		case <-ctx.Done():
			return timed, ctx.Err()
		case <-time.After(50*time.Millisecond + rand.N(100*time.Millisecond)):
		}
		t.version++
		began := time.Now()
		if err := t.api.Update(ctx, sliceOf(neighbour, t.version)); err != nil {
			return timed, err
		}
		if err := t.proxies[neighbour].awaitEndpoint(ctx, endpointOf(neighbour, t.version)); err != nil {
			return timed, err
		}
		timed.times = append(timed.times, time.Since(began))
	}
	used, err := t.cpuSeconds()
	status, statusErr := t.operator.NewStatus()
	timed.cpuShare, timed.peakBytes = (used-usedBefore)/time.Since(first).Seconds(), int64(status.VmHWM)
	return timed, errors.Join(err, statusErr)
}
