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

// This file checks Gateway API objects and the certificates of Gateways' listeners. A route table has each listener of a
// Gateway as a virtual host.

// objectOf returns the object that a finding about a claim should name, as KIND NAMESPACE/NAME. The plan makes up a claim
// for each Gateway that has its own load balancer. A finding about a made-up claim names the Gateway.
func objectOf(claim *plan.Claim) string {
	owner := claim.Owner()
	return objectref.Ref{Kind: owner.Kind, Namespace: owner.Namespace, Name: owner.Name}.String()
}

// claimTitle names a claim inside a message, as in "claim shop/web" or "Gateway shop/web".
func (e *examination) claimTitle(key types.NamespacedName) string {
	for _, claim := range e.Plan.Claims {
		if claim.Key() == key {
			return claim.Title()
		}
	}
	return "claim " + key.String()
}

// checkGateways reports the Gateways that are refused or have no class, and the faults of Gateway API's listeners and routes.
func checkGateways(e *examination, r *Report) {
	// The same fault of an object can come from the plan, from the translator, and from each of the object's parents.
	type faultKey struct {
		object  objectref.Ref
		message string
	}
	reported := map[faultKey]bool{}
	addOnce := func(object objectref.Ref, cause *fault.Fault, finding Finding) {
		key := faultKey{object, cause.Message()}
		if !reported[key] {
			reported[key] = true
			r.add(finding)
		}
	}
	for _, g := range e.Plan.Gateways {
		object := objectref.To(objectref.Gateway, g.Key())
		hasOwnBalancer := g.ServedBy != nil && g.ServedBy.Gateway != nil
		if hasOwnBalancer && g.ServedBy.Problem != nil {
			reported[faultKey{object, g.ServedBy.Problem.Message()}] = true // checkObjects reports this fault.
		}
		if refusal := g.Placement.Refusal; refusal != nil {
			addOnce(object, refusal, notReadyFinding(GatewayNotReady, object.String(), refusal))
		}
	}
	for _, fault := range e.Gateways.Faults {
		if fault.Reason == hosts.ReasonNotGranted {
			continue // checkHostOwners reports this fault, with the host grant that would fix it.
		}
		if e.isRouteLimitFault(fault) {
			continue // checkRouteLimits reports this fault, with the limit that is needed.
		}
		finding := routeFaultFinding(fault)
		switch kind := fault.Object.Kind; {
		case kind == objectref.GatewayClass:
			finding.Check = ClassNotReady
		case kind == objectref.Gateway || kind == objectref.ListenerSet:
			finding.Check = GatewayNotReady
		// A fault that does not close its route is only a warning.
		case !fault.Closes:
			finding.Severity = Warning
		}
		addOnce(fault.Object, &fault, finding)
	}
	for _, each := range overview.GatewaysWithoutClass(e.GatewayAPI, e.Plan) {
		r.add(Finding{
			Check: GatewayNotReady, Severity: Problem, Object: "Gateway " + keyOf(each).String(),
			Summary:  "no controller serves it",
			Evidence: []string{"it names GatewayClass " + string(each.Spec.GatewayClassName) + ", which does not exist"},
			Remedy:   "Correct spec.gatewayClassName, or create that GatewayClass with controllerName berth.dev/gateway.",
		})
	}
}

// checkListenerCertificates reports the certificates of Gateways' listeners that expire soon or do not cover their routes' hosts.
func checkListenerCertificates(e *examination, r *Report) {
	for _, claim := range e.Plan.Claims {
		table := e.Routes.Tables[claim.Key()]
		if table == nil {
			continue
		}
		routed := routedHosts(table)
		for _, key := range sortedKeys(table.VirtualHosts) {
			listener := table.VirtualHosts[key]
			var leaves []*x509.Certificate
			for _, name := range listener.Certificates {
				if leaf := firstCertificate(table.Certificates[name].Chain); leaf != nil {
					leaves = append(leaves, leaf)
					e.checkExpiry(r, listener.Source.String(), leaf, expiryNotice, "listener "+listener.Section,
						"Renew it, and store the new pair in the Secret that the listener's certificateRefs name.")
				}
			}
			// A broken certificate is already reported as a fault, and may be the certificate that would cover the hosts.
			if len(leaves) == 0 || len(leaves) < len(listener.Certificates) {
				continue
			}
			// Routes often inherit a wildcard from their listener, though clients use only the few names that the certificate lists.
			// So a wildcard counts as covered if a certificate has any name under the wildcard.
			hosts := slices.DeleteFunc(routed[key], func(host string) bool {
				isUnderHost := func(name string) bool { return routing.HostCovers(host, name) }
				return strings.HasPrefix(host, "*") && slices.ContainsFunc(dnsNamesOf(leaves), isUnderHost)
			})
			slices.Sort(hosts)
			checkCoverage(r, listener.Source.String(), "the certificate of listener "+listener.Section, leaves, hosts,
				"Reissue the certificate with the missing hosts, add a Secret that covers them to the listener's certificateRefs, "+
					"or correct the routes' hostnames.")
		}
	}
}

// routedHosts lists the hosts of each Gateway listener's routes, by the name of the listener's virtual host.
// It leaves out a host whose connections go to another listener.
func routedHosts(table *routing.Table) map[string][]string {
	if len(table.VirtualHosts) == 0 {
		return nil
	}
	hosts := map[string][]string{}
	router := match.Compile(table)
	for _, route := range table.Routes {
		listener, isGatewayRoute := table.VirtualHosts[route.VirtualHost]
		if !isGatewayRoute {
			continue
		}
		host := cmp.Or(route.Host, listener.Host)
		chosen := router.Find(listener.Port, listener.Protocol, sampleName(host))
		if chosen != nil && chosen.Name == route.VirtualHost {
			hosts[chosen.Name] = append(hosts[chosen.Name], host)
		}
	}
	return hosts
}
