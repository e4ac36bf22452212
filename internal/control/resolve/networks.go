package resolve

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/nodes"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// networks is what the plan needs from the ConfigMap berth-nodes, where the operator records each node's networks.
type networks struct {
	// source is the ConfigMap that the other fields were read from.
	source *corev1.ConfigMap
	// reserved has the addresses that no pool may hand out, such as a subnet's router and broadcast addresses.
	reserved speakerapi.Reserved
	// reported is true if at least one speaker has described its node.
	reported bool
}

// update returns the networks in the current record. It decodes the record only if its ConfigMap has changed.
func (n networks) update(configMaps []*corev1.ConfigMap) networks {
	i := slices.IndexFunc(configMaps, func(each *corev1.ConfigMap) bool { return each.Name == nodes.ConfigMapName })
	if i < 0 {
		return networks{}
	}
	if configMaps[i] == n.source {
		return n
	}
	next := networks{source: configMaps[i], reserved: speakerapi.Reserved{}}
	records := nodes.Read(configMaps)
	for _, name := range slices.Sorted(maps.Keys(records)) {
		next.reserved.AddNetworks(records[name].Interfaces, records[name].Routes)
		next.reported = next.reported || records[name].Reporting || len(records[name].Interfaces) > 0
	}
	return next
}

// isWaitingForSpeakers reports whether speaker pods exist but none has reported yet, as in the first seconds of an install.
func (n networks) isWaitingForSpeakers(snap *snapshot.Snapshot) bool {
	isSpeaker := func(pod *corev1.Pod) bool {
		return pod.Labels[children.LabelComponent] == "speaker" && !children.HasEnded(pod)
	}
	return !n.reported && slices.ContainsFunc(snap.Pods, isSpeaker)
}
