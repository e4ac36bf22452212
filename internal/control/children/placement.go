package children

import (
	"cmp"
	"maps"
	"slices"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"

	"github.com/berth-lb/berth/internal/control/plan"
)

// Replicas is the number asked for, or the number of nodes that can take a
// proxy if that is less: a pod that is pending for ever would block every
// rollout. A node that runs a proxy counts whatever its taints, so that a
// cordon or a lost heartbeat scales nothing down.
func Replicas(serving *plan.Serving, proxies []Proxy, sites []Site) int32 {
	wanted := *serving.Settings.Replicas
	var fitting int32
	for _, site := range sites {
		occupied := slices.ContainsFunc(proxies, func(proxy Proxy) bool {
			return proxy.Spec.NodeName == site.Name && proxy.DeletionTimestamp == nil
		})
		if !site.OffNetwork() && (occupied || untolerated(serving.Settings.Tolerations, site.Node) == nil) {
			if fitting++; fitting == wanted {
				break
			}
		}
	}
	if fitting == 0 {
		return wanted // the scheduler then says why none fits
	}
	return fitting
}

// ReplicasToKeep is how far the loss of nodes may scale a Deployment down. Its
// ReplicaSet would choose among the running proxies blindly, and might stop the
// one whose node is left. Only a rollout that is stuck has to take that chance.
func ReplicasToKeep(serving *plan.Serving, proxies []Proxy, live *appsv1.Deployment) int32 {
	var placed int32
	for _, proxy := range proxies {
		if proxy.DeletionTimestamp != nil {
			continue
		}
		if proxy.Spec.NodeName != "" {
			placed++
		} else if diagnosePod(proxy.Pod) != nil && RollingOut(live) {
			return 0
		}
	}
	return min(placed, *live.Spec.Replicas, *serving.Settings.Replicas)
}

// hasLargerProxies says that a Deployment still has, or still makes, proxies with more resources than the settings ask for.
// It must not be scaled up until they are replaced. Kubernetes would add more of those, beyond what their namespace is allowed,
// and a rollout that is stuck would keep them.
func hasLargerProxies(serving *plan.Serving, proxies []Proxy, live *appsv1.Deployment) bool {
	wanted := plan.UsageOf(1, plan.Requirements(serving.Settings.Resources))
	isLarger := func(spec corev1.PodSpec) bool {
		return len(spec.Containers) > 0 && plan.UsageOf(1, spec.Containers[0].Resources).Exceeds(wanted)
	}
	if isLarger(live.Spec.Template.Spec) {
		return true
	}
	// Outside a rollout, a larger pod is the work of an admission webhook, and its replacement would be as large.
	underWay := RollingOut(live) || live.Status.ObservedGeneration < live.Generation
	return underWay && slices.ContainsFunc(proxies, func(proxy Proxy) bool { return proxy.DeletionTimestamp == nil && isLarger(proxy.Spec) })
}

// selection matches the nodes that a load balancer's settings and pools allow.
func selection(serving *plan.Serving) func(*corev1.Node) bool {
	selects := plan.NodeFilter(&serving.Settings)
	return func(node *corev1.Node) bool {
		if system, known := node.Labels[corev1.LabelOSStable]; known && system != string(corev1.Linux) {
			return false
		}
		return selects(node) && !slices.ContainsFunc(serving.Addresses, func(address plan.Address) bool { return !address.Allows(node) })
	}
}

// untolerated finds a taint that keeps a new proxy off a node, or nil.
func untolerated(tolerations []corev1.Toleration, node *corev1.Node) *corev1.Taint {
	for _, taint := range node.Spec.Taints {
		tolerated := scheduling.TolerationsTolerateTaint(logr.Discard(), tolerations, &taint, true)
		if !tolerated && taint.Effect != corev1.TaintEffectPreferNoSchedule {
			return &taint
		}
	}
	return nil
}

// excluded names the nodes that are off the network, since no label tells the scheduler. Changing
// the list replaces the proxies, so it stands until a proxy is on such a node or one has come back.
func excluded(sites []Site, proxies []Proxy, live *appsv1.Deployment) []string {
	var listed, off []string
	if terms := requiredTerms(live); len(terms) > 0 {
		for _, field := range terms[0].MatchFields {
			if field.Operator == corev1.NodeSelectorOpNotIn {
				listed = append(listed, field.Values...)
			}
		}
	}
	outdated := live == nil
	for _, site := range sites {
		if site.OffNetwork() {
			off = append(off, site.Name)
			outdated = outdated || slices.ContainsFunc(proxies, func(proxy Proxy) bool { return proxy.Spec.NodeName == site.Name }) && !slices.Contains(listed, site.Name)
		} else {
			outdated = outdated || slices.Contains(listed, site.Name)
		}
	}
	if outdated {
		return off
	}
	return listed
}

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

// nodeAffinity adds Berth's own requirements to each of the claim's alternatives.
func nodeAffinity(serving *plan.Serving, excluded []string) *corev1.NodeAffinity {
	result := cmp.Or(serving.Settings.NodeAffinity.DeepCopy(), &corev1.NodeAffinity{})
	required := cmp.Or(result.RequiredDuringSchedulingIgnoredDuringExecution, &corev1.NodeSelector{NodeSelectorTerms: make([]corev1.NodeSelectorTerm, 1)})
	result.RequiredDuringSchedulingIgnoredDuringExecution = required
	for i := range required.NodeSelectorTerms {
		term := &required.NodeSelectorTerms[i]
		term.MatchExpressions = append(term.MatchExpressions, nodeRequirements(serving)...)
		for _, node := range excluded {
			term.MatchFields = append(term.MatchFields, corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpNotIn, Values: []string{node}})
		}
	}
	return result
}

// nodeRequirements keep proxies on Linux nodes that may hold the addresses.
func nodeRequirements(serving *plan.Serving) []corev1.NodeSelectorRequirement {
	required := []corev1.NodeSelectorRequirement{{Key: corev1.LabelOSStable, Operator: corev1.NodeSelectorOpIn, Values: []string{string(corev1.Linux)}}}
	var seen *metav1.LabelSelector
	for _, address := range serving.Addresses {
		if address.NodeSelector == nil || address.NodeSelector == seen {
			continue
		}
		seen = address.NodeSelector
		for _, key := range slices.Sorted(maps.Keys(seen.MatchLabels)) {
			required = append(required, corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{seen.MatchLabels[key]}})
		}
		for _, rule := range seen.MatchExpressions {
			required = append(required, corev1.NodeSelectorRequirement{Key: rule.Key, Operator: corev1.NodeSelectorOperator(rule.Operator), Values: rule.Values})
		}
	}
	return required
}
