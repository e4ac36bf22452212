package nodes

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

func node(name, podCIDR string, addresses ...string) *corev1.Node {
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{PodCIDRs: []string{podCIDR}}}
	for _, address := range addresses {
		n.Status.Addresses = append(n.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: address})
	}
	return n
}

// update calls Update, and reads its result back as the operator would.
func update(earlier map[string]Record, reports map[string]Report, all ...*corev1.Node) map[string]Record {
	data := Update(earlier, all, reports, time.Unix(1e9, 0))
	return Read([]*corev1.ConfigMap{{ObjectMeta: metav1.ObjectMeta{Name: ConfigMapName}, Data: data}})
}

func TestOnlyALostAddressIsAChange(t *testing.T) {
	var records map[string]Record
	for _, step := range []struct {
		addresses []string
		former    string
	}{
		{[]string{"192.0.2.1"}, "[]"}, {[]string{"192.0.2.1", "fd00::1"}, "[]"}, {nil, "[]"},
		{[]string{"192.0.2.2", "fd00::1"}, "[192.0.2.1 fd00::1]"}, {[]string{"192.0.2.2", "fd00::1"}, "[192.0.2.1 fd00::1]"},
		{[]string{"192.0.2.1", "fd00::1"}, "[]"},
	} {
		records = update(records, nil, node("a", "10.0.1.0/24", step.addresses...))
		if got := records["a"]; fmt.Sprint(got.Former) != step.former || got.ChangedAt.IsZero() != (step.former == "[]") {
			t.Fatalf("with %v: got %+v, want the former addresses %s", step.addresses, got, step.former)
		}
	}
}

func TestOnlyAStaleRouteToPodsIsRecordedAndItStaysWhenReportsStop(t *testing.T) {
	at := func(prefix string) []speakerapi.Interface {
		return []speakerapi.Interface{{Prefixes: []netip.Prefix{netip.MustParsePrefix(prefix)}}}
	}
	route := func(to, via string) speakerapi.Route {
		return speakerapi.Route{To: netip.MustParsePrefix(to), Via: netip.MustParseAddr(via)}
	}
	all := []*corev1.Node{node("a", "10.0.1.0/24"), node("b", "10.0.2.0/24"), node("c", "10.0.3.0/24")}
	records := update(nil, map[string]Report{
		"a": {Host: speakerapi.Host{Routes: []speakerapi.Route{
			route("10.0.2.0/24", "192.0.2.2"), route("10.0.3.0/24", "192.0.2.3"), route("10.9.0.0/24", "192.0.2.2"),
		}}},
		"b": {Interfaces: at("192.0.2.2/24")}, "c": {Interfaces: at("192.0.2.43/24")},
	}, all...)
	got := update(records, nil, all...)["a"]
	const wantRoutes = "[{10.0.3.0/24 192.0.2.3 } {10.9.0.0/24 192.0.2.2 }]"
	if fmt.Sprint(got.Routes) != wantRoutes || got.Reporting || !records["a"].Reporting {
		t.Errorf("got %+v", got)
	}
}
