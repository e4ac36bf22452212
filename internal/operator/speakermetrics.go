package operator

import (
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/operator/reports"
)

// emitSpeakers emits the speakers' metrics from their reports, because speakers have no metrics port of their own.
// Label values come from the API server and from fixed lists, so a compromised speaker cannot add series.
func (e emitter) emitSpeakers(pods []*corev1.Pod, entries map[string]reports.Entry) {
	reporting := map[string]bool{}
	for _, pod := range pods {
		if pod.Labels[children.LabelComponent] == "speaker" && pod.Spec.NodeName != "" {
			reporting[pod.Spec.NodeName] = false
		}
	}
	// During an upgrade a node runs two speakers. The gauges count the node once, but each speaker has its own counters.
	takeovers := e.metric(prometheus.CounterValue, "berth_speaker_takeovers_total", "Addresses that a speaker has taken.",
		"node", "speaker", "reason")
	latest := map[string]reports.Entry{}
	for pod, entry := range entries {
		node := entry.From.Node
		if entry.From.Topic != topicSpeakers || entry.Report.Speaker == nil {
			continue
		}
		reporting[node] = true
		if entry.Report.Stamp > latest[node].Report.Stamp {
			latest[node] = entry
		}
		for _, reason := range speakerapi.Takeovers() {
			takeovers(float64(entry.Report.Speaker.Takeovers[reason]), node, pod, string(reason))
		}
	}
	up := e.gauge("berth_speaker_up", "Whether a node's speaker reports to some operator.", "node")
	for node, isReporting := range reporting {
		up(oneIf(isReporting), node)
	}
	peers := e.gauge("berth_speaker_peers", "Nodes that share an address with this one.", "node", "state")
	for node, entry := range latest {
		silent := len(entry.Report.Speaker.Silent)
		peers(float64(entry.Report.Speaker.Peers-silent), node, "alive")
		peers(float64(silent), node, "silent")
	}
	e.emitAddressCounts(indexReports(entries).speakers)
}

// emitAddressCounts emits how many addresses each node holds, and how many it cannot serve because of each obstacle.
// An obstacle is a reason why a node is not eligible, such as a link that is down.
func (e emitter) emitAddressCounts(byNode map[string]speakerapi.Report) {
	held := e.gauge("berth_speaker_addresses_held", "Addresses that a node answers for.", "node")
	obstructed := e.gauge("berth_speaker_addresses_obstructed", "Addresses that a node may hold but cannot serve.", "node", "obstacle")
	for node, report := range byNode {
		var holding float64
		obstacles := map[speakerapi.Obstacle]float64{}
		for _, state := range report.Addresses {
			holding += oneIf(state.Holding)
			obstacles[state.Obstacle]++
		}
		held(holding, node)
		for _, obstacle := range speakerapi.Obstacles() {
			obstructed(obstacles[obstacle], node, string(obstacle))
		}
	}
}
