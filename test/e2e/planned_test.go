//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/traffic"
)

// It is not parallel, since a cordon would move other tests' pods.
func TestResizeAndDrainFailNoRequest(t *testing.T) {
	c := withBerth(t)
	s := c.newTeam("planned", "edit").newWebApp(berthv1.Settings{})
	s.awaitCondition(s.web, berthv1.ConditionHighlyAvailable, metav1.ConditionTrue)
	first := s.web.Status.Holders[0].Node
	to := netip.AddrPortFrom(s.address, 80)
	run := traffic.Start(t.Context(), traffic.Options{To: to, URL: "http://" + appHost + "/", Every: 20 * time.Millisecond, KeepAlive: 2})
	defer run.Stop()
	awaitNoneStopping := func() {
		eventually(t, "the old proxies to be gone", func() error {
			var all corev1.PodList
			must(t, c.List(t.Context(), &all, client.InNamespace(systemNamespace), client.MatchingLabels{berthv1.LabelClaimNamespace: s.namespace}))
			if live := len(c.proxies(s.web)); len(all.Items) != live {
				return fmt.Errorf("%d are stopping", len(all.Items)-live)
			}
			return nil
		})
	}

	s.edit(s.web, func() { s.web.Spec.Resources = limits("300m", "90Mi") })
	eventually(t, "resized proxies", func() error { return c.checkProxies(s.web, 2, "300m", "90Mi") })
	awaitNoneStopping()
	s.awaitReady(s.web)
	if s.web.Status.Holders[0].Node != first {
		t.Errorf("the resize moved the address from %s to %+v", first, s.web.Status.Holders)
	}

	// This request outlasts the time for which a stopping proxy would serve anyway.
	slow := traffic.Start(t.Context(), traffic.Options{To: to, URL: "http://" + appHost + "/?delay=22s", Every: time.Hour, Timeout: patience})
	// This one begins while the proxy waits for the first, and outlasts that.
	late := make(chan *traffic.Run, 1)
	defer time.AfterFunc(19*time.Second, func() {
		late <- traffic.Start(t.Context(), traffic.Options{To: to, URL: "http://" + appHost + "/?delay=7s", Every: time.Hour, Timeout: patience})
	}).Stop()
	t.Cleanup(func() { c.kubectl("uncordon", first) })
	c.kubectl("drain", first, "--delete-emptydir-data", "--pod-selector", berthv1.LabelClaimNamespace+"="+s.namespace)
	eventually(t, "status to show the next holder, and why", func() error {
		s.refresh(s.web)
		if len(s.web.Status.Holders) == 0 || s.web.Status.Holders[0].Node == first || s.web.Status.Holders[0].Reason == "" {
			return fmt.Errorf("the holders are %+v", s.web.Status.Holders)
		}
		return s.serves()
	})
	report := run.Stop()
	t.Logf("%s; then %+v", report, s.web.Status.Holders)
	must(t, errors.Join(report.Err(), slow.Stop().Err(), (<-late).Stop().Err()))
}
