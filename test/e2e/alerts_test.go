//go:build e2e && verify

package e2e

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/test/echo/reply"
	"github.com/berth-lb/berth/test/onlab"
)

// alertLab is one namespace with a load balancer for each fault, so that all the faults can happen at once.
type alertLab struct {
	*team
	cluster    *cluster
	prometheus prometheus
	claims     map[string]*berthv1.LoadBalancerClaim
	addresses  map[string]netip.Addr
	// service is of type LoadBalancer.
	service *corev1.Service
}

func providerClaims() []string { return []string{"builtin", "nginx", "traefik", "logging"} }

func TestEachFaultFiresItsAlertsInARealPrometheus(t *testing.T) {
	c := withBerth(t)
	l := &alertLab{team: c.newTeam("alerts", "edit"), cluster: c, prometheus: c.startPrometheus()}
	l.setUp()
	l.sendTraffic()
	l.prometheus.await("the rate limit to refuse requests", l.ofNamespace(`berth_route_limited_per_second{%s} > 0`))
	l.prometheus.await("exact status codes", l.ofNamespace(`berth_proxy_responses_total{%s, code="200"}`))
	l.prometheus.await("sent bytes", l.ofNamespace(`rate(berth_proxy_sent_bytes_total{%s}[1m]) > 0`))
	l.awaitAlerts("no alert before the faults", "ALERTS{%s}")

	repair := l.causeFaults()
	critical := []string{"BerthClaimNotServing dark", "BerthServiceNotServing db"}
	warnings := []string{
		"BerthClaimEditRefused refused", "BerthClaimRedundancyLost lone",
		"BerthRouteRejected builtin Ingress typo ServiceNotFound",
	}
	l.awaitAlerts("the alerts on dark addresses", `ALERTS{%s, alertstate="firing", alertname=~".*NotServing"}`, critical...)
	for _, claim := range providerClaims() {
		critical = append(critical, "BerthBackendDown "+claim+" wrongport:80", "BerthBackendDown "+claim+" nopods:80")
		if claim != "traefik" { // Traefik counts requests only with its access log on, as it is on the claim "logging".
			warnings = append(warnings, "BerthRouteFailing "+claim+" Ingress "+claim+"-wrongport")
		}
	}
	l.awaitAlerts("the critical alerts", `ALERTS{%s, alertstate="firing", severity="critical"}`, critical...)
	all := slices.Concat(critical, warnings)
	l.awaitAlerts("every alert", `ALERTS{%s, alertstate="firing"}`, all...)
	// This shows that the rate limit, the refused edit and the claims with one proxy fired nothing else at any time.
	l.awaitAlerts("no other alert", `last_over_time(ALERTS{%s, alertstate="firing"}[1h])`, all...)
	l.expectAlertsToMatchTraffic()

	repair()
	// BerthRouteFailing looks back two minutes, so it ends later than the others.
	l.awaitAlerts("the alerts to end", `ALERTS{%s, alertname!="BerthRouteFailing"}`)
}

// setUp creates the load balancers and their routes, and waits until all of them work.
func (l *alertLab) setUp() {
	l.deployEcho("app", 1)
	l.expose("wrongport", "app", reply.FirstPort, 1)
	l.expose("nopods", "app", reply.FirstPort, 1)
	one := berthv1.Settings{Replicas: new(int32(1))}
	l.claims = map[string]*berthv1.LoadBalancerClaim{
		"builtin": l.claim("builtin", berthv1.Settings{}), // Its second proxy is the idle standby.
		"nginx":   l.claimOf("nginx", "nginx", one),
		"traefik": l.claimOf("traefik", "traefik", one),
		"logging": l.claimOf("traefik", "logging", berthv1.Settings{Replicas: one.Replicas, AccessLog: new(true)}),
		"refused": l.claim("refused", one),
		"lone":    l.claim("lone", berthv1.Settings{}),
		"dark":    l.claim("dark", one),
	}
	for _, claim := range providerClaims() {
		for _, service := range []string{"app", "wrongport", "nopods"} {
			l.create(l.ingress(claim+"-"+service, claim, rule(service+".test", prefix("/", service))))
		}
	}
	for _, claim := range []string{"refused", "dark"} {
		l.create(l.ingress(claim, claim, rule("app.test", prefix("/", "app"))))
	}
	limited := l.ingress("limited", "builtin", rule("limited.test", prefix("/", "app")))
	limited.Annotations = map[string]string{"nginx.ingress.kubernetes.io/limit-rpm": "1"}
	l.create(limited)
	l.service = &corev1.Service{ObjectMeta: l.named("db"), Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, LoadBalancerClass: new(berthv1.ServiceClass), Selector: map[string]string{"app": "app"},
		ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyLocal,
		Ports:                 []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt(reply.FirstPort)}},
	}}
	l.create(l.service)

	l.addresses = map[string]netip.Addr{}
	for name, claim := range l.claims {
		l.addresses[name] = l.awaitReady(claim)
	}
	l.awaitCondition(l.claims["builtin"], berthv1.ConditionHighlyAvailable, metav1.ConditionTrue)
	l.awaitCondition(l.claims["lone"], berthv1.ConditionHighlyAvailable, metav1.ConditionTrue)
	l.prometheus.await("the Service to serve",
		fmt.Sprintf(`berth_service_condition{service_namespace=%q, condition="Serving"} == 1`, l.namespace))
}

