package gcp

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/control/remoteapi"
)

// build sends the steps in stages, so that the URL maps and proxies can do without what Google has refused to make.
func (d *Driver) build(ctx context.Context, r *rendering, found inventory, steps []step) error {
	run := progress{broken: map[ref]bool{}}
	unmade := func(link string) bool { return run.broken[refOf(link)] && found[refOf(link)] == nil }
	for _, stage := range []struct {
		last  kind
		amend func()
	}{
		{services, func() { r.withoutServices(unmade) }},
		{certificates, func() { r.withoutCertificates(unmade, found) }},
	} {
		next := past(steps, stage.last)
		if !d.advance(ctx, &run, steps[:next]) {
			return run.first
		}
		if steps = steps[next:]; run.first != nil {
			stage.amend()
			anew, err := plan(r.objects, found, r.mark)
			if err != nil {
				return err
			}
			steps = anew[past(anew, stage.last):]
		}
	}
	d.advance(ctx, &run, steps)
	return run.first
}

// progress is what has failed so far in one plan.
type progress struct {
	first  error
	broken map[ref]bool
}

func (d *Driver) apply(ctx context.Context, steps []step) error {
	run := progress{broken: map[ref]bool{}}
	d.advance(ctx, &run, steps)
	return run.first
}

// advance goes on past a write that Google refuses, without those that depend on it, so that one spent quota does not stop all changes.
// It says whether more may be sent.
func (d *Driver) advance(ctx context.Context, run *progress, steps []step) bool {
	for _, s := range steps {
		if run.broken[s.ref] || slices.ContainsFunc(s.after, func(other ref) bool { return run.broken[other] }) {
			run.broken[s.ref] = true
			continue
		}
		err := d.awaitHeirs(ctx, s)
		if err == nil {
			err = d.write(ctx, s)
		}
		run.first, run.broken[s.ref] = cmp.Or(run.first, err), err != nil
		var failed *failure
		if errors.As(err, &failed) && failed.next != carryOn && failed.shown.Reason != remoteapi.ReasonConflict {
			return false
		}
	}
	return true
}

// awaitHeirs keeps a group's last healthy members for up to a minute, since a new one gets no request until it has passed a check.
func (d *Driver) awaitHeirs(ctx context.Context, s step) error {
	for try := 0; try < 30 && len(s.heirs) > 0; try++ {
		_, healthy, err := d.members(ctx, s.ref, "SHOW")
		if err != nil || len(healthy) == 0 || len(without(healthy, s.heirs)) < len(healthy) || !d.pause(ctx, 2*time.Second) {
			return err
		}
	}
	return nil
}
