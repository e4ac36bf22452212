package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
)

// This file evaluates NetworkPolicies for the connections from proxies to endpoints. "Ingress" here is the direction of a
// policy, and not the kind Ingress.

// checkPolicies reports the NetworkPolicies that keep proxies from their backends. Each remedy is a policy that lets them through.
// The check reads only the policy objects, so it does not know whether the CNI enforces them.
func checkPolicies(e *examination, r *Report) {
	if len(e.policies) == 0 {
		return
	}
	for _, b := range e.backends {
		if b.claim.Name != "" {
			e.checkBackendPolicies(r, b, networkingv1.PolicyTypeIngress)
			e.checkBackendPolicies(r, b, networkingv1.PolicyTypeEgress)
		}
	}
}

// checkBackendPolicies checks one direction: the ingress policies of the backend's pods, or the egress policies of the proxies.
func (e *examination) checkBackendPolicies(r *Report, b backend, direction networkingv1.PolicyType) {
	directionName := strings.ToLower(string(direction))
	var evidence []string
	var blockedProxies []*corev1.Pod
	var blockedEndpoints []endpoint
	for _, proxy := range e.proxiesOf(b.claim) {
		if len(children.IPs(proxy)) == 0 {
			continue
		}
		for _, target := range b.endpoints {
			policies := e.blockingPolicies(proxy, target, b.protocol(), direction)
			if len(policies) == 0 {
				continue
			}
			blockedProxies = append(blockedProxies, proxy)
			blockedEndpoints = append(blockedEndpoints, target)
			evidence = append(evidence, fmt.Sprintf("no %s rule of NetworkPolicy %s lets the proxies reach pod %s on %s port %d",
				directionName, shortList(policies), target.pod.Name, b.protocol(), target.address.Port()))
		}
	}
	if len(evidence) == 0 {
		return
	}
	r.add(Finding{
		Check: NetworkPolicyBlocks, Severity: Problem, Object: "Service " + keyOf(b.service).String(),
		Summary: fmt.Sprintf("a NetworkPolicy for %s keeps the proxies of %s from port %d",
			directionName, e.claimTitle(b.claim), b.port.Port),
		Evidence: evidence,
		Remedy:   "Apply this policy:\n" + e.allowingPolicyYAML(b, direction, blockedProxies, blockedEndpoints),
	})
}

// isBlockedByPolicy reports whether an ingress or egress policy forbids a proxy's connection to an endpoint.
func (e *examination) isBlockedByPolicy(proxy *corev1.Pod, target endpoint, protocol corev1.Protocol) bool {
	return len(e.blockingPolicies(proxy, target, protocol, networkingv1.PolicyTypeIngress)) > 0 ||
		len(e.blockingPolicies(proxy, target, protocol, networkingv1.PolicyTypeEgress)) > 0
}

// policiesSelecting lists the policies that apply to a pod in one direction. No policy applies to a pod on the host network.
func (e *examination) policiesSelecting(pod *corev1.Pod, direction networkingv1.PolicyType) []*networkingv1.NetworkPolicy {
	if pod.Spec.HostNetwork {
		return nil
	}
	var found []*networkingv1.NetworkPolicy
	for i := range e.policies {
		policy := &e.policies[i]
		inScope := policy.Namespace == pod.Namespace && slices.Contains(policy.Spec.PolicyTypes, direction)
		if inScope && selectorMatches(&policy.Spec.PodSelector, pod.Labels) {
			found = append(found, policy)
		}
	}
	return found
}

// blockingPolicies names the policies of one direction that together forbid a proxy's connection to an endpoint.
// Policies add up, so the result is empty if any one of them allows the connection.
func (e *examination) blockingPolicies(
	proxy *corev1.Pod, target endpoint, protocol corev1.Protocol, direction networkingv1.PolicyType,
) []string {
	if target.pod == nil {
		return nil
	}
	if proxy.Spec.HostNetwork && proxy.Spec.NodeName == target.pod.Spec.NodeName {
		return nil // A node can always reach its own pods.
	}
	selected, peer := target.pod, proxy
	if direction == networkingv1.PolicyTypeEgress {
		selected, peer = proxy, target.pod
	}
	var names []string
	for _, policy := range e.policiesSelecting(selected, direction) {
		matchesPeer := func(each networkingv1.NetworkPolicyPeer) bool { return e.peerMatches(each, policy.Namespace, peer) }
		matchesPort := func(each networkingv1.NetworkPolicyPort) bool { return portMatches(each, target, protocol) }
		for _, rule := range rulesOf(policy, direction) {
			allowsPeer := len(rule.peers) == 0 || slices.ContainsFunc(rule.peers, matchesPeer)
			allowsPort := len(rule.ports) == 0 || slices.ContainsFunc(rule.ports, matchesPort)
			if allowsPeer && allowsPort {
				return nil
			}
		}
		names = append(names, keyOf(policy).String())
	}
	return names
}

// policyRule is an ingress rule or an egress rule. An empty list allows all peers or all ports.
type policyRule struct {
	peers []networkingv1.NetworkPolicyPeer
	ports []networkingv1.NetworkPolicyPort
}

