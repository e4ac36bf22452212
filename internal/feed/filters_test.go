package feed

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
)

func allowRanges(count int) routing.Filter {
	ranges := &routing.SourceRanges{}
	for i := range count {
		ranges.Allow = append(ranges.Allow, netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(i >> 8), byte(i), 0}), 24))
	}
	return routing.Filter{SourceRanges: ranges}
}

func tableWithFilter(routes int, filter routing.Filter) *routing.Table {
	table := &routing.Table{Routes: map[string]routing.Route{}}
	for i := range routes {
		route := routing.Route{
			Host: "shop.test", Path: routing.PathMatch{Type: routing.PathPrefix, Value: fmt.Sprint("/", i)},
			Backends: []routing.WeightedBackend{{Name: "app", Weight: 1}}, Filters: []routing.Filter{filter},
		}
		table.Routes[route.Key()] = route
	}
	return table
}

func TestALargeFilterCrossesTheFeedOnce(t *testing.T) {
	edition, err := new(TableEncoder).Encode(tableWithFilter(1000, allowRanges(1000)), routing.Edits{})
	check(t, err)
	if edition.size > 300<<10 {
		t.Errorf("1,000 routes with one list of 1,000 ranges take %d bytes", edition.size)
	}
	delta, err := new(TableDecoder).Decode(edition)
	check(t, err)
	copies := map[*routing.SourceRanges]bool{}
	for _, route := range delta.Routes {
		copies[route.Filters[0].SourceRanges] = true
	}
	if len(copies) != 1 || copies[nil] {
		t.Errorf("the receiver has %d copies of the list", len(copies))
	}
}

func TestStepsWithSharedFiltersGiveTheSameTable(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	filters := func() (list []routing.Filter) {
		for range random.IntN(3) {
			list = append(list, allowRanges([]int{1, 30, 31, 32}[random.IntN(4)]))
		}
		return list
	}
	var encoder TableEncoder
	var decoder TableDecoder
	table, received := &routing.Table{Routes: map[string]routing.Route{}}, &routing.Table{}
	for step := range 500 {
		table = &routing.Table{Routes: maps.Clone(table.Routes)}
		for range 1 + random.IntN(3) {
			name := fmt.Sprint("route", random.IntN(4))
			table.Routes[name] = routing.Route{
				VirtualHost: []string{"", "web"}[random.IntN(2)], Filters: filters(),
				Backends: []routing.WeightedBackend{{Name: "app", Weight: 1, Filters: filters()}},
			}
			if random.IntN(3) == 0 {
				delete(table.Routes, name)
			}
		}
		edition, err := encoder.Encode(table, routing.Edits{})
		check(t, err)
		fresh, err := new(TableEncoder).Encode(table, routing.Edits{})
		check(t, err)
		if edition.Digest() != fresh.Digest() {
			t.Fatalf("step %d: the document differs from that of a replica which has just started", step)
		}
		delta, err := decoder.Decode(edition)
		check(t, err)
		received = received.With(delta)
		if !reflect.DeepEqual(received.Routes, table.Routes) {
			t.Fatalf("step %d: the receiver has %v, want %v", step, received.Routes, table.Routes)
		}
		if len(decoder.filters) > 3 {
			t.Fatalf("step %d: the receiver keeps %d filters", step, len(decoder.filters))
		}
	}
}

func TestAMissingFilterClosesItsRoute(t *testing.T) {
	whole, err := EncodeTable(tableWithFilter(1, allowRanges(100)))
	check(t, err)
	d := whole.Document()
	maps.DeleteFunc(d, func(key string, _ json.RawMessage) bool { return strings.HasPrefix(key, keyFilter) })
	table, err := DecodeTable(new(Edition).withUpdate(update{Set: d}))
	check(t, err)
	if got := table.Routes["shop.test Prefix /0"].Filters; len(got) != 1 || got[0] != (routing.Filter{}) {
		t.Errorf("the route has the filters %v, want one that no proxy knows", got)
	}
}
