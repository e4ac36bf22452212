package children

import (
	"cmp"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-lb/berth/internal/control/plan"
)

// This file decides how many replicas a Deployment gets, and which nodes its proxies may use. Exposure HostNetwork is
// in hosts.go. A candidate is a node that the load balancer selects, and live is the stored Deployment. An off-network
// node is not connected to the load balancer's network.

// Replicas returns the replicas that the settings ask for, or the number of nodes that can run a proxy if that is less.
// A pod that stays pending for ever would block every rollout.
// A node that already runs a proxy counts even if it is tainted, so that a cordoned or unreachable node scales nothing down.
func Replicas(serving *plan.Serving, proxies []Proxy, candidates []Candidate) int32 {
	wanted := *serving.Settings.Replicas
	var fitting int32
	for _, candidate := range candidates {
		if candidate.IsOffNetwork() {
			continue
		}
		runsProxy := slices.ContainsFunc(proxies, func(proxy Proxy) bool {
			return proxy.Spec.NodeName == candidate.Name && proxy.DeletionTimestamp == nil
		})
		if !runsProxy && firstUntoleratedTaint(serving.Settings.Tolerations, candidate.Node) != nil {
			continue
		}
		fitting++
		if fitting == wanted {
			break
		}
	}
	if fitting == 0 {
		return wanted // The pods stay pending, and the scheduler reports why no node fits.
	}
	return fitting
}

// ReplicasToKeep returns the fewest replicas that a Deployment may be scaled down to when nodes are lost.
// That is the number of scheduled proxies. If it went lower, the ReplicaSet might stop the proxy on the only healthy node.
// It returns 0 if a rollout is stuck on a pod that cannot be scheduled, because only scaling down lets that rollout finish.
func ReplicasToKeep(serving *plan.Serving, proxies []Proxy, live *appsv1.Deployment) int32 {
	var scheduled int32
	for _, proxy := range proxies {
		if proxy.DeletionTimestamp != nil {
			continue
		}
		if proxy.Spec.NodeName != "" {
			scheduled++
		} else if diagnosePod(proxy.Pod, nil) != nil && IsRollingOut(live) {
			return 0
		}
	}
	return min(scheduled, *live.Spec.Replicas, *serving.Settings.Replicas)
}

// hasLargerProxies reports whether a Deployment still has, or still creates, proxies with more resources than the settings
// ask for. Such a Deployment must not be scaled up. Kubernetes would add more large proxies than the namespace is allowed,
// and a stuck rollout would keep them.
func hasLargerProxies(serving *plan.Serving, proxies []Proxy, live *appsv1.Deployment) bool {
	wanted := plan.UsageOf(1, plan.Requirements(serving.Settings.Resources))
	isLarger := func(spec corev1.PodSpec) bool {
		return len(spec.Containers) > 0 && plan.UsageOf(1, spec.Containers[0].Resources).Exceeds(wanted)
	}
	if isLarger(live.Spec.Template.Spec) {
		return true
	}
	// Outside a rollout, a pod is larger only because an admission webhook changed it. Its replacement would be as large.
	inRollout := IsRollingOut(live) || live.Status.ObservedGeneration < live.Generation
	return inRollout && slices.ContainsFunc(proxies, func(proxy Proxy) bool {
		return proxy.DeletionTimestamp == nil && isLarger(proxy.Spec)
	})
}

// nodeMatcher returns a function that reports whether a node runs Linux and is selected by a load balancer's settings and pools.
func nodeMatcher(serving *plan.Serving) func(*corev1.Node) bool {
	selects := plan.NodeFilter(&serving.Settings)
	return func(node *corev1.Node) bool {
		if system, known := node.Labels[corev1.LabelOSStable]; known && system != string(corev1.Linux) {
			return false
		}
		poolExcludesNode := func(address plan.Address) bool { return !address.AllowsNode(node) }
		return selects(node) && !slices.ContainsFunc(serving.Addresses, poolExcludesNode)
	}
}

