package gateway

import (
	"cmp"
	"iter"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
)

// On a shared claim, each host belongs to one namespace. Package hosts decides which, from a list of uses. A use records
// that one object routes one host. This file lists the uses of Gateway API objects, and applies the decisions to routes
// and certificates.

// HostUses returns the hosts and certificates that Gateway API objects use on each claim, so that package hosts can decide
// who owns them. A Gateway with a load balancer of its own is left out, because only Gateway API's own rules apply there.
func (r *Reading) HostUses(placements map[types.NamespacedName]Placement) map[types.NamespacedName]*ingress.GatewayHosts {
	byClaim := map[types.NamespacedName]*ingress.GatewayHosts{}
	byGateway := map[*gatewayv1.Gateway]*ingress.GatewayHosts{}
	for i, p := range r.gateways {
		claim := placements[nameOf(p.gateway)].Target
		// Skip a Gateway that has a load balancer of its own, or has none yet.
		if r.Requests[i].Claim == "" || claim.Name == "" {
			continue
		}
		if byClaim[claim] == nil {
			byClaim[claim] = &ingress.GatewayHosts{}
		}
		byGateway[p.gateway] = byClaim[claim]
		byClaim[claim].Certificates = append(byClaim[claim].Certificates, certificateUses(p)...)
	}
	if len(byClaim) == 0 {
		return nil
	}
	for _, each := range routesOf(r.source.Objects) {
		for _, ref := range each.parents {
			if p := r.parentOf(each, ref); p != nil && byGateway[p.gateway] != nil {
				listeners, _ := r.listenersFor(each, ref, p)
				byGateway[p.gateway].Uses = append(byGateway[p.gateway].Uses, hostUses(each, listeners)...)
			}
		}
	}
	return byClaim
}

// certificateUses returns a use for each Secret of each listener that terminates TLS, on a Gateway and its ListenerSets.
// The uses have no host. The Ingress translator takes the hosts from the certificates.
func certificateUses(gateway *parent) []ingress.CertificateUse {
	var uses []ingress.CertificateUse
	for _, l := range gateway.allListeners() {
		if l.refusal != nil || !l.terminates() {
			continue
		}
		use := hosts.Use{
			Key:     hosts.Key{Namespace: l.parent.key.Namespace, Gateway: true},
			Object:  l.parent.key,
			Created: l.parent.object.GetCreationTimestamp().Time,
		}
		for _, ref := range ptr.Deref(l.TLS, gatewayv1.ListenerTLSConfig{}).CertificateRefs {
			secret := referencedName(use.Namespace, ref.Namespace, ref.Name)
			uses = append(uses, ingress.CertificateUse{Use: use, Secret: secret})
		}
	}
	return uses
}

// hostUses returns a use for each host that a route has on the listeners.
func hostUses(r *route, listeners []*listener) []hosts.Use {
	sharedWith, _ := hosts.SharedWith(r.object.GetAnnotations()) // An invalid name grants nothing, so the error can be ignored.
	var uses []hosts.Use
	for _, key := range hostKeys(r, listeners) {
		uses = append(uses, hosts.Use{Key: key, Object: r.key, Created: r.object.GetCreationTimestamp().Time, SharedWith: sharedWith})
	}
	return uses
}

// hostKeys returns a key for each distinct host that a route has on the listeners. TCP and UDP listeners have no hosts.
func hostKeys(r *route, listeners []*listener) []hosts.Key {
	var names []string
	for _, l := range listeners {
		if l.protocol() != routing.TCP && l.protocol() != routing.UDP {
			names = append(names, l.commonHosts(r.hostnames)...)
		}
	}
	slices.Sort(names)
	return mapSlice(slices.Compact(names), r.hostKey)
}

func (r *route) hostKey(host string) hosts.Key {
	return hosts.Key{Namespace: r.key.Namespace, Host: cmp.Or(host, hosts.Any), Gateway: true}
}

// checkOwners records a fault if one of the route's hosts belongs to another namespace.
// The route is still accepted if it has at least one allowed host.
func (a *attachment) checkOwners(r *route) {
	if a.gateway.owners == nil {
		return
	}
	keys := hostKeys(r, a.listeners)
	anyAllowed := slices.ContainsFunc(keys, a.gateway.owners.Allows)
	for _, key := range keys {
		if !a.gateway.owners.Allows(key) {
			// With no allowed host, the whole route is refused.
			a.markInvalid(hosts.NotGranted(key), !anyAllowed)
			return
		}
	}
}

// RefusedHosts yields each route that names another namespace's host, with the fault to show to the route's author.
func (r Result) RefusedHosts() iter.Seq2[metav1.Object, fault.Fault] {
	return func(yield func(metav1.Object, fault.Fault) bool) {
		if r.state == nil {
			return
		}
		for _, each := range r.state.routes {
			for _, a := range each.attachments {
				refusal := cmp.Or(a.refusal, a.partiallyInvalid)
				if refusal != nil && refusal.Reason == hosts.ReasonNotGranted && !yield(each.object, *refusal) {
					return
				}
			}
		}
	}
}

// servedHosts returns the hosts for which a route is served on a listener. It omits the hosts of other namespaces.
func (a *attachment) servedHosts(r *route, l *listener) []string {
	names := l.commonHosts(r.hostnames)
	if l.protocol() == routing.TCP || l.protocol() == routing.UDP {
		return names
	}
	return slices.DeleteFunc(names, func(host string) bool { return !a.gateway.owners.Allows(r.hostKey(host)) })
}

// listenerCertificate calls resolveCertificate for a listener's certificate.
// It also refuses a certificate that the provider could serve for another namespace's host.
func (t *translation) listenerCertificate(
	g *gatewayState, from objectref.Ref, ref gatewayv1.SecretObjectReference,
) (string, routing.Certificate, *fault.Fault) {
	name, pair, refusal := t.resolveCertificate(from, ref, string(gatewayv1.ListenerReasonInvalidCertificateRef))
	if refusal != nil {
		// Dropping the name makes proxies forget the last good certificate, whose hosts can no longer be checked.
		if !ingress.MayKeepLastGoodCertificate(g.target, g.owners, from.Namespace) {
			name = ""
		}
		return name, pair, refusal
	}
	secret := referencedName(from.Namespace, ref.Namespace, ref.Name)
	refusal = t.resolver.CheckCertificate(g.target, g.owners, hosts.Key{Namespace: from.Namespace, Gateway: true}, secret)
	if refusal != nil {
		return "", routing.Certificate{}, fault.New(gatewayv1.ListenerReasonInvalidCertificateRef, "%w", refusal)
	}
	return name, pair, nil
}
