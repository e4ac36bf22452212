package reachapi

import "testing"

func exactScore(teams, points uint8) Score {
	return Score{Teams: teams, AtLeast: points, AtMost: points}
}

func TestWhenAStandbyIsClearlyBetter(t *testing.T) {
	for _, c := range []struct {
		name            string
		standby, holder Score
		want            bool
	}{
		{"the holder reaches nothing", exactScore(1, 30), exactScore(1, 0), true},
		{"the holder reaches only the pods of its own node", exactScore(1, 20), exactScore(1, 10), true},
		{"the same, on a claim of eight teams", exactScore(8, 160), exactScore(8, 80), true},
		{"the holder reaches nothing, and the other team is down for everyone", exactScore(2, 30), exactScore(2, 0), true},
		{"the holder has an older table", exactScore(3, 90), exactScore(2, 15), true},
		{"the holder misses one endpoint of ten", exactScore(1, 30), exactScore(1, 27), false},
		{"the backend is down for everyone", exactScore(1, 0), exactScore(1, 0), false},
		{"the holder loses packets", exactScore(1, 30), Score{Teams: 1, AtMost: 30}, false},
		{"an overloaded backend accepts some of the standby's connections", Score{Teams: 1, AtMost: 30}, exactScore(1, 0), false},
		{"the holder's proxy gives no score", exactScore(1, 30), Score{}, false},
		{"the standby's proxy gives no score", Score{}, exactScore(1, 0), false},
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
			if exactScore(teams, others+TeamPoints).ClearlyBetterThan(exactScore(teams, others)) {
				t.Errorf("with %d teams, where the others have %d points, a team that admits only the standby moves the address", teams, others)
			}
		}
	}
}
