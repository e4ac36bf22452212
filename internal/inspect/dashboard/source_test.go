package dashboard

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-lb/berth/internal/inspect/doctor"
	"github.com/berth-lb/berth/internal/inspect/overview"
	"github.com/berth-lb/berth/internal/operator/routehealth"
)

func stateWithRoute(route overview.Route) State {
	ingress := overview.Ingress{Name: "store", Health: route.Health, Routes: []overview.Route{route}}
	return State{Overview: overview.Overview{LoadBalancers: []overview.LoadBalancer{{Ingresses: []overview.Ingress{ingress}}}}}
}

func TestTheDoctorRunsAgainWhenAFaultChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var route overview.Route
		var runs int
		var runTime time.Duration
		data := newCaches(Source{
			Read: func(context.Context) (State, error) { return stateWithRoute(route), nil },
			Examine: func(context.Context) (doctor.Report, error) {
				runs++
				time.Sleep(runTime)
				return doctor.Report{}, nil
			},
		}, time.Now)
		defer data.stop()
		failing := func(reason, message string) overview.Route {
			return overview.Route{Health: overview.Down, Observed: overview.Observed{Cause: &overview.Fault{Reason: reason, Message: message}}}
		}
		busy := overview.Route{Health: overview.Healthy, Observed: overview.Observed{Traffic: &routehealth.Traffic{RequestsPerSecond: 9}}}
		for _, step := range []struct {
			name       string
			route      overview.Route
			runTime    time.Duration
			runs       int
			isOutdated bool
		}{
			{name: "first", route: overview.Route{Health: overview.Unknown}, runs: 1},
			{name: "only traffic changes", route: busy, runs: 1},
			{name: "a fault appears", route: failing("ServerError", "3 requests"), runs: 2},
			{name: "only its count changes", route: failing("ServerError", "7 requests"), runs: 2},
			{name: "its reason changes", route: failing("BackendTimeout", ""), runTime: 2 * time.Second, runs: 3},
			{name: "it goes while the slow doctor rests", route: busy, runs: 3, isOutdated: true},
			{name: "the doctor has rested", route: busy, runs: 4},
		} {
			time.Sleep(findingsMinAge)
			route, runTime = step.route, step.runTime
			state := data.state.get(t.Context())
			report := data.findings.get(t.Context())
			if isOutdated := state.Faults != report.Faults; runs != step.runs || isOutdated != step.isOutdated {
				t.Fatalf("%s: the doctor has run %d times, want %d; its report is outdated: %t", step.name, runs, step.runs, isOutdated)
			}
		}
	})
}

func TestAHungReadIsBlamedOnItsSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reads := 0
		resume := make(chan struct{})
		data := newCaches(Source{Name: "the cluster at there", Read: func(context.Context) (State, error) {
			reads++
			if reads > 1 {
				<-resume
			}
			return State{Name: "known"}, nil
		}}, time.Now)
		defer data.stop()
		data.state.get(t.Context())
		for range 3 {
			time.Sleep(stateMaxAge)
			got := data.state.get(t.Context())
			if !strings.HasPrefix(got.Error, "the cluster at there has not answered") || got.Value.Name != "known" {
				t.Fatalf("during the hang, the page gets %+v", got)
			}
		}
		close(resume)
		synctest.Wait()
		if got := data.state.get(t.Context()); got.Error != "" || reads != 2 {
			t.Errorf("after %d reads, the page gets %+v", reads, got)
		}
	})
}
