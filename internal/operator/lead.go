package operator

import (
	"cmp"
	"context"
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

// leadByLease stands for election again after losing the lease, and serves the feed all the while.
func (o *Operator) leadByLease(ctx context.Context, write func(context.Context)) {
	config := rest.CopyConfig(o.config)
	config.Timeout = renewDeadline / 2 // one hung request must not cost the lease
	lock := &resourcelock.LeaseLock{
		LeaseMeta: o.sharedMeta(leaseName),
		Client:    coordinationv1.NewForConfigOrDie(config), // New has made a client from the same config
		// A pod runs one process at a time, so one that restarts, as after a power cut, need not wait out its own lease.
		LockConfig: resourcelock.ResourceLockConfig{Identity: o.Name},
	}
	for ctx.Err() == nil {
		// The elector starts its callback on a goroutine that it never waits for, so the work is done here instead.
		elected, retired := make(chan context.Context, 1), make(chan struct{})
		go func() {
			defer close(retired)
			leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
				Lock: lock, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod, ReleaseOnCancel: true,
				Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(term context.Context) { elected <- term }, OnStoppedLeading: func() {}},
			})
		}()
		select {
		case term := <-elected:
			write(term)
			<-retired
		case <-retired:
		}
	}
}

// write runs passes until the context ends. There is one key, the whole cluster,
// because addresses, limits and class names are all settled across claims.
func (o *Operator) write(ctx context.Context) {
	o.Logger.Info("leading")
	defer o.Logger.Info("no longer leading")
	o.leading.Store(true)
	defer o.leading.Store(false)
	term := newLeader(o)
	defer term.memory.remotes.close()
	passes, err := controller.NewUnmanaged("berth", controller.Options{
		Reconciler:         term,
		SkipNameValidation: new(true),
		Logger:             logr.FromSlogHandler(o.Logger.Handler()),
		RateLimiter:        workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](100*time.Millisecond, 10*time.Second),
	})
	queues := make(chan workqueue.TypedRateLimitingInterface[reconcile.Request], 1)
	if err == nil {
		err = passes.Watch(source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			queues <- queue
			return nil
		}))
	}
	if err != nil {
		o.Logger.Error("cannot lead", "error", err)
		return
	}
	stopped := make(chan error, 1)
	go func() { stopped <- passes.Start(ctx) }()

	var queue workqueue.TypedRateLimitingInterface[reconcile.Request]
	due, turn := time.Now(), time.NewTimer(0)
	defer turn.Stop()
	for {
		select {
		case err := <-stopped:
			if err != nil && ctx.Err() == nil {
				o.Logger.Error("cannot lead", "error", err)
			}
			return
		case queue = <-queues:
		case <-o.passDue:
			due = cmp.Or(due, time.Now())
		case <-turn.C:
		}
		if queue == nil || due.IsZero() {
			continue
		}
		if wait := time.Until(term.pace.turn(o.view.Load().World, due)); wait > 0 {
			turn.Reset(wait)
		} else {
			due = time.Time{}
			queue.Add(reconcile.Request{})
		}
	}
}
