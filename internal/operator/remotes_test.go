package operator_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/operator"
	"github.com/berth-lb/berth/test/bigip"
	"github.com/berth-lb/berth/test/gce"
)

// remoteCluster is a cluster beside a simulated BIG-IP and a simulated Google Cloud project.
type remoteCluster struct {
	*cluster
	device  *bigip.Device
	project *gce.Project
	leader  replica
}

func TestProvidersOutsideTheCluster(t *testing.T) {
	t.Parallel()
	c := &remoteCluster{cluster: startCluster(t), device: bigip.Start(t), project: gce.Start(t)}
	node := fmt.Sprintf("127.79.%d.%d", rand.IntN(256), 1+rand.IntN(250))
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "served ", r.Host) })}
	listener := listen(t, node+":30080")
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	must(t, c.Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "node1"},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: node}}},
	}))
	c.addTeam(t, "shop", "192.0.2.10-192.0.2.19")
	c.apply(t, `
apiVersion: v1
kind: Service
metadata: {namespace: shop, name: app}
spec: {type: NodePort, ports: [{port: 80, nodePort: 30080}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {namespace: shop, name: app, labels: {kubernetes.io/service-name: app}}
addressType: IPv4
ports: [{name: "", port: 8080}]
endpoints: [{addresses: [10.244.1.5], nodeName: node1}]`)
	f5, gcp := c.device.Settings("one"), c.project.Settings("one")
	f5.CredentialsSecretName, gcp.CredentialsSecretName, f5.ResyncSeconds, gcp.ResyncSeconds = "f5", "gcp", 1, 1
	for name, spec := range map[string]berthv1.LoadBalancerClassSpec{
		"f5":  {Provider: berthv1.ProviderF5, ProviderSettings: berthv1.ProviderSettings{F5: &f5}},
		"gcp": {Provider: berthv1.ProviderGCP, ProviderSettings: berthv1.ProviderSettings{GCP: &gcp}},
	} {
		must(t, c.Create(t.Context(), &berthv1.LoadBalancerClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}))
	}
	c.storeCredentials(t, "gcp", c.project.Credentials())
	c.leader = c.startOperator(t, operator.Options{Name: "first", Lead: alwaysLead}, nil)
	restart := func() {
		c.leader = c.startOperator(t, operator.Options{Name: "next", Lead: alwaysLead}, nil)
	}

	t.Run("credentials", c.testCredentials)
	t.Run("a provider that is down delays no other", c.testOutageOfOneProvider)
	t.Run("a restored cluster adopts", func(t *testing.T) { c.testAdoptionAfterRestore(t, restart) })
	t.Run("deletion waits", c.testDeletionWaits)
	t.Run("an admin can abandon an unreachable provider", c.testAbandon)
	t.Run("uninstalling removes what a Gateway has", c.testUninstallWithGateway)
}

func (c *remoteCluster) storeCredentials(t *testing.T, name string, credentials remoteapi.Credentials) {
	data, err := json.Marshal(map[string][]byte{
		"username":         []byte(credentials.Username),
		"password":         credentials.Password,
		"credentials.json": credentials.ServiceAccountKey,
		"ca.crt":           credentials.CA,
	})
	must(t, err)
	withoutNulls := strings.ReplaceAll(string(data), "null", `""`)
	c.apply(t, "apiVersion: v1\nkind: Secret\nmetadata: {namespace: %s, name: %s}\ndata: %s", berthSystem, name, withoutNulls)
}

func (c *remoteCluster) awaitMessage(t *testing.T, name, reason, text string) {
	t.Helper()
	await(t, c.cluster, "shop", name, func(claim *berthv1.LoadBalancerClaim) bool {
		ready := meta.FindStatusCondition(claim.Status.Conditions, berthv1.ConditionReady)
		if ready == nil || ready.Reason != reason {
			return false
		}
		return strings.Contains(ready.Message, text) && !strings.Contains(ready.Message, "wrong-password")
	})
}

