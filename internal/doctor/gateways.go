package doctor

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/plan"
)

// objectOf is what a claim's owner wrote: the claim, or the Gateway that it stands in for.
func objectOf(claim *plan.Claim) string {
	owner := claim.Owner()
	return owner.Kind + " " + owner.Namespace + "/" + owner.Name
}

// titleOf words a claim's key for a message.
func (e *evidence) titleOf(key string) string {
	if i := slices.IndexFunc(e.Plan.Claims, func(claim *plan.Claim) bool { return claim.Key().String() == key }); i >= 0 {
		return e.Plan.Claims[i].Title()
	}
	return "claim " + key
}

// checkGateways finds Gateways that are refused or have no class, and what is wrong with listeners and routes.
func checkGateways(e *evidence, r *Report) {
	said := map[string]bool{}
	add := func(finding Finding) {
		if key := finding.Object + finding.Evidence[0]; !said[key] {
			said[key] = true
			r.add(finding)
		}
	}
	ours := map[types.NamespacedName]bool{}
	for _, g := range e.Plan.Gateways {
		object := "Gateway " + g.Key().String()
		ours[g.Key()] = true
		if g.On != nil && g.On.Gateway != nil && g.On.Problem != nil {
			said[object+g.On.Problem.Message] = true // checkObjects has it.
		}
		if refusal := g.Placement.Refusal; refusal != nil {
			add(notReady(GatewayNotReady, object, refusal.Reason, refusal.Message))
		}
	}
	for _, fault := range e.Gateways.Faults {
		if e.secretsHidden && strings.Contains(fault.Message, "Secret") {
			continue
		}
		finding := notReady(RouteFault, fault.Object.String(), fault.Reason, fault.Message)
		switch finding.Summary = "it is not served as written: " + fault.Reason; fault.Object.Kind {
		case "GatewayClass":
			finding.Check = ClassNotReady
		case berthv1.KindGateway, "ListenerSet":
			finding.Check = GatewayNotReady
		}
		if !fault.Closes && finding.Check == RouteFault {
			finding.Severity = Warning
		}
		add(finding)
	}
	for _, each := range e.GatewayAPI.Gateways {
		class := string(each.Spec.GatewayClassName)
		if ours[keyOf(each)] || each.DeletionTimestamp != nil || meta.IsStatusConditionTrue(each.Status.Conditions, string(gatewayv1.GatewayConditionProgrammed)) ||
			slices.ContainsFunc(e.GatewayAPI.Classes, func(other *gatewayv1.GatewayClass) bool { return other.Name == class }) {
			continue
		}
		add(Finding{
			Check: GatewayNotReady, Severity: Problem, Object: "Gateway " + keyOf(each).String(), Summary: "no controller serves it",
			Evidence: []string{"it names GatewayClass " + class + ", which does not exist"},
			Remedy:   "Correct spec.gatewayClassName, or create that GatewayClass with controllerName berth.dev/gateway.",
		})
	}
}

// checkListenerCertificates judges those that Gateways' listeners serve.
func checkListenerCertificates(e *evidence, r *Report) {
	for _, claim := range e.Plan.Claims {
		table := e.Routes.Tables[claim.Key()]
		if table == nil {
			continue
		}
		for _, key := range keys(table.VirtualHosts) {
			host := table.VirtualHosts[key]
			for _, name := range host.Certificates {
				if leaf := firstCertificate(table.Certificates[name].Chain); leaf != nil {
					e.judgeExpiry(r, host.Source, leaf, notice, "listener "+host.Section, "Renew it, and store the new pair in the Secret that the listener's certificateRefs name.")
				}
			}
		}
	}
}
