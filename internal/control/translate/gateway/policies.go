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

// policies are the BackendTLSPolicies.
type policies struct {
	all map[objectref.Ref]*policy
	// aimedAt has each Service's, oldest first.
	aimedAt map[types.NamespacedName][]aim
}

// aim is at one port of a Service by its name, or at all with none.
type aim struct {
	*policy
	section string
}

type policy struct {
	key    objectref.Ref
	stored *gatewayv1.BackendTLSPolicy
	// The rest is filled in when a route first needs it.
	tls                 routing.BackendTLS
	refusal, unresolved *fault.Fault
	// ancestors are the Gateways that reach its Services, with why it does not hold there.
	ancestors map[types.NamespacedName]*fault.Fault
}

func indexPolicies(stored []*gatewayv1.BackendTLSPolicy) policies {
	index := policies{all: map[objectref.Ref]*policy{}, aimedAt: map[types.NamespacedName][]aim{}}
	for _, each := range oldestFirst(stored) {
		p := &policy{key: objectref.Of(objectref.BackendTLSPolicy, each), stored: each}
		index.all[p.key] = p
		for _, ref := range each.Spec.TargetRefs {
			if ref.Group == "" && ref.Kind == objectref.Service {
				service := types.NamespacedName{Namespace: each.Namespace, Name: string(ref.Name)}
				index.aimedAt[service] = append(index.aimedAt[service], aim{p, string(ptr.Deref(ref.SectionName, ""))})
			}
		}
	}
	return index
}

// policyFor is the oldest for the port, else the oldest for the whole Service. It notes what becomes of each under the Gateway.
func (t *translation) policyFor(backend ingress.Resolved, gateway types.NamespacedName) *policy {
	aims := t.policies.aimedAt[nameOf(backend.Service)]
	if len(aims) == 0 {
		return nil
	}
	winners := map[string]*policy{}
	for _, each := range aims {
		if each.ancestors == nil {
			t.judge(each.policy)
		}
		refusal := each.refusal
		switch winner := winners[each.section]; {
		case winner != nil && winner != each.policy:
			refusal = fault.New(gatewayv1.PolicyReasonConflicted, "the older %s has the same target, Service %s", winner.key, backend.Service.Name).
				WithRemedy("remove one of the two")
		case each.section != "" && !slices.ContainsFunc(backend.Service.Spec.Ports, func(port corev1.ServicePort) bool { return port.Name == each.section }):
			refusal = fault.New(gatewayv1.PolicyReasonTargetNotFound, "Service %s has no port named %q", backend.Service.Name, each.section).
				WithRemedy("correct sectionName")
		default:
			winners[each.section] = each.policy
		}
		// Of several, the same one is told whichever route came first.
		if earlier := each.ancestors[gateway]; earlier == nil || refusal != nil && refusal.Message() < earlier.Message() {
			each.ancestors[gateway] = refusal
		}
	}
	return cmp.Or(winners[backend.PortName], winners[""])
}

// judge refuses a policy that has any reference at fault: its Service must then get no traffic, least of all in clear.
func (t *translation) judge(p *policy) {
	spec := p.stored.Spec.Validation
	p.ancestors, p.tls.ServerName = map[types.NamespacedName]*fault.Fault{}, string(spec.Hostname)
	for _, ref := range spec.CACertificateRefs {
		local := gatewayv1.ObjectReference{Group: ref.Group, Kind: ref.Kind, Name: ref.Name}
		ca, refusal := t.authorities(p.key, local, string(gatewayv1.BackendTLSPolicyReasonInvalidKind))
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
	switch known := ptr.Deref(spec.WellKnownCACertificates, ""); {
	case p.unresolved != nil && len(p.tls.CA) == 0:
		p.refusal = fault.New(gatewayv1.BackendTLSPolicyReasonNoValidCACertificate, "%w", p.unresolved)
	case p.unresolved != nil:
		p.refusal = fault.New(gatewayv1.PolicyReasonInvalid, "%w", p.unresolved)
	case spec.Hostname == "" || checkHostname(string(spec.Hostname)) != nil:
		p.refusal = fault.New(gatewayv1.PolicyReasonInvalid, "validation.hostname is %.300q", spec.Hostname).WithRemedy("write a DNS name such as api.example.com")
	case len(p.tls.CA) > 0:
	case known == gatewayv1.WellKnownCACertificatesSystem:
		p.tls.PublicRoots = true
	default:
		p.refusal = fault.New(gatewayv1.PolicyReasonInvalid, "validation.wellKnownCACertificates is %q", known).
			WithRemedy("write System, or name a CA in caCertificateRefs")
	}
}
