package status

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// This file decides whether a load balancer with proxies serves, which becomes the condition Ready, and whether it
// would survive the loss of a node, which becomes HighlyAvailable. Its children are the objects that run its proxies.
// An obstacle is why a node cannot serve.

// The reasons that come from observing pods and speakers. The packages plan, children and remoteapi define more reasons.
const (
	ReasonServing           = "Serving"
	ReasonProvisioning      = "Provisioning"
	ReasonChildRefused      = "ChildRefused"
	ReasonProxyStarting     = "ProxyStarting"
	ReasonNoHolder          = "NoHolder"
	ReasonOffNetwork        = "NoNodeOnNetwork"
	ReasonForeign           = "AddressAnsweredByOther"
	ReasonBlocked           = "HeartbeatsBlocked"
	ReasonSinglePoint       = "SinglePointOfFailure"
	ReasonNotServing        = "NotServing"
	ReasonRoutesPending     = "RoutesPending"
	ReasonRollingOut        = "RollingOut"
	ReasonDeleting          = "Deleting"
	ReasonNodeSilent        = "NodeSilent"
	ReasonWaitingForAddress = "WaitingForAddress"
)

// Observation is what the operator sees of one load balancer's children, proxies and speakers.
type Observation struct {
	Serving    *plan.Serving
	Deployment *appsv1.Deployment
	Service    *corev1.Service
	Proxies    []children.Proxy
	Candidates []children.Candidate
	// Hosts replaces Deployment and Service for exposure HostNetwork.
	Hosts []HostNetworkNode
	// NotReporting has the nodes from which neither a proxy nor a speaker reports to the operator.
	// It is empty for a virtual IP, because the speakers' heartbeats are better evidence there.
	NotReporting map[string]bool
	// OutdatedProxies has each proxy that does not serve the current route table, by pod name.
	// The value tells why, and completes a sentence that begins "proxy NAME on node NODE".
	OutdatedProxies map[string]string
	// Speakers has the report of each node's speaker.
	Speakers map[string]speakerapi.Report
	// NoHeartbeat has the nodes whose speaker does not report, and whose heartbeats another speaker misses.
	NoHeartbeat map[string]bool
	// ChildProblem is set until the operator has written every child successfully.
	ChildProblem *fault.Fault
}

// Health tells whether a load balancer serves and is redundant, and where it runs.
type Health struct {
	Placement berthv1.Placement
	// Addresses are where clients reach the load balancer, sorted. They are not set if the addresses come from a pool.
	Addresses []string
	// Problem is nil if a request to each address is answered with the current routes.
	Problem *fault.Fault
	// Outage tells why an address is not answered at all. It is nil while earlier settings or routes still serve.
	Outage *fault.Fault
	// SinglePoint tells why the loss of one node would end the service. It is nil if the load balancer is redundant.
	SinglePoint *fault.Fault
	RollingOut  bool
	// Provider is set only for a remote provider.
	Provider berthv1.Provider
	// servingNodes has the nodes that can take the load balancer's traffic, sorted.
	servingNodes []string
}

// Evaluate computes the Health of a load balancer whose proxies run in the cluster.
func Evaluate(o Observation) Health {
	health := Health{RollingOut: children.IsRollingOut(o.Deployment)}
	for _, proxy := range o.Proxies {
		if isStopping(proxy) {
			continue
		}
		node := proxy.Spec.NodeName
		health.Placement.Proxies = append(health.Placement.Proxies, berthv1.Proxy{Name: proxy.Name, Node: node, Serving: proxy.Serving})
		if proxy.Serving && !slices.Contains(health.servingNodes, node) {
			health.servingNodes = append(health.servingNodes, node)
		}
	}
	slices.Sort(health.servingNodes)
	health.servingNodes = slices.DeleteFunc(health.servingNodes, o.isUnreachable)

	addressProblem := o.findAddresses(&health)
	cannotRun := children.DiagnoseOnNodes(o.Deployment, o.Proxies, o.Candidates)
	// The cases go from the root cause to the symptom, and the first that applies becomes the problem.
	switch {
	case o.ChildProblem != nil:
		health.Problem = o.ChildProblem
	case o.Serving.Settings.Exposure == berthv1.ExposureHostNetwork:
		health.Problem = addressProblem
	// The exposure takes no address from a pool, and no selected node is connected to the load balancer's network.
	case o.Serving.Direct != nil && len(o.Candidates) > 0 && children.AllOffNetwork(o.Candidates):
		health.Problem = o.explainNoHostServes(health.Placement.Nodes, o.Candidates[0].Obstacle)
	// No proxy serves, so the reason for that says more than the unanswered address does.
	case len(health.servingNodes) == 0 && addressProblem != nil:
		health.Problem = cmp.Or(cannotRun, o.explainMissingAddress(health), waitingForProxy())
	// The old proxies serve, but the rollout is stuck on a new proxy that cannot run.
	case cannotRun != nil && health.RollingOut && addressProblem == nil:
		health.Problem = noteStillServing(fault.New(cannotRun.Reason, "%w", cannotRun))
	default:
		health.Problem = addressProblem
	}
	health.Outage = o.findOutage(health)
	health.SinglePoint = cmp.Or(checkHeartbeats(o.Serving.Addresses, o.Speakers), o.checkRollout(), o.checkRedundancy(health, cannotRun))
	return health
}

