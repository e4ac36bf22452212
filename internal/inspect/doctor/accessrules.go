package doctor

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

// This file is for a cluster that is about to be upgraded. The running operator ignores some access rules that this
// release enforces. The checks here tell the admin whose traffic the upgrade will change.

// releaseThatIgnoresAccessRules is the last release that ignored the access rules which checkAccessRules looks for.
const releaseThatIgnoresAccessRules = "0.1.0"

// checkAccessRules reports the objects that an upgrade from releaseThatIgnoresAccessRules will close or restrict. It does
// nothing after the upgrade, because the checks of routes and Services then report the same faults.
func checkAccessRules(e *examination, r *Report) {
	operator := e.operator()
	if operator == nil || operator.Labels["app.kubernetes.io/version"] != releaseThatIgnoresAccessRules {
		return
	}
	for _, each := range e.Gateways.AccessRules() {
		r.addAccessRule(each.Object, each.Access)
	}
	for _, claim := range e.Claims {
		r.addAccessRule(objectref.Of(objectref.Claim, claim), ingress.ReadAccess(claim.Annotations))
	}
	for _, service := range e.Plan.Services {
		checkServiceAccessRule(service.Stored, r)
	}
	for _, fault := range e.Routes.Faults {
		if fault.Reason == ingress.ReasonMisspeltAccessRule || fault.Reason == ingress.ReasonGuardedPathClosed {
			finding := routeFaultFinding(fault)
			finding.Check = AccessRuleNotApplied
			finding.Summary = "the upgrade closes some or all of its paths"
			r.add(finding)
		}
	}
	for _, table := range e.Routes.Tables {
		checkChangedRequests(table, r)
	}
}

// addAccessRule adds a finding if the object has an access annotation. A faulty annotation is a problem, and a valid one is a warning.
func (r *Report) addAccessRule(object objectref.Ref, access ingress.Access) {
	if !access.Restricts() {
		return
	}
	command := removeAnnotationsCommand(object, access.Keys...)
	finding := Finding{
		Check: AccessRuleNotApplied, Severity: Problem, Object: object.String(),
		Summary: "its access annotation is ignored now, and the upgrade closes its routes",
		Remedy:  "Correct the annotation. To go on admitting every client, remove it:\n" + command,
	}
	if access.Fault != nil {
		finding.Evidence = []string{access.Fault.Message()}
	} else {
		finding.Severity = Warning
		finding.Summary = "its access annotation is ignored now, and the upgrade applies it"
		finding.Evidence = []string{
			fmt.Sprintf("%s admits only %s", berthv1.AnnotationSourceRanges, shortList(access.Ranges.Allow)),
			"a provider or listener that cannot apply source ranges closes the route instead",
		}
		finding.Remedy = "Check that the ranges include every client. To go on admitting every client, remove the annotation:\n" + command
	}
	r.add(finding)
}

func removeAnnotationsCommand(object objectref.Ref, keys ...string) string {
	command := fmt.Sprintf("kubectl annotate -n %s %s %s", object.Namespace, object.Kind, object.Name)
	for _, key := range keys {
		command += " " + key + "-"
	}
	return command
}

// checkServiceAccessRule reports a Service that has an address, and an access annotation that kube-proxy cannot enforce.
func checkServiceAccessRule(service *corev1.Service, r *Report) {
	key := plan.UnenforcedAccessRule(service)
	if key == "" || len(service.Status.LoadBalancer.Ingress) == 0 {
		return
	}
	object := objectref.Of(objectref.Service, service)
	r.add(Finding{
		Check: AccessRuleNotApplied, Severity: Problem, Object: object.String(),
		Summary:  "its access annotation is ignored now, and the upgrade takes its address out of service",
		Evidence: []string{"kube-proxy does not enforce annotation " + key},
		Remedy: "List the clients in spec.loadBalancerSourceRanges, and remove the annotation:\n" +
			removeAnnotationsCommand(object, key),
	})
}

// checkChangedRequests warns of two other effects of the upgrade. An auth service may get different request headers,
// and a host with many regular expressions may refuse long paths.
func checkChangedRequests(table *routing.Table, r *Report) {
	matcher := match.CompileIngress(table.Routes)
	maxPathByHost := map[string]int{}
	for _, name := range sortedKeys(table.Routes) {
		route := table.Routes[name]
		if headers := headersChangedBeforeAuth(route); len(headers) > 0 {
			r.add(Finding{
				Check: AccessRuleNotApplied, Severity: Warning, Object: route.Source.String(),
				Summary:  "after the upgrade, its snippet changes the request before the auth service is asked",
				Evidence: []string{"more_set_input_headers or more_clear_input_headers changes " + nounAndNames("header", headers)},
				Remedy:   "To change a header only for the backend, as now, write proxy_set_header in the snippet.",
			})
		}
		if route.Path.Type != routing.PathRegex {
			continue
		}
		if _, known := maxPathByHost[route.Host]; !known {
			maxPathByHost[route.Host] = matcher.LongestPath(route.Host)
		}
		// Zero means that the host needs no limit on the length of a path.
		if maxPath := maxPathByHost[route.Host]; maxPath > 0 {
			r.add(Finding{
				Check: AccessRuleNotApplied, Severity: Warning, Object: route.Source.String(),
				Summary: "after the upgrade, a long path may get a 414",
				Evidence: []string{fmt.Sprintf("host %s has so many regular expressions with the same beginning "+
					"that a path of over %d bytes may cost too much to match", route.Host, maxPath)},
				Remedy: "Begin each regular expression with literal text of its own, or spread the paths over more hosts.",
			})
		}
	}
}

// headersChangedBeforeAuth lists the request headers that a route sets or clears before it calls its external auth service.
func headersChangedBeforeAuth(route routing.Route) (names []string) {
	authIndex := slices.IndexFunc(route.Filters, func(f routing.Filter) bool {
		return f.Authentication != nil && f.Authentication.External != nil
	})
	if authIndex < 0 {
		return nil
	}
	for _, f := range route.Filters[:authIndex] {
		if f.TemplatedHeaders != nil {
			for _, header := range f.TemplatedHeaders.Request {
				names = append(names, header.Name)
			}
		}
	}
	return names
}
