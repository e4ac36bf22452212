//go:build e2e && verify

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/onlab"
)

func TestIdleMinuteWritesNothing(t *testing.T) {
	c := withBerth(t)
	s := c.newTeam("idle", "edit").newWebApp(berthv1.Settings{})
	// A lasting error must cause no more writes than a healthy object does.
	s.create(s.ingress("broken", "web", rule("broken.test", prefix("/", "missing"))))
	stalled := &berthv1.LoadBalancerClaim{ObjectMeta: s.named("stalled"), Spec: berthv1.LoadBalancerClaimSpec{ClassName: "missing"}}
	s.create(stalled)
	s.awaitCondition(stalled, berthv1.ConditionStalled, metav1.ConditionTrue)
	s.awaitCondition(s.web, berthv1.ConditionRoutesAccepted, metav1.ConditionFalse)
	s.awaitCondition(s.web, berthv1.ConditionHighlyAvailable, metav1.ConditionTrue)
	// Neither does traffic, whether it succeeds or fails.
	s.expose("wrong-port", "app", 9090, 1)
	s.create(s.ingress("failing", "web", rule("failing.test", prefix("/", "wrong-port"))))
	s.awaitRouteFailing("failing", "connection refused by")
	eventually(t, "the cluster to settle", func() error {
		var namespaces corev1.NamespaceList
		must(t, c.List(t.Context(), &namespaces))
		if slices.ContainsFunc(namespaces.Items, func(n corev1.Namespace) bool { return n.DeletionTimestamp != nil }) {
			return errors.New("an earlier test's namespace is being deleted")
		}
		if writes, _ := c.writesByBerth(time.Now().Add(-5 * time.Second)); len(writes) > 0 {
			return fmt.Errorf("writes go on: %v", writes)
		}
		return nil
	})

	start := time.Now()
	for ; time.Since(start) < time.Minute; time.Sleep(200 * time.Millisecond) {
		must(t, s.serves())
		_, err := get(s.address, "http://failing.test/").send()
		must(t, err)
	}
	writes, renewals := c.writesByBerth(start)
	if len(writes) > 0 {
		t.Errorf("Berth wrote %d times: %v", len(writes), writes)
	}
	if renewals == 0 {
		t.Error("the audit log shows no leader election, so its silence proves nothing")
	}
	must(t, s.serves())
}

func (c *cluster) writesByBerth(since time.Time) (writes []onlab.Call, leaseRenewals int) {
	c.t.Helper()
	for _, call := range c.callsByBerth(since) {
		switch {
		case call.IsWrite() && call.ObjectRef.Resource == "leases":
			leaseRenewals++
		case call.IsWrite():
			writes = append(writes, call)
		}
	}
	return writes, leaseRenewals
}
