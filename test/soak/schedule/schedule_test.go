package schedule

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestASeedRepeatsItsSchedule(t *testing.T) {
	if !reflect.DeepEqual(New(7, time.Hour, nil), New(7, time.Hour, nil)) {
		t.Error("one seed gave two schedules")
	}
	if reflect.DeepEqual(New(7, time.Hour, nil), New(8, time.Hour, nil)) {
		t.Error("two seeds gave one schedule")
	}
}

func TestTwoMinutesHaveEveryBriefFaultAndEveryChange(t *testing.T) {
	brief := []Fault{
		KillOperator, CutOperator, CutFeed, KillAPI, CutAPI,
		KillSpeaker, KillProxy, KillNode, PullCable, Partition, CutHeartbeats,
	}
	for seed := range uint64(200) {
		rounds := New(seed, 2*time.Minute, nil)
		if left := LeftOut(rounds, brief); len(left) > 0 {
			t.Fatalf("seed %d leaves out %q", seed, left)
		}
		seen := map[Action]bool{}
		for _, round := range rounds {
			for _, change := range round.Changes() {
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
	rounds := New(1, time.Second, nil)
	if left := LeftOut(rounds, nil); len(rounds) != 1 || len(left)+len(rounds[0].Faults) != len(faultSpecs()) {
		t.Errorf("%v leaves out %q", rounds, left)
	}
}

func TestAnHourHasEveryFault(t *testing.T) {
	for seed := range uint64(50) {
		rounds := New(seed, time.Hour, nil)
		left := LeftOut(rounds, nil)
		if len(left) > 0 {
			t.Fatalf("seed %d leaves out %q", seed, left)
		}
		if len(Lasting(rounds)) != len(Steady())+2 {
			t.Fatalf("seed %d has the frontends %v, want an nginx and a Traefik claim among them", seed, Lasting(rounds))
		}
	}
}

func TestAChosenFaultComesAtOnceAndAlone(t *testing.T) {
	for _, k := range faultSpecs() {
		chosen, err := ParseFaults(k.name)
		if err != nil {
			t.Fatal(err)
		}
		for _, round := range New(1, 5*time.Minute, chosen) {
			if !slices.Equal(round.Faults, []Fault{k.fault}) {
				t.Errorf("with only %s chosen, a round is %s", k.name, round)
			}
		}
	}
}

func TestParseFaults(t *testing.T) {
	chosen, err := ParseFaults("lose-packets,kill-api")
	if err != nil || !slices.Equal(chosen, []Fault{LosePackets, KillAPI}) {
		t.Errorf("two names gave %q and %v", chosen, err)
	}
	chosen, err = ParseFaults("")
	if err != nil || len(chosen) > 0 {
		t.Errorf("no name gave %q and %v", chosen, err)
	}
	_, err = ParseFaults("kill-api,flood")
	if err == nil || !strings.Contains(err.Error(), `"flood"`) || !strings.Contains(err.Error(), "lose-packets") {
		t.Errorf("an unknown name gave %v, want an error with that name and the known ones", err)
	}
}

func TestAPartialFaultHasWhatItNeedsToDoHarm(t *testing.T) {
	for seed := range uint64(50) {
		for _, round := range New(seed, time.Hour, nil) {
			if len(round.Faults) == 0 {
				continue
			}
			sound, long := true, round.FaultDuration > 15*time.Second
			switch round.Faults[len(round.Faults)-1] {
			case HangKubeProxy:
				sound = long && len(round.Faults) == 1 && round.AtOnce[0].Action == Roll && round.AtOnce[0].Frontend == round.Target
			case StaleKubeProxy:
				sound = long && len(round.Faults) == 1 && round.AtOnce[0].Action == AddClaim && len(round.During) == 0
			case HangNginx:
				sound = long && round.Target.Provider == Nginx
			case HangTraefik:
				sound = long && round.Target.Provider == Traefik
			case CutPeers, CutOneWay, StandbyCannotReceive, HolderCannotReceive:
				sound = long && len(round.Faults) == 1
			case IsolatePods, HolderCannotSend, LosePackets:
				sound = long
			default:
			}
			if !sound {
				t.Fatalf("seed %d has the round %s", seed, round)
			}
		}
	}
}

func TestEveryStepCanBeTaken(t *testing.T) {
	for seed := range uint64(50) {
		frontends, values := Steady(), map[string]string{}
		for _, round := range New(seed, time.Hour, nil) {
			if slices.Contains(round.Faults, KillAPI) && len(round.AtOnce)+len(round.During) > 0 {
				t.Fatalf("seed %d writes with no API server: %s", seed, round)
			}
			if round.At >= 50*time.Minute && len(round.Faults) > 0 {
				t.Fatalf("seed %d has a fault that would hide a leak: %s", seed, round)
			}
			for _, change := range round.Changes() {
				adds := change.Action == AddClaim || change.Action == AddGateway
				switch {
				case adds == slices.Contains(frontends, change.Frontend):
					t.Fatalf("seed %d: %s, but the frontends are %v", seed, change, frontends)
				case adds:
					frontends = append(frontends, change.Frontend)
				case change.Action == Remove:
					frontends = slices.DeleteFunc(frontends, func(s Frontend) bool { return s == change.Frontend })
				case change.Value == cmp.Or(values[change.Subject()], Initial(change.Action)):
					t.Fatalf("seed %d: %s changes nothing", seed, change)
				}
				values[change.Subject()] = change.Value
				if len(frontends) > len(Steady())+maxTemporary {
					t.Fatalf("seed %d has the frontends %v", seed, frontends)
				}
			}
		}
	}
}
