package plan

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing/capability"
)

// This file turns a bound claim's accepted settings, which are the last that passed every check, into a Serving.
// Package children builds the proxies from the Serving, and the Ingress translator builds the routes from its Target. A
// direct exposure is any exposure other than VirtualIP.

// buildServing describes what to run for a load balancer that is bound to a claim, from its last accepted settings.
// It returns nil if no settings have been accepted, or if the LoadBalancer or its addresses have not been stored yet.
func (b *builder) buildServing(balancer *Balancer) *Serving {
	claim := balancer.Claim
	status := &balancer.Object.Status
	settings := status.Settings
	isDirect := status.Access != nil
	isStored := len(balancer.storedAddresses) > 0
	if isDirect {
		isStored = balancer.Stored != nil
	}
	if settings == nil || !isStored {
		return nil
	}
	class := b.classOf(claim)
	var classNetwork *berthv1.Network
	if class != nil {
		classNetwork = class.Spec.Network
	}
	serving := &Serving{
		Settings: *settings,
		Engine:   engineConfigOf(status.Engine),
		Class:    class,
		Target:   ingress.Target{Claim: claim.Key(), BalancerClass: claim.ClassName},
	}
	target := &serving.Target

	// Work out where clients reach the load balancer, and on which ports.
	if isDirect {
		serving.Direct = b.newDirect(*status.Access, settings)
		serving.Reachable = directAddresses(*status)
		status.Networks = nil
	} else {
		balancer.Announced = b.planAnnouncements(balancer, classNetwork)
		serving.Addresses = balancer.Announced
		serving.Reachable = FormatAddresses(balancer.Addresses())
	}
	b.openGatewayPorts(claim, serving)
	target.Provider, _ = capability.Named(string(serving.Engine.Provider))
	if target.Provider.Remote {
		b.serveRemotely(balancer, serving, classNetwork)
	}

	// Work out which Ingresses the load balancer serves, and what they may do.
	if claim.Gateway == nil && b.checkIngressClassName(claim) == nil {
		serving.IngressClassName = IngressClassName(claim.Key())
		target.ClassNames = []string{serving.IngressClassName}
	}
	// Permissions come from the current class, and not from the accepted settings. Those settings stay in force after
	// a refusal, so a permission that an admin has withdrawn would stay too.
	if class != nil && b.selects(class.Spec.NamespaceSelector, claim.Stored.Namespace) {
		target.AllowExternalName = class.Spec.AllowExternalName
		target.HostGrants = class.Spec.HostGrants
		if class.Spec.AllowSharing {
			target.Namespaces = selectorOrNil(settings.IngressNamespaces)
		}
	}
	target.Access = ingress.ReadAccess(claim.Stored.Annotations)
	target.ClaimAnnotations = ingress.URLTLSAnnotations(claim.Stored.Annotations)
	target.DefaultBackend = toIngressBackend(settings.DefaultBackend)
	target.AnnotationDefaults = settings.AnnotationDefaults

	// The listeners after the claim's own were added for Gateways. They serve no Ingress.
	target.Frontend, target.ListenerBackends = frontendOf(&serving.Settings)
	for i := len(settings.Listeners); i < len(target.Frontend.Listeners); i++ {
		target.Frontend.Listeners[i].OnlyVirtualHosts = true
	}
	target.Frontend.DefaultCertificateNames = slices.Concat(serving.Reachable, b.reserveCertificateNames(claim, settings))
	if settings.DefaultCertificate != nil {
		target.DefaultCertificateSecret = settings.DefaultCertificate.SecretName
	}
	return serving
}

// planAnnouncements returns the load balancer's stored addresses, each with the network and nodes to announce it on.
//
// The network comes from the address's pool, or else from the class. A pool's network is saved in status.networks,
// so that the address stays on that network if the pool is deleted or its network becomes invalid.
func (b *builder) planAnnouncements(balancer *Balancer, classNetwork *berthv1.Network) []Address {
	var announced []Address
	saved := balancer.Object.Status.Networks
	networks := map[string]berthv1.Network{}
	for _, ip := range balancer.storedAddresses {
		address := Address{IP: ip}
		var poolNetwork *berthv1.Network
		if p := b.poolOf(ip); p != nil && checkNetwork(p.Spec.Network) == nil {
			poolNetwork = p.Spec.Network
			if selectorOrNil(p.Spec.NodeSelector) != nil {
				address.NodeSelector = p.Spec.NodeSelector
			}
		} else if last, found := saved[ip.String()]; found {
			poolNetwork = &last
		}
		if poolNetwork != nil {
			networks[ip.String()] = *poolNetwork
		}
		address.Network, _ = parseNetwork(cmp.Or(poolNetwork, classNetwork)) // checkClass reports a malformed class network.
		announced = append(announced, address)
	}
	balancer.Object.Status.Networks = networks
	return announced
}

// UsesNodeAddresses reports whether clients reach the load balancer at its nodes' own addresses.
func (s *Serving) UsesNodeAddresses() bool {
	return s.Settings.Exposure == berthv1.ExposureHostNetwork || s.Settings.Exposure == berthv1.ExposureNodePort
}

// Families returns the IP families of the load balancer's addresses.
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
