package election

import (
	"net/netip"
	"slices"
)

// PeerView is what the other nodes say about an address. `berth run` shows it to the user.
type PeerView struct {
	// Holder is the other node that holds the address, if there is one.
	Holder string
	// NodesWithoutAddress lists, sorted, the live nodes that publish no record for the address. Their config differs
	// from this node's config.
	NodesWithoutAddress []string
}

// PeerView returns what the other nodes say about one of this node's addresses. A change does not set Output.Changed.
func (m *Machine) PeerView(address netip.Addr) PeerView {
	var view PeerView
	for _, other := range m.members {
		if other.node == m.node || other.gone || m.now-other.lastHeartbeat >= MaxSilence {
			continue
		}
		record, hasRecord := other.records[address]
		switch {
		// A holder whose heartbeats have just stopped is shown only if no live member holds the address.
		case record.Holding && (other.isLive() || view.Holder == ""):
			view.Holder = other.node
		case !hasRecord && other.isLive() && other.isJournalComplete():
			view.NodesWithoutAddress = append(view.NodesWithoutAddress, other.node)
		}
	}
	slices.Sort(view.NodesWithoutAddress)
	view.NodesWithoutAddress = slices.Compact(view.NodesWithoutAddress)
	return view
}
