// Package nodes is the record of each node's network that the operator keeps for the doctor and for the next
// leader. It is pure. The record is in a ConfigMap, so that it can be read when nothing but the API server answers.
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

// ConfigMapName names the record in Berth's namespace. It has an entry of JSON for each node.
const ConfigMapName = "berth-nodes"

const (
	maxRoutes = 32
	// maxBytes is within what a ConfigMap holds.
	maxBytes = 900 << 10
)

// Record is what is known of one node.
type Record struct {
	// Interfaces and Host are from its speaker's last report. Routes to other nodes' pods are left out, unless they are stale.
	Interfaces []speakerapi.Interface `json:"interfaces,omitempty"`
	speakerapi.Host
	// Reporting is false while its speaker is not in touch with an operator. The rest may then be old.
	Reporting bool `json:"reporting"`
	// Unheard lists the peers whose heartbeats it misses.
	Unheard []string `json:"unheard,omitempty"`
	// MayAnswer covers the addresses that its speaker holds or may take. A speaker that is cut off goes on answering for them.
	// It is nil if that is unknown.
	MayAnswer []netipx.IPRange `json:"mayAnswer,omitzero"`
	// KnownRelease is the time of the latest release of an address that its speaker has heard of.
	// It rules out the free addresses that lie inside a wide range of MayAnswer, and is zero where there is no such range.
	KnownRelease time.Time `json:"knownRelease,omitzero"`
	// Registered are the addresses of its Node object.
	Registered []netip.Addr `json:"registered,omitempty"`
	// Former are those that it had registered before ChangedAt. They are forgotten if it gets them back.
	Former    []netip.Addr `json:"former,omitempty"`
	ChangedAt time.Time    `json:"changedAt,omitzero"`
}

// Report is what a node's speaker says now.
type Report struct {
	Interfaces []speakerapi.Interface
	Host       speakerapi.Host
	Unheard    []string
	// Addresses are those that it holds or may take.
	Addresses []netip.Addr
	// KnownRelease is the result of the function of that name.
	KnownRelease time.Time
}

// Read finds the records among the ConfigMaps of Berth's namespace, by node. A damaged one is left out.
func Read(configMaps []*corev1.ConfigMap) map[string]Record {
	records := map[string]Record{}
	for _, configMap := range configMaps {
		if configMap.Name != ConfigMapName {
			continue
		}
		for node, text := range configMap.Data {
			if record := (Record{}); json.Unmarshal([]byte(text), &record) == nil {
				records[node] = record
			}
		}
	}
	return records
}

// Update gives the ConfigMap's next data. In a cluster too large for it, the last nodes by name have no record.
func Update(earlier map[string]Record, all []*corev1.Node, reports map[string]Report, now time.Time) map[string]string {
	registered, podRanges := map[string][]netip.Addr{}, map[netip.Prefix]string{}
	for _, node := range all {
		registered[node.Name] = plan.NodeIPs(node)
		for _, text := range node.Spec.PodCIDRs {
			if cidr, err := netip.ParsePrefix(text); err == nil {
				podRanges[cidr] = node.Name
			}
		}
	}
	data, size := map[string]string{}, 0
	for _, name := range slices.Sorted(maps.Keys(registered)) {
		record := earlier[name].registering(registered[name], now)
		report, reporting := reports[name]
		if record.Reporting, record.Unheard = reporting, report.Unheard; reporting {
			record.Interfaces, record.Host, record.MayAnswer = report.Interfaces, report.Host, Cover(nil, report.Addresses)
			record.KnownRelease = report.KnownRelease
			record.Routes = slices.DeleteFunc(slices.Clone(record.Routes), func(route speakerapi.Route) bool {
				owner, toPods := podRanges[route.To]
				return toPods && owner != name && (route.To.Contains(route.Via) || !route.Via.IsValid() || has(reports[owner].Interfaces, route.Via))
			})
			record.Routes = record.Routes[:min(len(record.Routes), maxRoutes)]
		}
		encoded, _ := json.Marshal(record) // It always encodes.
		if size += len(name) + len(encoded); size <= maxBytes {
			data[name] = string(encoded)
		}
	}
	return data
}

// registering notes a change only where an address is lost: a node that gains one breaks nothing.
func (r Record) registering(addresses []netip.Addr, now time.Time) Record {
	lacksOneOf := func(wanted []netip.Addr) bool {
		return slices.ContainsFunc(wanted, func(address netip.Addr) bool { return !slices.Contains(addresses, address) })
	}
	switch {
	case len(addresses) == 0: // A kubelet that is starting may list none.
		return r
	case len(r.Former) > 0 && !lacksOneOf(r.Former):
		r.Former, r.ChangedAt = nil, time.Time{}
	case lacksOneOf(r.Registered):
		r.Former, r.ChangedAt = r.Registered, now.UTC().Truncate(time.Second)
	}
	r.Registered = addresses
	return r
}

// Has says that an interface of the node had the address at its last report.
func (r Record) Has(address netip.Addr) bool { return has(r.Interfaces, address) }

func has(interfaces []speakerapi.Interface, address netip.Addr) bool {
	return slices.ContainsFunc(interfaces, func(each speakerapi.Interface) bool {
		return slices.ContainsFunc(each.Prefixes, func(prefix netip.Prefix) bool { return prefix.Addr() == address })
	})
}

// maxRanges bounds MayAnswer, so that the records of several hundred nodes fit one ConfigMap.
const maxRanges = 16

// Cover returns ranges that hold the earlier ranges and the addresses. The result is never nil.
// If that takes too many ranges, it returns one for each family, which also holds the addresses in between.
func Cover(earlier []netipx.IPRange, addresses []netip.Addr) []netipx.IPRange {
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

// KnownRelease is Record.KnownRelease for a speaker that reports these addresses. Latest is the ledger's latest release.
func KnownRelease(addresses []netip.Addr, ledger ipam.Ledger, latest time.Time) time.Time {
	if len(addresses) <= maxRanges {
		return time.Time{}
	}
	for _, address := range addresses {
		released := ledger[address].Released
		if !released.IsZero() && !released.After(latest) {
			latest = released.Add(-time.Nanosecond) // The speaker has yet to hear of this one.
		}
	}
	return latest
}

// MayAnswerFor says that the node's speaker may have held the address, or could have taken it, when it was last in touch.
func (r Record) MayAnswerFor(address netip.Addr) bool {
	return slices.ContainsFunc(r.MayAnswer, func(span netipx.IPRange) bool { return span.Contains(address) })
}