func (c *remoteCluster) testCredentials(t *testing.T) {
	c.applyClaim(t, "shop", "device", "{className: f5}")
	c.applyIngress(t, "shop", "device", "shop.device", "device.test")
	c.awaitMessage(t, "device", remoteapi.ReasonCredentials, "Secret berth-system/f5 does not exist")
	wrong := c.device.Credentials()
	wrong.Password = []byte("wrong-password")
	c.storeCredentials(t, "f5", wrong)
	c.awaitMessage(t, "device", remoteapi.ReasonCredentials, "password")
	c.storeCredentials(t, "f5", c.device.Credentials())
	claim := c.awaitReason(t, "shop", "device", status.ReasonServing)
	var proxies appsv1.DeploymentList
	must(t, c.List(t.Context(), &proxies, client.HasLabels{berthv1.LabelLoadBalancer}))
	got := fmt.Sprint(claim.Status.Addresses, len(c.device.Tenants()), len(proxies.Items), len(claim.Status.Holders))
	if got != "[192.0.2.10] 1 0 0" {
		t.Errorf("addresses, tenants, Deployments and holders: got %s", got)
	}
	await[networkingv1.IngressClass](t, c.cluster, "", "shop.device", nil)
}

const cloudClaim = "{className: gcp, listeners: [{name: http, protocol: HTTP, port: 18080}, {name: https, protocol: HTTPS, port: 18443}]}"

// awaitServed waits until the claim named cloud answers an HTTPS request for the host, and returns the claim's address.
// The request also verifies the default certificate, which must name the address that Google assigned.
func (c *remoteCluster) awaitServed(t *testing.T, host string) (address string) {
	t.Helper()
	eventually(t, func() error {
		claim := c.awaitReason(t, "shop", "cloud", status.ReasonServing)
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM([]byte(claim.Status.CACertificate))
		address = claim.Status.Addresses[0]
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+net.JoinHostPort(address, "18443"), nil)
		must(t, err)
		request.Host = host + ":18443"
		answer, err := (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}).RoundTrip(request)
		if err != nil {
			return err
		}
		defer answer.Body.Close()
		if body, _ := io.ReadAll(answer.Body); string(body) != "served "+request.Host {
			return fmt.Errorf("got %s: %s", answer.Status, body)
		}
		return nil
	})
	return address
}

func (c *remoteCluster) testOutageOfOneProvider(t *testing.T) {
	c.device.SetReachable(false)
	defer c.device.SetReachable(true)
	c.awaitMessage(t, "device", remoteapi.ReasonUnreachable, "provider f5")
	c.applyClaim(t, "shop", "cloud", cloudClaim)
	c.applyIngress(t, "shop", "cloud", "shop.cloud", "cloud.test")
	address := c.awaitServed(t, "cloud.test")
	await(t, c.cluster, "shop", "cloud", func(ingress *networkingv1.Ingress) bool {
		return len(ingress.Status.LoadBalancer.Ingress) == 1 && ingress.Status.LoadBalancer.Ingress[0].IP == address
	})
	c.applyIngress(t, "shop", "cloud", "shop.cloud", "moved.test")
	c.awaitServed(t, "moved.test")

	resources := c.project.Resources()
	c.project.Delete(resources[slices.IndexFunc(resources, func(path string) bool { return strings.Contains(path, "forwardingRules") })])
	eventually(t, func() error {
		if now := c.project.Resources(); len(now) != len(resources) {
			return fmt.Errorf("the deleted forwarding rule is not back: %v", now)
		}
		return nil
	})
}

