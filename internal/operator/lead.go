package operator

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

const (
	leaseName     = "berth-operator"
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// leadByLease takes part in the leader election until the context ends, and calls runAsLeader during each term as the
// leader. After losing the lease it rejoins the election and does not exit, so the replica goes on serving the feed.
func (o *Operator) leadByLease(ctx context.Context, runAsLeader func(context.Context)) {
	config := rest.CopyConfig(o.config)
	config.Timeout = renewDeadline / 2 // One hung request must leave time for another before the lease is lost.
	lock := &resourcelock.LeaseLock{
		LeaseMeta: o.sharedMeta(leaseName),
		Client:    coordinationv1.NewForConfigOrDie(config), // This cannot panic, because New has made a client from the same config.
		// The identity is the pod's name. A pod runs one operator at a time, so an operator that restarts in its pod,
		// as after a power cut, may lead again without waiting for its old lease to expire.
		LockConfig: resourcelock.ResourceLockConfig{Identity: o.Name},
	}
	for ctx.Err() == nil {
		// client-go never waits for the goroutine of OnStartedLeading. So runAsLeader is called on this goroutine, and
		// has returned before the next election.
		elected := make(chan context.Context, 1)
		electionEnded := make(chan struct{})
		go func() {
			defer close(electionEnded)
			leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
				Lock:            lock,
				LeaseDuration:   leaseDuration,
				RenewDeadline:   renewDeadline,
				RetryPeriod:     retryPeriod,
				ReleaseOnCancel: true,
				Callbacks: leaderelection.LeaderCallbacks{
					OnStartedLeading: func(term context.Context) { elected <- term },
					OnStoppedLeading: func() {},
				},
			})
		}()
		select {
		case term := <-elected:
			runAsLeader(term)
			<-electionEnded
		case <-electionEnded:
		}
	}
}

// runLeader runs reconciles until the context ends. Each reconcile covers the whole cluster, so the work queue has only one key.
// Addresses, limits and class names are decided across all claims, and cannot be reconciled one claim at a time.
func (o *Operator) runLeader(ctx context.Context) {
	type workQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

	o.Logger.Info("this replica is now the leader")
	defer o.Logger.Info("this replica is no longer the leader")
	o.leading.Store(true)
	defer o.leading.Store(false)
	var events sync.WaitGroup
	defer events.Wait()
	ctx, endTerm := context.WithCancel(ctx)
	defer endTerm()
	events.Go(func() { o.emitRouteEvents(ctx) })

	reconciler := newLeader(o)
	defer reconciler.state.remotes.close()
	runner, err := controller.NewUnmanaged("berth", controller.Options{
		Reconciler: reconciler,
		// Each term makes a new controller with the same name, which controller-runtime would otherwise refuse.
		SkipNameValidation: new(true),
		Logger:             logr.FromSlogHandler(o.Logger.Handler()),
		RateLimiter:        workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](100*time.Millisecond, 10*time.Second),
	})
	// The controller's only source hands its work queue to the loop below, which adds to the queue when the pacer allows.
	queues := make(chan workQueue, 1)
	if err == nil {
		err = runner.Watch(source.Func(func(_ context.Context, queue workQueue) error {
			queues <- queue
			return nil
		}))
	}
	if err != nil {
		o.Logger.Error("cannot start the leader's reconcile loop", "error", err)
		return
	}
	stopped := make(chan error, 1)
	go func() { stopped <- runner.Start(ctx) }()

	var queue workQueue
	dueSince := time.Now() // This is zero while no reconcile is due.
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case err := <-stopped:
			if err != nil && ctx.Err() == nil {
				o.Logger.Error("the leader's reconcile loop has stopped", "error", err)
			}
			return
		case queue = <-queues:
		case <-o.reconcileDue:
			dueSince = cmp.Or(dueSince, time.Now())
		case <-timer.C:
		}
		if queue == nil || dueSince.IsZero() {
			continue
		}
		start := reconciler.pacer.nextStart(o.view.Load().Snapshot, dueSince)
		if wait := time.Until(start); wait > 0 {
			timer.Reset(wait)
		} else {
			dueSince = time.Time{}
			queue.Add(reconcile.Request{})
		}
	}
}
