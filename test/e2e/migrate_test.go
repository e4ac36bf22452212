//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/echo/reply"
	"github.com/berth-lb/berth/test/onlab"
)

const rewriteTarget = "nginx.ingress.kubernetes.io/rewrite-target"

// The old system is keepalived on node3, and a pod with that node's port 80. No other test may take that port meanwhile.
func TestCuttingOverFromIngressNginx(t *testing.T) {
	c := withBerth(t)
	edge, shop := c.newTeam("ingress-nginx", "admin"), c.newTeam("shop", "edit")
	address := lanAddresses(64)[0]
	oldClass := &networkingv1.IngressClass{
		ObjectMeta: metav1.ObjectMeta{Name: "nginx"},
		Spec:       networkingv1.IngressClassSpec{Controller: "k8s.io/ingress-nginx"},
	}
	must(t, c.Create(t.Context(), oldClass))
	c.deleteAtEnd(oldClass)
	old := &corev1.Pod{ObjectMeta: edge.named("controller"), Spec: onlab.EchoPod("controller").Spec}
	old.Spec.NodeName, old.Spec.Containers[0].Ports = "node3", []corev1.ContainerPort{{ContainerPort: reply.FirstPort, HostPort: 80}}
	edge.create(old)
	stopKeepalived := c.startKeepalived("node3", address)
	shop.deployEcho("app", 1)
	ingress := shop.ingress("echo", "", rule(appHost, prefix("/echo", "app")))
	ingress.Spec.IngressClassName, ingress.Annotations = new("nginx"), map[string]string{rewriteTarget: "/"}
	shop.create(ingress)
	answeredBy := func(to netip.Addr, namespace, path string) error {
		got, err := get(to, "http://"+appHost+"/echo/anything").echo()
		if err == nil && (got.Namespace != namespace || got.URI != path) {
			return fmt.Errorf("namespace %s answered for %s, want %s and %s", got.Namespace, got.URI, namespace, path)
		}
		return err
	}
	eventually(t, "the old system to serve", func() error { return answeredBy(address, edge.namespace, "/echo/anything") })

	command := exec.CommandContext(t.Context(), berthProgram, "migrate", "--claim", edge.namespace+"/public",
		"--address", address.String(), "-o", "yaml")
	var report strings.Builder
	command.Dir, command.Stderr = repoRoot, &report
	manifests, err := command.Output()
	if err != nil {
		t.Fatalf("berth migrate: %v\n%s", err, &report)
	}
	t.Logf("berth migrate reports:\n%s\n%s", &report, manifests)
	file := filepath.Join(t.TempDir(), "takeover.yaml")
	must(t, os.WriteFile(file, manifests, 0o600))
	c.kubectl("apply", "-f", file)
	t.Cleanup(func() {
		c.dumpIfFailed()
		c.kubectl("delete", "--ignore-not-found", "-f", file)
	})

	claim := &berthv1.LoadBalancerClaim{ObjectMeta: edge.named("public")}
	edge.awaitCondition(claim, berthv1.ConditionHighlyAvailable, metav1.ConditionTrue)
	edge.awaitMessage(claim, berthv1.ConditionReady, "already answers for address "+address.String())
	// The proxies already have the routes, and can be compared through a port-forward, as the guide says.
	eventually(t, "a waiting proxy to serve the Ingress", func() error {
		forwarded, stop := c.portForward(c.proxies(claim)[0], 80)
		defer stop()
		got, err := request{to: forwarded, url: "http://" + appHost + "/echo/anything"}.echo()
		if err == nil && got.URI != "/" {
			return fmt.Errorf("the backend got %s", got.URI)
		}
		return err
	})
	for range 20 {
		must(t, answeredBy(address, edge.namespace, "/echo/anything"))
	}

	stopKeepalived()
	edge.awaitReady(claim)
	must(t, answeredBy(address, shop.namespace, "/"))
	shop.awaitIngressAddresses("echo", address.String())

	must(t, edge.Delete(t.Context(), old))
	must(t, c.Delete(t.Context(), oldClass))
	// A route that arrives after the deletion shows that the operator has seen that too.
	later := shop.ingress("later", "", rule("later.test", prefix("/", "app")))
	later.Spec.IngressClassName = new("nginx")
	shop.create(later)
	eventually(t, "a new Ingress of the deleted class to be served", get(address, "http://later.test/").echoes)
	must(t, answeredBy(address, shop.namespace, "/"))
	must(t, c.Get(t.Context(), client.ObjectKeyFromObject(ingress), ingress))
	if ingress.Generation != 1 || len(ingress.Annotations) != 1 {
		t.Errorf("the Ingress was edited: generation %d, annotations %v", ingress.Generation, ingress.Annotations)
	}
}

func TestRewriteTargetNeedsNoCompatibility(t *testing.T) {
	t.Parallel()
	s := withBerth(t).newTeam("rewrite", "edit").newWebApp(berthv1.Settings{Replicas: new(int32(1))})
	ingress := s.ingress("echo", "web", rule(appHost, prefix("/echo", "app")))
	ingress.Annotations = map[string]string{rewriteTarget: "/"}
	s.create(ingress)
	eventually(t, "the path to be rewritten", func() error {
		got, err := get(s.address, "http://"+appHost+"/echo/anything").echo()
		if err == nil && got.URI != "/" {
			return fmt.Errorf("the backend got %s", got.URI)
		}
		return err
	})
}

// startKeepalived returns what stops it, and with it the address.
func (c *cluster) startKeepalived(node string, address netip.Addr) (stop func()) {
	c.t.Helper()
	folder := c.t.TempDir()
	file := func(name string) string { return filepath.Join(folder, name) }
	must(c.t, os.WriteFile(file("keepalived.conf"), fmt.Appendf(nil,
		"vrrp_instance old {\n interface eth0\n virtual_router_id 64\n state MASTER\n"+
			" priority 255\n virtual_ipaddress {\n  %s\n }\n}\n", address), 0o600))
	command := exec.Command("nsenter", "--net=/run/netns/lab-"+node, "keepalived", "--vrrp", "--dont-fork", "--log-console", "--no-syslog",
		"--use-file", file("keepalived.conf"), "--pid", file("main.pid"), "--vrrp_pid", file("vrrp.pid"))
	must(c.t, command.Start())
	stop = sync.OnceFunc(func() {
		_ = command.Process.Signal(syscall.SIGTERM) // It may have failed already, which the test shows.
		_ = command.Wait()
	})
	c.t.Cleanup(stop)
	return stop
}
