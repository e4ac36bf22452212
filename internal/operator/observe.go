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

// ackGrace is how long a ready load balancer's proxy may take over an update.
// Without it, every endpoint change would write Ready false and then true.
const ackGrace = 3 * time.Second

// evidence is what the pods report.
type evidence struct {
	// entries has every report, by its pod's name.
	entries map[string]reports.Entry
	proxies map[string]feed.Report
	// unbound has the ports that each proxy found taken.
	unbound map[string][]string
	// speakers has one report for each node, though an upgrade runs two speakers there.
	speakers map[string]speakerapi.Report
	hosts    map[string]speakerapi.Host
	answered map[netip.Addr]bool
	// silent holds the nodes that neither a peer nor the operator hears.
	silent map[string]bool
}

func gatherEvidence(entries map[string]reports.Entry) evidence {
	e := evidence{
		entries: entries, proxies: map[string]feed.Report{}, unbound: map[string][]string{}, hosts: map[string]speakerapi.Host{},
		speakers: map[string]speakerapi.Report{}, answered: map[netip.Addr]bool{}, silent: map[string]bool{},
	}
	for _, pod := range slices.Sorted(maps.Keys(entries)) {
		entry := entries[pod]
		if entry.From.Topic != topicSpeakers {
			e.proxies[pod], e.unbound[pod] = entry.Report, entry.Report.TakenPorts
			continue
		}
		if entry.Report.Speaker == nil {
			continue
		}
		if entry.Report.Host != nil {
			e.hosts[entry.From.Node] = *entry.Report.Host
		}
		merged, found := e.speakers[entry.From.Node]
		if !found {
			merged.Addresses = map[netip.Addr]speakerapi.AddressState{}
		}
		if interfaces := entry.Report.Speaker.Interfaces; len(interfaces) > 0 {
			merged.Interfaces = interfaces
		}
		merged.Silent = entry.Report.Speaker.Silent
		e.speakers[entry.From.Node] = merged
		for ip, state := range entry.Report.Speaker.Addresses {
			if other := merged.Addresses[ip]; !other.Holding || state.Holding && state.Term > other.Term {
				merged.Addresses[ip] = state
			}
			if state.Holding {
				e.answered[ip] = true
			}
		}
		for _, node := range entry.Report.Speaker.Silent {
			e.silent[node] = true
		}
	}
	// Two nodes that both report, and do not hear each other, are blocked and not down.
	maps.DeleteFunc(e.silent, func(node string, _ bool) bool { _, reporting := e.speakers[node]; return reporting })
	return e
}

// lag is a proxy that has acknowledged the same outdated route table since some time.
type lag struct {
	digest      string
	since, pass time.Time
}

func (p *pass) observe(balancer *plan.Balancer) status.Observation {
	child := plan.ChildName(balancer.Object.Name)
	observation := status.Observation{Serving: balancer.Serving, Speakers: p.evidence.speakers, Silent: p.evidence.silent, Behind: map[string]string{}}
	observation.Sites = children.Survey(balancer.Serving, p.view.Nodes, p.evidence.speakers, balancer.Object.Status.Nodes)
	if balancer.Serving.Direct != nil {
		observation.Unheard = p.unheardNodes(balancer, p.expectedToReport(child))
	}
	onHosts := balancer.Serving.Settings.Exposure == berthv1.ExposureHostNetwork
	// A kubelet reports a pod's IPs up to a second late, which would miss kube-proxy's next sync and cost a new load balancer
	// another. One that has clients waits for the kubelet, since a CNI may apply NetworkPolicies by what that reports.
	unanswered := balancer.Serving.Direct == nil && !p.speakerDue &&
		!slices.ContainsFunc(balancer.Announced, func(address plan.Address) bool { return p.evidence.answered[address.IP] })
	for _, pod := range p.view.proxyPods[child] {
		if children.OnHost(pod) != onHosts {
			continue // it is of the earlier exposure, and on its way out
		}
		report, node := p.evidence.proxies[pod.Name], pod.Spec.NodeName
		if unanswered || len(p.view.listedAt[pod.Name]) > 0 {
			pod = children.WithIPs(pod, report.PodIPs)
		}
		// A proxy behind a Service stays in it while its node is merely unheard.
		down := p.isDown(node) || onHosts && observation.Unheard[node]
		observation.Proxies = append(observation.Proxies, children.Proxy{Pod: pod, Serving: children.Serves(pod, report.Digest != "") && !down})
		current := report.Digest != "" && report.Digest == p.view.digests[proxyTopic(child)]
		if current || p.withinGrace(pod.Name, report.Digest) && wasReady(balancer) {
			continue
		}
		switch {
		case report.Error != "" && report.Digest == "" && len(report.TakenPorts) == 0:
			observation.Behind[pod.Name] = "cannot start: " + report.Error
			observation.Proxies[len(observation.Proxies)-1].Failure = report.Error
		case report.Error != "":
			observation.Behind[pod.Name] = "cannot apply the route table: " + report.Error
		case report.Digest == "":
			observation.Behind[pod.Name] = "is not in touch with the operator, so its routes may be old"
		default:
			observation.Behind[pod.Name] = "has yet to take the current routes"
		}
	}
	return observation
}

// isDown needs the word of a node's peers as well as the API server's, which alone means only "out of touch".
func (p *pass) isDown(name string) bool { return p.evidence.silent[name] && p.isOutOfTouch(name) }

func (p *pass) isOutOfTouch(name string) bool {
	node := p.view.nodes[name]
	return node == nil || plan.OutOfTouch(node)
}

func (p *pass) withinGrace(pod, digest string) bool {
	behind, known := p.memory.lagging[pod]
	if !known || behind.digest != digest {
		behind = lag{digest: digest, since: p.now}
	}
	behind.pass = p.now
	p.memory.lagging[pod] = behind
	left := ackGrace - p.now.Sub(behind.since)
	if left > 0 {
		p.againIn(left)
	}
	return left > 0
}

func wasReady(balancer *plan.Balancer) bool {
	claim := balancer.Claim.Stored
	return status.IsReady(claim.Status.Observed, claim.Generation)
}
