package upstream

import (
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

func specOf(balance routing.Balance, ports ...uint16) routing.Backend {
	spec := routing.Backend{Balance: balance, HashBy: routing.HashKey{Source: routing.HashCookie, Name: "id"}}
	for _, port := range ports {
		spec.Endpoints = append(spec.Endpoints, routing.Endpoint{Address: netip.AddrPortFrom(netip.MustParseAddr("192.0.2.1"), port)})
	}
	return spec
}

func newRegistry(t *testing.T) (update func(routing.Backend) *Backend) {
	r := NewRegistry(t.Context(), Options{Logger: slog.New(slog.DiscardHandler)})
	return func(spec routing.Backend) *Backend {
		all := r.Update(map[string]*routing.Backend{"app": &spec}, nil)
		return all.Get("app")
	}
}

func portFor(b *Backend, user int) uint16 {
	request := &message.Request{Header: message.Header{{Name: "cookie", Value: fmt.Sprintf("xid=1; id=%d", user)}}}
	return b.choose(b.endpoints.Load(), Pin{}, request, netip.Addr{}, nil).address.Port()
}

func requestsByPort(b *Backend, requests int) string {
	counts := map[uint16]int{}
	for user := range requests {
		counts[portFor(b, user)]++
	}
	return fmt.Sprint(counts)
}

func TestRoundRobinAndHealthOutliveUpdates(t *testing.T) {
	update := newRegistry(t)
	b := update(specOf(routing.RoundRobin, 1, 2, 3, 3, routing.AdminPort))
	if got := requestsByPort(b, 30); got != "map[1:10 2:10 3:10]" {
		t.Error(got)
	}
	b.endpoints.Load().all[0].ejectIfUnreachable(&ConnectError{errUnacknowledged})
	if got := requestsByPort(update(specOf(routing.RoundRobin, 4, 3, 2, 1)), 30); got != "map[2:10 3:10 4:10]" {
		t.Error(got)
	}
	spare := specOf(routing.RoundRobin, 1, 5)
	spare.Endpoints[1].LastResort = true
	if got := requestsByPort(update(spare), 2); got != "map[5:2]" {
		t.Errorf("a healthy last resort must come before an ejected endpoint: %s", got)
	}
	if got := requestsByPort(update(specOf(routing.RoundRobin, 1)), 2); got != "map[1:2]" {
		t.Errorf("an ejected endpoint is better than none: %s", got)
	}
}

func TestLeastRequests(t *testing.T) {
	b := newRegistry(t)(specOf(routing.LeastRequests, 1, 2, 3))
	b.endpoints.Load().all[0].active.Add(10)
	var attempts attemptTracker
	for range 26 {
		if _, err := attempts.nextEndpoint(b, nil, netip.Addr{}); err != nil {
			t.Fatal(err)
		}
	}
	for _, e := range b.endpoints.Load().all {
		if e.active.Load() != 12 {
			t.Errorf("%s has %d requests", e.name, e.active.Load())
		}
	}
}

func TestHashingMovesOnlyTheKeysThatItMust(t *testing.T) {
	before := newRegistry(t)(specOf(routing.ConsistentHash, 1, 2, 3, 4))
	after := newRegistry(t)(specOf(routing.ConsistentHash, 4, 2, 1))
	counts := map[uint16]int{}
	for user := range 4000 {
		was, is := portFor(before, user), portFor(after, user)
		counts[was]++
		if was != is && was != 3 {
			t.Fatalf("user %d moved from %d to %d", user, was, is)
		}
	}
	for port := range uint16(4) {
		if count := counts[port+1]; count < 900 || count > 1100 {
			t.Errorf("the shares are %v", counts)
		}
	}
}

func TestEjectionAndProbes(t *testing.T) {
	var r reachability
	expect := func(what string, ok bool) {
		t.Helper()
		if !ok {
			t.Fatal(what)
		}
	}
	expect("one failure to connect ejects, once", r.recordFailure(0) && !r.recordFailure(0))
	expect("one probe, after a second", !r.beginProbe(time.Second-1) && r.beginProbe(time.Second) && !r.beginProbe(time.Second))
	r.cancelProbe()
	expect("a probe that met a local error does not lengthen the backoff", r.beginProbe(time.Second))
	expect("a failed probe doubles the backoff",
		!r.endProbe(time.Second, false) && !r.beginProbe(3*time.Second-1) && r.beginProbe(3*time.Second))
	expect("the next ejection doubles the backoff too",
		r.endProbe(3*time.Second, true) && r.recordFailure(3*time.Second) && !r.beginProbe(7*time.Second-1))
	expect("a successful request resets the backoff", r.recordSuccess() && r.recordFailure(0) && r.beginProbe(time.Second))
}

func TestExternalNamesLeadOnlyToTheNetwork(t *testing.T) {
	var addresses []netip.Addr
	for _, text := range []string{
		"127.0.0.1",
		"::1",
		"::ffff:127.0.0.1",
		"0.0.0.0",
		"169.254.1.1",
		"fe80::1",
		"224.0.0.1",
		"fd00:ec2::254",
		"100.100.100.200",
	} {
		addresses = append(addresses, netip.MustParseAddr(text))
	}
	if kept, err := filterRoutable("x.test", addresses); err == nil {
		t.Errorf("kept %v", kept)
	}
	if kept, _ := filterRoutable("x.test", append(addresses, netip.MustParseAddr("::ffff:10.0.0.1"))); fmt.Sprint(kept) != "[10.0.0.1]" {
		t.Errorf("kept %v", kept)
	}
}

func TestALongListOfForbiddenAddressesIsCutOff(t *testing.T) {
	var addresses []netip.Addr
	for i := range byte(200) {
		addresses = append(addresses, netip.AddrFrom4([4]byte{127, 0, 0, i + 1}))
	}
	const want = "x.test resolves only to [127.0.0.1 127.0.0.2 127.0.0.3] and 197 more, and loopback"
	if _, err := filterRoutable("x.test", addresses); err == nil || !strings.HasPrefix(err.Error(), want) {
		t.Errorf("got %.200v", err)
	}
}