func (o Observation) isUnreachable(node string) bool {
	return o.NoHeartbeat[node] || o.NotReporting[node]
}

func waitingForProxy() *fault.Fault {
	return fault.Waitingf(ReasonProxyStarting, "waiting for a proxy to start")
}

func waitingForProxyOn(node, ip string) *fault.Fault {
	return fault.Waitingf(ReasonProxyStarting, "waiting for a proxy on node %s, which holds address %s", node, ip)
}

// findAddresses records in the Health where clients reach the load balancer.
// It returns why a request there would not get the current routes, or nil if it would.
func (o Observation) findAddresses(health *Health) *fault.Fault {
	switch o.Serving.Settings.Exposure {
	case berthv1.ExposureHostNetwork:
		o.evaluateHosts(health)
	case berthv1.ExposureNodePort:
		o.evaluateNodePorts(health)
	case berthv1.ExposureClusterLoadBalancer:
		o.evaluateClusterBalancer(health)
	default:
		health.addOffNetworkNodes(o.Candidates)
		health.Placement.Holders, health.Problem = findHolders(o.Serving.Addresses, o.Speakers)
		for _, holder := range health.Placement.Holders {
			health.Problem = cmp.Or(health.Problem, o.checkProxies(holder.Node, holder.Address))
		}
		return health.Problem
	}
	health.Addresses = sortAddresses(health.Addresses)
	if len(health.servingNodes) == 0 {
		return cmp.Or(health.Problem, fault.Waitingf(ReasonNotServing, "no proxy serves"))
	}
	for _, node := range health.servingNodes {
		health.Problem = cmp.Or(health.Problem, o.checkProxies(node, ""))
	}
	return health.Problem
}

// explainMissingAddress returns the fault of the first node that has no usable address to publish, or nil.
// Such a node cannot serve even if its proxy runs.
func (o Observation) explainMissingAddress(health Health) *fault.Fault {
	for _, node := range health.Placement.Nodes {
		switch node.Reason {
		case children.ReasonNoAddress:
			return &fault.Fault{Reason: node.Reason, Cause: node.Message}
		case children.ReasonNetworkUnknown, children.ReasonLinkDown:
			return &fault.Fault{Reason: node.Reason, Cause: node.Message, Waiting: true}
		}
	}
	return nil
}

// checkProxies returns a fault unless a node has a serving proxy, and every proxy that gets new connections there has the
// current routes. The argument ip is the address that the node holds, and is only for the message.
func (o Observation) checkProxies(node, ip string) *fault.Fault {
	local := slices.DeleteFunc(slices.Clone(o.Proxies), func(proxy children.Proxy) bool {
		return proxy.Spec.NodeName != node || !proxy.Serving
	})
	if len(local) == 0 {
		return waitingForProxyOn(node, ip)
	}
	// A stopping proxy gets new connections only while its node has no other proxy.
	active := slices.DeleteFunc(slices.Clone(local), isStopping)
	if len(active) > 0 {
		local = active
	}
	for _, proxy := range local {
		why, outdated := o.OutdatedProxies[proxy.Name]
		if outdated {
			return fault.Waitingf(ReasonRoutesPending, "proxy %s on node %s %s", proxy.Name, node, why)
		}
	}
	return nil
}

