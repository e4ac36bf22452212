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

// The reasons that come from what runs, beside those of the plan and the provider.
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

// Observation is what runs for one load balancer.
type Observation struct {
	Serving    *plan.Serving
	Deployment *appsv1.Deployment
	Service    *corev1.Service
	Proxies    []children.Proxy
	Sites      []children.Site
	// Hosts take the place of Deployment and Service with exposure HostNetwork.
	Hosts []Host
	// Unheard holds the nodes that report nothing to the operator. It is empty for a virtual IP, whose speakers know better.
	Unheard map[string]bool
	// Behind says, for each proxy that does not serve the current route table, why not.
	Behind map[string]string
	// Speakers has each node's report.
	Speakers map[string]speakerapi.Report
	// Silent holds the nodes that nobody hears.
	Silent map[string]bool
	// ChildProblem is set until every child is as it should be.
	ChildProblem *fault.Fault
}

// Health is what an observation means.
type Health struct {
	Placement berthv1.Placement
	// Addresses are where clients reach a load balancer that has none from a pool, sorted.
	Addresses []string
	// Problem is nil when a request to each address is answered with the current routes.
	Problem *fault.Fault
	// SinglePoint is why the loss of one node would end the service.
	SinglePoint *fault.Fault
	RollingOut  bool
	// Provider is set for one outside the cluster.
	Provider berthv1.Provider
	nodes    []string
}

// Judge reads an observation.
func Judge(o Observation) Health {
	health := Health{RollingOut: children.RollingOut(o.Deployment)}
	for _, proxy := range o.Proxies {
		if proxy.DeletionTimestamp != nil {
			continue
		}
		health.Placement.Proxies = append(health.Placement.Proxies, berthv1.Proxy{Name: proxy.Name, Node: proxy.Spec.NodeName, Serving: proxy.Serving})
		if proxy.Serving && !slices.Contains(health.nodes, proxy.Spec.NodeName) {
			health.nodes = append(health.nodes, proxy.Spec.NodeName)
		}
	}
	slices.Sort(health.nodes)

	health.nodes = slices.DeleteFunc(health.nodes, func(node string) bool { return o.Silent[node] || o.Unheard[node] })

	addressProblem := o.findAddresses(&health)
	cannotRun := children.Diagnose(o.Deployment, o.Proxies)
	switch {
	case o.ChildProblem != nil:
		health.Problem = o.ChildProblem
	case o.Serving.Settings.Exposure == berthv1.ExposureHostNetwork:
		health.Problem = addressProblem
	case o.Serving.Direct != nil && len(o.Sites) > 0 && !slices.ContainsFunc(o.Sites, func(site children.Site) bool { return !site.OffNetwork() }):
		health.Problem = o.whyNoNode(health.Placement.Nodes, o.Sites[0].Obstacle)
	case len(health.nodes) == 0 && addressProblem != nil:
		health.Problem = cmp.Or(cannotRun, o.unreachable(health), fault.Waitingf(ReasonProxyStarting, "waiting for a proxy to start"))
	case cannotRun != nil && health.RollingOut && addressProblem == nil:
		health.Problem = stillServing(fault.New(cannotRun.Reason, "%w", cannotRun))
	default:
		health.Problem = addressProblem
	}
	health.SinglePoint = cmp.Or(checkHeartbeats(o.Serving.Addresses, o.Speakers), o.checkRollout(), o.checkRedundancy(health, cannotRun))
	return health
}

// findAddresses fills in where clients reach the load balancer, and says why a request there would not get the current routes.
func (o Observation) findAddresses(health *Health) *fault.Fault {
	switch o.Serving.Settings.Exposure {
	case berthv1.ExposureHostNetwork:
		o.judgeHosts(health)
	case berthv1.ExposureNodePort:
		o.judgeNodePorts(health)
	case berthv1.ExposureClusterLoadBalancer:
		o.judgeClusterBalancer(health)
	default:
		health.listOffNetwork(o.Sites)
		health.Placement.Holders, health.Problem = findHolders(o.Serving.Addresses, o.Speakers)
		for _, holder := range health.Placement.Holders {
			health.Problem = cmp.Or(health.Problem, o.checkProxies(holder.Node, holder.Address))
		}
		return health.Problem
	}
	health.Addresses = sortAddresses(health.Addresses)
	if len(health.nodes) == 0 {
		return cmp.Or(health.Problem, fault.Waitingf(ReasonNotServing, "no proxy serves"))
	}
	for _, node := range health.nodes {
		health.Problem = cmp.Or(health.Problem, o.checkProxies(node, ""))
	}
	return health.Problem
}

// unreachable explains a load balancer whose proxies run, but on nodes with no address to publish.
func (o Observation) unreachable(health Health) *fault.Fault {
	for _, node := range health.Placement.Nodes {
		if node.Reason == children.ReasonNoAddress || node.Reason == children.ReasonNetworkUnknown || node.Reason == children.ReasonLinkDown {
			return &fault.Fault{Reason: node.Reason, Cause: node.Message, Waiting: node.Reason != children.ReasonNoAddress}
		}
	}
	return nil
}

