//go:build e2e

package e2e

import (
	"crypto/x509"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/echo/reply"
	"github.com/berth-lb/berth/test/onlab"
)

func TestTwoTeamsServeTheSameHost(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	otherControllerServes := c.holdHostPort80()

	var apps []webApp
	trusted := map[string]*x509.CertPool{}
	for _, role := range []string{"edit", "admin"} {
		m := c.newTeam("team", role)
		m.deployEcho("app", 1)
		trusted[m.namespace] = m.certify("tls", appHost)
		ingress := m.ingress("app", "web", rule(appHost, prefix("/", "app")), rule(m.namespace+".test", prefix("/", "app")))
		ingress.Spec.TLS = []networkingv1.IngressTLS{{Hosts: []string{appHost}, SecretName: "tls"}}
		m.create(ingress)
		s := webApp{team: m, web: m.claim("web", berthv1.Settings{Resources: limits("50m", "50Mi")})}
		s.address = m.awaitReady(s.web)
		if err := s.serves(); err != nil {
			t.Fatalf("the first request after Ready: %v", err)
		}
		apps = append(apps, s)
	}
	if apps[0].address == apps[1].address {
		t.Fatalf("both teams got %s", apps[0].address)
	}

	for i, s := range apps {
		s.expectForwarded(get(s.address, "http://"+appHost+"/"), "http", "80")
		s.expectForwarded(getTLS(s.address, "https://"+appHost+"/", trusted[s.namespace]), "https", "443")
		get(s.address, "http://"+apps[1-i].namespace+".test/").expectNotFound(t)
		s.awaitIngressAddresses("app", s.address.String())
		s.awaitCondition(s.web, berthv1.ConditionHighlyAvailable, metav1.ConditionTrue)
		must(t, c.checkProxies(s.web, 2, "50m", "50Mi"))
	}
	must(t, otherControllerServes())
	c.expectExamplePolicyAdmitsOnly(apps[0], apps[1])
}

// holdHostPort80 runs another controller on port 80 of every node, and returns a check that it still serves.
func (c *cluster) holdHostPort80() func() error {
	c.t.Helper()
	other := c.newTeam("other-controller", "admin")
	pod := onlab.EchoPod("controller")
	pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: reply.FirstPort, HostPort: 80}}
	other.create(&appsv1.DaemonSet{
		ObjectMeta: other.named("controller"),
		Spec:       appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}, Template: pod},
	})
	serves := func() error {
		for _, node := range c.nodes() {
			if err := (webApp{team: other, address: netip.MustParseAddr(node.Status.Addresses[0].Address)}).serves(); err != nil {
				return err
			}
		}
		return nil
	}
	eventually(c.t, "hostPort 80 to be held on every node", serves)
	return serves
}

func (s webApp) expectForwarded(r request, scheme, port string) {
	s.t.Helper()
	// Forwarding headers that a client sends must not be trusted as its address.
	r.header = http.Header{"X-Forwarded-For": {"192.0.2.1"}, "X-Real-Ip": {"192.0.2.1"}}
	got, err := r.echo()
	must(s.t, err)
	if got.Namespace != s.namespace {
		s.t.Errorf("%s at %s was answered by namespace %s, want %s", r.url, r.to, got.Namespace, s.namespace)
	}
	for name, want := range map[string]string{
		"X-Forwarded-For": clientAddress, "X-Real-IP": clientAddress,
		"X-Forwarded-Host": appHost, "X-Forwarded-Port": port, "X-Forwarded-Proto": scheme,
	} {
		if value := strings.Join(got.Header.Values(name), ", "); value != want {
			s.t.Errorf("%s: the backend got %s: %q, want %q", r.url, name, value, want)
		}
	}
}

// checkProxies checks that a claim has count proxies, each on its own node, with these requests and limits.
func (c *cluster) checkProxies(claim *berthv1.LoadBalancerClaim, count int, cpu, memory string) error {
	c.t.Helper()
	pods := c.proxies(claim)
	nodes := map[string]bool{}
	for _, pod := range pods {
		if pod.Status.Phase == corev1.PodRunning {
			nodes[pod.Spec.NodeName] = true
		}
		resources := pod.Spec.Containers[0].Resources
		for _, got := range []corev1.ResourceList{resources.Requests, resources.Limits} {
			if got.Cpu().String() != cpu || got.Memory().String() != memory {
				return fmt.Errorf("proxy %s has %s and %s, want %s and %s", pod.Name, got.Cpu(), got.Memory(), cpu, memory)
			}
		}
	}
	if len(pods) != count || len(nodes) != count {
		return fmt.Errorf("%d proxies run on %d nodes, want %d on %d", len(pods), len(nodes), count, count)
	}
	return nil
}

// The lab enforces no NetworkPolicy, so this only matches the example's selectors against real proxy pods.
func (c *cluster) expectExamplePolicyAdmitsOnly(own, other webApp) {
	c.t.Helper()
	file, err := os.ReadFile(filepath.Join(repoRoot, "examples/network-policies.yaml"))
	must(c.t, err)
	_, allowing, _ := strings.Cut(strings.ReplaceAll(string(file), "shop", own.namespace), "\n---\n")
	var policy networkingv1.NetworkPolicy
	must(c.t, yaml.UnmarshalStrict([]byte(allowing), &policy))
	peer := policy.Spec.Ingress[0].From[0]
	system := &corev1.Namespace{}
	c.exists(system, "", systemNamespace)
	for _, pod := range append(c.proxies(own.web), c.proxies(other.web)...) {
		admitted := labels.SelectorFromSet(peer.NamespaceSelector.MatchLabels).Matches(labels.Set(system.Labels)) &&
			labels.SelectorFromSet(peer.PodSelector.MatchLabels).Matches(labels.Set(pod.Labels))
		if want := pod.Labels[berthv1.LabelClaimNamespace] == own.namespace; admitted != want {
			c.t.Errorf("the example policy of %s admits proxy %s: %t, want %t", own.namespace, pod.Name, admitted, want)
		}
	}
}

func TestTenantRolesCoverOnlyTheirOwnClaims(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	ctx := t.Context()
	admin := c.newTeam("roles", "admin")
	viewer := c.join(admin.namespace, "view")
	claim := &berthv1.LoadBalancerClaim{ObjectMeta: admin.named("web"), Spec: berthv1.LoadBalancerClaimSpec{ClassName: "missing"}}
	admin.create(claim)
	viewer.awaitCondition(claim, berthv1.ConditionStalled, metav1.ConditionTrue)

	nothing := client.RawPatch(types.MergePatchType, []byte("{}"))
	for action, err := range map[string]error{
		"an admin writes a claim's status":       admin.Status().Patch(ctx, claim, nothing),
		"an admin lists another team's claims":   admin.List(ctx, &berthv1.LoadBalancerClaimList{}, client.InNamespace("default")),
		"an admin lists load balancers":          admin.List(ctx, &berthv1.LoadBalancerList{}),
		"an admin lists pools":                   admin.List(ctx, &berthv1.AddressPoolList{}),
		"an admin lists classes":                 admin.List(ctx, &berthv1.LoadBalancerClassList{}),
		"an admin lists the pods of the proxies": admin.List(ctx, &corev1.PodList{}, client.InNamespace(systemNamespace)),
		"a viewer edits a claim":                 viewer.Patch(ctx, claim, nothing),
		"a viewer deletes a claim":               viewer.Delete(ctx, claim),
	} {
		if !apierrors.IsForbidden(err) {
			t.Errorf("%s: got %v, want Forbidden", action, err)
		}
	}
}
