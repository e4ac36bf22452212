package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
)

// This file finds the Ingresses that name the request's host but whose rules are in no route table, and says why. Each is
// a near miss: a rule that its author might have expected to get the request. An Ingress is bound if a claim serves its
// class.

// conflictMisses lists the Ingresses that ask for the winning route's host and path too, and lost that conflict.
// Their rules are not in the route table, so they are found from the Ingresses and their faults.
func (in Input) conflictMisses(claim *plan.Claim, winner *routing.Route) []NearMiss {
	if winner == nil {
		return nil
	}
	var misses []NearMiss
	for _, each := range in.Ingresses {
		ref := ingressRef(each)
		if in.Routes.Bindings[ref.Key()] != claim.Key() || ref == winner.Source {
			continue
		}
		lostConflict := slices.ContainsFunc(in.Routes.Faults, func(fault fault.Fault) bool {
			return fault.Object == ref && isConflict(fault.Reason)
		})
		asksForWinner := func(rule networkingv1.IngressRule) bool { return asksForRoute(each, rule, *winner) }
		if lostConflict && slices.ContainsFunc(each.Spec.Rules, asksForWinner) {
			misses = append(misses, NearMiss{
				Rule:   Rule{Match: winner.Key(), Source: ref.String()},
				Reason: "OlderIngress",
				Why:    winner.Source.String() + " asks for the same, and came first",
			})
		}
	}
	slices.SortFunc(misses, compareBySource)
	return misses
}

// isConflict reports whether a fault's reason means that an Ingress has lost a rule to an older Ingress.
func isConflict(reason string) bool {
	return slices.Contains([]string{
		ingress.ReasonPathConflict, ingress.ReasonDefaultBackendConflict, ingress.ReasonHostConflict, ingress.ReasonPassthroughConflict,
	}, reason)
}

func compareBySource(a, b NearMiss) int { return cmp.Compare(a.Source, b.Source) }

// asksForRoute reports whether a rule of an Ingress has the same host and path as a route of the table.
func asksForRoute(owner *networkingv1.Ingress, rule networkingv1.IngressRule, route routing.Route) bool {
	switch {
	case normalizeHost(rule.Host) != route.Host:
		return false
	case route.Path.Type == routing.PathFallback:
		return owner.Spec.DefaultBackend != nil
	case route.Path.Type == routing.PathPassthrough:
		return true
	case rule.HTTP == nil:
		return false
	}
	return slices.ContainsFunc(rule.HTTP.Paths, func(path networkingv1.HTTPIngressPath) bool {
		key := routing.PathKey(cmp.Or(path.Path, "/"))
		if route.Path.Type == routing.PathRegex {
			return route.Path.Value == path.Path || route.Path.Value == key
		}
		if path.PathType != nil && *path.PathType == networkingv1.PathTypeExact {
			return route.Path == routing.PathMatch{Type: routing.PathExact, Value: key}
		}
		return route.Path.Type != routing.PathExact && strings.TrimRight(key, "/") == strings.TrimRight(route.Path.Value, "/")
	})
}

// unboundIngressMisses lists the Ingresses that name the request's host, but that no claim serves. It never returns nil.
func (in Input) unboundIngressMisses(request Request) []NearMiss {
	misses := []NearMiss{}
	for _, each := range in.Ingresses {
		ref := ingressRef(each)
		_, isBound := in.Routes.Bindings[ref.Key()]
		named := hostsOf(each)
		i := slices.IndexFunc(named, func(host string) bool { return ingressHostCovers(host, request.host()) })
		if i >= 0 && !isBound {
			reason, why := in.explainUnbound(each)
			misses = append(misses, NearMiss{Rule{Match: named[i], Source: ref.String()}, reason, why})
		}
	}
	slices.SortFunc(misses, compareBySource)
	return misses
}

// excludedIngressMisses lists the Ingresses that name the request's host and are bound to a claim, but are not in its route table.
// Either the host belongs to another namespace, or the Ingress is over a memory limit.
func (in Input) excludedIngressMisses(request Request) []NearMiss {
	coversHost := func(rule networkingv1.IngressRule) bool { return ingressHostCovers(rule.Host, request.host()) }
	var misses []NearMiss
	for _, each := range in.Ingresses {
		ref := ingressRef(each)
		claim, isBound := in.Routes.Bindings[ref.Key()]
		i := slices.IndexFunc(each.Spec.Rules, coversHost)
		if !isBound || i < 0 {
			continue
		}
		host := hosts.Key{Namespace: each.Namespace, Host: normalizeHost(each.Spec.Rules[i].Host)}
		rule := Rule{Match: host.Host, Source: ref.String()}
		refusal := in.Routes.Refused[cost.Key{Claim: claim, Object: ref}]
		switch {
		case !in.Routes.HostOwners[claim].Allows(host):
			misses = append(misses, NearMiss{rule, hosts.ReasonNotGranted, hosts.NotGranted(host).Message()})
		case refusal.IsRefused():
			misses = append(misses, NearMiss{rule, cost.Reason, refusal.Fault("the Ingress is not served", each.Namespace).Message()})
		}
	}
	slices.SortFunc(misses, compareBySource)
	return misses
}

// explainUnbound says why no claim serves an Ingress.
func (in Input) explainUnbound(unbound *networkingv1.Ingress) (reason, why string) {
	if unbound.DeletionTimestamp != nil {
		return "Deleted", "the Ingress is being deleted"
	}
	for _, fault := range in.Routes.Faults {
		if fault.Object == ingressRef(unbound) {
			return fault.Reason, fault.Message()
		}
	}
	class := ingress.ClassOf(unbound)
	suggestion := "NAMESPACE.CLAIM"
	for _, claim := range in.Plan.Claims {
		if claim.Gateway != nil {
			continue
		}
		claimClass := plan.IngressClassName(claim.Key())
		if claimClass == class && claim.Problem != nil {
			return "ClaimNotServing", fmt.Sprintf("claim %s does not serve it: %s", claim.Key(), claim.Problem.Message())
		}
		if claim.Stored.Namespace == unbound.Namespace && isServing(claim) {
			suggestion = "a claim's, such as " + claimClass
		}
	}
	if class == "" {
		return ingress.ReasonWrongClass, "it names no class; set spec.ingressClassName to " + suggestion
	}
	return ingress.ReasonWrongClass, fmt.Sprintf("no claim serves class %q; set spec.ingressClassName to %s", class, suggestion)
}

func ingressRef(object *networkingv1.Ingress) objectref.Ref {
	return objectref.Of(objectref.Ingress, object)
}

// hostsOf lists the hosts in an Ingress's rules and in its spec.tls.
func hostsOf(object *networkingv1.Ingress) []string {
	var named []string
	for _, rule := range object.Spec.Rules {
		named = append(named, rule.Host)
	}
	for _, entry := range object.Spec.TLS {
		named = append(named, entry.Hosts...)
	}
	return named
}
