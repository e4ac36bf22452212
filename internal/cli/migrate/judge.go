package migrate

import (
	"cmp"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// ingresses are those that the grant covers.
func (t *takeover) ingresses() []*networkingv1.Ingress {
	var covered []*networkingv1.Ingress
	for _, each := range t.in.Routes.Ingresses {
		if class := ingress.ClassOf(each); each.DeletionTimestamp == nil && (class == t.Controller.IngressClass || class == "" && t.class.IngressClassGrants[0].Default) {
			covered = append(covered, each)
		}
	}
	slices.SortFunc(covered, func(a, b *networkingv1.Ingress) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return covered
}

func (t *takeover) judge(routes ingress.Result) {
	claim, faults := nameOf(t.Manifests.Claim), map[types.NamespacedName][]Finding{}
	for _, fault := range routes.Faults {
		switch {
		case fault.Parent.Key() != claim:
		case fault.Object.Kind == objectref.Ingress:
			faults[fault.Object.Key()] = append(faults[fault.Object.Key()], Finding{verdictOf(fault), fault.Reason, fault.Message()})
		case fault.Reason == ingress.ReasonInvalidAccessRule:
			t.tell(Blocked, fault.Reason, "%s", fault.Message())
		default:
			t.tell(Different, fault.Reason, "%s", fault.Message())
		}
	}
	covered := t.ingresses()
	if !t.class.IngressClassGrants[0].Default && t.Controller.pod == nil && slices.ContainsFunc(t.in.Routes.Ingresses, func(each *networkingv1.Ingress) bool { return ingress.ClassOf(each) == "" }) {
		t.tell(Same, "NoClass", "the Ingresses that name no class are left out; if the controller serves them, give --%s", ArgWithoutClass)
	}
	t.findLeftBehind()
	slices.SortStableFunc(t.Findings, worstFirst)
	blocker := slices.IndexFunc(t.Findings, func(each Finding) bool {
		return each.Verdict == Blocked && each.Reason != reasonStreamLeftOut
	})
	hosts := indexHosts(covered, routes.Tables[claim])
	for _, each := range covered {
		findings := slices.Concat(faults[nameOf(each)], t.unread(each), hosts.differences(each), hosts.strandedCanary(each, faults[nameOf(each)]))
		if blocker >= 0 {
			findings = append(findings, findingf(Blocked, "AllBlocked", "the whole load balancer is blocked by %s; mend that first", t.Findings[blocker].Reason))
		}
		slices.SortStableFunc(findings, worstFirst)
		report := Ingress{Namespace: each.Namespace, Name: each.Name, Verdict: Same, Findings: append([]Finding{}, slices.Compact(findings)...)}
		if len(findings) > 0 {
			report.Verdict = findings[0].Verdict
		}
		*map[Verdict]*int{Same: &t.Totals.Same, Different: &t.Totals.Different, Blocked: &t.Totals.Blocked}[report.Verdict]++
		t.Ingresses = append(t.Ingresses, report)
	}
}

// findLeftBehind names the Ingresses that the controller serves under another name than its IngressClass's.
func (t *takeover) findLeftBehind() {
	c := t.Controller
	var names []string
	for _, each := range t.in.Routes.Ingresses {
		if class := ingress.ClassOf(each); each.Spec.IngressClassName == nil && class == c.annotatedClass() && class != c.IngressClass {
			names = append(names, nameOf(each).String())
		}
	}
	if slices.Sort(names); len(names) > 0 {
		t.tell(Different, "LeftBehind", "the controller also serves what is annotated with class %s, and the claim does not: %s; give those ingressClassName: %s",
			c.annotatedClass(), strings.Join(names, ", "), c.IngressClass)
	}
}

func worstFirst(a, b Finding) int {
	order := []Verdict{Blocked, Different, Same}
	return slices.Index(order, a.Verdict) - slices.Index(order, b.Verdict)
}

func verdictOf(fault fault.Fault) Verdict {
	switch fault.Reason {
	// The controller does no better with these.
	case ingress.ReasonServiceNotFound, ingress.ReasonServicePortNotFound, ingress.ReasonNoRules, ingress.ReasonNamespaceNotAllowed, ingress.ReasonOrphanCanary:
		return Same
	case ingress.ReasonPathConflict:
		// Both let the older of two equal paths win. The other clash is between two app-roots.
		if fault.Part != annotations.AppRoot {
			return Same
		}
		return Blocked
	// A rule that is left out is as lost as one that is closed.
	case ingress.ReasonInvalidHost, ingress.ReasonInvalidPath, ingress.ReasonHostRequired, ingress.ReasonPassthroughConflict, ingress.ReasonAdminPort:
		return Blocked
	}
	switch {
	case fault.Closes:
		return Blocked
	case fault.Reason == ingress.ReasonSecretNotFound:
		return Same
	}
	return Different
}
