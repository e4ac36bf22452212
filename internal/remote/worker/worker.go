// Package worker runs the calls to remote providers in the background, and retries them with backoff. Each load
// balancer has its own goroutine, so a slow provider delays neither the operator's reconcile nor other load balancers.
//
// The operator submits every job on each reconcile, and then calls Sweep. Start reading at Pool in worker.go.
package worker

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/remoteapi"
)

const initialBackoff, maxBackoff = time.Second, 2 * time.Minute

// Job is the work that keeps one load balancer in its desired state.
type Job struct {
	// Target identifies the provider's settings and credentials. Content identifies the rest of the job's input. A job
	// has changed when either string has.
	Target, Content string
	// Every is the interval at which to repeat the job after a success. Zero means that it is not repeated.
	Every time.Duration
	Do    func(context.Context) (remoteapi.Result, error)
}

// Outcome is the result of a job's last attempt. It is the zero value until the first attempt ends.
type Outcome struct {
	// Target is the Target of the job that was attempted.
	Target string
	remoteapi.Result
	Err error
	// Current is true if the job has not changed since the attempt began. A job that changed and changed back counts
	// as changed.
	Current bool
}

// Pool runs one worker for each load balancer. It is a pool of goroutines, not of addresses. It is not safe for
// concurrent use.
type Pool struct {
	onOutcome func(name string, outcome Outcome)
	workers   map[string]*worker
	running   sync.WaitGroup
}

type worker struct {
	stop    context.CancelFunc
	changed chan struct{}
	// submitted is true if the job has been submitted since the last Sweep.
	submitted bool

	mu  sync.Mutex
	job Job
	// version counts how often job has changed.
	version int
	outcome Outcome
}

// New returns an empty pool. The pool calls onOutcome after each attempt, and onOutcome must not block.
func New(onOutcome func(name string, outcome Outcome)) *Pool {
	return &Pool{onOutcome: onOutcome, workers: map[string]*worker{}}
}

// Submit sets a load balancer's job and returns the outcome of the last attempt, without waiting.
// An attempt in progress is left to finish. A cancelled attempt could still create an object at the provider after a
// later removal had looked for that object.
func (p *Pool) Submit(name string, job Job) Outcome {
	w := p.workers[name]
	if w == nil {
		ctx, stop := context.WithCancel(context.Background())
		w = &worker{stop: stop, changed: make(chan struct{}, 1), job: job}
		p.workers[name] = w
		p.running.Go(func() { w.run(ctx, func(outcome Outcome) { p.onOutcome(name, outcome) }) })
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if job.Target != w.job.Target || job.Content != w.job.Content {
		w.version++
		w.outcome.Current = false
		select {
		case w.changed <- struct{}{}:
		default:
		}
	}
	w.job = job
	w.submitted = true
	return w.outcome
}

// Sweep stops the workers whose jobs have not been submitted since the last Sweep.
func (p *Pool) Sweep() {
	for name, w := range p.workers {
		if !w.submitted {
			w.stop()
			delete(p.workers, name)
		}
		w.submitted = false
	}
}

// Close stops all workers and waits for them to exit.
func (p *Pool) Close() {
	for _, w := range p.workers {
		w.stop()
	}
	p.running.Wait()
}

func (w *worker) currentJob() (Job, int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.job, w.version
}

// run attempts the job repeatedly until ctx ends, and reports each outcome. The backoff doubles after each failure.
func (w *worker) run(ctx context.Context, report func(Outcome)) {
	backoff := initialBackoff
	for {
		job, version := w.currentJob()
		result, err := job.Do(ctx)
		if ctx.Err() != nil {
			return
		}
		w.mu.Lock()
		outcome := Outcome{Target: job.Target, Result: result, Err: err, Current: version == w.version}
		w.outcome = outcome
		w.mu.Unlock()
		report(outcome)

		wait := job.Every
		if err == nil {
			backoff = initialBackoff
		} else {
			wait = backoff
			backoff = min(2*backoff, maxBackoff)
		}
		if !w.waitForNextAttempt(ctx, wait, outcome, version) {
			return
		}
	}
}

// waitForNextAttempt waits until the job should run again, and returns false if ctx ends first. A wait of zero lasts
// until the job changes.
// A new Target always ends the wait. New Content ends it too, except after a transient fault or a credentials fault:
// new routes do not fix a provider that is down, or a wrong password.
func (w *worker) waitForNextAttempt(ctx context.Context, wait time.Duration, last Outcome, version int) bool {
	var due <-chan time.Time
	if wait > 0 {
		// Jitter keeps load balancers that failed together from retrying together.
		due = time.After(wait - rand.N(wait/5))
	}
	failure, isFault := errors.AsType[*fault.Fault](last.Err)
	ignoreContent := isFault && (remoteapi.IsTransient(failure) || failure.Reason == remoteapi.ReasonCredentials)
	for {
		select {
		case <-ctx.Done():
			return false
		case <-due:
			return true
		case <-w.changed:
			job, latest := w.currentJob()
			jobChanged := latest != version
			if job.Target != last.Target || (jobChanged && !ignoreContent) {
				return true
			}
		}
	}
}