// checkRedundancy returns why fewer than two nodes can serve, or nil if at least two can.
// The fault cannotRun tells why some proxy cannot run, and may be nil.
func (o Observation) checkRedundancy(health Health, cannotRun *fault.Fault) *fault.Fault {
	nodes := slices.DeleteFunc(slices.Clone(health.servingNodes), func(node string) bool {
		return slices.ContainsFunc(o.Serving.Addresses, func(address plan.Address) bool {
			// A node whose proxy serves does not count unless its speaker could also take the address.
			return !canStandBy(o.Speakers, node, address.IP)
		})
	})
	switch {
	case len(nodes) > 1:
		return nil
	case len(nodes) == 0:
		return cmp.Or(o.checkLastProxy(health, cannotRun), o.explainNoNode(health))
	case len(o.Hosts) == 1:
		return fault.Waitingf(ReasonSinglePoint, "only node %s is selected, so it is a single point of failure", nodes[0]).
			WithRemedy("label another node, or widen nodeSelector")
	case len(o.Hosts) > 1:
		return fault.Waitingf(ReasonSinglePoint, "only node %s serves, so it is a single point of failure: %s",
			nodes[0], describeIdleNodes(health.Placement.Nodes))
	case *o.Serving.Settings.Replicas == 1:
		return fault.Waitingf(ReasonSinglePoint, "only node %s serves, since replicas is 1", nodes[0]).WithRemedy("set replicas to 2")
	case cannotRun != nil:
		return fault.Waitingf(ReasonSinglePoint, "only node %s serves: %w", nodes[0], cannotRun)
	case o.Deployment != nil && *o.Deployment.Spec.Replicas == 1:
		return fault.Waitingf(ReasonSinglePoint, "only node %s can run a proxy", nodes[0]).
			WithRemedy("add a node, or widen nodeSelector or tolerations")
	}
	return o.explainNoStandby(health, nodes[0])
}

// explainNoNode returns the fault of a load balancer that no node can serve, with the speakers' obstacles if they report any.
func (o Observation) explainNoNode(health Health) *fault.Fault {
	obstacles := describeObstacles(health.servingNodes, o.Serving.Addresses, o.Speakers)
	if obstacles == "" {
		return fault.Waitingf(ReasonNotServing, "no proxy serves")
	}
	return noneEligible(obstacles)
}

// explainNoStandby returns why the proxies on other nodes cannot take over from the one node that serves.
func (o Observation) explainNoStandby(health Health, servingNode string) *fault.Fault {
	var others []string
	for _, proxy := range health.Placement.Proxies {
		if proxy.Node != "" && proxy.Node != servingNode {
			others = append(others, proxy.Node)
		}
	}
	obstacles := describeObstacles(others, o.Serving.Addresses, o.Speakers)
	switch {
	case obstacles != "":
		return onlyOneEligible(servingNode, obstacles)
	case len(others) == 0:
		return fault.Waitingf(ReasonSinglePoint, "only node %s serves, and no other node has a proxy yet", servingNode)
	}
	other := slices.Min(others)
	if o.isUnreachable(other) {
		return fault.Waitingf(ReasonSinglePoint, "only node %s serves, since node %s is unreachable", servingNode, other).
			WithRemedy("check that node %s is up", other)
	}
	return fault.Waitingf(ReasonSinglePoint, "only node %s serves, since the proxy on node %s is not ready", servingNode, other)
}

// checkLastProxy returns a fault if a holder still serves through a proxy that has been told to stop.
// The caller has found that no other proxy serves.
func (o Observation) checkLastProxy(health Health, cannotRun *fault.Fault) *fault.Fault {
	for _, holder := range health.Placement.Holders {
		hasStoppingProxy := slices.ContainsFunc(o.Proxies, func(proxy children.Proxy) bool {
			return proxy.Spec.NodeName == holder.Node && proxy.Serving && isStopping(proxy)
		})
		if hasStoppingProxy && !o.hasObstacle(holder.Node) {
			cause := cmp.Or(cannotRun, waitingForProxy())
			return fault.Waitingf(ReasonSinglePoint, "the last proxy, on node %s, is stopping, and no other serves: %w", holder.Node, cause)
		}
	}
	return nil
}

// hasObstacle reports whether a node's speaker reports an obstacle for any of the load balancer's addresses.
func (o Observation) hasObstacle(node string) bool {
	return slices.ContainsFunc(o.Serving.Addresses, func(address plan.Address) bool {
		return o.Speakers[node].Addresses[address.IP].Obstacle != ""
	})
}

func isStopping(proxy children.Proxy) bool { return proxy.DeletionTimestamp != nil }
