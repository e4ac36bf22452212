package election

import (
	"net/netip"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/lan"
)

func TestNodeLearnsWhatItsPeersFindOfIt(t *testing.T) {
	w := newWorld(t, 1, 3, 1)
	checked, first, second := w.nodes[0], w.nodes[1], w.nodes[2]
	finds := func(by, of *node, passage Passage) {
		w.tell(by, func(p *process, _ time.Duration) { p.SetPassages(map[string]Passage{of.name: passage}) })
	}
	expect := func(when string, want Passage) {
		t.Helper()
		w.run(time.Second)
		got := checked.speakers[0].Passage()
		if got != want {
			t.Fatalf("when %s, the passage is %d, want %d", when, got, want)
		}
	}

	expect("no peer has checked", Unchecked)
	finds(first, checked, Closed)
	expect("the node gets through no peer itself", Unchecked)
	finds(checked, first, Open)
	expect("it gets through the peer that does not get through it", Closed)
	finds(second, checked, Open)
	expect("another peer gets through it", Open)
	second.blockedOut = true
	expect("that peer has gone silent", Closed)

	w.config.Nodes = map[string]lan.Node{
		checked.name: {IPs: []netip.Addr{netip.MustParseAddr("198.18.0.99")}},
		first.name:   {IPs: []netip.Addr{first.ip}},
	}
	w.configure(first)
	expect("the peer has checked an IP that the node no longer has", Unchecked)
}
