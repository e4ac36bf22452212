package schedule

import (
	"cmp"
	"reflect"
	"slices"
	"testing"
	"time"
)

func TestASeedRepeatsItsSchedule(t *testing.T) {
	if !reflect.DeepEqual(New(7, time.Hour), New(7, time.Hour)) {
		t.Error("one seed gave two schedules")
	}
	if reflect.DeepEqual(New(7, time.Hour), New(8, time.Hour)) {
		t.Error("two seeds gave one schedule")
	}
}

func TestTwoMinutesHaveEveryKindOfFaultAndChange(t *testing.T) {
	for seed := range uint64(200) {
		rounds := New(seed, 2*time.Minute)
		if left := LeftOut(rounds); len(left) > 0 {
			t.Fatalf("seed %d leaves out %q", seed, left)
		}
		seen := map[Action]bool{}
		for _, round := range rounds {
			for _, change := range slices.Concat(round.Calm, round.During) {
				seen[change.Action] = true
			}
		}
		for _, action := range []Action{AddClaim, AddGateway, Remove, Route, Endpoints, Certificate, BadRule, Intrude, EditPool} {
			if !seen[action] {
				t.Fatalf("seed %d has no %q", seed, action)
			}
		}
	}
}

func TestAShorterRunSaysWhatItLeavesOut(t *testing.T) {
	rounds := New(1, time.Second)
	if left := LeftOut(rounds); len(rounds) != 1 || len(left)+len(rounds[0].Faults) != 11 {
		t.Errorf("%v leaves out %q", rounds, left)
	}
}

func TestEveryStepCanBeTaken(t *testing.T) {
	for seed := range uint64(50) {
		sites, values := Steady(), map[string]string{}
		for _, round := range New(seed, time.Hour) {
			if slices.Contains(round.Faults, KillAPI) && len(round.During) > 0 {
				t.Fatalf("seed %d writes with no API server: %s", seed, round)
			}
			if round.At >= 50*time.Minute && len(round.Faults) > 0 {
				t.Fatalf("seed %d has a fault that would hide a leak: %s", seed, round)
			}
			for _, change := range slices.Concat(round.Calm, round.During) {
				adds := change.Action == AddClaim || change.Action == AddGateway
				switch {
				case adds == slices.Contains(sites, change.Site):
					t.Fatalf("seed %d: %s, but the sites are %v", seed, change, sites)
				case adds:
					sites = append(sites, change.Site)
				case change.Action == Remove:
					sites = slices.DeleteFunc(sites, func(s Site) bool { return s == change.Site })
				case change.Value == cmp.Or(values[change.Subject()], Initial(change.Action)):
					t.Fatalf("seed %d: %s changes nothing", seed, change)
				}
				values[change.Subject()] = change.Value
				if len(sites) > len(Steady())+maxPassing {
					t.Fatalf("seed %d has the sites %v", seed, sites)
				}
			}
		}
	}
}
