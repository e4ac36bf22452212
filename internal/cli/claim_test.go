package cli

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/test/apiserver"
)

// claimWatcher is a standard error that calls a function for each line of progress.
type claimWatcher func(line string)

func (w claimWatcher) Write(line []byte) (int, error) {
	w(string(line))
	return len(line), nil
}

func TestClaimAsATenant(t *testing.T) {
	server, ctx := apiserver.Start(t, true), t.Context()
	scheme := cache.NewScheme()
	must(t, rbacv1.AddToScheme(scheme))
	admin, err := client.New(server.Admin, client.Options{Scheme: scheme})
	must(t, err)
	named := metav1.ObjectMeta{Namespace: "shop", Name: "web"}
	rule := rbacv1.PolicyRule{
		APIGroups: []string{"berth.dev"},
		Resources: []string{"loadbalancerclaims"},
		Verbs:     []string{"get", "create", "patch"},
	}
	for _, object := range []client.Object{
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}},
		&rbacv1.Role{ObjectMeta: named, Rules: []rbacv1.PolicyRule{rule}},
		&rbacv1.RoleBinding{
			ObjectMeta: named,
			RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: "web"},
			Subjects:   []rbacv1.Subject{{Kind: "User", Name: "tenant"}},
		},
	} {
		must(t, admin.Create(ctx, object))
	}
	// The tenant's requests go through a proxy, which the test can make answer 503.
	tenant := rest.CopyConfig(server.Admin)
	tenant.Impersonate.UserName = "tenant"
	upstream, err := url.Parse(tenant.Host)
	must(t, err)
	relay := httputil.NewSingleHostReverseProxy(upstream)
	relay.Transport, err = rest.TransportFor(tenant)
	must(t, err)
	var down, writesFail atomic.Bool
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() || (writesFail.Load() && r.Method != http.MethodGet) {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		relay.ServeHTTP(w, r)
	}))
	defer front.Close()
	args := func(more ...string) []string {
		return append([]string{"claim", "web", "--kubeconfig", server.Kubeconfig, "--server", front.URL, "-n", "shop"}, more...)
	}
	report := func(kind string, addresses ...string) {
		claim := &berthv1.LoadBalancerClaim{}
		must(t, admin.Get(ctx, client.ObjectKey{Namespace: "shop", Name: "web"}, claim))
		claim.Status.ObservedGeneration, claim.Status.Addresses = claim.Generation, addresses
		claim.Status.Conditions = []metav1.Condition{
			{Type: kind, Status: metav1.ConditionTrue, Reason: "Because", Message: "the remedy", LastTransitionTime: metav1.Now()},
		}
		must(t, admin.Status().Update(ctx, claim))
	}

	expectBerth(t, 1, "forbidden.*berth-claims-edit", args("-n", "default")...)
	expectBerth(t, 0, `created \(dry run\)`, args("--dry-run")...)
	expectBerth(t, 1, "Unsupported value.*VirtualIP", args("--exposure", "Magic")...)
	expectBerth(t, 2, "not an address", args("--address", "here")...)
	writesFail.Store(true)
	expectBerth(t, 1, "cannot create or update claim shop/web in the cluster at http", args()...)
	writesFail.Store(false)
	expectBerth(t, 0, "created\ningressClassName: shop.web", args("--replicas", "3")...)
	expectBerth(t, 1, "unchanged.*not ready after 1ms: the operator has not seen it", args("--wait", "--timeout", "1ms")...)
	report(berthv1.ConditionStalled)
	expectBerth(t, 1, "is stalled: Because: the remedy", args("--wait")...)

	// The edit makes the Stalled condition out of date, so the command waits. The wait must survive an API server
	// outage.
	var out bytes.Buffer
	code := Main(args("--pool", "office", "--wait", "--timeout", "1m"), nil, &out, claimWatcher(func(line string) {
		down.Store(strings.Contains(line, "has not seen"))
		if strings.Contains(line, "cannot read") {
			report(berthv1.ConditionReady, "192.0.2.7")
		}
	}))
	if want := "claim shop/web configured\naddress: 192.0.2.7\ningressClassName: shop.web\n"; code != 0 || out.String() != want {
		t.Errorf("exit code %d and %q, want %q", code, &out, want)
	}
	expectBerth(t, 0, `"poolName": "office".*"replicas": 3.*"ready": true`, args("-o", "json")...)
	expectBerth(t, 1, "claim shop/web at no address.*ClassNotFound", "explain", "a.test", "--claim", "shop/web",
		"--kubeconfig", server.Kubeconfig)
	expectBerth(t, 0, "no records", "dns", "--kubeconfig", server.Kubeconfig)
}