// testAdoptionAfterRestore deletes the claims, LoadBalancers and Ingresses, and then recreates only what a team would keep in Git.
func (c *remoteCluster) testAdoptionAfterRestore(t *testing.T, restart func()) {
	address, tenants := c.awaitServed(t, "moved.test"), c.device.Tenants()
	c.leader.stop()
	for _, name := range []string{"device", "cloud"} {
		for _, object := range []client.Object{
			await[berthv1.LoadBalancerClaim](t, c.cluster, "shop", name, nil),
			await[berthv1.LoadBalancer](t, c.cluster, "", "loadbalancerclaim.shop."+name, nil),
			await[networkingv1.Ingress](t, c.cluster, "shop", name, nil),
		} {
			c.patch(t, object, `{"metadata": {"finalizers": null}}`)
			must(t, c.Delete(t.Context(), object))
		}
	}
	own := await[corev1.Namespace](t, c.cluster, "", berthSystem, nil)
	c.patch(t, own, `{"metadata": {"annotations": {"berth.dev/pause-allocation": "true"}}}`)
	writes := c.project.Writes()
	restart()
	c.applyClaim(t, "shop", "device", "{className: f5}")
	c.applyClaim(t, "shop", "cloud", cloudClaim)
	c.awaitMessage(t, "cloud", plan.ReasonPaused, "nothing is sent")
	if more := c.project.Writes() - writes; more != 0 {
		t.Errorf("%d writes while paused", more)
	}
	c.applyIngress(t, "shop", "cloud", "shop.cloud", "moved.test")
	c.patch(t, own, `{"metadata": {"annotations": null}}`)
	c.awaitReason(t, "shop", "device", status.ReasonServing)
	if got := c.awaitServed(t, "moved.test"); got != address || !slices.Equal(c.device.Tenants(), tenants) {
		t.Errorf("got address %s and tenants %v, want %s and %v", got, c.device.Tenants(), address, tenants)
	}
}

func (c *remoteCluster) testDeletionWaits(t *testing.T) {
	c.project.SetReachable(false)
	must(t, c.Delete(t.Context(), await[berthv1.LoadBalancerClaim](t, c.cluster, "shop", "cloud", nil)))
	must(t, c.Delete(t.Context(), await[berthv1.LoadBalancerClass](t, c.cluster, "", "gcp", nil)))
	const remedy = "kubectl annotate loadbalancer loadbalancerclaim.shop.cloud " + berthv1.AnnotationAbandon
	c.awaitMessage(t, "cloud", remoteapi.ReasonUnreachable, remedy)
	c.project.SetReachable(true)
	awaitGone[berthv1.LoadBalancerClaim](t, c.cluster, "shop", "cloud")
	if left := c.project.Resources(); len(left) > 0 {
		t.Errorf("the claim is gone, and has left %v", left)
	}
	awaitGone[berthv1.LoadBalancer](t, c.cluster, "", "loadbalancerclaim.shop.cloud")
}

func (c *remoteCluster) testAbandon(t *testing.T) {
	c.applyClaim(t, "shop", "moving", "{className: f5}")
	c.awaitReason(t, "shop", "moving", status.ReasonServing)
	c.applyClaim(t, "shop", "moving", "{className: builtin}")
	await(t, c.cluster, "", "loadbalancerclaim.shop.moving", func(balancer *berthv1.LoadBalancer) bool {
		return len(balancer.Status.Footprints) == 0
	})
	c.device.SetReachable(false)
	must(t, c.Delete(t.Context(), await[berthv1.LoadBalancerClaim](t, c.cluster, "shop", "device", nil)))
	c.awaitMessage(t, "device", remoteapi.ReasonUnreachable, berthv1.AnnotationAbandon)
	balancer := await[berthv1.LoadBalancer](t, c.cluster, "", "loadbalancerclaim.shop.device", nil)
	c.patch(t, balancer, `{"metadata": {"annotations": {"berth.dev/abandon-remote": "true"}}}`)
	awaitGone[berthv1.LoadBalancerClaim](t, c.cluster, "shop", "device")
	if left := c.device.Tenants(); len(left) != 1 {
		t.Errorf("got tenants %v, want the abandoned one alone", left)
	}
}
