package operator

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/operator/reports"
)

// This file gathers the facts from which package status works out a load balancer's health. They come from the cache,
// and from the reports that speakers and proxies send on the feed.
//
// A proxy acknowledges a route table by reporting the table's digest, which is its hash. Serving.Direct is set for
// every exposure other than VirtualIP. Speakers announce no address for those exposures.

// ackGracePeriod is how long a proxy of a ready load balancer may take to acknowledge a new route table.
// Without it, every change of an endpoint would set Ready to false and then back to true.
const ackGracePeriod = 3 * time.Second

// podReports has the latest reports of all speakers and proxies, indexed for the questions that a reconcile asks.
type podReports struct {
	// byPod has every report, by the pod's name.
	byPod map[string]reports.Entry
	// proxies has the proxies' reports, by the pod's name.
	proxies map[string]feed.Report
	// takenPorts has the ports that each proxy found already in use, by the pod's name.
	takenPorts map[string][]string
	// speakers has one report for each node. During an upgrade a node runs two speakers, and their reports are merged.
	speakers map[string]speakerapi.Report
	// nodeSetups has the network set-up that each node's speaker reports, by the node's name.
	nodeSetups map[string]speakerapi.Host
	// heldAddresses has the addresses that some speaker holds.
	heldAddresses map[netip.Addr]bool
	// silentNodes has the nodes whose heartbeats some speaker misses, and whose own speaker does not report either.
	silentNodes map[string]bool
}

func indexReports(byPod map[string]reports.Entry) podReports {
	index := podReports{
		byPod:         byPod,
		proxies:       map[string]feed.Report{},
		takenPorts:    map[string][]string{},
		speakers:      map[string]speakerapi.Report{},
		nodeSetups:    map[string]speakerapi.Host{},
		heldAddresses: map[netip.Addr]bool{},
		silentNodes:   map[string]bool{},
	}
	for _, pod := range slices.Sorted(maps.Keys(byPod)) {
		entry := byPod[pod]
		if entry.From.Topic != topicSpeakers {
			index.proxies[pod] = entry.Report
			index.takenPorts[pod] = entry.Report.TakenPorts
			continue
		}
		if entry.Report.Speaker == nil {
			continue
		}
		if entry.Report.Host != nil {
			index.nodeSetups[entry.From.Node] = *entry.Report.Host
		}
		index.addSpeaker(entry.From.Node, entry.Report.Speaker)
	}
	// A node whose speaker still reports is not down, even if other speakers miss its heartbeats. The heartbeats are blocked.
	for node := range index.speakers {
		delete(index.silentNodes, node)
	}
	return index
}

// addSpeaker merges a speaker's report into the report for its node. If two speakers on the node report the same
// address, the one that holds the address in the later term wins. An address's term grows by one with each takeover.
func (p *podReports) addSpeaker(node string, report *speakerapi.Report) {
	merged, found := p.speakers[node]
	if !found {
		merged.Addresses = map[netip.Addr]speakerapi.AddressState{}
	}
	if len(report.Interfaces) > 0 {
		merged.Interfaces = report.Interfaces
	}
	merged.Silent = report.Silent
	for ip, state := range report.Addresses {
		other := merged.Addresses[ip]
		if !other.Holding || state.Holding && state.Term > other.Term {
			merged.Addresses[ip] = state
		}
		if state.Holding {
			p.heldAddresses[ip] = true
		}
	}
	p.speakers[node] = merged
	for _, peer := range report.Silent {
		p.silentNodes[peer] = true
	}
}

// proxyLag records since when a proxy has been reporting the same outdated route table.
type proxyLag struct {
	digest string
	since  time.Time
	// lastUsed is the start time of the last reconcile that found the proxy outdated.
	lastUsed time.Time
}

