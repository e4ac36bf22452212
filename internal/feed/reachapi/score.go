package reachapi

// A score says how well one node reaches a load balancer's backends. Each team's endpoints are worth TeamPoints
// together. Some endpoints are neither clearly reachable nor clearly unreachable, so a score is a range. Speakers move
// an address to a node whose score is clearly better than the holder's.

const (
	// MaxTeams is the largest number of teams whose endpoints a proxy checks.
	MaxTeams = 8
	// TeamPoints is the score for reaching all of one team's endpoints, however many the team has.
	TeamPoints = 30
)

// Score says how many of a load balancer's endpoints a node can connect to, as a range of points. Proxies with the same
// route table check the same endpoints, so their scores are comparable. The zero value means that nothing is known.
type Score struct {
	// Teams counts the namespaces whose endpoints are checked. The highest possible score is Teams times TeamPoints.
	Teams uint8 `json:"teams,omitempty"`
	// AtLeast is the lower bound. It has the points of the endpoints that accept every connection.
	AtLeast uint8 `json:"atLeast,omitempty"`
	// AtMost is the upper bound. It also has the points of the endpoints that accept only some connections, or that
	// have not been checked for long enough.
	AtMost uint8 `json:"atMost,omitempty"`
	// Sample is a checksum of the Service's pods that a speaker tries. It is zero in a proxy's score. Two scores with
	// different checksums are not compared. A speaker that is disconnected from the operator still tries pods that have
	// gone, so its score is low although kube-proxy sends its clients to the new pods.
	Sample uint8 `json:"sample,omitempty"`
}

// Known reports whether the score means anything. It is false if there are no endpoints to check, or no score was sent.
func (s Score) Known() bool { return s.Teams > 0 }

// ClearlyBetterThan reports whether an address should move from its holder to the node that has this score.
//
// It compares this score's lower bound with the holder's upper bound. Lost packets, and backends that are overloaded,
// starting or stopping, only widen the ranges. So they cannot cause a move.
func (s Score) ClearlyBetterThan(holder Score) bool {
	differentPods := s.Sample != 0 && holder.Sample != 0 && s.Sample != holder.Sample
	if !s.Known() || !holder.Known() || differentPods {
		return false
	}
	if holder.AtMost == 0 {
		// The holder reaches no endpoint at all, so a move can harm no team.
		return s.AtLeast > 0
	}
	// For a while the two nodes may have route tables with different numbers of teams. So each score is multiplied by
	// the other's number of teams, which puts both on one scale.
	fullScore := int(s.Teams) * int(holder.Teams) * TeamPoints
	gain := int(s.AtLeast)*int(holder.Teams) - int(holder.AtMost)*int(s.Teams)
	// A move must gain at least a quarter of the highest possible score.
	gainsAQuarter := gain*4 >= fullScore

	// A team controls which proxies its own pods admit. So on a shared claim the gain must exceed one team's points, or
	// a single team could move the address.
	teams := int(max(s.Teams, holder.Teams))
	exceedsOneTeam := gain*teams > fullScore
	return gainsAQuarter && (teams == 1 || exceedsOneTeam)
}

// MoreThanTwice reports whether this score's lower bound is more than twice the holder's upper bound.
// It compares the points per team, in case the two scores have different numbers of teams.
func (s Score) MoreThanTwice(holder Score) bool {
	return int(s.AtLeast)*int(holder.Teams) > 2*int(holder.AtMost)*int(s.Teams)
}

// Status is the result of checking a load balancer's backends from one node. A proxy sends it to its speaker as a line
// of JSON on /pulse, the request that the speaker keeps open to see that the proxy is alive.
type Status struct {
	Score
	// CutOff is true if none of the checked endpoints answers, not even with a refusal.
	CutOff bool `json:"cutOff,omitempty"`
}
