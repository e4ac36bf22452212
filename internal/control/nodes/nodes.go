// Package nodes reads and updates the ConfigMap berth-nodes, which has a record of each node's network.
//
// The leading operator calls [Update] with the speakers' reports, and stores the result. Every operator replica and the
// doctor call [Read]. The records are in a ConfigMap so that they outlive the leader, and so that the doctor can read
// them when only the API server answers. The package does no I/O. All of the code is in nodes.go.
package nodes

import (
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/ipam"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// ConfigMapName names the ConfigMap in Berth's namespace. Each key is a node's name, and each value is a Record as JSON.
const ConfigMapName = "berth-nodes"

const (
	// maxRoutes limits a Record's kernel routes, and maxRanges its MayAnswer, so that several hundred nodes fit in the
	// ConfigMap.
	maxRoutes = 32
	maxRanges = 16
	// maxBytes keeps all the records together below a ConfigMap's limit of 1 MiB.
	maxBytes = 900 << 10
)

// Record is what is known about one node.
type Record struct {
	// Interfaces and Host come from the last report of the node's speaker.
	// Host.Routes leaves out the working routes to other nodes' pods.
	Interfaces []speakerapi.Interface `json:"interfaces,omitempty"`
	speakerapi.Host
	// Reporting is true while the speaker is connected to an operator. If it is false, the other fields may be out of date.
	Reporting bool `json:"reporting"`
	// SilentPeers lists the nodes whose heartbeats the speaker does not receive. The tag "unheard" is the field's wire name.
	SilentPeers []string `json:"unheard,omitempty"`
	// MayAnswer covers the addresses that the speaker holds or may take. A speaker that loses its connection to the
	// operator keeps answering for them, so they must not go to another load balancer. Nil means that the addresses are
	// unknown, and empty means that there are none.
	MayAnswer []netipx.IPRange `json:"mayAnswer,omitzero"`
	// KnownRelease narrows MayAnswer. An address is released when its load balancer gives it up, and the speaker knows
	// of every release up to this time. With more than maxRanges addresses, MayAnswer may have wide ranges that also
	// cover addresses that the speaker does not have. An address in such a range is safe to reuse if it was released by
	// this time. KnownRelease is zero with at most maxRanges addresses, because MayAnswer is then exact.
	KnownRelease time.Time `json:"knownRelease,omitzero"`
	// Registered lists the IP addresses in the Node object's status.
	Registered []netip.Addr `json:"registered,omitempty"`
	// Former is the value that Registered had before the node last lost an address. ChangedAt is the time of that loss.
	// Both are cleared if the node gets all of its former addresses back.
	Former    []netip.Addr `json:"former,omitempty"`
	ChangedAt time.Time    `json:"changedAt,omitzero"`
}

// Report is what a node's speaker reports now.
type Report struct {
	Interfaces []speakerapi.Interface
	Host       speakerapi.Host
	// SilentPeers lists the nodes whose heartbeats the speaker does not receive.
	SilentPeers []string
	// Addresses lists the addresses that the speaker holds or may take.
	Addresses []netip.Addr
	// KnownRelease is what the function KnownRelease returns for those addresses.
	KnownRelease time.Time
}

// Read returns the records by node name, given the ConfigMaps of Berth's namespace. It skips a record that is not valid JSON.
func Read(configMaps []*corev1.ConfigMap) map[string]Record {
	records := map[string]Record{}
	for _, configMap := range configMaps {
		if configMap.Name != ConfigMapName {
			continue
		}
		for node, text := range configMap.Data {
			var record Record
			if err := json.Unmarshal([]byte(text), &record); err == nil {
				records[node] = record
			}
		}
	}
	return records
}

// Update returns the ConfigMap's next data, with a record for each node. A node whose speaker has no current report
// keeps the data of its earlier record. If the records do not all fit, the last nodes by name are left out.
func Update(earlier map[string]Record, all []*corev1.Node, reports map[string]Report, now time.Time) map[string]string {
	registered := map[string][]netip.Addr{}
	nodeByPodCIDR := map[netip.Prefix]string{}
	for _, node := range all {
		registered[node.Name] = plan.NodeIPs(node)
		for _, text := range node.Spec.PodCIDRs {
			if cidr, err := netip.ParsePrefix(text); err == nil {
				nodeByPodCIDR[cidr] = node.Name
			}
		}
	}
	data := map[string]string{}
	size := 0
	for _, name := range slices.Sorted(maps.Keys(registered)) {
		record := earlier[name].withRegistered(registered[name], now)
		report, reporting := reports[name]
		record.Reporting = reporting
		record.SilentPeers = report.SilentPeers
		if reporting {
			record.Interfaces = report.Interfaces
			record.Host = report.Host
			record.Routes = routesToRecord(name, reports, nodeByPodCIDR)
			record.MayAnswer = CoveringRanges(nil, report.Addresses)
			record.KnownRelease = report.KnownRelease
		}
		encoded, _ := json.Marshal(record) // A Record always encodes.
		size += len(name) + len(encoded)
		if size <= maxBytes {
			data[name] = string(encoded)
		}
	}
	return data
}

// routesToRecord returns up to maxRoutes of the routes in a node's report. It leaves out the working routes to other
// nodes' pods, because there is one for each node. It keeps a route to another node's pods if that node does not have
// the route's gateway address, because such a route is stale. A route here is an entry of the kernel's routing table.
func routesToRecord(node string, reports map[string]Report, nodeByPodCIDR map[netip.Prefix]string) []speakerapi.Route {
	isWorkingPodRoute := func(route speakerapi.Route) bool {
		otherNode, toPods := nodeByPodCIDR[route.To]
		if !toPods || otherNode == node {
			return false
		}
		// An overlay's route has no gateway, or has one inside the pod CIDR. It does not depend on a node's address.
		isOverlay := !route.Via.IsValid() || route.To.Contains(route.Via)
		return isOverlay || anyInterfaceHas(reports[otherNode].Interfaces, route.Via)
	}
	routes := slices.DeleteFunc(slices.Clone(reports[node].Host.Routes), isWorkingPodRoute)
	return routes[:min(len(routes), maxRoutes)]
}

// withRegistered returns the record with the addresses that its Node object lists now.
// It sets Former only if the node has lost an address, because gaining an address breaks nothing.
func (r Record) withRegistered(addresses []netip.Addr, now time.Time) Record {
	hasAll := func(wanted []netip.Addr) bool {
		isMissing := func(address netip.Addr) bool { return !slices.Contains(addresses, address) }
		return !slices.ContainsFunc(wanted, isMissing)
	}
	switch {
	case len(addresses) == 0: // A kubelet that is starting may list no address.
		return r
	case len(r.Former) > 0 && hasAll(r.Former):
		r.Former = nil
		r.ChangedAt = time.Time{}
	case !hasAll(r.Registered):
		r.Former = r.Registered
		r.ChangedAt = now.UTC().Truncate(time.Second)
	}
	r.Registered = addresses
	return r
}

// HasAddress reports whether one of the node's interfaces had the address at the speaker's last report.
func (r Record) HasAddress(address netip.Addr) bool { return anyInterfaceHas(r.Interfaces, address) }

func anyInterfaceHas(interfaces []speakerapi.Interface, address netip.Addr) bool {
	return slices.ContainsFunc(interfaces, func(each speakerapi.Interface) bool {
		return slices.ContainsFunc(each.Prefixes, func(prefix netip.Prefix) bool { return prefix.Addr() == address })
	})
}

// CoveringRanges returns a value for Record.MayAnswer that covers the earlier ranges and the addresses. It is never nil.
// If an exact result would have more than maxRanges ranges, it returns one wide range for each IP family.
// A wide range also covers the addresses in between.
func CoveringRanges(earlier []netipx.IPRange, addresses []netip.Addr) []netipx.IPRange {
	ranges := slices.Clone(earlier)
	for _, address := range addresses {
		ranges = append(ranges, netipx.IPRangeFrom(address, address))
	}
	exact := ipam.SetOf(ranges...).Ranges()
	if len(exact) <= maxRanges {
		return append([]netipx.IPRange{}, exact...)
	}
	var wide []netipx.IPRange
	for _, span := range exact {
		last := len(wide) - 1
		if last >= 0 && wide[last].From().Is4() == span.From().Is4() {
			wide[last] = netipx.IPRangeFrom(wide[last].From(), span.To())
		} else {
			wide = append(wide, span)
		}
	}
	return wide
}

// KnownRelease returns the value of Record.KnownRelease for a speaker that reports these addresses.
// The argument latestRelease is the time of the most recent release in the ledger.
func KnownRelease(addresses []netip.Addr, ledger ipam.Ledger, latestRelease time.Time) time.Time {
	if len(addresses) <= maxRanges {
		return time.Time{}
	}
	known := latestRelease
	for _, address := range addresses {
		// If the speaker still reports a released address, it knows only of earlier releases.
		released := ledger[address].Released
		if !released.IsZero() && !released.After(known) {
			known = released.Add(-time.Nanosecond)
		}
	}
	return known
}

// MayAnswerFor reports whether the node's speaker held the address, or could have taken it, when it was last connected.
func (r Record) MayAnswerFor(address netip.Addr) bool {
	return slices.ContainsFunc(r.MayAnswer, func(span netipx.IPRange) bool { return span.Contains(address) })
}
