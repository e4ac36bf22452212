package pod

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/routing"
)

// podOf is an address that is never dialled. Its port names the team.
func podOf(team, pod int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, 18, byte(pod >> 8), byte(pod)}), uint16(1+team))
}

// tableOfTeams gives each team so many routes, each with a backend of one pod.
func tableOfTeams(routes ...int) *routing.Table {
	table := &routing.Table{Routes: map[string]routing.Route{}, Backends: map[string]routing.Backend{}}
	for team, count := range routes {
		for pod := range count {
			name := fmt.Sprint(team, "/", pod)
			table.Routes[name] = routing.Route{Owner: fmt.Sprint("team", team), Backends: []routing.WeightedBackend{{Name: name, Weight: 1}}}
			table.Backends[name] = routing.Backend{Endpoints: []routing.Endpoint{{Address: podOf(team, pod)}}}
		}
	}
	return table
}

func indexOf(table *routing.Table) *endpointIndex {
	index := newEndpointIndex()
	index.update(table.Delta())
	return index
}

func TestProxiesDrawTheSameSmallSample(t *testing.T) {
	table := tableOfTeams(slices.Repeat([]int{100}, 50)...)
	fresh, old := indexOf(table), indexOf(tableOfTeams(101, 3))
	old.sample()
	delta := table.Delta()
	delta.Routes["0/100"], delta.Backends["0/100"] = nil, nil
	old.update(delta)
	got := fresh.sample()
	if len(got) != reachapi.MaxTeams || len(slices.Concat(got...)) != sampleSize || !reflect.DeepEqual(got, old.sample()) {
		t.Errorf("a new proxy draws %v, and an old one %v", got, old.sample())
	}
}

func TestOnlyReadyTCPEndpointsInUseAreDrawn(t *testing.T) {
	table := tableOfTeams(1)
	backend := func(name string, endpoint routing.Endpoint) []routing.WeightedBackend {
		table.Backends[name] = routing.Backend{Endpoints: []routing.Endpoint{endpoint}}
		return []routing.WeightedBackend{{Name: name, Weight: 1}}
	}
	backend("database", routing.Endpoint{Address: podOf(1, 0)})
	backend("dns", routing.Endpoint{Address: podOf(2, 0)})
	backend("unused", routing.Endpoint{Address: podOf(3, 0)})
	table.Listeners = []routing.Listener{{Protocol: routing.TCP, Backend: "database"}, {Protocol: routing.UDP, Backend: "dns"}}
	table.VirtualHosts = map[string]routing.VirtualHost{"udp": {Protocol: routing.UDP}}
	table.Routes["game"] = routing.Route{
		Owner:       "a",
		VirtualHost: "udp",
		Backends:    backend("game", routing.Endpoint{Address: podOf(4, 0)}),
	}
	table.Routes["ending"] = routing.Route{
		Owner:    "b",
		Backends: backend("ending", routing.Endpoint{Address: podOf(5, 0), LastResort: true}),
	}
	table.Routes["no weight"] = routing.Route{Owner: "c", Backends: []routing.WeightedBackend{{Name: "unused"}}}
	got := slices.Concat(indexOf(table).sample()...)
	slices.SortFunc(got, netip.AddrPort.Compare)
	want := []netip.AddrPort{podOf(0, 0), podOf(1, 0)}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func BenchmarkSampleOf5000Routes(b *testing.B) {
	index := indexOf(tableOfTeams(5000))
	for b.Loop() {
		index.update(routing.Delta{})
		index.sample()
	}
}
