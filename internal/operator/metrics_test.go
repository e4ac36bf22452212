package operator_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed/mount"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/operator"
	"github.com/berth-lb/berth/test/monitoring/catalogue"
)

func (r replica) awaitSeries(t *testing.T, token string, lines ...string) (scraped string) {
	t.Helper()
	eventually(t, func() error {
		scraped = getWithToken(r.metrics, "/metrics", token).Body.String()
		for _, line := range lines {
			if !strings.Contains(scraped, "\n"+line+"\n") {
				own, _, _ := strings.Cut(scraped, "\n# HELP controller_runtime")
				return fmt.Errorf("no %s in:\n%s", line, own)
			}
		}
		return nil
	})
	return scraped
}

func TestMetricsFollowObjectsAndSpeakers(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: node1}")
	var away atomic.Bool
	hook := func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if away.Load() {
			return nil, http.ErrServerClosed
		}
		return next.RoundTrip(request)
	}
	leader := c.startOperator(t, operator.Options{Name: "leader", Lead: alwaysLead}, hook)
	follower := c.startOperator(t, operator.Options{Name: "follower", Lead: neverLead}, nil)
	c.addTeam(t, "shop", "192.0.2.1-192.0.2.3")
	c.applyClaim(t, "shop", "typo", "{poolName: nowhere}")
	c.applyClaim(t, "shop", "web", "{}")
	await(t, c, "shop", "web", func(claim *berthv1.LoadBalancerClaim) bool { return len(claim.Status.Addresses) > 0 })
	c.apply(t, `
apiVersion: v1
kind: Service
metadata: {namespace: shop, name: db}
spec: {type: LoadBalancer, loadBalancerClass: berth.dev/berth, ports: [{port: 5432}]}`)
	// The Service must get its address first. Once a speaker's pod exists, a pool waits for a report of the node's networks,
	// and these speakers never send one.
	await(t, c, "", "service.shop.db", func(balancer *berthv1.LoadBalancer) bool { return len(balancer.Status.Addresses) > 0 })
	labels := map[string]string{children.LabelComponent: "speaker"}
	oldPod := c.runPod(t, "old", "berth-speaker", "192.0.2.111", labels)
	token := c.metricsToken(t)
	objects := []string{
		`berth_claim_condition{claim="typo",claim_namespace="shop",condition="Ready"} 0`,
		`berth_claim_condition{claim="typo",claim_namespace="shop",condition="Stalled"} 1`,
		`berth_service_ready{service_name="db",service_namespace="shop"} 0`,
		`berth_pool_addresses{pool="shop",state="used"} 2`, `berth_pool_addresses{pool="shop",state="free"} 1`,
		`berth_claim_edit_refused{claim="web",claim_namespace="shop"} 0`, `berth_claim_replicas{claim="web",claim_namespace="shop"} 2`,
		`berth_speaker_up{node="node1"} 0`, "berth_operator_in_touch 1",
	}
	leader.awaitSeries(t, token, append(objects, "berth_operator_leader 1")...)
	follower.awaitSeries(t, token, append(objects, "berth_operator_leader 0")...)

	// Two speakers share the node, as in an upgrade.
	addresses := map[netip.Addr]speakerapi.AddressState{
		netip.MustParseAddr("192.0.2.2"): {Holding: true, Term: 1}, netip.MustParseAddr("192.0.2.9"): {Obstacle: speakerapi.ObstacleBlocked},
	}
	report := func(pod *corev1.Pod, takeovers map[speakerapi.Takeover]uint64) {
		speaker := startReceiver(t, c.sourceFor(t, pod, mount.Audience, leader.feedAddress))
		speaker.ReportSpeaker(speakerapi.Report{Addresses: addresses, Peers: 3, Silent: []string{"node2"}, Takeovers: takeovers})
	}
	report(oldPod, map[speakerapi.Takeover]uint64{speakerapi.TakeoverWentSilent: 4, "invented": 1})
	report(c.runPod(t, "new", "berth-speaker", "192.0.2.111", labels), map[speakerapi.Takeover]uint64{
		speakerapi.TakeoverReplaced: 1,
	})
	scraped := leader.awaitSeries(t, token,
		`berth_service_ready{service_name="db",service_namespace="shop"} 1`,
		`berth_service_condition{condition="HighlyAvailable",service_name="db",service_namespace="shop"} 0`,
		`berth_feed_connections{kind="speaker"} 2`, `berth_feed_connections{kind="proxy"} 0`,
		`berth_speaker_up{node="node1"} 1`, `berth_speaker_addresses_held{node="node1"} 1`,
		`berth_speaker_addresses_obstructed{node="node1",obstacle="HeartbeatsBlocked"} 1`,
		`berth_speaker_peers{node="node1",state="alive"} 2`, `berth_speaker_peers{node="node1",state="silent"} 1`,
		`berth_speaker_takeovers_total{node="node1",reason="went_silent",speaker="old"} 4`,
		`berth_speaker_takeovers_total{node="node1",reason="went_silent",speaker="new"} 0`,
		`berth_speaker_takeovers_total{node="node1",reason="speaker_replaced",speaker="new"} 1`,
	)
	if strings.Contains(scraped, "invented") {
		t.Error("a speaker's own text became a label")
	}
	for _, difference := range catalogue.Read(t, "Operator", "Speakers").Differences(scraped) {
		t.Error(difference)
	}

	// A node holds the address throughout, but the Service serves only while it has a ready endpoint.
	const serving = `berth_service_condition{condition="Serving",service_name="db",service_namespace="shop"} `
	if strings.Contains(scraped, serving) {
		t.Error("a Service that has never had an endpoint has a series that could page someone")
	}
	for _, step := range []struct{ ready, want string }{{"true", "1"}, {"false", "0"}} {
		c.apply(t, `
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {namespace: shop, name: db, labels: {kubernetes.io/service-name: db}}
addressType: IPv4
ports: [{port: 5432}]
endpoints: [{addresses: [10.244.1.5], conditions: {ready: %s}}]`, step.ready)
		follower.awaitSeries(t, token, serving+step.want)
	}

	away.Store(true)
	if scraped := leader.awaitSeries(t, token, "berth_operator_in_touch 0"); strings.Contains(scraped, "berth_pool_addresses") {
		t.Error("a replica that has lost the API server still exports its old view")
	}
}
