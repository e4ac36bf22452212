package plan

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing/capability"
)

// serve says what to run for a bound load balancer, from its last accepted settings.
func (b *builder) serve(balancer *Balancer) *Serving {
	settings, claim := balancer.Object.Status.Settings, balancer.Claim
	access := balancer.Object.Status.Access
	if settings == nil || access == nil && len(balancer.held) == 0 || access != nil && balancer.Stored == nil {
		return nil
	}
	class := b.classOf(claim)
	serving := &Serving{Settings: *settings, Stock: stockOf(balancer.Object.Status.Engine), Target: ingress.Target{Claim: claim.Key()}}
	serving.Target.Access = ingress.ReadAccess(claim.Stored.Annotations)
	var classNetwork *berthv1.Network
	if class != nil {
		classNetwork = class.Spec.Network
	}
	if access != nil {
		serving.Direct, serving.Reachable = b.direct(*access, settings), directAddresses(balancer.Object.Status)
		balancer.Object.Status.Networks = nil
	} else {
		balancer.Announced = b.announce(balancer, classNetwork)
		serving.Addresses, serving.Reachable = balancer.Announced, FormatAddresses(balancer.Addresses())
	}
	ownListeners := b.openGatewayPorts(claim, serving)
	target := &serving.Target
	target.Provider, _ = capability.Named(string(serving.Stock.Provider))
	if target.Provider.Remote {
		b.serveRemotely(balancer, serving, classNetwork)
	}
	if claim.Gateway == nil && b.checkIngressClassName(claim) == nil {
		serving.IngressClassName = IngressClassName(claim.Key())
		target.ClassNames = []string{serving.IngressClassName}
	}
	// A refused edit keeps old settings alive, but not a permission that the admin has taken back.
	if class != nil && b.selects(class.Spec.NamespaceSelector, claim.Stored.Namespace) {
		target.AllowExternalName = class.Spec.AllowExternalName
		target.HostGrants = class.Spec.HostGrants
		if class.Spec.AllowSharing {
			target.Namespaces = selectorOrNil(settings.IngressNamespaces)
		}
	}
	target.DefaultBackend, target.AnnotationDefaults = serviceBackend(settings.DefaultBackend), settings.AnnotationDefaults
	target.ClaimAnnotations = ingress.URLTLSAnnotations(claim.Stored.Annotations)
	target.Frontend, target.ListenerBackends = frontendOf(&serving.Settings)
	for i := range target.Frontend.Listeners[ownListeners:] {
		target.Frontend.Listeners[ownListeners+i].OnlyVirtualHosts = true
	}
	target.Frontend.DefaultCertificateNames = slices.Concat(serving.Reachable, b.holdNames(claim, settings))
	if settings.DefaultCertificate != nil {
		target.DefaultCertificateSecret = settings.DefaultCertificate.SecretName
	}
	serving.Class = class
	return serving
}

// announce says where each held address may be announced, and notes its pool's network in status.
func (b *builder) announce(balancer *Balancer, classNetwork *berthv1.Network) []Address {
	var announced []Address
	remembered, networks := balancer.Object.Status.Networks, map[string]berthv1.Network{}
	for _, ip := range balancer.held {
		address := Address{IP: ip}
		var network *berthv1.Network
		if p := b.poolOf(ip); p != nil && checkNetwork(p.Spec.Network) == nil {
			network = p.Spec.Network
			if selectorOrNil(p.Spec.NodeSelector) != nil {
				address.NodeSelector = p.Spec.NodeSelector
			}
		} else if last, known := remembered[ip.String()]; known {
			network = &last
		}
		if network != nil {
			networks[ip.String()] = *network
		}
		address.Network, _ = parseNetwork(cmp.Or(network, classNetwork)) // a class reports its own malformed one
		announced = append(announced, address)
	}
	balancer.Object.Status.Networks = networks
	return announced
}

// OnNodes says that clients reach the load balancer at its nodes' own addresses.
func (s *Serving) OnNodes() bool {
	return s.Settings.Exposure == berthv1.ExposureHostNetwork || s.Settings.Exposure == berthv1.ExposureNodePort
}

// Families are those of the load balancer's addresses.
func (s *Serving) Families() []corev1.IPFamily {
	if s.Direct != nil {
		return s.Direct.Families
	}
	var families []corev1.IPFamily
	for _, address := range s.Addresses {
		families = append(families, familyName(address.IP.Is4()))
	}
	return families
}
