package operator_test

import (
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/mount"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/operator"
)

// runPod creates a pod on node1 and marks it as running, as a kubelet would.
func (c *cluster) runPod(t *testing.T, name, account, ip string, labels map[string]string) *corev1.Pod {
	t.Helper()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: berthSystem, Name: name, Labels: labels},
		Spec: corev1.PodSpec{
			NodeName:           "node1",
			ServiceAccountName: account,
			Containers:         []corev1.Container{{Name: "main", Image: "image:1"}},
		},
	}
	must(t, c.Create(t.Context(), pod))
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, PodIP: ip, PodIPs: []corev1.PodIP{{IP: ip}}}
	must(t, c.Status().Update(t.Context(), pod))
	return pod
}

// sourceFor returns the feed's address, CA and token as the pod would find them mounted. The token comes from the real API server.
func (c *cluster) sourceFor(t *testing.T, pod *corev1.Pod, audience, address string) func() (feed.Source, error) {
	t.Helper()
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		Audiences:      []string{audience},
		BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	}}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: berthSystem, Name: pod.Spec.ServiceAccountName}}
	must(t, c.SubResource("token").Create(t.Context(), account, request))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(await[corev1.ConfigMap](t, c, berthSystem, children.FeedName, nil).Data[mount.CAFile]))
	return func() (feed.Source, error) {
		return feed.Source{Address: address, CA: roots, Token: []byte(request.Status.Token)}, nil
	}
}

// receiver is a client of the feed that takes the place of a speaker or a proxy.
type receiver struct {
	*feed.Receiver
	// document is the last document that the receiver applied.
	document atomic.Pointer[feed.Edition]
	// While stuck is true, the receiver fails to apply new documents.
	stuck atomic.Bool
}

func startReceiver(t *testing.T, source func() (feed.Source, error)) *receiver {
	r := &receiver{}
	apply := func(document *feed.Edition) error {
		if r.stuck.Load() {
			return errors.New("stuck")
		}
		r.document.Store(document)
		return nil
	}
	r.Receiver = feed.NewReceiver(feed.ReceiverOptions{Logger: slog.New(slog.DiscardHandler), Source: source, Apply: apply})
	runInBackground(t, r.Run)
	return r
}

// connectSpeaker runs a speaker's pod on node1, and connects a receiver for it to the feed.
func (c *cluster) connectSpeaker(t *testing.T, feedAddress string) *receiver {
	t.Helper()
	pod := c.runPod(t, "speaker", "berth-speaker", "192.0.2.111", nil)
	return startReceiver(t, c.sourceFor(t, pod, mount.Audience, feedAddress))
}

// reportAddress sends a speaker's report that has only one address.
func (r *receiver) reportAddress(address string, state speakerapi.AddressState) {
	r.ReportSpeaker(speakerapi.Report{Addresses: map[netip.Addr]speakerapi.AddressState{netip.MustParseAddr(address): state}})
}

// awaitText waits until the receiver's document contains the text, and returns the whole document.
func (r *receiver) awaitText(t *testing.T, text string) string {
	t.Helper()
	var all string
	eventually(t, func() error {
		if document := r.document.Load(); document != nil {
			all = fmt.Sprintf("%s", document.Document())
		}
		if !strings.Contains(all, text) {
			return fmt.Errorf("no %q in %s", text, all)
		}
		return nil
	})
	return all
}

