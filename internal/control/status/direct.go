package status

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/children"
)

// This file evaluates the exposures HostNetwork, NodePort and ClusterLoadBalancer, which take no address from a pool.
// Evaluate calls it through findAddresses. A candidate is a node that the load balancer selects, and an idle node is a
// candidate that does not serve. The placement is the part of the status that lists the nodes.

// HostNetworkNode is one node of a load balancer with exposure HostNetwork.
type HostNetworkNode struct {
	children.NodePlan
	// Problem is the result of children.NodePlan.Diagnose.
	Problem *fault.Fault
}

// evaluateHosts fills in the Health for exposure HostNetwork. The load balancer is ready while at least one node serves,
// unless a rollout is stuck or a proxy lacks a new listener. A node that cannot serve does not stall the others.
func (o Observation) evaluateHosts(health *Health) {
	var mostRelevant *fault.Fault
	health.servingNodes = nil
	for _, host := range o.Hosts {
		problem := host.Problem
		if problem == nil && !host.Serves() {
			problem = o.explainIdleNode(host.Name, host.Proxies)
		}
		health.addNode(host.Candidate, host.ServedAddresses(), problem)
		health.RollingOut = health.RollingOut || host.Outdated || host.DelaysRollout()
		switch {
		// The node's new proxy cannot run, so no other node's proxy is replaced.
		case host.DelaysRollout() && host.Problem != nil:
			health.Problem = noteStillServing(fault.New(problem.Reason, "the rollout has stopped: %w", problem))
		case host.Serves() && problem != nil:
			// The node's old proxy serves, but cannot be replaced.
			health.Problem = cmp.Or(health.Problem, noteStillServing(fault.New(problem.Reason, "%w", problem)))
		case problem != nil && (mostRelevant == nil || relevance(problem) > relevance(mostRelevant)):
			mostRelevant = problem
		}
	}
	if len(health.servingNodes) == 0 {
		health.Problem = o.explainNoHostServes(health.Placement.Nodes, mostRelevant)
		return
	}
	for _, host := range o.Hosts {
		if host.LacksPorts && health.Problem == nil {
			health.Problem = fault.Waitingf(ReasonRollingOut,
				"the proxy on node %s has yet to be replaced by one with the new listeners", host.Name)
		}
	}
}

// relevance ranks the nodes' problems. If no node serves, the highest ranked problem gives the claim its reason.
// A starting proxy ranks highest, because the claim is about to be ready. A tainted or off-network node ranks lowest,
// because most clusters have nodes that are not meant to run a proxy.
func relevance(problem *fault.Fault) int {
	switch {
	case problem.Reason == ReasonProxyStarting:
		return 3
	case problem.Reason == children.ReasonTainted || problem.Reason == children.ReasonOffNetwork:
		return 0
	case problem.Waiting:
		return 1
	}
	return 2
}

// explainNoHostServes returns the problem of a load balancer that none of its selected nodes serves.
// The reason comes from the fault mostRelevant, which is nil if no node is selected at all.
func (o Observation) explainNoHostServes(nodes []berthv1.Node, mostRelevant *fault.Fault) *fault.Fault {
	if mostRelevant == nil {
		return fault.New(children.ReasonUnschedulable, "no node matches nodeSelector %v and nodeAffinity", o.Serving.Settings.NodeSelector).
			WithRemedy("label a node, or change nodeSelector or nodeAffinity")
	}
	reason := mostRelevant.Reason
	if reason == children.ReasonOffNetwork {
		reason = ReasonOffNetwork
	}
	return &fault.Fault{Reason: reason, Waiting: mostRelevant.Waiting, Cause: "no node serves: " + describeIdleNodes(nodes)}
}

// explainIdleNode returns why a node with no obstacle does not serve. The argument proxies has that node's proxies.
func (o Observation) explainIdleNode(node string, proxies []children.Proxy) *fault.Fault {
	if o.NotReporting[node] {
		return fault.Waitingf(ReasonNodeSilent, "node %s is unreachable", node).WithRemedy("check that the node is up")
	}
	return cmp.Or(children.Diagnose(nil, proxies), fault.Waitingf(ReasonProxyStarting, "the proxy on node %s is starting", node))
}