func (o Observation) checkProxies(holder, ip string) *fault.Fault {
	local := slices.DeleteFunc(slices.Clone(o.Proxies), func(proxy children.Proxy) bool { return proxy.Spec.NodeName != holder || !proxy.Serving })
	if len(local) == 0 {
		return fault.Waitingf(ReasonProxyStarting, "waiting for a proxy on node %s, which holds address %s", holder, ip)
	}
	// A stopping proxy gets new connections only while its node has no other.
	staying := slices.DeleteFunc(slices.Clone(local), isStopping)
	if len(staying) > 0 {
		local = staying
	}
	for _, proxy := range local {
		why, behind := o.Behind[proxy.Name]
		if behind {
			return fault.Waitingf(ReasonRoutesPending, "proxy %s on node %s %s", proxy.Name, holder, why)
		}
	}
	return nil
}

func (o Observation) checkRedundancy(health Health, cannotRun *fault.Fault) *fault.Fault {
	nodes := slices.DeleteFunc(slices.Clone(health.nodes), func(node string) bool {
		return slices.ContainsFunc(o.Serving.Addresses, func(address plan.Address) bool {
			// A node whose proxy serves cannot take the address until its speaker agrees.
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
			WithRemedy("label another, or widen nodeSelector")
	case len(o.Hosts) > 1:
		return fault.Waitingf(ReasonSinglePoint, "only node %s serves, so it is a single point of failure: %s", nodes[0], leftOut(health.Placement.Nodes))
	case *o.Serving.Settings.Replicas == 1:
		return fault.Waitingf(ReasonSinglePoint, "only node %s serves, since replicas is 1", nodes[0]).WithRemedy("ask for 2")
	case cannotRun != nil:
		return fault.Waitingf(ReasonSinglePoint, "only node %s serves: %w", nodes[0], cannotRun)
	case o.Deployment != nil && *o.Deployment.Spec.Replicas == 1:
		return fault.Waitingf(ReasonSinglePoint, "only node %s can run a proxy", nodes[0]).WithRemedy("add a node, or widen nodeSelector or tolerations")
	}
	return o.explainNoStandby(health, nodes[0])
}

// explainNoNode says why no node counts as serving.
func (o Observation) explainNoNode(health Health) *fault.Fault {
	obstacles := describeObstacles(health.nodes, o.Serving.Addresses, o.Speakers)
	if obstacles == "" {
		return fault.Waitingf(ReasonNotServing, "no proxy serves")
	}
	return noneEligible(obstacles)
}

// explainNoStandby says why the proxies on other nodes cannot take over from the one node that serves.
func (o Observation) explainNoStandby(health Health, serving string) *fault.Fault {
	var others []string
	for _, proxy := range health.Placement.Proxies {
		if proxy.Node != "" && proxy.Node != serving {
			others = append(others, proxy.Node)
		}
	}
	obstacles := describeObstacles(others, o.Serving.Addresses, o.Speakers)
	switch {
	case obstacles != "":
		return onlyOneEligible(serving, obstacles)
	case len(others) == 0:
		return fault.Waitingf(ReasonSinglePoint, "only node %s serves, and no other node has a proxy yet", serving)
	}
	other := slices.Min(others)
	if o.Silent[other] || o.Unheard[other] {
		return fault.Waitingf(ReasonSinglePoint, "only node %s serves, since node %s is not heard from", serving, other).WithRemedy("check that it is up")
	}
	return fault.Waitingf(ReasonSinglePoint, "only node %s serves, since the proxy on node %s is not ready", serving, other)
}

// checkLastProxy explains a load balancer that is still served, but only by a proxy that has been told to stop.
func (o Observation) checkLastProxy(health Health, cannotRun *fault.Fault) *fault.Fault {
	for _, holder := range health.Placement.Holders {
		for _, proxy := range o.Proxies {
			if proxy.Spec.NodeName != holder.Node || !proxy.Serving || !isStopping(proxy) || o.hasObstacle(holder.Node) {
				continue
			}
			cause := cmp.Or(cannotRun, fault.Waitingf(ReasonProxyStarting, "waiting for a proxy to start"))
			return fault.Waitingf(ReasonSinglePoint, "the last proxy, on node %s, is stopping, and no other serves: %w", holder.Node, cause)
		}
	}
	return nil
}

func (o Observation) hasObstacle(node string) bool {
	return slices.ContainsFunc(o.Serving.Addresses, func(address plan.Address) bool {
		return o.Speakers[node].Addresses[address.IP].Obstacle != ""
	})
}

func isStopping(proxy children.Proxy) bool { return proxy.DeletionTimestamp != nil }