// The speaker and proxy here are real feed receivers with scripted reports; the end-to-end tests run the programs.
func TestReadyFollowsWhatPodsReportToAnyReplica(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: node1}")
	var writes atomic.Int32
	hook := func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if isWrite(request) {
			writes.Add(1)
		}
		return next.RoundTrip(request)
	}
	leader := c.startOperator(t, operator.Options{Name: "leader", Lead: alwaysLead}, hook)
	_, port, _ := net.SplitHostPort(leader.feedAddress)
	follower := c.startOperator(t, operator.Options{
		Name: "follower", FeedListener: listen(t, net.JoinHostPort(secondLoopback(), port)),
		Lead: neverLead,
	}, nil)
	operatorPod := c.runPod(t, "follower", "berth-operator", secondLoopback(), map[string]string{children.LabelComponent: "operator"})

	c.addTeam(t, "shop", "192.0.2.1")
	c.addTeam(t, "blog", "192.0.2.2")
	c.applyIngress(t, "shop", "store", "shop.web", "shop.test")
	c.applyIngress(t, "blog", "diary", "blog.web", "blog.test")
	c.applyClaim(t, "blog", "web", "{}")
	c.applyClaim(t, "shop", "web", "{}")
	c.awaitReason(t, "blog", "web", provisioned)
	child := plan.ChildName(c.awaitReason(t, "shop", "web", provisioned).Status.LoadBalancerName)

	proxyPod := c.runPod(t, "proxy", children.ServiceAccount, "10.244.1.5", map[string]string{berthv1.LabelLoadBalancer: child})
	proxy := startReceiver(t, c.sourceFor(t, proxyPod, mount.Audience, follower.feedAddress))
	ownKey := base64.StdEncoding.EncodeToString(await[corev1.Secret](t, c, berthSystem, child, nil).Data[corev1.TLSPrivateKeyKey])
	proxy.awaitText(t, "shop.test")
	if table := proxy.awaitText(t, `"key":"`+ownKey); strings.Count(table, `"key"`) != 1 || strings.Contains(withoutPEM(table), "blog") {
		t.Errorf("the proxy got more than its own table: %s", table)
	}
	await(t, c, berthSystem, child+"-ipv4", func(slice *discoveryv1.EndpointSlice) bool {
		endpoints := slice.Endpoints
		return len(endpoints) == 1 && slices.Equal(endpoints[0].Addresses, []string{"10.244.1.5"}) && *endpoints[0].Conditions.Ready
	})
	c.awaitReason(t, "shop", "web", status.ReasonNoHolder)

	speaker := c.connectSpeaker(t, follower.feedAddress)
	speaker.awaitText(t, "10.244.1.5:9254")
	report := func(state speakerapi.AddressState) {
		speaker.reportAddress("192.0.2.1", state)
	}
	report(speakerapi.AddressState{Obstacle: speakerapi.ObstacleForeign, ForeignMAC: "02:00:00:00:00:07"})
	c.awaitEvent(t, "shop", "web", status.ReasonForeign, "02:00:00:00:00:07")
	report(speakerapi.AddressState{Holding: true, Term: 1, Interface: "eth0", Cause: "first holder"})
	c.awaitEvent(t, "shop", "web", "HolderChanged", "node node1 holds address 192.0.2.1 on eth0: first holder")
	c.awaitReason(t, "shop", "web", status.ReasonServing)

	proxy.stuck.Store(true)
	c.applyIngress(t, "shop", "store", "shop.web", "new.test")
	c.awaitReason(t, "shop", "web", status.ReasonRoutesPending)
	proxy.stuck.Store(false)
	claim := c.awaitReason(t, "shop", "web", status.ReasonServing)
	proxy.awaitText(t, "new.test")

	// A reconcile that finds nothing to do writes nothing. Each edit of the pool causes a reconcile, which writes only the pool's status.
	await(t, c, "", claim.Status.LoadBalancerName, func(lb *berthv1.LoadBalancer) bool {
		return status.IsReady(lb.Status.CommonStatus, lb.Generation)
	})
	nudge := func(limit int) {
		pool := await[berthv1.AddressPool](t, c, "", "blog", nil)
		c.patch(t, pool, fmt.Sprintf(`{"spec":{"addressesPerNamespace":%d}}`, limit))
		await(t, c, "", "blog", func(now *berthv1.AddressPool) bool { return now.Status.ObservedGeneration == pool.Generation })
	}
	nudge(10)
	before := writes.Load()
	nudge(11)
	nudge(12)
	if got := writes.Load() - before; got != 2 {
		t.Errorf("two pool edits caused %d writes", got)
	}

	for want, source := range map[string]func() (feed.Source, error){
		"not a valid ServiceAccount token": c.sourceFor(t, proxyPod, "https://kubernetes.default.svc", leader.feedAddress),
		"neither a speaker nor a proxy":    c.sourceFor(t, operatorPod, mount.Audience, leader.feedAddress),
	} {
		unauthorized := feed.NewReceiver(feed.ReceiverOptions{
			Source: source,
			Apply:  func(*feed.Edition) error { panic("an unauthorized client got a document") },
		})
		if err := unauthorized.RunOnce(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// withoutPEM drops certificates and keys, whose base64 can spell any word.
func withoutPEM(table string) string {
	return regexp.MustCompile(`"LS0t[^"]*"`).ReplaceAllString(table, "")
}

// secondLoopback returns a loopback address other than 127.0.0.1, so that two replicas can listen on one port. macOS has no 127.0.0.2.
func secondLoopback() string {
	if runtime.GOOS == "linux" {
		return "127.0.0.2"
	}
	return "::1"
}
