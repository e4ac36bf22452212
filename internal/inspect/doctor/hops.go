package doctor

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/cluster/probe"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/reachapi"
)

const podNetworkRemedy = "Clear any finding about node addresses first. Then check the nodes' routes to each other's pod CIDRs, their CNI agents, and any firewall between them."

func checkHops(e *evidence, r *Report) {
	lost, dead := facts{}, map[string]bool{}
	for _, node := range e.Nodes {
		if err := e.kubelets[node.Name]; err != nil {
			lost.note(node.Name, "the API server cannot reach the kubelet of %s, registered at %s: %v", node.Name, joined(plan.NodeIPs(node)), err)
			if dead[node.Name] = !nodeReady(node); dead[node.Name] {
				lost.note(node.Name, "%s is not Ready", node.Name)
			}
		}
	}
	fromAPI := facts{}
	for _, hop := range e.podHops {
		node, into := hop.pod.Spec.NodeName, fromAPI
		if lost[node] != nil {
			into = lost
		}
		into.note(node, "the API server cannot reach pod %s at %s on node %s: %v", keyOf(hop.pod), hop.pod.Status.PodIP, node, hop.err)
	}
	r.addForNodes(NodeUnreachable, Problem, lost, "the API server cannot reach %s", "Check that the node is on, still has the address "+
		"that it registers, runs its kubelet, and lets the control plane in on the kubelet's port (10250).")
	r.addForNodes(PodUnreachable, Problem, fromAPI, "the API server cannot reach pods on %s", podNetworkRemedy)
	e.judgeProxyHops(r, dead)
}

// nodePath is the way from the proxies of one node to the pods of another, or of the same one.
// The host's network and each IP family have routes of their own.
type nodePath struct {
	from, to               string
	fromHost, toHost, ipv6 bool
}

func pathOf(proxy *corev1.Pod, to endpoint) nodePath {
	return nodePath{
		from: proxy.Spec.NodeName, to: to.pod.Spec.NodeName,
		fromHost: proxy.Spec.HostNetwork, toHost: to.pod.Spec.HostNetwork, ipv6: to.address.Addr().Is6(),
	}
}

// workingPaths holds the paths on which some proxy got an answer from some pod.
func (e *evidence) workingPaths() map[nodePath]bool {
	working := map[nodePath]bool{}
	for _, each := range e.backends {
		for _, proxy := range e.proxiesOf(each.claim) {
			for _, to := range each.endpoints {
				outcome := e.outcomes[proxy.Name][to.address]
				if to.pod != nil && (outcome == reachapi.Connected || outcome == reachapi.Refused) {
					working[pathOf(proxy, to)] = true
				}
			}
		}
	}
	return working
}

// judgeProxyHops makes one finding of the nodes that are cut off from the same nodes,
// and one of the pods that do not answer though the path to their node works.
func (e *evidence) judgeProxyHops(r *Report, dead map[string]bool) {
	failures, proxies := facts{}, map[string][]*corev1.Pod{}
	working, silentPods := e.workingPaths(), facts{}
	for _, each := range e.backends {
		for _, proxy := range e.proxiesOf(each.claim) {
			for _, to := range each.endpoints {
				outcome := e.outcomes[proxy.Name][to.address]
				if outcome == reachapi.Unknown {
					r.omit("some endpoints of %s: proxy %s does not have them in its route table", e.titleOf(each.claim), proxy.Name)
				}
				if outcome != reachapi.Silent && outcome != reachapi.NoRoute || to.pod == nil || dead[to.pod.Spec.NodeName] || e.blocked(proxy, to, each.protocol()) {
					continue
				}
				node := to.pod.Spec.NodeName
				fact := fmt.Sprintf("proxy %s on node %s to pod %s at %s on node %s: %s",
					proxy.Name, proxy.Spec.NodeName, keyOf(to.pod), to.address, node, probe.Describe(outcome))
				if working[pathOf(proxy, to)] {
					silentPods.note(keyOf(to.pod).String(), "%s", fact)
					continue
				}
				failures.note(node, "%s", fact)
				proxies[node] = append(proxies[node], proxy)
			}
		}
	}
	if len(silentPods) > 0 {
		r.add(Finding{
			Check: PodUnreachable, Severity: Problem, Object: named("Pod", keys(silentPods)), Evidence: silentPods.lines(),
			Summary: "a proxy cannot reach " + named("pod", keys(silentPods)) + ", though other connections between the same nodes work",
			Remedy: "Check that the pod still accepts connections, and look for a firewall rule or a CNI policy " +
				"that applies to it or to the proxy. If there is none, delete the pod so that it is replaced.",
		})
	}
	groups := map[string][]string{}
	for _, node := range keys(failures) {
		var sources []string
		for _, proxy := range proxies[node] {
			sources = append(sources, proxy.Spec.NodeName)
		}
		slices.Sort(sources)
		from := strings.Join(slices.Compact(sources), " ")
		groups[from] = append(groups[from], node)
	}
	for _, targets := range groups {
		finding := Finding{Check: PodUnreachable, Severity: Problem, Object: named("Node", targets), Remedy: podNetworkRemedy}
		var hops []string
		for _, node := range targets {
			finding.Evidence = append(finding.Evidence, failures[node]...)
			for _, proxy := range proxies[node] {
				hops = append(hops, fmt.Sprintf("proxy %s on node %s", proxy.Name, proxy.Spec.NodeName))
			}
		}
		if hops = distinct(hops); len(hops) > 2 {
			hops = []string{hops[0], fmt.Sprintf("%d more proxies", len(hops)-1)}
		}
		finding.Summary = strings.Join(hops, " and ") + " cannot reach pods on " + named("node", targets)
		r.add(finding)
	}
}
