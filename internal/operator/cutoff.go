package operator

import (
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/nodes"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// A speaker that is cut off from the operator goes on answering for its addresses. If such an address is released
// (loses its owner) and given to a new owner, two machines could answer for it. This file finds those addresses.
//
// It uses the node records in the ConfigMap berth-nodes. A record's MayAnswer covers the addresses that the node's
// speaker holds or was offered, which means that the speakers' config listed the node for them.

// readNodeRecords returns the stored record of each node. If a node's speaker has stopped reporting, it widens the record's
// MayAnswer, because that speaker may have been offered more addresses after its last report.
func (r *reconciliation) readNodeRecords() map[string]nodes.Record {
	records := nodes.Read(r.view.ConfigMaps)
	var offered map[string][]netip.Addr
	for node, record := range records {
		_, reporting := r.reports.speakers[node]
		switch {
		case reporting: // storeNodeRecords updates this record from the report.
		case record.MayAnswer == nil && (record.Reporting || len(record.Interfaces) > 0):
			// The record does not say which addresses its speaker was offered, so every address in the ledger counts.
			record.MayAnswer = nodes.CoveringRanges(nil, slices.Collect(maps.Keys(r.view.Input.Ledger)))
		case record.Reporting: // The speaker was still reporting when the record was stored.
			if offered == nil {
				offered = r.view.offeredAddresses()
			}
			record.MayAnswer = nodes.CoveringRanges(record.MayAnswer, offered[node])
		}
		records[node] = record
	}
	return records
}

// offeredAddresses lists the addresses that each node may hold.
func (v *view) offeredAddresses() map[string][]netip.Addr {
	offered := map[string][]netip.Addr{}
	for address, entry := range v.speakerConfig(speakerapi.Cluster{}).Addresses {
		for _, node := range entry.Nodes {
			offered[node] = append(offered[node], address)
		}
	}
	return offered
}

// findDisconnectedHolders maps each released address to a node that may still answer for it, because the node's speaker
// is cut off and has not been told of the release. The plan gives no such address to a new owner.
//
// No timeout ends this wait, and neither do missing heartbeats. A node behind a dead switch looks like a node that is
// off, but it answers again when the switch returns. The wait ends when the speaker reports, or when mayRunSpeaker
// becomes false.
func (r *reconciliation) findDisconnectedHolders() map[netip.Addr]string {
	cutOff := map[netip.Addr]string{}
	for _, name := range slices.Sorted(maps.Keys(r.nodeRecords)) {
		_, reporting := r.reports.speakers[name]
		if reporting || !r.view.mayRunSpeaker(name) {
			continue
		}
		record := r.nodeRecords[name]
		for address, entry := range r.view.Input.Ledger {
			missedRelease := entry.Released.After(record.KnownRelease)
			if missedRelease && cutOff[address] == "" && record.MayAnswerFor(address) {
				cutOff[address] = name
			}
		}
	}
	return cutOff
}

// mayRunSpeaker reports whether a speaker could be running on a node.
// It returns false if the Node is deleted, is tainted out of service, or has no speaker pod.
func (v *view) mayRunSpeaker(name string) bool {
	node := v.nodes[name]
	isOutOfService := func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeOutOfService }
	if node == nil || slices.ContainsFunc(node.Spec.Taints, isOutOfService) {
		return false
	}
	return slices.ContainsFunc(v.Pods, func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName == name && pod.Spec.ServiceAccountName == speakerAccount && !children.HasEnded(pod)
	})
}
