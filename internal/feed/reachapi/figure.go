package reachapi

const (
	// MaxTeams is the most teams whose endpoints a proxy checks.
	MaxTeams = 8
	// TeamPoints is what all the endpoints of one team count for, however many they are.
	TeamPoints = 30
)

// Figure says how much of its backends a proxy can connect to. Proxies with the same route table check the same endpoints.
// The zero value means that nothing is known.
type Figure struct {
	// Teams counts the namespaces whose endpoints are checked.
	Teams uint8 `json:"teams,omitempty"`
	// AtLeast has the points of the endpoints that accept every connection.
	// AtMost adds those that accept some, and those that have not been checked for long enough.
	AtLeast uint8 `json:"atLeast,omitempty"`
	AtMost  uint8 `json:"atMost,omitempty"`
	// Sample, unless zero, is a checksum of the pods that a speaker tries. One that is cut off from the operator
	// tries pods that have gone, while kube-proxy sends clients to the new ones. So only figures of the same pods are compared.
	Sample uint8 `json:"sample,omitempty"`
}

// Known is false for a proxy that has no endpoints to check, and for a peer that has sent no figure.
func (f Figure) Known() bool { return f.Teams > 0 }

// ClearlyBetterThan says whether an address should leave the holder's proxy for the one that has this figure.
//
// It sets this proxy's worst case against the holder's best case. So neither lost packets nor a backend that is
// overloaded, starting or stopping can make a difference.
func (f Figure) ClearlyBetterThan(holder Figure) bool {
	otherPods := f.Sample != 0 && holder.Sample != 0 && f.Sample != holder.Sample
	if !f.Known() || !holder.Known() || otherPods {
		return false
	}
	if holder.AtMost == 0 {
		// The holder serves no team, so a move harms none.
		return f.AtLeast > 0
	}
	// The two may have different tables for a while, so their points are brought to one scale.
	whole := int(f.Teams) * int(holder.Teams) * TeamPoints
	gain := int(f.AtLeast)*int(holder.Teams) - int(holder.AtMost)*int(f.Teams)
	teams := int(max(f.Teams, holder.Teams))
	// A team decides which proxies its own pods admit, so on a shared claim the gain must be more than one team's part.
	return gain*4 >= whole && (teams == 1 || gain*teams > whole)
}

// MoreThanTwice says whether this figure's worst case is more than twice the holder's best case.
func (f Figure) MoreThanTwice(holder Figure) bool {
	return int(f.AtLeast)*int(holder.Teams) > 2*int(holder.AtMost)*int(f.Teams)
}

// Pulse is what a proxy tells its speaker about its backends, as a line of JSON in each beat of its pulse.
type Pulse struct {
	Figure
	// CutOff says that none of the checked endpoints answers, not even with a refusal.
	CutOff bool `json:"cutOff,omitempty"`
}
