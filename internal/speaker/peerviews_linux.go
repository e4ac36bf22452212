package speaker

import (
	"net/netip"
	"reflect"

	"github.com/berth-lb/berth/internal/speaker/election"
)

// A peer view is what the other nodes say about one address, such as which of them holds it. `berth run` shows it to
// the user.

// reportPeerViews calls Options.OnPeerViews if what the peers say has changed. The election does not signal such a
// change, so this function compares once in each heartbeat interval.
func (l *loop) reportPeerViews() {
	notify := l.speaker.options.OnPeerViews
	if notify == nil || l.socket == nil || l.now() < l.peerViewsDue {
		return
	}
	l.peerViewsDue = l.now() + election.HeartbeatInterval
	views := make(map[netip.Addr]election.PeerView, len(l.eligibility))
	for address := range l.eligibility {
		views[address] = l.machine.PeerView(address)
	}
	if !reflect.DeepEqual(views, l.peerViews) {
		l.peerViews = views
		notify(views)
	}
}
