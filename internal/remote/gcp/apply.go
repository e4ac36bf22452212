package gcp

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/control/remoteapi"
)

// This file sends the steps that plan.go lists. A step is one write to one Google Cloud resource.

// applyInStages sends the steps in three stages: up to the backend services, up to the certificates, and the rest.
// After a stage in which a write failed, it plans again without the resources that could not be created. One refused
// backend service or certificate therefore does not block the URL maps and target proxies. It returns the first error.
func (d *Driver) applyInStages(ctx context.Context, r *renderer, found inventory, steps []step) error {
	run := progress{failed: map[ref]bool{}}
	notCreated := func(link string) bool { return run.failed[refOf(link)] && found[refOf(link)] == nil }
	for _, stage := range []struct {
		last       kind
		dropFailed func()
	}{
		{services, func() { r.dropFailedServices(notCreated) }},
		{certificates, func() { r.dropFailedCertificates(notCreated, found) }},
	} {
		end := countStepsThrough(steps, stage.last)
		if !d.sendSteps(ctx, &run, steps[:end]) {
			return run.firstErr
		}
		steps = steps[end:]
		if run.firstErr != nil {
			stage.dropFailed()
			replanned, err := plan(r.objects, found, r.mark)
			if err != nil {
				return err
			}
			steps = replanned[countStepsThrough(replanned, stage.last):]
		}
	}
	d.sendSteps(ctx, &run, steps)
	return run.firstErr
}

// progress records the failures so far while one plan is applied.
type progress struct {
	// firstErr is the error of the first write that failed.
	firstErr error
	// failed holds the resources whose step failed or was skipped.
	failed map[ref]bool
}

// apply sends the steps and returns the first error.
func (d *Driver) apply(ctx context.Context, steps []step) error {
	run := progress{failed: map[ref]bool{}}
	d.sendSteps(ctx, &run, steps)
	return run.firstErr
}

// sendSteps sends the steps in order and records their failures. When Google refuses a write, sendSteps skips only the
// steps that depend on that write, so that one exhausted quota does not stop all changes. It returns false after a
// failure that must stop all further writes.
func (d *Driver) sendSteps(ctx context.Context, run *progress, steps []step) bool {
	for _, s := range steps {
		if run.failed[s.ref] || slices.ContainsFunc(s.after, func(other ref) bool { return run.failed[other] }) {
			run.failed[s.ref] = true
			continue
		}
		err := d.awaitReplacements(ctx, s)
		if err == nil {
			err = d.write(ctx, s)
		}
		run.firstErr = cmp.Or(run.firstErr, err)
		run.failed[s.ref] = err != nil
		// A conflict concerns only one resource, so it does not stop the other writes either.
		var failed *failure
		if errors.As(err, &failed) && failed.reaction != skipResource && failed.fault.Reason != remoteapi.ReasonConflict {
			return false
		}
	}
	return true
}

// awaitReplacements delays a step that detaches endpoints until one of their replacements is healthy, for up to a
// minute. Google sends no request to a new endpoint before it passes a health check. There is no delay if the group
// has no healthy endpoint to lose.
func (d *Driver) awaitReplacements(ctx context.Context, s step) error {
	for try := 0; try < 30 && len(s.replacements) > 0; try++ {
		_, healthy, err := d.listMembers(ctx, s.ref, "SHOW")
		if err != nil {
			return err
		}
		hasHealthyReplacement := len(without(healthy, s.replacements)) < len(healthy)
		if len(healthy) == 0 || hasHealthyReplacement || !d.pause(ctx, 2*time.Second) {
			return nil
		}
	}
	return nil
}
