package doctor

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

func (c cluster) ago(age time.Duration) metav1.Time { return metav1.NewTime(c.now.Add(-age)) }

// expect compares the checks that have findings, and looks for words in the whole report.
func (c cluster) expect(checks string, words ...string) {
	c.t.Helper()
	report := c.report()
	var found []string
	for _, finding := range report.Findings {
		found = append(found, finding.Check)
	}
	if strings.Join(found, " ") != checks {
		c.t.Errorf("want [%s], got %v", checks, report)
	}
	for _, word := range words {
		if !strings.Contains(fmt.Sprint(report), word) {
			c.t.Errorf("want %q in %v", word, report)
		}
	}
}

func TestAnOutageIsAFindingAtOnce(t *testing.T) {
	const notReadyFor = 2 * time.Second
	for name, test := range map[string]struct {
		reason                string
		claimAge, balancerAge time.Duration
		checks                string
	}{
		"kube-proxy hangs on every node":        {"NoHolder", time.Hour, time.Hour, ClaimNotReady},
		"the backends are shut out":             {"BackendsUnreachable", time.Hour, time.Hour, ClaimNotReady},
		"every proxy is gone":                   {"ProxyStarting", time.Hour, time.Hour, ClaimNotReady},
		"an outage in the first minute":         {"NoHolder", 40 * time.Second, 40 * time.Second, ClaimNotReady},
		"a new claim":                           {"NoHolder", 3 * time.Second, 3 * time.Second, ""},
		"a new claim with a retained address":   {"NoHolder", 3 * time.Second, time.Hour, ""},
		"a claim that the operator saw late":    {"NoHolder", time.Hour, 3 * time.Second, ""},
		"a rollout":                             {"RollingOut", time.Hour, time.Hour, ""},
		"a proxy has yet to take the new route": {"RoutesPending", time.Hour, time.Hour, ""},
	} {
		t.Run(name, func(t *testing.T) {
			c := healthyCluster(t)
			c.Claims[0].CreationTimestamp, c.LoadBalancers[0].CreationTimestamp = c.ago(test.claimAge), c.ago(test.balancerAge)
			c.setFalseCondition(berthv1.ConditionReady, test.reason, notReadyFor)
			c.expect(test.checks, "said by the operator")
		})
	}
}

func TestAStandbyThatIsNotEligible(t *testing.T) {
	const message = "only node node1 can serve. Node node2 reports NoServiceRules: it has old rules; restart kube-proxy on node2"
	starts := func(c cluster) { c.Pods[len(c.Pods)-1].Status.Conditions = nil }
	for name, test := range map[string]struct {
		age           time.Duration
		change        func(cluster)
		checks, words string
	}{
		"kube-proxy hangs":              {20 * time.Second, func(cluster) {}, SinglePointOfFailure, "Restart kube-proxy on node2."},
		"kube-proxy may catch up":       {2 * time.Second, func(cluster) {}, "", "redundancy of"},
		"a proxy is starting":           {20 * time.Second, starts, "", "redundancy of"},
		"a proxy has long been unready": {time.Hour, starts, SinglePointOfFailure, message},
		"a proxy cannot be scheduled": {20 * time.Second, func(c cluster) {
			c.Pods[len(c.Pods)-1].Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}
		}, SinglePointOfFailure, message},
	} {
		t.Run(name, func(t *testing.T) {
			c := healthyCluster(t)
			c.setFalseCondition(berthv1.ConditionHighlyAvailable, "StandbyNotEligible", test.age)
			c.Claims[0].Status.Conditions[1].Message = message
			test.change(c)
			c.expect(test.checks, test.words)
		})
	}
}
