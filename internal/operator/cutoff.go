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

// readNodeRecords reads the stored records, and completes those of the speakers that have just stopped reporting.
// Such a speaker may have been offered an address after its last report.
func (p *pass) readNodeRecords() map[string]nodes.Record {
	records := nodes.Read(p.view.ConfigMaps)
	var offered map[string][]netip.Addr
	for node, record := range records {
		_, heard := p.evidence.speakers[node]
		switch {
		case heard:
		case record.MayAnswer == nil && (record.Reporting || len(record.Interfaces) > 0):
			// The record does not say what its speaker was offered, so it may have been any address.
			record.MayAnswer = nodes.Cover(nil, slices.Collect(maps.Keys(p.view.Input.Ledger)))
		case record.Reporting:
			if offered == nil {
				offered = p.view.offeredAddresses()
			}
			record.MayAnswer = nodes.Cover(record.MayAnswer, offered[node])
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

// cutOffAddresses maps each released address to a node whose speaker has not heard of the release, and so may still answer for it.
//
// Neither time nor the other speakers' silence ends this: a node behind a dead switch looks like one that is off, and answers again
// when the switch returns. It ends when the speaker reports, or on an admin's word that no speaker runs there.
func (p *pass) cutOffAddresses() map[netip.Addr]string {
	cutOff := map[netip.Addr]string{}
	for _, name := range slices.Sorted(maps.Keys(p.nodeRecords)) {
		_, heard := p.evidence.speakers[name]
		if heard || !p.view.mayRunSpeaker(name) {
			continue
		}
		record := p.nodeRecords[name]
		for address, entry := range p.view.Input.Ledger {
			if entry.Released.After(record.KnownRelease) && cutOff[address] == "" && record.MayAnswerFor(address) {
				cutOff[address] = name
			}
		}
	}
	return cutOff
}

// mayRunSpeaker is false for a node that is deleted, is tainted as shut down, or has no speaker's pod.
func (v *view) mayRunSpeaker(name string) bool {
	node := v.nodes[name]
	shutDown := func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeOutOfService }
	if node == nil || slices.ContainsFunc(node.Spec.Taints, shutDown) {
		return false
	}
	return slices.ContainsFunc(v.Pods, func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName == name && pod.Spec.ServiceAccountName == speakerAccount && !children.Ended(pod)
	})
}
