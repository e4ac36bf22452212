package operator_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/mount"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/operator"
)

func TestSpeakersLearnAProxysNewIPOnlyOnceItsEndpointSliceListsIt(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: node1}")
	var leaderless atomic.Bool
	hook := func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if leaderless.Load() && isWrite(request) {
			return nil, errors.New("nobody leads")
		}
		return next.RoundTrip(request)
	}
	only := c.startOperator(t, operator.Options{Name: "only", Lead: alwaysLead}, hook)
	c.addTeam(t, "shop", "192.0.2.1")
	c.applyClaim(t, "shop", "web", "{}")
	child := plan.ChildName(c.awaitReason(t, "shop", "web", provisioned).Status.LoadBalancerName)
	pod := c.runPod(t, "proxy", children.ServiceAccount, "10.244.1.5", map[string]string{berthv1.LabelLoadBalancer: child})
	startReceiver(t, c.sourceFor(t, pod, mount.Audience, only.feedAddress))
	await(t, c, berthSystem, child+"-ipv4", func(slice *discoveryv1.EndpointSlice) bool { return len(slice.Endpoints) == 1 })
	speaker := c.connectSpeaker(t, only.feedAddress)
	speaker.awaitText(t, "10.244.1.5:9254")
	awaitProxies := func(want ...string) {
		t.Helper()
		eventually(t, func() error {
			config, err := feed.DecodeConfig(speaker.document.Load())
			must(t, err)
			var got []string
			for _, proxy := range config.Addresses[netip.MustParseAddr("192.0.2.1")].Proxies {
				got = append(got, proxy.Admin.Addr().String())
			}
			if !slices.Equal(got, want) {
				return fmt.Errorf("the speaker is told of the proxies %v, want %v", got, want)
			}
			return nil
		})
	}

	leaderless.Store(true)
	pod.Status.PodIP, pod.Status.PodIPs = "10.244.1.2", []corev1.PodIP{{IP: "10.244.1.2"}}
	must(t, c.Status().Update(t.Context(), pod))
	awaitProxies()
	leaderless.Store(false)
	awaitProxies("10.244.1.2")
}

func TestANewLoadBalancerUsesAProxysOwnIPsUntilTheKubeletReports(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: node1}")
	only := c.startOperator(t, operator.Options{Name: "only", Lead: alwaysLead}, nil)
	c.addTeam(t, "shop", "192.0.2.1")
	c.applyClaim(t, "shop", "web", "{}")
	child := plan.ChildName(c.awaitReason(t, "shop", "web", provisioned).Status.LoadBalancerName)
	start := func(name string, ips ...netip.Addr) *corev1.Pod {
		c.apply(t, `
apiVersion: v1
kind: Pod
metadata: {namespace: berth-system, name: %s, labels: {berth.dev/load-balancer: %s}}
spec: {nodeName: node1, serviceAccountName: berth-proxy, containers: [{name: proxy, image: berth}]}`, name, child)
		pod := await[corev1.Pod](t, c, berthSystem, name, nil)
		startReceiver(t, c.sourceFor(t, pod, mount.Audience, only.feedAddress)).ReportPodIPs(ips)
		return pod
	}
	kubeletSays := func(pod *corev1.Pod, ip string) {
		pod.Status.PodIP, pod.Status.PodIPs = ip, []corev1.PodIP{{IP: ip}}
		must(t, c.Status().Update(t.Context(), pod))
	}
	awaitListed := func(want ...string) {
		t.Helper()
		await(t, c, berthSystem, child+"-ipv4", func(slice *discoveryv1.EndpointSlice) bool {
			var listed []string
			for _, endpoint := range slice.Endpoints {
				listed = append(listed, endpoint.Addresses...)
			}
			return slices.Equal(slices.Sorted(slices.Values(listed)), want)
		})
	}

	first := start("first", netip.MustParseAddr("127.0.0.1"), netip.MustParseAddr("10.244.1.5"))
	awaitListed("10.244.1.5")
	kubeletSays(first, "10.244.1.6")
	awaitListed("10.244.1.6")

	// Once the address is held, a proxy's own report of its IPs is not enough.
	// The listing of the third pod shows that a reconcile has run since the second pod reported.
	c.connectSpeaker(t, only.feedAddress).reportAddress("192.0.2.1", speakerapi.AddressState{Holding: true, Term: 1})
	c.awaitReason(t, "shop", "web", status.ReasonServing)
	second := start("second", netip.MustParseAddr("10.244.1.7"))
	kubeletSays(start("third"), "10.244.1.8")
	awaitListed("10.244.1.6", "10.244.1.8")
	kubeletSays(second, "10.244.1.7")
	awaitListed("10.244.1.6", "10.244.1.7", "10.244.1.8")
}

func TestAnOperatorThatRestartsInItsPodLeadsAtOnce(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.apply(t, `
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {namespace: berth-system, name: berth-operator}
spec: {holderIdentity: rebooted, leaseDurationSeconds: 86400}`)
	c.startOperator(t, operator.Options{Name: "rebooted"}, nil)
	await[berthv1.LoadBalancerClass](t, c, "", string(berthv1.ProviderBuiltin), nil)
}