// excludedNodes returns the nodes that the Deployment must avoid because they are not on the load balancer's network.
// They are listed by name, because no label tells the scheduler which networks a node is on.
//
// Changing the list replaces every proxy. So the live Deployment's list is kept until a proxy is scheduled on an
// off-network node that the list lacks, or until a listed node joins the network.
func excludedNodes(candidates []Candidate, proxies []Proxy, live *appsv1.Deployment) []string {
	var liveExcluded, offNetwork []string
	if terms := requiredTerms(live); len(terms) > 0 {
		for _, field := range terms[0].MatchFields {
			if field.Operator == corev1.NodeSelectorOpNotIn {
				liveExcluded = append(liveExcluded, field.Values...)
			}
		}
	}
	mustUpdate := live == nil
	for _, candidate := range candidates {
		if !candidate.IsOffNetwork() {
			mustUpdate = mustUpdate || slices.Contains(liveExcluded, candidate.Name)
			continue
		}
		offNetwork = append(offNetwork, candidate.Name)
		hasProxy := slices.ContainsFunc(proxies, func(proxy Proxy) bool { return proxy.Spec.NodeName == candidate.Name })
		if hasProxy && !slices.Contains(liveExcluded, candidate.Name) {
			mustUpdate = true
		}
	}
	if mustUpdate {
		return offNetwork
	}
	return liveExcluded
}

// requiredTerms returns the terms of a Deployment's required node affinity. The Deployment may be nil.
func requiredTerms(deployment *appsv1.Deployment) []corev1.NodeSelectorTerm {
	if deployment == nil {
		return nil
	}
	affinity := deployment.Spec.Template.Spec.Affinity
	if affinity == nil || affinity.NodeAffinity == nil || affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return nil
	}
	return affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
}

// nodeAffinity returns the claim's node affinity, with Berth's own requirements and the excluded nodes added.
// They are added to every term, because a node needs to match only one term.
func nodeAffinity(serving *plan.Serving, excluded []string) *corev1.NodeAffinity {
	result := cmp.Or(serving.Settings.NodeAffinity.DeepCopy(), &corev1.NodeAffinity{})
	required := result.RequiredDuringSchedulingIgnoredDuringExecution
	if required == nil {
		required = &corev1.NodeSelector{NodeSelectorTerms: make([]corev1.NodeSelectorTerm, 1)}
		result.RequiredDuringSchedulingIgnoredDuringExecution = required
	}
	for i := range required.NodeSelectorTerms {
		term := &required.NodeSelectorTerms[i]
		term.MatchExpressions = append(term.MatchExpressions, nodeRequirements(serving)...)
		for _, node := range excluded {
			term.MatchFields = append(term.MatchFields, requirement(metav1.ObjectNameField, corev1.NodeSelectorOpNotIn, node))
		}
	}
	return result
}

// nodeRequirements returns the requirements that keep proxies on Linux nodes which the addresses' pools select.
func nodeRequirements(serving *plan.Serving) []corev1.NodeSelectorRequirement {
	required := []corev1.NodeSelectorRequirement{requirement(corev1.LabelOSStable, corev1.NodeSelectorOpIn, string(corev1.Linux))}
	var poolSelector *metav1.LabelSelector
	for _, address := range serving.Addresses {
		// Two addresses from one pool share one selector.
		if address.NodeSelector == nil || address.NodeSelector == poolSelector {
			continue
		}
		poolSelector = address.NodeSelector
		for _, key := range slices.Sorted(maps.Keys(poolSelector.MatchLabels)) {
			required = append(required, requirement(key, corev1.NodeSelectorOpIn, poolSelector.MatchLabels[key]))
		}
		for _, rule := range poolSelector.MatchExpressions {
			required = append(required, requirement(rule.Key, corev1.NodeSelectorOperator(rule.Operator), rule.Values...))
		}
	}
	return required
}

func requirement(key string, operator corev1.NodeSelectorOperator, values ...string) corev1.NodeSelectorRequirement {
	return corev1.NodeSelectorRequirement{Key: key, Operator: operator, Values: values}
}