// evaluateNodePorts fills in the Health for exposure NodePort. It publishes only the addresses of nodes that have a serving proxy,
// because the Service's externalTrafficPolicy is Local and other nodes drop its traffic.
func (o Observation) evaluateNodePorts(health *Health) {
	health.servingNodes = nil
	for _, candidate := range o.Candidates {
		local := slices.DeleteFunc(slices.Clone(o.Proxies), func(proxy children.Proxy) bool {
			return proxy.Spec.NodeName != candidate.Name || isStopping(proxy)
		})
		hasServingProxy := slices.ContainsFunc(local, func(proxy children.Proxy) bool { return proxy.Serving })
		problem := candidate.Obstacle
		if problem == nil && (o.NotReporting[candidate.Name] || !hasServingProxy) {
			problem = o.explainIdleNode(candidate.Name, local)
		}
		if problem == nil {
			health.addNode(candidate, candidate.Addresses, nil)
		} else if len(local) > 0 || candidate.IsOffNetwork() {
			// Most nodes have no proxy, and are not listed. An off-network node is, for the sake of children.FindCandidates.
			health.addNode(candidate, nil, problem)
		}
	}
	if o.Service != nil {
		for _, port := range o.Service.Spec.Ports {
			health.Placement.NodePorts = append(health.Placement.NodePorts, berthv1.NodePort{Listener: port.Name, Port: port.NodePort})
		}
	}
}

// evaluateClusterBalancer fills in the Health for exposure ClusterLoadBalancer. The addresses come from the status of the Service.
func (o Observation) evaluateClusterBalancer(health *Health) {
	health.addOffNetworkNodes(o.Candidates)
	if o.Service == nil {
		return
	}
	for _, entry := range o.Service.Status.LoadBalancer.Ingress {
		if address := cmp.Or(entry.IP, entry.Hostname); address != "" {
			health.Addresses = append(health.Addresses, address)
		}
	}
	health.Problem = checkServiceConditions(o.Service)
	for _, address := range health.Addresses {
		if health.Problem == nil && !slices.Contains(o.Serving.Reachable, address) {
			health.Problem = fault.Waitingf(ReasonProvisioning, "the default certificate does not include address %s yet", address)
		}
	}
	if health.Problem == nil && len(health.Addresses) == 0 {
		health.Problem = fault.Waitingf(ReasonWaitingForAddress, "no controller has given Service %s/%s an address",
			o.Service.Namespace, o.Service.Name).
			WithRemedy("if this lasts, ask an admin to check the cloud controller or MetalLB, and the class's service.loadBalancerClass")
	}
}

// checkServiceConditions returns the problem in Berth's own condition on the proxies' Service, or nil.
// The Service has that condition only if Berth is also the cluster's load balancer.
func checkServiceConditions(service *corev1.Service) *fault.Fault {
	for _, condition := range service.Status.Conditions {
		if condition.Type == berthv1.ConditionServiceReady && condition.Reason != ReasonServing {
			return fault.Waitingf(ReasonWaitingForAddress, "Service %s/%s: %s", service.Namespace, service.Name, condition.Message)
		}
	}
	return nil
}

// addNode lists a node in the placement. The argument served lists the node's addresses on which a proxy takes requests.
// The node counts as serving if there is at least one.
func (h *Health) addNode(candidate children.Candidate, served []string, problem *fault.Fault) {
	node := berthv1.Node{Name: candidate.Name, Addresses: candidate.Addresses, Serving: len(served) > 0}
	if problem != nil {
		node.Reason = problem.Reason
		node.Message = Truncate(problem.Message())
	}
	h.Placement.Nodes = append(h.Placement.Nodes, node)
	if node.Serving {
		h.servingNodes = append(h.servingNodes, candidate.Name)
		h.Addresses = append(h.Addresses, served...)
	}
}

// addOffNetworkNodes lists the off-network nodes in the placement. children.FindCandidates reads them back after a restart.
func (h *Health) addOffNetworkNodes(candidates []children.Candidate) {
	for _, candidate := range candidates {
		if candidate.IsOffNetwork() {
			h.addNode(candidate, nil, candidate.Obstacle)
		}
	}
}

// MaxNodesNamed limits how many nodes that do not serve are described in a condition's message.
const MaxNodesNamed = 3

// describeIdleNodes joins the messages of the first few nodes that do not serve. It is empty if every node serves.
func describeIdleNodes(nodes []berthv1.Node) string {
	var causes []string
	for _, node := range nodes {
		if !node.Serving {
			causes = append(causes, node.Message)
		}
	}
	if len(causes) > MaxNodesNamed {
		causes = append(causes[:MaxNodesNamed], fmt.Sprintf("status.nodes has %d more", len(causes)-MaxNodesNamed))
	}
	return strings.Join(causes, ". ")
}

// sortAddresses sorts addresses and removes duplicates. IPs come first, in numeric order, and then host names.
func sortAddresses(addresses []string) []string {
	slices.SortFunc(addresses, func(x, y string) int {
		a, errA := netip.ParseAddr(x)
		b, errB := netip.ParseAddr(y)
		switch {
		case errA == nil && errB == nil:
			return a.Compare(b)
		case errA == nil:
			return -1
		case errB == nil:
			return 1
		}
		return cmp.Compare(x, y)
	})
	return slices.Compact(addresses)
}
