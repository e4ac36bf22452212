package operator

import (
	"slices"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
)

func TestARouteGetsOneEventForEachOutage(t *testing.T) {
	object := objectref.Ref{Kind: objectref.Ingress, Namespace: "shop", Name: "store"}
	failing, now := failingObjects{}, time.Unix(0, 0)
	// pass lets time go by, in which the route fails for each of the reasons in turn. An empty reason means that it works.
	pass := func(duration time.Duration, reasons ...string) (events []string) {
		for round := range int(duration / judgeInterval) {
			now = now.Add(judgeInterval)
			causes := map[objectref.Ref]*fault.Fault{}
			if reason := reasons[round%len(reasons)]; reason != "" {
				causes[object] = fault.New(reason, "%s", reason)
			}
			for _, event := range failing.update(causes, func(objectref.Ref) bool { return true }, now) {
				events = append(events, event.reason)
			}
		}
		return events
	}
	for _, step := range []struct {
		name      string
		got, want []string
	}{
		{"short failures", pass(time.Minute, "Refused", ""), nil},
		{"an outage", pass(time.Hour, "Refused"), []string{reasonRouteFailing}},
		{"the outage comes and goes", pass(time.Hour, "", "", "Refused"), nil},
		{"another cause", pass(time.Hour, "Timeout"), []string{reasonRouteFailing}},
		{"the recovery", pass(time.Hour, ""), []string{reasonRouteRecovered}},
	} {
		if !slices.Equal(step.got, step.want) {
			t.Errorf("%s: got %v, want %v", step.name, step.got, step.want)
		}
	}
}
