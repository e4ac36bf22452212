package doctor

import (
	"cmp"
	"crypto/x509"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/inspect/overview"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

// objectOf is what a claim's owner wrote: the claim, or the Gateway that it stands in for.
func objectOf(claim *plan.Claim) string {
	owner := claim.Owner()
	return owner.Kind + " " + owner.Namespace + "/" + owner.Name
}

// titleOf words a claim's key for a message.
func (e *evidence) titleOf(key types.NamespacedName) string {
	if i := slices.IndexFunc(e.Plan.Claims, func(claim *plan.Claim) bool { return claim.Key() == key }); i >= 0 {
		return e.Plan.Claims[i].Title()
	}
	return "claim " + key.String()
}

// checkGateways finds Gateways that are refused or have no class, and what is wrong with listeners and routes.
func checkGateways(e *evidence, r *Report) {
	// One fault can reach an object from the plan, from the translator, and once for each parent.
	type statement struct {
		object  objectref.Ref
		message string
	}
	said := map[statement]bool{}
	add := func(object objectref.Ref, cause *fault.Fault, finding Finding) {
		if key := (statement{object, cause.Message()}); !said[key] {
			said[key] = true
			r.add(finding)
		}
	}
	for _, g := range e.Plan.Gateways {
		object := objectref.To(objectref.Gateway, g.Key())
		if g.On != nil && g.On.Gateway != nil && g.On.Problem != nil {
			said[statement{object, g.On.Problem.Message()}] = true // checkObjects has it.
		}
		if refusal := g.Placement.Refusal; refusal != nil {
			add(object, refusal, notReady(GatewayNotReady, object.String(), refusal))
		}
	}
	for _, fault := range e.Gateways.Faults {
		if fault.Reason == hosts.ReasonNotGranted {
			continue // checkHostOwners adds the grant.
		}
		if e.isPastLimit(fault) {
			continue // checkRouteLimits adds the limit that it needs.
		}
		finding := notServed(fault)
		switch kind := fault.Object.Kind; {
		case kind == objectref.GatewayClass:
			finding.Check = ClassNotReady
		case kind == objectref.Gateway || kind == objectref.ListenerSet:
			finding.Check = GatewayNotReady
		case !fault.Closes:
			finding.Severity = Warning
		}
		add(fault.Object, &fault, finding)
	}
	for _, each := range overview.Classless(e.GatewayAPI, e.Plan) {
		r.add(Finding{
			Check: GatewayNotReady, Severity: Problem, Object: "Gateway " + keyOf(each).String(), Summary: "no controller serves it",
			Evidence: []string{"it names GatewayClass " + string(each.Spec.GatewayClassName) + ", which does not exist"},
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
		routed := routedHosts(table)
		for _, key := range keys(table.VirtualHosts) {
			host := table.VirtualHosts[key]
			var leaves []*x509.Certificate
			for _, name := range host.Certificates {
				if leaf := firstCertificate(table.Certificates[name].Chain); leaf != nil {
					leaves = append(leaves, leaf)
					e.judgeExpiry(r, host.Source.String(), leaf, notice, "listener "+host.Section, "Renew it, and store the new pair in the Secret that the listener's certificateRefs name.")
				}
			}
			// A broken one is a fault already, and may be the one that has the host.
			if len(leaves) == 0 || len(leaves) < len(host.Certificates) {
				continue
			}
			// Routes often take a wildcard from their listener, for the few names under it that a certificate lists.
			hosts := slices.DeleteFunc(routed[key], func(wanted string) bool {
				return strings.HasPrefix(wanted, "*") && slices.ContainsFunc(namesIn(leaves), func(name string) bool { return routing.HostCovers(wanted, name) })
			})
			slices.Sort(hosts)
			judgeHosts(r, host.Source.String(), "the certificate of listener "+host.Section, leaves, hosts,
				"Reissue it with those names, add a Secret that has them to the listener's certificateRefs, or correct the routes' hostnames.")
		}
	}
}

// routedHosts has the hosts of each virtual host's routes, less those whose connections go elsewhere.
func routedHosts(table *routing.Table) map[string][]string {
	if len(table.VirtualHosts) == 0 {
		return nil
	}
	hosts, router := map[string][]string{}, match.Compile(table)
	for _, route := range table.Routes {
		on, isGateways := table.VirtualHosts[route.VirtualHost]
		if !isGateways {
			continue
		}
		host := cmp.Or(route.Host, on.Host)
		if virtual := router.Find(on.Port, on.Protocol, sampleName(host)); virtual != nil && virtual.Name == route.VirtualHost {
			hosts[virtual.Name] = append(hosts[virtual.Name], host)
		}
	}
	return hosts
}
