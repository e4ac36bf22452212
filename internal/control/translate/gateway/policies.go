package gateway

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
)

// This file applies BackendTLSPolicies, which make a proxy connect to a Service with TLS. An ancestor is Gateway API's
// word for a Gateway under which a policy has a status.

// policies is an index of the BackendTLSPolicies.
type policies struct {
	all map[objectref.Ref]*policy
	// byService has the policies that target each Service, oldest first.
	byService map[types.NamespacedName][]policyTarget
}

// policyTarget is one targetRef of a policy.
type policyTarget struct {
	*policy
	// section is the name of the Service's port that the policy targets. It is empty if the policy targets every port.
	section string
}

// policy is one BackendTLSPolicy. indexPolicies sets its first two fields.
// checkPolicy fills in the others when a route first needs the policy.
type policy struct {
	key    objectref.Ref
	stored *gatewayv1.BackendTLSPolicy

	tls routing.BackendTLS
	// refusal is set if the policy is invalid, and unresolved if one of its CA references cannot be resolved.
	refusal, unresolved *fault.Fault
	// ancestors has each Gateway with a route to one of the policy's Services.
	// The value tells why the policy does not apply under that Gateway, and is nil if it does.
	ancestors map[types.NamespacedName]*fault.Fault
}

func indexPolicies(stored []*gatewayv1.BackendTLSPolicy) policies {
	index := policies{all: map[objectref.Ref]*policy{}, byService: map[types.NamespacedName][]policyTarget{}}
	for _, each := range oldestFirst(stored) {
		p := &policy{key: objectref.Of(objectref.BackendTLSPolicy, each), stored: each}
		index.all[p.key] = p
		for _, ref := range each.Spec.TargetRefs {
			if ref.Group == "" && ref.Kind == objectref.Service {
				service := types.NamespacedName{Namespace: each.Namespace, Name: string(ref.Name)}
				index.byService[service] = append(index.byService[service], policyTarget{p, string(ptr.Deref(ref.SectionName, ""))})
			}
		}
	}
	return index
}

// policyFor returns the policy that applies to a backend, or nil. That is the oldest policy for the backend's port,
// or else the oldest for the whole Service. It also records the Gateway as an ancestor of each of the Service's policies.
func (t *translation) policyFor(backend ingress.ResolvedBackend, gateway types.NamespacedName) *policy {
	targets := t.policies.byService[nameOf(backend.Service)]
	if len(targets) == 0 {
		return nil
	}
	hasPort := func(name string) bool {
		return slices.ContainsFunc(backend.Service.Spec.Ports, func(port corev1.ServicePort) bool { return port.Name == name })
	}
	bySection := map[string]*policy{}
	for _, each := range targets {
		// The map is nil until the policy has been checked.
		if each.ancestors == nil {
			t.checkPolicy(each.policy)
		}
		refusal := each.refusal
		older := bySection[each.section]
		switch {
		case older != nil && older != each.policy:
			refusal = fault.New(gatewayv1.PolicyReasonConflicted, "the older %s has the same target, Service %s",
				older.key, backend.Service.Name).
				WithRemedy("remove the Service from the targetRefs of one policy")
		case each.section != "" && !hasPort(each.section):
			refusal = fault.New(gatewayv1.PolicyReasonTargetNotFound, "Service %s has no port named %q", backend.Service.Name, each.section).
				WithRemedy("correct sectionName")
		default:
			bySection[each.section] = each.policy
		}
		// A policy with several targets can get several refusals. Keep the one whose message sorts first,
		// so that the status does not depend on the order of the routes.
		earlier := each.ancestors[gateway]
		if earlier == nil || refusal != nil && refusal.Message() < earlier.Message() {
			each.ancestors[gateway] = refusal
		}
	}
	return cmp.Or(bySection[backend.PortName], bySection[""])
}

// checkPolicy resolves a policy's CAs and builds its TLS settings. It refuses the policy if any reference or field is invalid.
// The Service of a refused policy gets no traffic, so that nothing is sent to it unencrypted.
func (t *translation) checkPolicy(p *policy) {
	spec := p.stored.Spec.Validation
	p.ancestors = map[types.NamespacedName]*fault.Fault{}
	p.tls.ServerName = string(spec.Hostname)
	for _, ref := range spec.CACertificateRefs {
		local := gatewayv1.ObjectReference{Group: ref.Group, Kind: ref.Kind, Name: ref.Name}
		ca, refusal := t.resolveCA(p.key, local, string(gatewayv1.BackendTLSPolicyReasonInvalidKind))
		p.tls.CA = append(p.tls.CA, ca...)
		p.unresolved = cmp.Or(p.unresolved, refusal)
	}
	for _, name := range spec.SubjectAltNames {
		if name.Type == gatewayv1.URISubjectAltNameType {
			p.tls.URIs = append(p.tls.URIs, string(name.URI))
		} else {
			p.tls.DNSNames = append(p.tls.DNSNames, string(name.Hostname))
		}
	}
	wellKnown := ptr.Deref(spec.WellKnownCACertificates, "")
	switch {
	case p.unresolved != nil && len(p.tls.CA) == 0:
		p.refusal = fault.New(gatewayv1.BackendTLSPolicyReasonNoValidCACertificate, "%w", p.unresolved)
	case p.unresolved != nil:
		p.refusal = fault.New(gatewayv1.PolicyReasonInvalid, "%w", p.unresolved)
	case spec.Hostname == "" || checkHostname(string(spec.Hostname)) != nil:
		p.refusal = fault.New(gatewayv1.PolicyReasonInvalid, "validation.hostname is %.300q", spec.Hostname).
			WithRemedy("write a DNS name such as api.example.com")
	case len(p.tls.CA) > 0:
		// The policy is valid, and uses its own CAs.
	case wellKnown == gatewayv1.WellKnownCACertificatesSystem:
		p.tls.PublicRoots = true
	default:
		p.refusal = fault.New(gatewayv1.PolicyReasonInvalid, "validation.wellKnownCACertificates is %q", wellKnown).
			WithRemedy("write System, or name a CA in caCertificateRefs")
	}
}