// sendTraffic sends a request a second to some routes, until the test ends. The Service with no pods gets none.
func (l *alertLab) sendTraffic() {
	requests := []request{get(l.addresses["builtin"], "http://limited.test/")}
	for _, claim := range providerClaims() {
		requests = append(requests, get(l.addresses[claim], "http://app.test/"), get(l.addresses[claim], "http://wrongport.test/"))
	}
	var senders sync.WaitGroup
	l.t.Cleanup(senders.Wait)
	for _, each := range requests {
		senders.Go(func() {
			for wait.For(l.t.Context(), time.Second) {
				_, _ = each.send() // expectAlertsToMatchTraffic checks what the requests get.
			}
		})
	}
}

// causeFaults causes every fault, and returns the function that repairs them.
func (l *alertLab) causeFaults() (repair func()) {
	wrongPort, noPods := &corev1.Service{ObjectMeta: l.named("wrongport")}, &corev1.Service{ObjectMeta: l.named("nopods")}
	l.refresh(wrongPort)
	l.refresh(noPods)
	l.edit(wrongPort, func() { wrongPort.Spec.Ports[0].TargetPort = intstr.FromInt(9) })
	l.edit(noPods, func() { noPods.Spec.Selector["app"] = "gone" })
	l.edit(l.service, func() { l.service.Spec.Selector["app"] = "gone" })
	typo := l.ingress("typo", "builtin", rule("typo.test", prefix("/", "missing")))
	l.create(typo)
	refused, lone, dark := l.claims["refused"], l.claims["lone"], l.claims["dark"]
	l.edit(refused, func() { refused.Spec.PoolName = "nowhere" })
	l.edit(lone, func() { lone.Spec.NodeAffinity = onNodes(lone.Status.Holders[0].Node) })

	// The rollout keeps the old proxy until it is deleted, and no node can take the new one.
	old := l.cluster.proxies(dark)
	l.edit(dark, func() { dark.Spec.NodeSelector = map[string]string{"role": "nowhere"} })
	l.awaitCondition(dark, berthv1.ConditionStalled, metav1.ConditionTrue)
	l.awaitCondition(dark, berthv1.ConditionServing, metav1.ConditionTrue)
	l.cluster.kubectl("scale", "--namespace", onlab.SystemNamespace, "--replicas=0", "replicaset/"+old[0].OwnerReferences[0].Name)

	return func() {
		l.edit(wrongPort, func() { wrongPort.Spec.Ports[0].TargetPort = intstr.FromInt(reply.FirstPort) })
		l.edit(noPods, func() { noPods.Spec.Selector["app"] = "app" })
		l.edit(l.service, func() { l.service.Spec.Selector["app"] = "app" })
		must(l.t, l.Delete(l.t.Context(), typo))
		l.edit(refused, func() { refused.Spec.PoolName = "" })
		l.edit(lone, func() { lone.Spec.NodeAffinity = nil })
		l.edit(dark, func() { dark.Spec.NodeSelector = nil })
	}
}

// expectAlertsToMatchTraffic checks that clients get what the alerts say, and that `berth status` agrees.
func (l *alertLab) expectAlertsToMatchTraffic() {
	for _, claim := range append(providerClaims(), "refused") {
		must(l.t, get(l.addresses[claim], "http://app.test/").echoes())
	}
	for _, claim := range providerClaims() {
		if got, err := get(l.addresses[claim], "http://wrongport.test/").send(); err != nil || got.status != 502 {
			l.t.Errorf("the wrong port on claim %s answered %d, %v", claim, got.status, err)
		}
	}
	if got, err := get(l.addresses["dark"], "http://app.test/").send(); err == nil {
		l.t.Errorf("the dark address answered %d", got.status)
	}
	expectLines(l.t, l.cluster.berth(1, "status", "dark", "-n", l.namespace), "failing", "the load balancer does not serve")
	expectLines(l.t, l.cluster.berth(1, "status", "refused", "-n", l.namespace), "not ready, but serving")
}

// ofNamespace puts a matcher for the namespace's claims in place of the query's %s.
func (l *alertLab) ofNamespace(query string) string {
	return fmt.Sprintf(query, fmt.Sprintf("claim_namespace=%q", l.namespace))
}

// awaitAlerts waits until a query finds exactly these alerts about the namespace's claims and Services.
func (l *alertLab) awaitAlerts(what, query string, want ...string) {
	l.t.Helper()
	query = l.ofNamespace(query) + " or " + fmt.Sprintf(query, fmt.Sprintf("service_namespace=%q", l.namespace))
	want = slices.Sorted(slices.Values(want))
	eventually(l.t, what, func() error {
		series, err := l.prometheus.query(query)
		found := map[string]bool{}
		for _, labels := range series {
			var words []string
			for _, name := range []string{"alertname", "claim", "service_name", "backend", "source", "reason"} {
				words = append(words, strings.Fields(strings.ReplaceAll(labels[name], l.namespace+"/", ""))...)
			}
			found[strings.Join(words, " ")] = true
		}
		if got := slices.Sorted(maps.Keys(found)); err == nil && !slices.Equal(got, want) {
			return fmt.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
		return err
	})
}
