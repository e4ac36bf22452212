//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/onlab"
	"github.com/berth-lb/berth/test/traffic"
)

const (
	nginxImage   = "nginx:1.31"
	traefikImage = "traefik:v3.7"
)

func TestTheAnnotationFormGetsNginx(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	m := c.newTeam("legacy", "edit")
	m.deployEcho("app", 1)
	m.create(m.ingress("app", "web", rule(appHost, prefix("/", "app"))))
	s := webApp{team: m, web: &berthv1.LoadBalancerClaim{ObjectMeta: m.named("web")}}
	s.web.Annotations = map[string]string{
		berthv1.AnnotationClass: "ingress.alpha.k8s.io/ingress-nginx", berthv1.AnnotationProvisioning: "required",
		berthv1.AnnotationCPU: "50m", berthv1.AnnotationMemory: "50Mi",
	}
	m.create(s.web)
	s.address = m.awaitReady(s.web)
	s.expectHTTPAndHTTPS()
	if got, err := get(s.address, "http://"+appHost+"/").send(); err != nil || !slices.Equal(got.header.Values("Server"), []string{"nginx"}) {
		t.Errorf("a reply whose backend names no server has the headers %v: %v", got.header, err)
	}
	s.awaitCondition(s.web, berthv1.ConditionHighlyAvailable, metav1.ConditionTrue)
	must(t, c.checkProxies(s.web, 2, "50m", "50Mi"))
	must(t, c.checkEngine(s.web, nginxImage))

	// A reload must fit in that memory too.
	m.create(m.ingress("later", "web", rule("later.test", prefix("/", "app"))))
	eventually(t, "a new route to be served", get(s.address, "http://later.test/").echoes)
	for _, pod := range c.proxies(s.web) {
		if status := pod.Status.ContainerStatuses[0]; status.RestartCount > 0 {
			t.Errorf("proxy %s was restarted: %+v", pod.Name, status.LastTerminationState)
		}
	}

	first := s.web.Status.Holders[0].Node
	c.kill(c.podOn(first, c.proxies(s.web)))
	eventually(t, "the other node to serve", func() error {
		s.refresh(s.web)
		if len(s.web.Status.Holders) == 0 || s.web.Status.Holders[0].Node == first {
			return fmt.Errorf("the holders are %+v", s.web.Status.Holders)
		}
		return s.serves()
	})
}

func TestMovingBetweenProvidersFailsNoRequest(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	class := c.newClass("moving", berthv1.LoadBalancerClassSpec{})
	s := c.newTeam("moving", "edit").startWebApp(class, berthv1.Settings{Replicas: new(int32(1))})
	s.address = s.awaitReady(s.web)
	run := traffic.Start(t.Context(), traffic.Options{
		To:        netip.AddrPortFrom(s.address, 80),
		URL:       "http://" + appHost + "/",
		Every:     20 * time.Millisecond,
		KeepAlive: 2,
	})
	defer run.Stop()
	editClass := func(spec string) {
		c.kubectl("patch", "loadbalancerclass", class, "--type=merge", "--patch", `{"spec": `+spec+`}`)
	}
	await := func(image string) {
		t.Helper()
		eventually(t, "only "+image+" to run", func() error { return c.checkEngine(s.web, image) })
		if address := s.awaitReady(s.web); address != s.address {
			t.Fatalf("the claim moved from %s to %s", s.address, address)
		}
		s.expectHTTPAndHTTPS()
	}
	builtin := c.proxies(s.web)[0].Spec.Containers[0].Image
	editClass(`{"provider": "nginx"}`)
	await(nginxImage)
	editClass(`{"provider": "traefik", "traefik": {"dashboard": true}}`)
	await(traefikImage)
	c.expectDashboard(c.proxies(s.web)[0])
	s.edit(s.web, func() { s.web.Spec.ClassName = berthv1.DefaultClassName })
	await(builtin)
	report := run.Stop()
	t.Log(report)
	must(t, report.Err())
}

// expectTraefikOnHosts runs Traefik on ports 80 and 443 of two nodes, from an install with a registry prefix.
func (c *cluster) expectTraefikOnHosts(registry string) {
	c.t.Helper()
	image := registry + "/" + traefikImage
	for line := range strings.Lines(c.run(onlab.Script, "ctr", "node1", "images", "list", "--quiet")) {
		if name := strings.TrimSpace(line); strings.HasSuffix(name, "/"+traefikImage) && name != image {
			c.lab("tag", name, image)
		}
	}
	c.kubectl("label", "--overwrite", "nodes", "node1", "node3", "role=ingress")
	defer c.kubectl("label", "nodes", "node1", "node3", "role-")
	class := c.newClass("traefik", berthv1.LoadBalancerClassSpec{
		Provider:         berthv1.ProviderTraefik,
		AllowedExposures: []berthv1.Exposure{berthv1.ExposureHostNetwork},
	})
	s := c.newTeam("traefik", "edit").startWebApp(class, berthv1.Settings{NodeSelector: map[string]string{"role": "ingress"}})
	s.awaitAddresses("198.18.0.11", "198.18.0.13")
	s.awaitReady(s.web)
	must(c.t, c.checkEngine(s.web, image))
	s.at("198.18.0.11").expectHTTPAndHTTPS()
	s.at("198.18.0.13").expectHTTPAndHTTPS()

	must(c.t, s.Delete(c.t.Context(), s.web))
	eventually(c.t, "the proxies to go", func() error {
		if left := c.proxies(s.web); len(left) > 0 {
			return fmt.Errorf("%d are left", len(left))
		}
		return nil
	})
}

func (s webApp) expectHTTPAndHTTPS() {
	s.t.Helper()
	trusted := trusting([]byte(s.web.Status.CACertificate))
	s.expectForwarded(get(s.address, "http://"+appHost+"/"), "http", "80")
	// The issued certificate names the bare address, which has no route.
	getTLS(s.address, "https://"+s.address.String()+"/", trusted).expectNotFound(s.t)
}

// checkEngine checks that a claim has proxies, and that they all run the image, the stopping ones too.
func (c *cluster) checkEngine(claim *berthv1.LoadBalancerClaim, image string) error {
	c.t.Helper()
	var pods corev1.PodList
	must(c.t, c.List(c.t.Context(), &pods, client.MatchingLabels{
		berthv1.LabelClaimNamespace: claim.Namespace,
		berthv1.LabelClaimName:      claim.Name,
	}))
	for _, pod := range pods.Items {
		if got := pod.Spec.Containers[0].Image; got != image {
			return fmt.Errorf("proxy %s runs %s", pod.Name, got)
		}
	}
	if len(pods.Items) == 0 {
		return fmt.Errorf("claim %s has no proxy", claim.Name)
	}
	return nil
}

func (c *cluster) expectDashboard(pod corev1.Pod) {
	c.t.Helper()
	forwarded, stop := c.portForward(pod, 9255)
	defer stop()
	reply, err := http.Get("http://" + forwarded.String() + "/api/version")
	must(c.t, err)
	defer reply.Body.Close()
	if body, _ := io.ReadAll(reply.Body); !strings.Contains(string(body), `"Version"`) {
		c.t.Errorf("the dashboard's API answered %s: %s", reply.Status, body)
	}
}
