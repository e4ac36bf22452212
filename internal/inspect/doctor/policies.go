package doctor

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
)

const inward, outward = networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress

func checkPolicies(e *evidence, r *Report) {
	if len(e.policies) == 0 {
		return
	}
	for _, each := range e.backends {
		for _, direction := range []networkingv1.PolicyType{inward, outward} {
			finding := Finding{Check: NetworkPolicyBlocks, Severity: Problem, Object: "Service " + keyOf(each.service).String()}
			var shut []endpoint
			var proxies []*corev1.Pod
			for _, proxy := range e.proxiesOf(each.claim) {
				if each.claim.Name == "" || len(children.IPs(proxy)) == 0 {
					continue
				}
				for _, to := range each.endpoints {
					if names := e.shutting(proxy, to, each.protocol(), direction); len(names) > 0 {
						shut, proxies = append(shut, to), append(proxies, proxy)
						finding.Evidence = append(finding.Evidence, fmt.Sprintf("no %s rule of NetworkPolicy %s lets the proxies reach pod %s on %s port %d",
							strings.ToLower(string(direction)), joined(names), to.pod.Name, each.protocol(), to.address.Port()))
					}
				}
			}
			if len(shut) > 0 {
				finding.Summary = fmt.Sprintf("a NetworkPolicy for %s keeps the proxies of %s from port %d",
					strings.ToLower(string(direction)), e.titleOf(each.claim), each.port.Port)
				finding.Remedy = "Apply this policy:\n" + e.opening(each, direction, proxies, shut)
				r.add(finding)
			}
		}
	}
}

func (e *evidence) blocked(proxy *corev1.Pod, to endpoint, protocol corev1.Protocol) bool {
	return len(e.shutting(proxy, to, protocol, inward))+len(e.shutting(proxy, to, protocol, outward)) > 0
}

// isolating lists the policies that govern a pod. None does on the host's network.
func (e *evidence) isolating(pod *corev1.Pod, direction networkingv1.PolicyType) []*networkingv1.NetworkPolicy {
	var found []*networkingv1.NetworkPolicy
	for i := range e.policies {
		policy := &e.policies[i]
		if !pod.Spec.HostNetwork && policy.Namespace == pod.Namespace && slices.Contains(policy.Spec.PolicyTypes, direction) && selects(&policy.Spec.PodSelector, pod.Labels) {
			found = append(found, policy)
		}
	}
	return found
}

// shutting names the policies that govern a connection, unless one of them allows it.
func (e *evidence) shutting(proxy *corev1.Pod, to endpoint, protocol corev1.Protocol, direction networkingv1.PolicyType) []string {
	// A node can always reach its own pods.
	if to.pod == nil || proxy.Spec.HostNetwork && proxy.Spec.NodeName == to.pod.Spec.NodeName {
		return nil
	}
	governed, peer := to.pod, proxy
	if direction == outward {
		governed, peer = proxy, to.pod
	}
	var names []string
	for _, policy := range e.isolating(governed, direction) {
		allows := func(peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) bool {
			return (len(peers) == 0 || slices.ContainsFunc(peers, func(each networkingv1.NetworkPolicyPeer) bool { return e.isPeer(each, policy.Namespace, peer) })) &&
				(len(ports) == 0 || slices.ContainsFunc(ports, func(each networkingv1.NetworkPolicyPort) bool { return isPort(each, to, protocol) }))
		}
		if direction == inward && slices.ContainsFunc(policy.Spec.Ingress, func(rule networkingv1.NetworkPolicyIngressRule) bool { return allows(rule.From, rule.Ports) }) ||
			direction == outward && slices.ContainsFunc(policy.Spec.Egress, func(rule networkingv1.NetworkPolicyEgressRule) bool { return allows(rule.To, rule.Ports) }) {
			return nil
		}
		names = append(names, keyOf(policy).String())
	}
	return names
}

func (e *evidence) isPeer(peer networkingv1.NetworkPolicyPeer, namespace string, pod *corev1.Pod) bool {
	switch {
	case peer.IPBlock != nil:
		return slices.ContainsFunc(children.IPs(pod), func(ip netip.Addr) bool {
			return holds(prefixes(peer.IPBlock.CIDR), ip) && !holds(prefixes(peer.IPBlock.Except...), ip)
		})
	case pod.Spec.HostNetwork, peer.NamespaceSelector == nil && pod.Namespace != namespace:
		return false
	}
	return selects(peer.NamespaceSelector, e.Input.NamespaceLabels[pod.Namespace]) && selects(peer.PodSelector, pod.Labels)
}

func isPort(port networkingv1.NetworkPolicyPort, to endpoint, protocol corev1.Protocol) bool {
	if same := *cmp.Or(port.Protocol, new(corev1.ProtocolTCP)) == protocol; !same || port.Port == nil {
		return same
	}
	first, number := portOf(to.pod, *port.Port, protocol), int32(to.address.Port())
	return first <= number && number <= *cmp.Or(port.EndPort, &first)
}

// selects takes nil for everything.
func selects(selector *metav1.LabelSelector, set labels.Set) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return selector == nil || err == nil && parsed.Matches(set)
}

// opening is the narrowest policy that allows the connections.
func (e *evidence) opening(b backend, direction networkingv1.PolicyType, proxies []*corev1.Pod, shut []endpoint) string {
	type side struct {
		namespace string
		labels    map[string]string
		pods      []*corev1.Pod
	}
	own := side{namespace: b.service.Namespace, labels: b.service.Spec.Selector}
	other := side{e.namespace, map[string]string{berthv1.LabelClaimNamespace: b.claim.Namespace, berthv1.LabelClaimName: b.claim.Name}, proxies}
	var ports, peers []string
	for _, each := range shut {
		own.pods = append(own.pods, each.pod)
		ports = append(ports, fmt.Sprintf("        - {protocol: %s, port: %d}", b.protocol(), each.address.Port()))
	}
	rule := "ingress:\n    - from:"
	if direction == outward {
		own, other, rule = other, own, "egress:\n    - to:"
	}
	selector := func(set map[string]string) string {
		var pairs []string
		for _, key := range keys(set) {
			pairs = append(pairs, fmt.Sprintf("%s: %q", key, set[key]))
		}
		return "{matchLabels: {" + joined(pairs) + "}}"
	}
	for _, pod := range other.pods {
		if !pod.Spec.HostNetwork {
			peers = append(peers, fmt.Sprintf("        - namespaceSelector: %s\n          podSelector: %s", selector(map[string]string{corev1.LabelMetadataName: other.namespace}), selector(other.labels)))
			continue
		}
		for _, ip := range children.IPs(pod) {
			peers = append(peers, fmt.Sprintf("        - ipBlock: {cidr: \"%s/%d\"}", ip, ip.BitLen()))
		}
	}
	return fmt.Sprintf(`apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: berth-%s-%s-to-%s-%s-%d-%s
  namespace: %s
spec:
  podSelector: %s
  policyTypes: [%s]
  %s
%s
      ports:
%s`, b.claim.Namespace, strings.ReplaceAll(b.claim.Name, ".", "-"), b.service.Namespace, b.service.Name, b.port.Port, strings.ToLower(string(b.protocol())), own.namespace,
		selector(own.labels), direction, rule, strings.Join(distinct(peers), "\n"), strings.Join(distinct(ports), "\n"))
}
