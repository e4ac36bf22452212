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

// This file turns the failed probes of probes.go into findings. It tries to blame the right part: a node, the network
// between two nodes, or one pod.

const podNetworkRemedy = "Fix any finding about node addresses first. " +
	"Then check the nodes' routes to each other's pod CIDRs, their CNI agents, and any firewall between them."

// checkReachability reports the probes that failed: from the API server to kubelets and pods, and from proxies to their endpoints.
func checkReachability(e *examination, r *Report) {
	unreachableNodes := facts{}
	downNodes := map[string]bool{}
	for _, node := range e.Nodes {
		err := e.kubeletErrors[node.Name]
		if err == nil {
			continue
		}
		unreachableNodes.add(node.Name, "the API server cannot reach the kubelet of %s, registered at %s: %v",
			node.Name, shortList(plan.NodeIPs(node)), err)
		if !isNodeReady(node) {
			downNodes[node.Name] = true
			unreachableNodes.add(node.Name, "%s is not Ready", node.Name)
		}
	}
	unreachablePods := facts{}
	for _, each := range e.unreachedPods {
		node := each.pod.Spec.NodeName
		// A pod on an unreachable node is more evidence about the node, and gets no finding of its own.
		evidence := unreachablePods
		if unreachableNodes[node] != nil {
			evidence = unreachableNodes
		}
		evidence.add(node, "the API server cannot reach pod %s at %s on node %s: %v", keyOf(each.pod), each.pod.Status.PodIP, node, each.err)
	}
	r.addForNodes(NodeUnreachable, Problem, unreachableNodes, "the API server cannot reach %s",
		"Check that the node is on, still has the address that it registers, runs its kubelet, "+
			"and lets the control plane in on the kubelet's port (10250).")
	r.addForNodes(PodUnreachable, Problem, unreachablePods, "the API server cannot reach pods on %s", podNetworkRemedy)
	e.checkProxyConnections(r, downNodes)
}

// nodePath is the network path from the proxies on one node to the pods on another node, or on the same node.
// The host network and each IP family have their own routes, so they count as separate paths.
type nodePath struct {
	from, to                       string
	fromHostNetwork, toHostNetwork bool
	ipv6                           bool
}

func pathOf(proxy *corev1.Pod, to endpoint) nodePath {
	return nodePath{
		from:            proxy.Spec.NodeName,
		to:              to.pod.Spec.NodeName,
		fromHostNetwork: proxy.Spec.HostNetwork,
		toHostNetwork:   to.pod.Spec.HostNetwork,
		ipv6:            to.address.Addr().Is6(),
	}
}

// workingPaths returns the paths on which some proxy got an answer from some pod. A refused connection is an answer too.
func (e *examination) workingPaths() map[nodePath]bool {
	working := map[nodePath]bool{}
	for _, b := range e.backends {
		for _, proxy := range e.proxiesOf(b.claim) {
			for _, to := range b.endpoints {
				outcome := e.outcomes[proxy.Name][to.address]
				if to.pod != nil && (outcome == reachapi.Connected || outcome == reachapi.Refused) {
					working[pathOf(proxy, to)] = true
				}
			}
		}
	}
	return working
}

// brokenPaths collects the failed connections on paths where no connection worked. Each map's key is the node of the pods.
type brokenPaths struct {
	connections facts
	sourceNodes map[string][]string
	proxies     facts
}

// checkProxyConnections reports the endpoints that did not answer a proxy.
// It blames the pod if another connection between the same two nodes worked, and otherwise blames the network between the nodes.
func (e *examination) checkProxyConnections(r *Report, downNodes map[string]bool) {
	working := e.workingPaths()
	broken := brokenPaths{connections: facts{}, sourceNodes: map[string][]string{}, proxies: facts{}}
	silentPods := facts{}
	for _, b := range e.backends {
		for _, proxy := range e.proxiesOf(b.claim) {
			for _, to := range b.endpoints {
				outcome := e.outcomes[proxy.Name][to.address]
				if outcome == reachapi.Unknown {
					r.addNotChecked("some endpoints of %s: proxy %s does not have them in its route table", e.claimTitle(b.claim), proxy.Name)
				}
				failed := outcome == reachapi.Silent || outcome == reachapi.NoRoute
				if !failed || to.pod == nil {
					continue
				}
				node := to.pod.Spec.NodeName
				if downNodes[node] || e.isBlockedByPolicy(proxy, to, b.protocol()) {
					continue // Another finding gives the cause.
				}
				connection := fmt.Sprintf("proxy %s on node %s to pod %s at %s on node %s: %s",
					proxy.Name, proxy.Spec.NodeName, keyOf(to.pod), to.address, node, probe.Describe(outcome))
				if working[pathOf(proxy, to)] {
					silentPods.add(keyOf(to.pod).String(), "%s", connection)
					continue
				}
				broken.connections.add(node, "%s", connection)
				broken.sourceNodes[node] = append(broken.sourceNodes[node], proxy.Spec.NodeName)
				broken.proxies.add(node, "proxy %s on node %s", proxy.Name, proxy.Spec.NodeName)
			}
		}
	}
	if len(silentPods) > 0 {
		pods := sortedKeys(silentPods)
		r.add(Finding{
			Check: PodUnreachable, Severity: Problem, Object: nounAndNames("Pod", pods),
			Summary:  "a proxy cannot reach " + nounAndNames("pod", pods) + ", though other connections between the same nodes work",
			Evidence: silentPods.lines(),
			Remedy: "Check that the pod still accepts connections, and look for a firewall rule or a CNI policy " +
				"that applies to it or to the proxy. If there is none, delete the pod so that it is replaced.",
		})
	}
	broken.addFindings(r)
}

// addFindings adds one finding for each group of nodes that cannot be reached from the same set of source nodes.
func (b brokenPaths) addFindings(r *Report) {
	targetsBySources := map[string][]string{}
	for _, node := range sortedKeys(b.connections) {
		slices.Sort(b.sourceNodes[node])
		sources := strings.Join(slices.Compact(b.sourceNodes[node]), " ")
		targetsBySources[sources] = append(targetsBySources[sources], node)
	}
	for _, targets := range targetsBySources {
		finding := Finding{Check: PodUnreachable, Severity: Problem, Object: nounAndNames("Node", targets), Remedy: podNetworkRemedy}
		var proxies []string
		for _, node := range targets {
			finding.Evidence = append(finding.Evidence, b.connections[node]...)
			proxies = append(proxies, b.proxies[node]...)
		}
		proxies = distinct(proxies)
		if len(proxies) > 2 {
			proxies = []string{proxies[0], fmt.Sprintf("%d more proxies", len(proxies)-1)}
		}
		finding.Summary = strings.Join(proxies, " and ") + " cannot reach pods on " + nounAndNames("node", targets)
		r.add(finding)
	}
}
