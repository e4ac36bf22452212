package doctor

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/cluster/probe"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// nodesToProbe gives up to half of a sample to the nodes that are not ready.
func (e *evidence) nodesToProbe(r *Report) []*corev1.Node {
	var ready, suspect []*corev1.Node
	for _, node := range e.Nodes {
		switch {
		case e.inTransit(node):
			r.omit("node %s: it is joining or leaving", node.Name)
		case nodeReady(node):
			ready = append(ready, node)
		default:
			suspect = append(suspect, node)
		}
	}
	suspect = sample(suspect, max(maxNodes/2, maxNodes-len(ready)), "nodes that are not ready", r)
	return append(suspect, sample(ready, maxNodes-len(suspect), "ready nodes", r)...)
}

// podTarget has no port if the pod has no HTTP probe that may be sent.
type podTarget struct {
	pod  *corev1.Pod
	port int32
	path string
}

func (t podTarget) try(ctx context.Context, prober *probe.Prober) error {
	if t.port == 0 {
		return prober.Knock(ctx, t.pod)
	}
	return prober.Pod(ctx, t.pod, t.port, t.path)
}

// podTargets has a pod on each node's pod network: one with an HTTP probe if there is one, and Berth's own first.
func (e *evidence) podTargets() map[string]podTarget {
	targets := map[string]podTarget{}
	for _, pod := range slices.Concat(e.Pods, e.allPods) {
		earlier, found := targets[pod.Spec.NodeName]
		if earlier.port != 0 || pod.Spec.HostNetwork || !e.steady(pod) || len(e.isolating(pod, inward)) > 0 {
			continue
		}
		target := targetIn(pod)
		listens := slices.ContainsFunc(portsOf(pod), func(port corev1.ContainerPort) bool { return port.ContainerPort == probe.DiscardPort })
		if target.port != 0 || !found && !listens {
			targets[pod.Spec.NodeName] = target
		}
	}
	return targets
}

func targetIn(pod *corev1.Pod) podTarget {
	for _, container := range pod.Spec.Containers {
		check := cmp.Or(container.LivenessProbe, container.ReadinessProbe)
		if check == nil || check.HTTPGet == nil {
			continue
		}
		get := check.HTTPGet
		// A pod's author writes the path, which must not lead out of the pod's part of the API.
		if port := portOf(pod, get.Port, corev1.ProtocolTCP); port != 0 && get.Host == "" && get.Scheme != corev1.URISchemeHTTPS &&
			!strings.ContainsAny(get.Path, "?%#") && !strings.Contains(get.Path, "..") {
			return podTarget{pod, port, get.Path}
		}
	}
	return podTarget{pod: pod}
}

// omitNodesWithoutTarget passes over a node that has no pod to reach, or whose kubelet is out of reach, since that has a finding.
func (e *evidence) omitNodesWithoutTarget(r *Report, probed []string, targets map[string]podTarget) {
	reasons := map[string]string{}
	for _, pod := range slices.Concat(e.Pods, e.allPods) {
		switch node := pod.Spec.NodeName; {
		case pod.Spec.HostNetwork || children.Ended(pod):
		case !e.steady(pod):
			reasons[node] = cmp.Or(reasons[node], "no pod there has been ready for "+settling.String())
		default:
			reasons[node] = "the ready pods there are closed to it"
		}
	}
	left := map[string][]string{}
	for _, node := range probed {
		if _, found := targets[node]; !found && reasons[node] != "" && e.kubelets[node] == nil {
			left[reasons[node]] = append(left[reasons[node]], node)
		}
	}
	for why, names := range left {
		r.omit("the API server's way to pods on %s: %s", named("node", names), why)
	}
}

type question struct {
	proxy     *corev1.Pod
	endpoints []netip.AddrPort
}

// questions leave out endpoints that are not the cluster's own pods.
func (e *evidence) questions(r *Report) []question {
	byClaim := map[types.NamespacedName][]netip.AddrPort{}
	left := facts{}
	for _, each := range e.backends {
		service := keyOf(each.service).String()
		if each.claim.Name == "" {
			left["no proxy of Berth's is in front"] = append(left["no proxy of Berth's is in front"], service)
			continue
		}
		for _, endpoint := range each.endpoints {
			why := ""
			switch {
			case each.protocol() != corev1.ProtocolTCP:
				why = "they are not TCP"
			case endpoint.pod == nil:
				why = "they are not pods"
			case !e.steady(endpoint.pod):
				why = "they have just started or are stopping"
			default:
				byClaim[each.claim] = append(byClaim[each.claim], endpoint.address)
				continue
			}
			left[why] = append(left[why], service)
		}
	}
	for why, services := range left {
		r.omit("connections to endpoints of %s: %s", named("Service", services), why)
	}
	var questions []question
	for _, claim := range slices.SortedFunc(maps.Keys(byClaim), compareKeys) {
		slices.SortFunc(byClaim[claim], netip.AddrPort.Compare)
		endpoints, before := sample(slices.Compact(byClaim[claim]), reachapi.MaxEndpoints, "endpoints of "+e.titleOf(claim), r), len(questions)
		for _, pod := range e.Pods {
			if claimOf(pod) == claim && e.steady(pod) {
				questions = append(questions, question{pod, endpoints})
			}
		}
		if len(questions) == before {
			r.omit("connections to endpoints of %s: it has no proxy that has been ready for %s", e.titleOf(claim), settling)
		}
	}
	return sample(questions, maxProxies, "proxies", r)
}

func compareKeys(a, b types.NamespacedName) int { return cmp.Compare(a.String(), b.String()) }
