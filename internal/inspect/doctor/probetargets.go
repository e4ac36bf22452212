package doctor

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/cluster/probe"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// This file chooses the nodes, pods, proxies and endpoints that probes.go tests. In a large cluster it takes a sample.

// chooseNodesToProbe samples at most maxNodes nodes. Half of the places are reserved for nodes that are not ready.
func (e *examination) chooseNodesToProbe(r *Report) []*corev1.Node {
	var ready, notReady []*corev1.Node
	for _, node := range e.Nodes {
		switch {
		case e.isJoiningOrLeaving(node):
			r.addNotChecked("node %s: it is joining or leaving", node.Name)
		case isNodeReady(node):
			ready = append(ready, node)
		default:
			notReady = append(notReady, node)
		}
	}
	notReady = sample(notReady, max(maxNodes/2, maxNodes-len(ready)), "nodes that are not ready", r)
	return append(notReady, sample(ready, maxNodes-len(notReady), "ready nodes", r)...)
}

// podTarget is a pod that the API server tries to reach, to test the pod network of the pod's node.
type podTarget struct {
	pod *corev1.Pod
	// port and path are those of the pod's own HTTP probe. The port is zero if the pod has no probe that is safe to send.
	port int32
	path string
}

// probe sends the pod's HTTP probe. If the pod has none, it connects to the discard port (9), where a refusal proves that packets arrive.
func (t podTarget) probe(ctx context.Context, prober *probe.Prober) error {
	if t.port == 0 {
		return prober.PodWithoutProbe(ctx, t.pod)
	}
	return prober.Pod(ctx, t.pod, t.port, t.path)
}

// choosePodTargets picks one pod on each node's pod network, by node name. It prefers pods with an HTTP probe, and then Berth's own pods.
func (e *examination) choosePodTargets() map[string]podTarget {
	targets := map[string]podTarget{}
	for _, pod := range slices.Concat(e.Pods, e.allPods) {
		chosen, hasChosen := targets[pod.Spec.NodeName]
		// Skip the pod if its node already has a target with an HTTP probe, or if the pod cannot test the pod network
		// now.
		if chosen.port != 0 || pod.Spec.HostNetwork || !e.isStablyReady(pod) {
			continue
		}
		if len(e.policiesSelecting(pod, networkingv1.PolicyTypeIngress)) > 0 {
			continue // A NetworkPolicy might drop the probe.
		}
		target := newPodTarget(pod)
		usesDiscardPort := slices.ContainsFunc(containerPorts(pod), func(port corev1.ContainerPort) bool {
			return port.ContainerPort == probe.DiscardPort
		})
		// A pod with no HTTP probe is tested on the discard port, so it must not use that port itself. It is taken only
		// if the node has no target yet.
		if target.port != 0 || !hasChosen && !usesDiscardPort {
			targets[pod.Spec.NodeName] = target
		}
	}
	return targets
}

// newPodTarget uses the pod's first liveness or readiness probe that is plain HTTP and is safe to send.
func newPodTarget(pod *corev1.Pod) podTarget {
	for _, container := range pod.Spec.Containers {
		check := cmp.Or(container.LivenessProbe, container.ReadinessProbe)
		if check == nil || check.HTTPGet == nil {
			continue
		}
		get := check.HTTPGet
		port := resolvePort(pod, get.Port, corev1.ProtocolTCP)
		isPlainHTTPToPod := get.Host == "" && get.Scheme != corev1.URISchemeHTTPS
		// The pod's author chose the path, and it becomes part of an API server URL. It must not lead to another part of the API.
		isSafePath := !strings.ContainsAny(get.Path, "?%#") && !strings.Contains(get.Path, "..")
		if port != 0 && isPlainHTTPToPod && isSafePath {
			return podTarget{pod: pod, port: port, path: get.Path}
		}
	}
	return podTarget{pod: pod}
}

// reportNodesWithoutTarget lists as not checked the nodes that have pods, but no pod that can be probed.
// It leaves out a node whose kubelet is unreachable, because that node has a finding.
func (e *examination) reportNodesWithoutTarget(r *Report, probedNodes []string, targets map[string]podTarget) {
	reasonByNode := map[string]string{}
	for _, pod := range slices.Concat(e.Pods, e.allPods) {
		if pod.Spec.HostNetwork || children.HasEnded(pod) {
			continue
		}
		node := pod.Spec.NodeName
		if e.isStablyReady(pod) {
			reasonByNode[node] = "each ready pod there is behind a NetworkPolicy, or uses the port that the probe needs"
		} else if reasonByNode[node] == "" {
			reasonByNode[node] = "no pod there has been ready for " + propagationTime.String()
		}
	}
	nodesByReason := map[string][]string{}
	for _, node := range probedNodes {
		_, hasTarget := targets[node]
		reason := reasonByNode[node]
		if !hasTarget && reason != "" && e.kubeletErrors[node] == nil {
			nodesByReason[reason] = append(nodesByReason[reason], node)
		}
	}
	for reason, names := range nodesByReason {
		r.addNotChecked("connections from the API server to pods on %s: %s", nounAndNames("node", names), reason)
	}
}

// proxyProbe asks one proxy to connect to some of its endpoints.
type proxyProbe struct {
	proxy     *corev1.Pod
	endpoints []netip.AddrPort
}

// chooseProxyProbes picks the proxies to ask, and the endpoints that each must try.
func (e *examination) chooseProxyProbes(r *Report) []proxyProbe {
	byClaim := e.endpointsToProbe(r)
	var probes []proxyProbe
	for _, claim := range slices.SortedFunc(maps.Keys(byClaim), compareKeys) {
		slices.SortFunc(byClaim[claim], netip.AddrPort.Compare)
		endpoints := sample(slices.Compact(byClaim[claim]), reachapi.MaxEndpoints, "endpoints of "+e.claimTitle(claim), r)
		hasProxy := false
		for _, pod := range e.Pods {
			if claimOf(pod) == claim && e.isStablyReady(pod) {
				hasProxy = true
				probes = append(probes, proxyProbe{proxy: pod, endpoints: endpoints})
			}
		}
		if !hasProxy {
			r.addNotChecked("connections to endpoints of %s: it has no proxy that has been ready for %s", e.claimTitle(claim), propagationTime)
		}
	}
	return sample(probes, maxProxies, "proxies", r)
}

// endpointsToProbe lists each claim's TCP endpoints that are ready pods. The doctor never probes an endpoint outside the cluster.
func (e *examination) endpointsToProbe(r *Report) map[types.NamespacedName][]netip.AddrPort {
	byClaim := map[types.NamespacedName][]netip.AddrPort{}
	skippedByReason := facts{}
	for _, b := range e.backends {
		skip := func(reason string) { skippedByReason.add(reason, "%s", keyOf(b.service)) }
		if b.claim.Name == "" {
			skip("no proxy of Berth's is in front")
			continue
		}
		for _, to := range b.endpoints {
			switch {
			case b.protocol() != corev1.ProtocolTCP:
				skip("they are not TCP")
			case to.pod == nil:
				skip("they are not pods")
			case !e.isStablyReady(to.pod):
				skip("they have just started or are stopping")
			default:
				byClaim[b.claim] = append(byClaim[b.claim], to.address)
			}
		}
	}
	for reason, services := range skippedByReason {
		r.addNotChecked("connections to endpoints of %s: %s", nounAndNames("Service", services), reason)
	}
	return byClaim
}

func compareKeys(a, b types.NamespacedName) int { return cmp.Compare(a.String(), b.String()) }
