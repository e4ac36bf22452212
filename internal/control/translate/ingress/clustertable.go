package ingress

import (
	"net/netip"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/routing"
)

// A tenant can make a proxy call a DNS name, with an auth URL, a mirror URL or an ExternalName Service. The tenant's
// namespace is the caller. This file gives the proxy what it needs to check the IPs that such a name resolves to.

// ClusterAttacher adds a routing.Cluster to each route table whose backends have DNS names.
// Only a proxy sees what such a name resolves to. The Cluster gives the proxy the cluster's addresses and the callers' grants,
// so that it can refuse an address that the caller may not call. The zero value is ready to use.
type ClusterAttacher struct {
	// last has each claim's tables from the previous call of Attach.
	last map[types.NamespacedName]tableWithCluster
}

// tableWithCluster is a route table before and after its Cluster was attached.
type tableWithCluster struct {
	original, attached *routing.Table
	calls              map[dnsCall]bool
}

// dnsCall is a port that a namespace calls by some DNS name.
type dnsCall struct {
	caller string
	port   protocolPort
}

// Attach replaces each table in the map that has DNS names with a copy that has a Cluster, built from the translator's latest input.
// If neither a table nor its Cluster has changed, the map gets the same pointer as in the previous call.
func (a *ClusterAttacher) Attach(t *Translator, tables map[types.NamespacedName]*routing.Table) {
	next := make(map[types.NamespacedName]tableWithCluster, len(tables))
	for claim, table := range tables {
		entry := a.last[claim]
		if entry.original != table {
			entry = tableWithCluster{original: table, attached: table, calls: dnsCallsOf(table)}
		}
		if len(entry.calls) > 0 {
			cluster := t.resolver.services.clusterFor(entry.calls)
			if !reflect.DeepEqual(cluster, entry.attached.Cluster) {
				entry.attached = new(*table)
				entry.attached.Cluster = cluster
			}
		}
		next[claim] = entry
		tables[claim] = entry.attached
	}
	a.last = next
}

// dnsCallsOf returns the callers and ports of all the calls that a table makes by DNS names.
func dnsCallsOf(table *routing.Table) map[dnsCall]bool {
	calls := map[dnsCall]bool{}
	hasURLBackends := false
	for _, backend := range table.Backends {
		name := backend.External
		if name == nil {
			continue
		}
		if name.Caller == "" {
			hasURLBackends = true
		} else {
			calls[dnsCall{name.Caller, protocolPort{name.Port, name.UDP}}] = true
		}
	}
	if !hasURLBackends {
		return calls
	}
	// Namespaces share the backend of an auth URL or a mirror URL. So the caller is in each filter, and not in the backend.
	for _, route := range table.Routes {
		for _, filter := range route.Filters {
			caller := filter.Caller()
			if name := table.Backends[filter.Backend()].External; name != nil && caller != "" {
				calls[dnsCall{caller, protocolPort{number: name.Port}}] = true
			}
		}
	}
	return calls
}

// clusterFor returns the cluster's addresses, together with only those grants that the calls could use.
func (x *serviceIndex) clusterFor(calls map[dnsCall]bool) *routing.Cluster {
	cluster := x.addresses.cluster
	// The copy shares the set of addresses with the index, so the index must not change that set in place.
	x.addresses.clusterIsShared = true
	cluster.TCP, cluster.UDP = map[string][]netip.AddrPort{}, map[string][]netip.AddrPort{}
	done := map[dnsCall]bool{}
	for call := range calls {
		grants := cluster.TCP
		if call.port.udp {
			grants = cluster.UDP
		}
		for _, grantee := range []string{call.caller, routing.AnyCaller} {
			if done[dnsCall{grantee, call.port}] {
				continue
			}
			done[dnsCall{grantee, call.port}] = true
			destinations := append(grants[grantee], x.grantedDestinations(grantee, call.port)...)
			// If every namespace may call the nodes, they are listed once under AnyCaller, and not again for each namespace.
			nodesListedForAll := grantee != routing.AnyCaller && x.mayCallNodes(routing.AnyCaller, call.port.number)
			if x.mayCallNodes(grantee, call.port.number) && !nodesListedForAll {
				for _, address := range x.addresses.network.NodeAddresses {
					destinations = append(destinations, netip.AddrPortFrom(address, call.port.number))
				}
			}
			if len(destinations) > 0 {
				slices.SortFunc(destinations, netip.AddrPort.Compare)
				grants[grantee] = destinations
			}
		}
	}
	return &cluster
}
