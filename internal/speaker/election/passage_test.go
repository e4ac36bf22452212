package election

import (
	"maps"
	"net/netip"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// newForwardingWorld has a Service whose pods both nodes reach, and each node gets through the other.
func newForwardingWorld(t *testing.T) (w *world, holder, standby *node) {
	w, holder = newReachingWorld(t, 1, 2)
	standby = w.other(holder)
	w.finds(holder, standby, Open)
	w.finds(standby, holder, Open)
	w.run(time.Second)
	return w, holder, standby
}

func (w *world) finds(checker, checked *node, passage Passage) {
	w.note("%s finds the passage %d through %s", checker.name, passage, checked.name)
	checker.forwards, checker.found = true, Finding{Node: checked.name, Passage: passage}
	w.tell(checker, (*process).observe)
}

func TestAddressLeavesANodeThatForwardsNothing(t *testing.T) {
	w, holder, standby := newForwardingWorld(t)
	// The standby cannot reach the pods on the holder, so by the nodes' own checks the holder is the better one.
	w.setReach(standby, 2)
	w.finds(standby, holder, Closed)
	w.awaitMoveFrom(holder, reachHold+time.Second)
	w.run(2 * reachRest)
	if w.holder[vip(0)] != standby || w.status(holder, vip(0)).Passage != Closed {
		w.fail("%s holds the address, and the first holder has %+v", w.holder[vip(0)].name, w.status(holder, vip(0)))
	}
}

func TestWhatMovesNoServicesAddress(t *testing.T) {
	for name, fault := range map[string]func(w *world, holder, standby *node){
		"the node ports are closed between the nodes": func(w *world, holder, standby *node) {
			w.finds(holder, standby, Closed)
			w.finds(standby, holder, Closed)
		},
		"nothing has passed through the standby": func(w *world, holder, standby *node) {
			w.finds(holder, standby, Unchecked)
			w.setReach(holder, 1)
		},
		"nothing has passed through the holder": func(w *world, holder, standby *node) { w.finds(standby, holder, Unchecked) },
		"the holder tries pods that have gone": func(w *world, holder, standby *node) {
			w.setReach(holder, 0)
			holder.reach.Sample, standby.reach.Sample = 1, 2
			w.configure(holder, standby)
		},
		"the standby tries an IP that the holder no longer has": func(w *world, holder, standby *node) {
			w.config.Nodes = maps.Clone(w.config.Nodes)
			w.config.Nodes[holder.name] = speakerapi.Node{IPs: []netip.Addr{netip.MustParseAddr("198.18.0.99")}}
			w.configure(standby)
			w.finds(standby, holder, Closed)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w, holder, standby := newForwardingWorld(t)
			fault(w, holder, standby)
			w.run(3 * reachHold)
			status := w.status(holder, vip(0))
			if !status.Holding || status.Passage == Closed {
				w.fail("the holder has %+v", status)
			}
		})
	}
}
