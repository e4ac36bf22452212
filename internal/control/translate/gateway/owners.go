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

// Hosts lists what the Gateways that share a claim's address ask of its hosts, by claim.
// A Gateway with a load balancer of its own has no entry, since Gateway API alone decides there.
func (r *Reading) Hosts(placements map[types.NamespacedName]Placement) map[types.NamespacedName]*ingress.GatewayHosts {
	byClaim := map[types.NamespacedName]*ingress.GatewayHosts{}
	byGateway := map[*gatewayv1.Gateway]*ingress.GatewayHosts{}
	for i, p := range r.gateways {
		claim := placements[nameOf(p.gateway)].Target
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

func certificateUses(gateway *parent) []ingress.CertificateUse {
	var uses []ingress.CertificateUse
	for _, l := range gateway.allListeners() {
		if l.refusal != nil || !l.terminates() {
			continue
		}
		use := hosts.Use{Key: hosts.Key{Namespace: l.parent.key.Namespace, Gateway: true}, Object: l.parent.key}
		use.Created = l.parent.object.GetCreationTimestamp().Time
		for _, ref := range ptr.Deref(l.TLS, gatewayv1.ListenerTLSConfig{}).CertificateRefs {
			secret := referredTo(use.Namespace, ref.Namespace, ref.Name)
			uses = append(uses, ingress.CertificateUse{Use: use, Secret: secret})
		}
	}
	return uses
}

func hostUses(r *route, listeners []*listener) []hosts.Use {
	sharedWith, _ := hosts.SharedWith(r.object.GetAnnotations()) // A name that is not valid is no namespace's.
	var uses []hosts.Use
	for _, key := range hostKeys(r, listeners) {
		uses = append(uses, hosts.Use{Key: key, Object: r.key, Created: r.object.GetCreationTimestamp().Time, SharedWith: sharedWith})
	}
	return uses
}

// hostKeys has each host that a route takes on some listeners once. TCP and UDP have no hosts.
func hostKeys(r *route, listeners []*listener) []hosts.Key {
	var names []string
	for _, l := range listeners {
		if l.protocol() != routing.TCP && l.protocol() != routing.UDP {
			names = append(names, l.hostsFor(r.hostnames)...)
		}
	}
	slices.Sort(names)
	return converted(slices.Compact(names), r.hostKey)
}

func (r *route) hostKey(host string) hosts.Key {
	return hosts.Key{Namespace: r.key.Namespace, Host: cmp.Or(host, hosts.Any), Gateway: true}
}

// checkOwners refuses the hosts that belong to another namespace. The route is accepted if it has any other.
func (a *attachment) checkOwners(r *route) {
	if a.served.owners == nil {
		return
	}
	keys := hostKeys(r, a.listeners)
	anyAllowed := slices.ContainsFunc(keys, a.served.owners.Allows)
	for _, key := range keys {
		if !a.served.owners.Allows(key) {
			a.invalid(hosts.NotGranted(key), !anyAllowed)
			return
		}
	}
}

// RefusedHosts yields each route that names another namespace's host, with what its author is told.
func (r Result) RefusedHosts() iter.Seq2[metav1.Object, fault.Fault] {
	return func(yield func(metav1.Object, fault.Fault) bool) {
		if r.verdicts == nil {
			return
		}
		for _, each := range r.verdicts.routes {
			for _, a := range each.attachments {
				refusal := cmp.Or(a.refusal, a.partly)
				if refusal != nil && refusal.Reason == hosts.ReasonNotGranted && !yield(each.object, *refusal) {
					return
				}
			}
		}
	}
}

// hostsOn are the hosts that a route is served for on a listener.
func (a *attachment) hostsOn(r *route, l *listener) []string {
	hostless := l.protocol() == routing.TCP || l.protocol() == routing.UDP
	return slices.DeleteFunc(l.hostsFor(r.hostnames), func(host string) bool { return !hostless && !a.served.owners.Allows(r.hostKey(host)) })
}

// ownCertificate is like certificate, but refuses one that the provider could serve for another namespace's host.
func (t *translation) ownCertificate(s *served, from objectref.Ref, ref gatewayv1.SecretObjectReference) (string, routing.Certificate, *fault.Fault) {
	name, pair, refusal := t.certificate(from, ref, string(gatewayv1.ListenerReasonInvalidCertificateRef))
	if refusal != nil {
		if !ingress.KeepsLastGood(s.target, s.owners, from.Namespace) {
			name = ""
		}
		return name, pair, refusal
	}
	secret := referredTo(from.Namespace, ref.Namespace, ref.Name)
	refusal = t.resolver.CheckCertificate(s.target, s.owners, hosts.Key{Namespace: from.Namespace, Gateway: true}, secret)
	if refusal != nil {
		return "", routing.Certificate{}, fault.New(gatewayv1.ListenerReasonInvalidCertificateRef, "%w", refusal)
	}
	return name, pair, nil
}
