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

// Host is a node of a load balancer with exposure HostNetwork, and why it does not serve.
type Host struct {
	children.Host
	Problem *fault.Fault
}

// judgeHosts is Ready while one node serves. A node that is left out does not stall the others.
func (o Observation) judgeHosts(health *Health) {
	var first *fault.Fault
	health.nodes = nil
	for _, host := range o.Hosts {
		problem := host.Problem
		if problem == nil && !host.Serves() {
			problem = o.whyIdle(host.Name, host.Proxies)
		}
		health.addNode(host.Site, host.Served(), problem)
		health.RollingOut = health.RollingOut || host.Outdated || host.Halts()
		switch {
		case host.Halts() && host.Problem != nil:
			health.Problem = stillServing(fault.New(problem.Reason, "the rollout has stopped: %w", problem))
		case host.Serves() && problem != nil:
			health.Problem = cmp.Or(health.Problem, stillServing(fault.New(problem.Reason, "%w", problem)))
		case problem != nil && (first == nil || urgency(problem) > urgency(first)):
			first = problem
		}
	}
	if len(health.nodes) == 0 {
		health.Problem = o.whyNoNode(health.Placement.Nodes, first)
		return
	}
	for _, host := range o.Hosts {
		if host.LacksPorts {
			health.Problem = cmp.Or(health.Problem, fault.Waitingf(ReasonRollingOut, "the proxy on node %s has yet to be replaced by one with the new listeners",
				host.Name))
		}
	}
}

// urgency ranks what a claim with no serving node should be said to wait for.
func urgency(problem *fault.Fault) int {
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

func (o Observation) whyNoNode(nodes []berthv1.Node, first *fault.Fault) *fault.Fault {
	if first == nil {
		return fault.New(children.ReasonUnschedulable, "no node matches nodeSelector %v and nodeAffinity", o.Serving.Settings.NodeSelector).
			WithRemedy("label a node, or change them")
	}
	reason := first.Reason
	if reason == children.ReasonOffNetwork {
		reason = ReasonOffNetwork
	}
	return &fault.Fault{Reason: reason, Waiting: first.Waiting, Cause: "no node serves: " + leftOut(nodes)}
}

func (o Observation) whyIdle(node string, proxies []children.Proxy) *fault.Fault {
	if o.Unheard[node] {
		return fault.Waitingf(ReasonNodeSilent, "node %s is not heard from", node).WithRemedy("check that it is up")
	}
	return cmp.Or(children.Diagnose(nil, proxies), fault.Waitingf(ReasonProxyStarting, "the proxy on node %s is starting", node))
}

// judgeNodePorts lists the nodes that have a proxy, since the Service sends nothing on from the others.
func (o Observation) judgeNodePorts(health *Health) {
	health.nodes = nil
	for _, site := range o.Sites {
		local := slices.DeleteFunc(slices.Clone(o.Proxies), func(proxy children.Proxy) bool {
			return proxy.Spec.NodeName != site.Name || proxy.DeletionTimestamp != nil
		})
		problem := site.Obstacle
		if problem == nil && (o.Unheard[site.Name] || !slices.ContainsFunc(local, func(proxy children.Proxy) bool { return proxy.Serving })) {
			problem = o.whyIdle(site.Name, local)
		}
		if problem == nil {
			health.addNode(site, site.Addresses, nil)
		} else if len(local) > 0 || site.OffNetwork() {
			health.addNode(site, nil, problem)
		}
	}
	if o.Service != nil {
		for _, port := range o.Service.Spec.Ports {
			health.Placement.NodePorts = append(health.Placement.NodePorts, berthv1.NodePort{Listener: port.Name, Port: port.NodePort})
		}
	}
}

func (o Observation) judgeClusterBalancer(health *Health) {
	health.listOffNetwork(o.Sites)
	if o.Service == nil {
		return
	}
	for _, point := range o.Service.Status.LoadBalancer.Ingress {
		if address := cmp.Or(point.IP, point.Hostname); address != "" {
			health.Addresses = append(health.Addresses, address)
		}
	}
	health.Problem = checkServiceConditions(o.Service)
	for _, address := range health.Addresses {
		if !slices.Contains(o.Serving.Reachable, address) {
			health.Problem = cmp.Or(health.Problem, fault.Waitingf(ReasonProvisioning, "the default certificate has yet to name %s", address))
		}
	}
	if len(health.Addresses) == 0 {
		health.Problem = cmp.Or(health.Problem, fault.Waitingf(ReasonWaitingForAddress, "no controller has given Service %s/%s an address",
			o.Service.Namespace, o.Service.Name).
			WithRemedy("if this lasts, ask an admin to check the cloud controller or MetalLB, and the class's service.loadBalancerClass"))
	}
}

// checkServiceConditions passes on what Berth says of the Service, where Berth is the cluster's load balancer too.
func checkServiceConditions(service *corev1.Service) *fault.Fault {
	for _, condition := range service.Status.Conditions {
		if condition.Type == berthv1.ConditionServiceReady && condition.Reason != ReasonServing {
			return fault.Waitingf(ReasonWaitingForAddress, "Service %s/%s: %s", service.Namespace, service.Name, condition.Message)
		}
	}
	return nil
}

func (h *Health) addNode(site children.Site, served []string, problem *fault.Fault) {
	node := berthv1.Node{Name: site.Name, Addresses: site.Addresses, Serving: len(served) > 0}
	if problem != nil {
		node.Reason, node.Message = problem.Reason, Clip(problem.Message())
	}
	h.Placement.Nodes = append(h.Placement.Nodes, node)
	if node.Serving {
		h.nodes, h.Addresses = append(h.nodes, site.Name), append(h.Addresses, served...)
	}
}

func (h *Health) listOffNetwork(sites []children.Site) {
	for _, site := range sites {
		if site.OffNetwork() {
			h.addNode(site, nil, site.Obstacle)
		}
	}
}

// MostNodesNamed is how many of the nodes that do not serve a condition's message describes.
const MostNodesNamed = 3

// leftOut says why the first few nodes do not serve.
func leftOut(nodes []berthv1.Node) string {
	var causes []string
	for _, node := range nodes {
		if !node.Serving {
			causes = append(causes, node.Message)
		}
	}
	if len(causes) > MostNodesNamed {
		causes = append(causes[:MostNodesNamed], fmt.Sprintf("status.nodes has %d more", len(causes)-MostNodesNamed))
	}
	return strings.Join(causes, ". ")
}

// sortAddresses puts IPs in numeric order, then host names, each once.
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
