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

// releaseThatIgnoresAccessRules is the last one that served these objects as if they had no access rule.
const releaseThatIgnoresAccessRules = "0.1.0"

// checkAccessRules names what the upgrade closes or restricts. After the upgrade, the checks of routes and Services report the faults.
func checkAccessRules(e *evidence, r *Report) {
	operator := e.operator()
	if operator == nil || operator.Labels["app.kubernetes.io/version"] != releaseThatIgnoresAccessRules {
		return
	}
	for _, each := range e.Gateways.AccessRules() {
		r.addAccessRule(each.Object, each.Access)
	}
	for _, claim := range e.Claims {
		r.addAccessRule(objectref.Ref{Kind: berthv1.KindLoadBalancerClaim, Namespace: claim.Namespace, Name: claim.Name},
			ingress.ReadAccess(claim.Annotations))
	}
	for _, service := range e.Plan.Services {
		checkServiceAccessRule(service.Stored, r)
	}
	for _, fault := range e.Routes.Faults {
		if fault.Reason == ingress.ReasonMisspeltAccessRule || fault.Reason == ingress.ReasonGuardedPathClosed {
			finding := notServed(fault)
			finding.Check, finding.Summary = AccessRuleNotApplied, "the upgrade closes some or all of its paths"
			r.add(finding)
		}
	}
	for _, table := range e.Routes.Tables {
		checkChangedRequests(table, r)
	}
}

func (r *Report) addAccessRule(object objectref.Ref, access ingress.Access) {
	if !access.Restricts() {
		return
	}
	command := removal(object, access.Keys...)
	finding := Finding{
		Check: AccessRuleNotApplied, Severity: Problem, Object: object.String(),
		Summary: "its access annotation is ignored now, and the upgrade closes its routes",
		Remedy:  "Correct the annotation. To go on admitting every client, remove it:\n" + command,
	}
	if access.Fault != nil {
		finding.Evidence = []string{access.Fault.Message()}
	} else {
		finding.Summary = "its access annotation is ignored now, and the upgrade applies it"
		finding.Evidence = []string{
			fmt.Sprintf("%s admits only %.300s", berthv1.AnnotationSourceRanges, joined(access.Ranges.Allow)),
			"a provider or listener that cannot apply source ranges closes the route instead",
		}
		finding.Severity = Warning
		finding.Remedy = "Check that the ranges hold every client. To go on admitting every client, remove the annotation:\n" + command
	}
	r.add(finding)
}

func removal(object objectref.Ref, keys ...string) string {
	command := fmt.Sprintf("kubectl annotate -n %s %s %s", object.Namespace, object.Kind, object.Name)
	for _, key := range keys {
		command += " " + key + "-"
	}
	return command
}

func checkServiceAccessRule(service *corev1.Service, r *Report) {
	key := plan.UnenforcedAccessRule(service)
	if key == "" || len(service.Status.LoadBalancer.Ingress) == 0 {
		return
	}
	object := objectref.Ref{Kind: berthv1.KindService, Namespace: service.Namespace, Name: service.Name}
	r.add(Finding{
		Check: AccessRuleNotApplied, Severity: Problem, Object: object.String(),
		Summary:  "its access annotation is ignored now, and the upgrade takes its address out of service",
		Evidence: []string{"kube-proxy does not enforce annotation " + key},
		Remedy:   "List the clients in spec.loadBalancerSourceRanges, and remove the annotation:\n" + removal(object, key),
	})
}

// checkChangedRequests names the routes whose auth service will see other headers, and the hosts on which long paths may be refused.
func checkChangedRequests(table *routing.Table, r *Report) {
	matcher, longest := match.CompileIngress(table.Routes), map[string]int{}
	for _, name := range keys(table.Routes) {
		route := table.Routes[name]
		if headers := headersBeforeAuth(route); len(headers) > 0 {
			r.add(Finding{
				Check: AccessRuleNotApplied, Severity: Warning, Object: route.Source.String(),
				Summary:  "after the upgrade, its snippet changes the request before the auth service is asked",
				Evidence: []string{"more_set_input_headers or more_clear_input_headers changes " + named("header", headers)},
				Remedy:   "To change a header only for the backend, as now, write proxy_set_header in the snippet.",
			})
		}
		if route.Path.Type != routing.PathRegex {
			continue
		}
		if _, known := longest[route.Host]; !known {
			longest[route.Host] = matcher.LongestPath(route.Host)
		}
		if longest[route.Host] > 0 {
			r.add(Finding{
				Check: AccessRuleNotApplied, Severity: Warning, Object: route.Source.String(), Summary: "after the upgrade, a long path may get a 414",
				Evidence: []string{fmt.Sprintf("host %s has so many expressions that begin alike that a path of over %d bytes "+
					"may cost too much to match", route.Host, longest[route.Host])},
				Remedy: "Begin each regular expression with literal text of its own, or spread the paths over more hosts.",
			})
		}
	}
}

func headersBeforeAuth(route routing.Route) (names []string) {
	auth := slices.IndexFunc(route.Filters, func(f routing.Filter) bool { return f.Authentication != nil && f.Authentication.External != nil })
	for _, f := range route.Filters[:max(auth, 0)] {
		if f.TemplatedHeaders != nil {
			for _, header := range f.TemplatedHeaders.Request {
				names = append(names, header.Name)
			}
		}
	}
	return names
}
