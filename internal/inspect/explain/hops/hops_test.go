package hops

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/cluster/probe"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/inspect/explain"
)

func TestTheClustersHops(t *testing.T) {
	stored, answers := &berthv1.LoadBalancerClaim{}, map[string]reachapi.Outcome{}
	a := &attempt{
		claim: &plan.Claim{Stored: stored, Balancer: &plan.Balancer{Serving: &plan.Serving{Addresses: []plan.Address{{}}}}},
		balancer: &explain.Balancer{
			Addresses: []string{"192.0.2.1"},
			Backends:  []explain.Backend{{Endpoints: []explain.Endpoint{{Address: "192.0.2.9:80"}}}},
		},
		address: netip.MustParseAddrPort("192.0.2.1:80"),
	}
	a.Reach = func(_ context.Context, proxy *corev1.Pod, endpoints []netip.AddrPort) (map[netip.AddrPort]reachapi.Outcome, error) {
		if answers[proxy.Name] == "" {
			return nil, fmt.Errorf("%w: forbidden", probe.ErrNotTried)
		}
		return map[netip.AddrPort]reachapi.Outcome{endpoints[0]: answers[proxy.Name]}, nil
	}
	for _, name := range []string{"a", "b"} {
		a.Pods = append(a.Pods, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{NodeName: "n" + name}})
		stored.Status.Proxies = append(stored.Status.Proxies, berthv1.Proxy{Name: name, Serving: true})
	}
	expect := func(hop explain.Hop, result explain.Result, evidence string) {
		t.Helper()
		if hop.Result != result || !strings.Contains(hop.Evidence, evidence) {
			t.Errorf("got %+v, want %s: %s", hop, result, evidence)
		}
	}
	ctx := t.Context()
	expect(a.checkClaim(ctx), explain.Failed, "has not reported")
	stored.Status.Conditions = []metav1.Condition{{Type: berthv1.ConditionReady, Status: metav1.ConditionTrue}}
	expect(a.checkClaim(ctx), explain.Failed, "no node holds 192.0.2.1")
	stored.Status.Holders = []berthv1.Holder{{Address: "192.0.2.1", Node: "na"}}
	expect(a.checkClaim(ctx), explain.Passed, "node na holds")
	expect(a.tryEndpoints(ctx), explain.NotTried, "forbidden")
	answers["a"], answers["b"] = reachapi.Connected, reachapi.Silent
	expect(a.tryEndpoints(ctx), explain.Failed, "proxy b on node nb cannot connect to 192.0.2.9:80 (no answer)")
	answers["b"] = reachapi.Connected
	expect(a.tryEndpoints(ctx), explain.Passed, "connects to 1 of 1")
}

func TestASilentResolverIsNotAMissingRecord(t *testing.T) {
	for remedy, failure := range map[string]*net.DNSError{
		"point shop.test at 192.0.2.1": {IsNotFound: true},
		"--dns-server":                 {IsTimeout: true},
	} {
		a := &attempt{
			balancer: &explain.Balancer{Addresses: []string{"192.0.2.1"}},
			request:  explain.Request{Method: http.MethodGet, Name: "shop.test"},
		}
		a.Lookup = func(context.Context, string) ([]netip.Addr, error) { return nil, failure }
		if hop := a.tryDNS(t.Context()); hop.Result != explain.Failed || !strings.Contains(hop.Remedy, remedy) {
			t.Errorf("got %+v, want the remedy %q", hop, remedy)
		}
	}
}

func TestAPredictedLoginFailsNoHop(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Server", "berth")
		http.Error(w, "401 Unauthorized", http.StatusUnauthorized)
	}))
	defer server.Close()
	for provided, want := range map[string]explain.Result{"the password is right": explain.NotTried, "": explain.Failed} {
		a := &attempt{
			balancer: &explain.Balancer{Answer: explain.Answer{Outcome: explain.Forwarded, Provided: provided}},
			request:  explain.Request{Method: http.MethodGet, URL: server.URL}, address: netip.MustParseAddrPort(server.Listener.Addr().String()),
		}
		if hop := a.tryRequest(t.Context()); hop.Result != want {
			t.Errorf("provided %q: got %+v, want %s", provided, hop, want)
		}
	}
}
