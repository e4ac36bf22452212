package reachapi

import "testing"

func sure(teams, points uint8) Figure { return Figure{Teams: teams, AtLeast: points, AtMost: points} }

func TestWhenAStandbyIsClearlyBetter(t *testing.T) {
	for _, c := range []struct {
		name            string
		standby, holder Figure
		want            bool
	}{
		{"the holder reaches nothing", sure(1, 30), sure(1, 0), true},
		{"the holder reaches only the pods of its own node", sure(1, 20), sure(1, 10), true},
		{"the same, on a claim of eight teams", sure(8, 160), sure(8, 80), true},
		{"the holder reaches nothing, and the other team is down for everyone", sure(2, 30), sure(2, 0), true},
		{"the holder has an older table", sure(3, 90), sure(2, 15), true},
		{"the holder misses one endpoint of ten", sure(1, 30), sure(1, 27), false},
		{"the backend is down for everyone", sure(1, 0), sure(1, 0), false},
		{"the holder loses packets", sure(1, 30), Figure{Teams: 1, AtMost: 30}, false},
		{"an overloaded backend accepts some of the standby's connections", Figure{Teams: 1, AtMost: 30}, sure(1, 0), false},
		{"the holder's proxy gives no figure", sure(1, 30), Figure{}, false},
		{"the standby's proxy gives no figure", Figure{}, sure(1, 0), false},
	} {
		got := c.standby.ClearlyBetterThan(c.holder)
		if got != c.want {
			t.Errorf("%s: got %t, want %t", c.name, got, c.want)
		}
	}
}

func TestOneTeamCannotMoveAnAddressThatServesAnother(t *testing.T) {
	for teams := uint8(2); teams <= MaxTeams; teams++ {
		for others := uint8(1); others <= (teams-1)*TeamPoints; others++ {
			if sure(teams, others+TeamPoints).ClearlyBetterThan(sure(teams, others)) {
				t.Errorf("with %d teams, where the others have %d points, a team that admits only the standby moves the address", teams, others)
			}
		}
	}
}