// observe gathers what the cache and the reports show about a load balancer's nodes and proxies.
func (r *reconciliation) observe(balancer *plan.Balancer) status.Observation {
	child := plan.ChildName(balancer.Object.Name)
	observation := status.Observation{
		Serving:         balancer.Serving,
		Speakers:        r.reports.speakers,
		NoHeartbeat:     r.reports.silentNodes,
		OutdatedProxies: map[string]string{},
	}
	observation.Candidates = children.FindCandidates(balancer.Serving, r.view.Nodes, r.reports.speakers, balancer.Object.Status.Nodes)
	if balancer.Serving.Direct != nil {
		observation.NotReporting = r.unreportingNodes(balancer, r.expectedToReport(child))
	}
	onHostNetwork := balancer.Serving.Settings.Exposure == berthv1.ExposureHostNetwork

	// A kubelet reports a pod's IPs up to a second late, which can delay a new load balancer until kube-proxy's next sync.
	// So until a speaker holds its address, a load balancer uses the IPs that its proxies report themselves.
	// Once it can have clients, the operator waits for the kubelet, because a CNI may apply NetworkPolicies by the kubelet's IPs.
	isHeld := func(address plan.Address) bool { return r.reports.heldAddresses[address.IP] }
	hasNoClients := balancer.Serving.Direct == nil && !r.awaitingSpeaker && !slices.ContainsFunc(balancer.Announced, isHeld)

	for _, pod := range r.view.proxyPods[child] {
		if children.IsOnHost(pod) != onHostNetwork {
			continue // The pod is left from the previous exposure, and is about to be deleted.
		}
		report := r.reports.proxies[pod.Name]
		hasTable := report.Digest != ""
		// If a pod is already in an EndpointSlice, its own report of its IPs still counts. Otherwise the pod would drop out
		// of the slice until the kubelet reports them.
		alreadyListed := len(r.view.endpointSliceIPs[pod.Name]) > 0
		if hasNoClients || alreadyListed {
			pod = children.WithIPs(pod, report.PodIPs)
		}
		// A proxy stops serving if its node is down. On the host network, it also stops if no speaker or proxy reports from the node.
		node := pod.Spec.NodeName
		down := r.isNodeDown(node) || onHostNetwork && observation.NotReporting[node]
		observation.Proxies = append(observation.Proxies, children.Proxy{Pod: pod, Serving: children.Serves(pod, hasTable) && !down})

		if hasTable && report.Digest == r.view.digests[proxyTopic(child)] {
			continue
		}
		inGrace := r.inAckGrace(pod.Name, report.Digest)
		if inGrace && wasReady(balancer) {
			continue
		}
		// Each text completes a sentence that starts "proxy NAME on node NODE".
		switch {
		case report.Error != "" && !hasTable && len(report.TakenPorts) == 0:
			observation.OutdatedProxies[pod.Name] = "cannot start: " + report.Error
			observation.Proxies[len(observation.Proxies)-1].Failure = report.Error
		case report.Error != "":
			observation.OutdatedProxies[pod.Name] = "cannot apply the route table: " + report.Error
		case !hasTable:
			observation.OutdatedProxies[pod.Name] = "is not reporting to the operator, so its routes may be old"
		default:
			observation.OutdatedProxies[pod.Name] = "has not loaded the current routes yet"
		}
	}
	return observation
}

// isNodeDown reports whether both the other speakers and the API server have lost contact with a node.
// A node that only the API server cannot reach may still be serving.
func (r *reconciliation) isNodeDown(name string) bool {
	return r.reports.silentNodes[name] && r.isNodeUnreachable(name)
}

// isNodeUnreachable reports whether the API server has lost contact with a node, or the Node is deleted.
func (r *reconciliation) isNodeUnreachable(name string) bool {
	node := r.view.nodes[name]
	return node == nil || plan.IsNodeUnreachable(node)
}

// inAckGrace records that a proxy reports an outdated route table, and reports whether it has done so for less than ackGracePeriod.
// If so, it schedules a reconcile for the period's end. The period restarts whenever the proxy reports another digest.
func (r *reconciliation) inAckGrace(pod, digest string) bool {
	lag, known := r.state.laggingProxies[pod]
	if !known || lag.digest != digest {
		lag = proxyLag{digest: digest, since: r.now}
	}
	lag.lastUsed = r.now
	r.state.laggingProxies[pod] = lag
	left := ackGracePeriod - r.now.Sub(lag.since)
	if left > 0 {
		r.requeueAfter(left)
	}
	return left > 0
}

// wasReady reports whether the stored status of a load balancer's claim is Ready for the claim's current spec.
func wasReady(balancer *plan.Balancer) bool {
	claim := balancer.Claim.Stored
	return status.IsReady(claim.Status.CommonStatus, claim.Generation)
}
