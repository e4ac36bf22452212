package dashboard

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/inspect/doctor"
	"github.com/berth-lb/berth/internal/inspect/overview"
)

// This file decides when the state is read again, and when the doctor runs again.

const (
	stateMaxAge = 2 * time.Second
	// A doctor's report is reused for findingsMaxAge. If the state's faults change, it is reused only for findingsMinAge.
	findingsMaxAge = 30 * time.Second
	findingsMinAge = 3 * time.Second
	// After a run, the doctor rests for this many times as long as the run took. So a flapping fault cannot keep it
	// listing a large cluster.
	doctorRestFactor = 3

	// statePatience is how long a read may take before the page says that the cluster does not answer.
	statePatience = 8 * time.Second
	readTimeout   = 30 * time.Second
	doctorTimeout = time.Minute
)

// Source supplies the dashboard's data. Its functions are called only while a browser shows the page.
// They must return when their context ends.
type Source struct {
	// Name is the subject of the message that says that Read is slow, as in "the cluster at https://192.0.2.1:6443".
	Name string
	// Read returns the current state. It is called every few seconds, so it must be cheap.
	Read func(context.Context) (State, error)
	// Examine runs the doctor. It is nil if the state has all the findings.
	Examine func(context.Context) (doctor.Report, error)
}

// State is everything that the page shows, except the doctor's report.
type State struct {
	// Name says where the objects come from: a cluster's URL, or files.
	Name string `json:"name"`
	overview.Overview
	// Findings are made together with the overview, so they appear and go with their faults. Only `berth run` has them.
	Findings []doctor.Finding `json:"findings,omitempty"`
}

// caches has the two JSON files of the page.
type caches struct {
	state    *cachedJSON[State]
	findings *cachedJSON[doctor.Report]
	// stop ends the running fetches, and waits for them.
	stop func()
}

func newCaches(source Source, now func() time.Time) caches {
	ctx, cancel := context.WithCancel(context.Background())
	fetches := &fetchGroup{}
	state := &cachedJSON[State]{
		source: source.Name, patience: statePatience, now: now, fetches: fetches,
		isDue: func(last attempt) bool { return now().Sub(last.ended) >= stateMaxAge },
		fetch: func() (State, string, error) {
			ctx, cancel := context.WithTimeout(ctx, readTimeout)
			defer cancel()
			state, err := source.Read(ctx)
			if source.Examine == nil {
				return state, "", err
			}
			return state, digestOfFaults(state.Overview), err
		},
	}
	findings := &cachedJSON[doctor.Report]{
		source: source.Name, patience: doctorTimeout, now: now, fetches: fetches,
		isDue: func(last attempt) bool { return isDoctorDue(last, state.current().Faults, now()) },
		fetch: func() (doctor.Report, string, error) {
			if source.Examine == nil {
				return doctor.Report{}, "", nil
			}
			ctx, cancel := context.WithTimeout(ctx, doctorTimeout)
			defer cancel()
			// The digest is taken first, so a fault that changes during the run causes another run.
			faults := state.current().Faults
			report, err := source.Examine(ctx)
			report.Findings = mergeSharedRoutes(report.Findings)
			return report, faults, err
		},
	}
	return caches{state, findings, func() {
		cancel()
		fetches.close()
	}}
}

// isDoctorDue reports whether the doctor must run again. faults is the digest of the latest state.
func isDoctorDue(last attempt, faults string, now time.Time) bool {
	age := now.Sub(last.ended)
	rest := max(findingsMinAge, doctorRestFactor*last.ended.Sub(last.began))
	return age >= findingsMaxAge || faults != last.faults && age >= rest
}

// digestOfFaults returns text that changes whenever a fault appears or goes. Traffic and healthy routes do not change it.
func digestOfFaults(view overview.Overview) string {
	digest := sha256.New()
	add := func(health overview.Health, faults []overview.Fault, names ...string) {
		if health == overview.Down || health == overview.Degraded || len(faults) > 0 {
			fmt.Fprintln(digest, names, health, faults)
		}
	}
	for _, pool := range view.Pools {
		add("", pool.Faults, pool.Name)
	}
	for _, each := range view.Unserved {
		add("", each.Faults, each.Kind, each.Namespace, each.Name)
	}
	for _, each := range view.ClasslessGateways {
		add(overview.Down, nil, each.Message)
	}
	for _, b := range view.LoadBalancers {
		add(b.Health, b.Faults, b.Kind, b.Title())
		for _, each := range b.Ingresses {
			add(each.Health, each.Faults, each.Namespace, each.Name)
		}
		for _, g := range b.Gateways {
			add(g.Health, g.Faults, g.Namespace, g.Name)
			for _, each := range g.Routes {
				add(each.Health, each.Faults, each.Kind, each.Namespace, each.Name)
			}
		}
		for _, backend := range b.Backends {
			add(backend.Health, backend.Faults, backend.Name)
		}
	}
	for path := range view.Paths() {
		// A cause's message may have counts that change all the time, so only its reason is used.
		if path.Cause != nil {
			add(path.Health, nil, path.Object.String(), path.Title, path.Cause.Reason)
		}
		if path.Certificate != nil {
			add(overview.Degraded, nil, path.Certificate.Name)
		}
	}
	fmt.Fprintln(digest, view.TrafficUnread != "")
	return fmt.Sprintf("%x", digest.Sum(nil)[:8])
}

// mergeSharedRoutes makes one finding of those that report the same failing requests. An Ingress and its canary share a
// route, and the doctor reports that route for each of them.
func mergeSharedRoutes(findings []doctor.Finding) (merged []doctor.Finding) {
	for _, finding := range findings {
		i := slices.IndexFunc(merged, func(earlier doctor.Finding) bool {
			return finding.Check == doctor.RequestsFailing && earlier.Check == finding.Check &&
				earlier.Summary == finding.Summary && slices.Equal(earlier.Evidence, finding.Evidence)
		})
		if i >= 0 {
			merged[i].Object += ", " + finding.Object
		} else {
			merged = append(merged, finding)
		}
	}
	return merged
}