func rulesOf(policy *networkingv1.NetworkPolicy, direction networkingv1.PolicyType) (rules []policyRule) {
	if direction == networkingv1.PolicyTypeIngress {
		for _, rule := range policy.Spec.Ingress {
			rules = append(rules, policyRule{peers: rule.From, ports: rule.Ports})
		}
		return rules
	}
	for _, rule := range policy.Spec.Egress {
		rules = append(rules, policyRule{peers: rule.To, ports: rule.Ports})
	}
	return rules
}

// peerMatches reports whether a peer in a policy's rule matches a pod. Only an ipBlock can match a pod on the host network.
func (e *examination) peerMatches(peer networkingv1.NetworkPolicyPeer, policyNamespace string, pod *corev1.Pod) bool {
	switch {
	case peer.IPBlock != nil:
		return slices.ContainsFunc(children.IPs(pod), func(ip netip.Addr) bool {
			return anyContains(parsePrefixes(peer.IPBlock.CIDR), ip) && !anyContains(parsePrefixes(peer.IPBlock.Except...), ip)
		})
	case pod.Spec.HostNetwork:
		return false
	case peer.NamespaceSelector == nil && pod.Namespace != policyNamespace:
		return false
	}
	return selectorMatches(peer.NamespaceSelector, e.Input.NamespaceLabels[pod.Namespace]) && selectorMatches(peer.PodSelector, pod.Labels)
}

// portMatches reports whether a port or port range in a policy's rule includes an endpoint's port.
func portMatches(port networkingv1.NetworkPolicyPort, target endpoint, protocol corev1.Protocol) bool {
	if ptr.Deref(port.Protocol, corev1.ProtocolTCP) != protocol {
		return false
	}
	if port.Port == nil {
		return true
	}
	first := resolvePort(target.pod, *port.Port, protocol)
	last := ptr.Deref(port.EndPort, first)
	number := int32(target.address.Port())
	return first <= number && number <= last
}

// selectorMatches reports whether a label selector matches a set of labels. A nil selector matches everything.
func selectorMatches(selector *metav1.LabelSelector, set labels.Set) bool {
	if selector == nil {
		return true
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(set)
}

// allowingPolicyYAML returns the manifest of the narrowest NetworkPolicy that lets the proxies reach the blocked endpoints.
func (e *examination) allowingPolicyYAML(b backend, direction networkingv1.PolicyType, proxies []*corev1.Pod, blocked []endpoint) string {
	type podGroup struct {
		namespace string
		labels    map[string]string
		pods      []*corev1.Pod
	}
	proxyGroup := podGroup{
		namespace: e.namespace,
		labels:    map[string]string{berthv1.LabelClaimNamespace: b.claim.Namespace, berthv1.LabelClaimName: b.claim.Name},
		pods:      proxies,
	}
	backendGroup := podGroup{namespace: b.service.Namespace, labels: b.service.Spec.Selector}
	var portLines []string
	for _, target := range blocked {
		backendGroup.pods = append(backendGroup.pods, target.pod)
		portLines = append(portLines, fmt.Sprintf("        - {protocol: %s, port: %d}", b.protocol(), target.address.Port()))
	}

	// The policy selects one group, and its rule allows the other group.
	selected, peers := backendGroup, proxyGroup
	ruleStart := "ingress:\n    - from:"
	if direction == networkingv1.PolicyTypeEgress {
		selected, peers = proxyGroup, backendGroup
		ruleStart = "egress:\n    - to:"
	}
	var peerLines []string
	for _, pod := range peers.pods {
		if pod.Spec.HostNetwork {
			for _, ip := range children.IPs(pod) {
				peerLines = append(peerLines, fmt.Sprintf("        - ipBlock: {cidr: \"%s/%d\"}", ip, ip.BitLen()))
			}
			continue
		}
		peerLines = append(peerLines, fmt.Sprintf("        - namespaceSelector: %s\n          podSelector: %s",
			selectorYAML(map[string]string{corev1.LabelMetadataName: peers.namespace}), selectorYAML(peers.labels)))
	}
	name := fmt.Sprintf("berth-%s-%s-to-%s-%s-%d-%s", b.claim.Namespace, strings.ReplaceAll(b.claim.Name, ".", "-"),
		b.service.Namespace, b.service.Name, b.port.Port, strings.ToLower(string(b.protocol())))
	const template = `apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: %s
  namespace: %s
spec:
  podSelector: %s
  policyTypes: [%s]
  %s
%s
      ports:
%s`
	return fmt.Sprintf(template, name, selected.namespace, selectorYAML(selected.labels), direction,
		ruleStart, strings.Join(distinct(peerLines), "\n"), strings.Join(distinct(portLines), "\n"))
}

func selectorYAML(matchLabels map[string]string) string {
	var pairs []string
	for _, key := range sortedKeys(matchLabels) {
		pairs = append(pairs, fmt.Sprintf("%s: %q", key, matchLabels[key]))
	}
	return "{matchLabels: {" + strings.Join(pairs, ", ") + "}}"
}
