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

// displaced are the Ingresses that ask for the winner's host and path too. The table has no trace of them.
func (in Input) displaced(claim *plan.Claim, winner *routing.Route) []Miss {
	var misses []Miss
	for _, each := range in.Ingresses {
		if winner == nil || in.Routes.Bindings[sourceOf(each).Key()] != claim.Key() || sourceOf(each) == winner.Source {
			continue
		}
		lost := slices.ContainsFunc(in.Routes.Faults, func(fault fault.Fault) bool {
			return fault.Object == sourceOf(each) && isConflict(fault.Reason)
		})
		if lost && slices.ContainsFunc(each.Spec.Rules, func(rule networkingv1.IngressRule) bool { return asksFor(each, rule, *winner) }) {
			misses = append(misses, Miss{Rule{winner.Key(), sourceOf(each).String()}, "OlderIngress", winner.Source.String() + " asks for the same, and came first"})
		}
	}
	slices.SortFunc(misses, bySource)
	return misses
}

// isConflict is true of the reasons for which an Ingress loses a rule to an older one.
func isConflict(reason string) bool {
	return slices.Contains([]string{
		ingress.ReasonPathConflict, ingress.ReasonDefaultBackendConflict, ingress.ReasonHostConflict, ingress.ReasonPassthroughConflict,
	}, reason)
}

func bySource(a, b Miss) int { return cmp.Compare(a.Source, b.Source) }

func asksFor(each *networkingv1.Ingress, rule networkingv1.IngressRule, route routing.Route) bool {
	switch {
	case hostOf(rule.Host) != route.Host:
		return false
	case route.Path.Type == routing.PathFallback:
		return each.Spec.DefaultBackend != nil
	case route.Path.Type == routing.PathPassthrough:
		return true
	}
	return rule.HTTP != nil && slices.ContainsFunc(rule.HTTP.Paths, func(path networkingv1.HTTPIngressPath) bool {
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

// unbound are the Ingresses that have the host, and that no claim serves.
func (in Input) unbound(request Request) []Miss {
	misses := []Miss{}
	for _, each := range in.Ingresses {
		named := hostsOf(each)
		at := slices.IndexFunc(named, func(host string) bool { return covers(host, request.host()) })
		if _, bound := in.Routes.Bindings[sourceOf(each).Key()]; at >= 0 && !bound {
			reason, why := in.whyUnbound(each)
			misses = append(misses, Miss{Rule{named[at], sourceOf(each).String()}, reason, why})
		}
	}
	slices.SortFunc(misses, bySource)
	return misses
}

// leftOut are the bound Ingresses that have the host, and that a limit or the host's owner keeps out of the table.
func (in Input) leftOut(request Request) []Miss {
	var misses []Miss
	for _, each := range in.Ingresses {
		claim, bound := in.Routes.Bindings[sourceOf(each).Key()]
		at := slices.IndexFunc(each.Spec.Rules, func(rule networkingv1.IngressRule) bool { return covers(rule.Host, request.host()) })
		if !bound || at < 0 {
			continue
		}
		host := hosts.Key{Namespace: each.Namespace, Host: hostOf(each.Spec.Rules[at].Host)}
		rule := Rule{host.Host, sourceOf(each).String()}
		refusal := in.Routes.Refused[cost.Key{Claim: claim, Object: sourceOf(each)}]
		switch {
		case !in.Routes.HostOwners[claim].Allows(host):
			misses = append(misses, Miss{rule, hosts.ReasonNotGranted, hosts.NotGranted(host).Message()})
		case refusal.Refuses():
			misses = append(misses, Miss{rule, cost.Reason, refusal.Fault("the Ingress is not served", each.Namespace).Message()})
		}
	}
	slices.SortFunc(misses, bySource)
	return misses
}

func (in Input) whyUnbound(each *networkingv1.Ingress) (reason, why string) {
	if each.DeletionTimestamp != nil {
		return "Deleted", "the Ingress is being deleted"
	}
	for _, fault := range in.Routes.Faults {
		if fault.Object == sourceOf(each) {
			return fault.Reason, fault.Message()
		}
	}
	class, remedy := ingress.ClassOf(each), "NAMESPACE.CLAIM"
	for _, claim := range in.Plan.Claims {
		if claim.Gateway != nil {
			continue
		}
		if own := plan.IngressClassName(claim.Key()); own == class && claim.Problem != nil {
			return "ClaimNotServing", fmt.Sprintf("claim %s does not serve it: %s", claim.Key(), claim.Problem.Message())
		} else if claim.Stored.Namespace == each.Namespace && isServing(claim) {
			remedy = "a claim's, such as " + own
		}
	}
	if class == "" {
		return "WrongClass", "it names no class; set spec.ingressClassName to " + remedy
	}
	return "WrongClass", fmt.Sprintf("no claim serves class %q; set spec.ingressClassName to %s", class, remedy)
}

func sourceOf(each *networkingv1.Ingress) objectref.Ref {
	return objectref.Of(objectref.Ingress, each)
}

func hostsOf(each *networkingv1.Ingress) []string {
	var named []string
	for _, rule := range each.Spec.Rules {
		named = append(named, rule.Host)
	}
	for _, entry := range each.Spec.TLS {
		named = append(named, entry.Hosts...)
	}
	return named
}
