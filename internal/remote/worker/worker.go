// Package worker runs each load balancer's remote work on a goroutine of its own, so that a slow provider delays no other.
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

const firstRest, longestRest = time.Second, 2 * time.Minute

// Job is what should hold for one load balancer.
type Job struct {
	// Target identifies the provider's settings and credentials, and Content all else.
	Target, Content string
	// Every is how often to do it again after a success. With zero it is done once.
	Every time.Duration
	Do    func(context.Context) (remoteapi.Result, error)
}

// Outcome is how the last attempt ended. It is zero before the first has.
type Outcome struct {
	// Target is that of the job that was attempted.
	Target string
	remoteapi.Result
	Err error
	// Current says that the job has not changed since the attempt began, not even to change back.
	Current bool
}

// Keeper is for one goroutine's use.
type Keeper struct {
	onOutcome func(name string, outcome Outcome)
	workers   map[string]*worker
	running   sync.WaitGroup
}

type worker struct {
	stop    context.CancelFunc
	changed chan struct{}
	// wanted is false once a Sweep has passed with no Keep since.
	wanted bool

	mu  sync.Mutex
	job Job
	// version counts the changes of job.
	version int
	outcome Outcome
}

// New makes a keeper that calls onOutcome, which must not block, after each attempt.
func New(onOutcome func(name string, outcome Outcome)) *Keeper {
	return &Keeper{onOutcome: onOutcome, workers: map[string]*worker{}}
}

// Keep replaces a load balancer's job, and does not wait. An attempt under way is left to
// finish: one that was cut short could create an object after a removal had looked for it.
func (k *Keeper) Keep(name string, job Job) Outcome {
	w := k.workers[name]
	if w == nil {
		ctx, stop := context.WithCancel(context.Background())
		w = &worker{stop: stop, changed: make(chan struct{}, 1), job: job}
		k.workers[name] = w
		k.running.Go(func() { w.run(ctx, func(outcome Outcome) { k.onOutcome(name, outcome) }) })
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
	w.job, w.wanted = job, true
	return w.outcome
}

// Sweep stops the work that has not been kept since the last sweep.
func (k *Keeper) Sweep() {
	for name, w := range k.workers {
		if !w.wanted {
			w.stop()
			delete(k.workers, name)
		}
		w.wanted = false
	}
}

// Close stops all work, and waits for it.
func (k *Keeper) Close() {
	for _, w := range k.workers {
		w.stop()
	}
	k.running.Wait()
}

func (w *worker) current() (Job, int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.job, w.version
}

func (w *worker) run(ctx context.Context, tell func(Outcome)) {
	for rest := firstRest; ; {
		job, version := w.current()
		result, err := job.Do(ctx)
		if ctx.Err() != nil {
			return
		}
		w.mu.Lock()
		outcome := Outcome{Target: job.Target, Result: result, Err: err, Current: version == w.version}
		w.outcome = outcome
		w.mu.Unlock()
		tell(outcome)

		wait := job.Every
		if err == nil {
			rest = firstRest
		} else {
			wait, rest = rest, min(2*rest, longestRest)
		}
		if !w.rest(ctx, wait, outcome, version) {
			return
		}
	}
}

// rest ends early for a job that may fare better. New routes do not mend a provider that is down, or a wrong password.
func (w *worker) rest(ctx context.Context, wait time.Duration, last Outcome, version int) bool {
	var due <-chan time.Time
	if wait > 0 {
		// Load balancers that failed together do not all return together.
		due = time.After(wait - rand.N(wait/5))
	}
	failure, known := errors.AsType[*fault.Fault](last.Err)
	regardless := known && (remoteapi.Passing(failure) || failure.Reason == remoteapi.ReasonCredentials)
	for {
		select {
		case <-ctx.Done():
			return false
		case <-due:
			return true
		case <-w.changed:
			if job, now := w.current(); job.Target != last.Target || now != version && !regardless {
				return true
			}
		}
	}
}
