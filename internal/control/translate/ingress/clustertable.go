package ingress

import (
	"net/netip"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/routing"
)

// NameGuard adds a routing.Cluster to each table that has DNS names for its proxies to resolve. The zero value is ready.
type NameGuard struct {
	last map[types.NamespacedName]guardedTable
}

type guardedTable struct {
	without, with *routing.Table
	calls         map[namedCall]bool
}

// namedCall is a port that a namespace calls by some DNS name.
type namedCall struct {
	caller string
	port   servedPort
}

// Guard replaces tables in the map, by the translator's last input. A table that has not changed is the same one as before.
func (g *NameGuard) Guard(t *Translator, tables map[types.NamespacedName]*routing.Table) {
	next := make(map[types.NamespacedName]guardedTable, len(tables))
	for claim, table := range tables {
		each := g.last[claim]
		if each.without != table {
			each = guardedTable{without: table, with: table, calls: namedCalls(table)}
		}
		if len(each.calls) > 0 {
			cluster := t.resolver.services.clusterFor(each.calls)
			if !reflect.DeepEqual(cluster, each.with.Cluster) {
				each.with = new(*table)
				each.with.Cluster = cluster
			}
		}
		next[claim], tables[claim] = each, each.with
	}
	g.last = next
}

func namedCalls(table *routing.Table) map[namedCall]bool {
	calls, sharesNames := map[namedCall]bool{}, false
	for _, backend := range table.Backends {
		switch name := backend.External; {
		case name == nil:
		case name.Caller == "":
			sharesNames = true
		default:
			calls[namedCall{name.Caller, servedPort{name.Port, name.UDP}}] = true
		}
	}
	if !sharesNames {
		return calls
	}
	for _, route := range table.Routes {
		for _, filter := range route.Filters {
			caller := filter.Caller()
			if name := table.Backends[filter.Backend()].External; name != nil && caller != "" {
				calls[namedCall{caller, servedPort{number: name.Port}}] = true
			}
		}
	}
	return calls
}

// clusterFor lists only the grants that these calls could use.
func (x *serviceIndex) clusterFor(calls map[namedCall]bool) *routing.Cluster {
	cluster := x.addresses.cluster
	x.addresses.lent = true
	cluster.TCP, cluster.UDP = map[string][]netip.AddrPort{}, map[string][]netip.AddrPort{}
	done := map[namedCall]bool{}
	for call := range calls {
		lists := cluster.TCP
		if call.port.udp {
			lists = cluster.UDP
		}
		for _, grantee := range []string{call.caller, routing.AnyCaller} {
			if done[namedCall{grantee, call.port}] {
				continue
			}
			done[namedCall{grantee, call.port}] = true
			places := append(lists[grantee], x.grantedPlaces(grantee, call.port)...)
			listedForAll := grantee != routing.AnyCaller && x.mayCallNodes(routing.AnyCaller, call.port.number)
			if x.mayCallNodes(grantee, call.port.number) && !listedForAll {
				for _, address := range x.addresses.network.NodeAddresses {
					places = append(places, netip.AddrPortFrom(address, call.port.number))
				}
			}
			if len(places) > 0 {
				slices.SortFunc(places, netip.AddrPort.Compare)
				lists[grantee] = places
			}
		}
	}
	return &cluster
}
