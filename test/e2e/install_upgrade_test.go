//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/version"
	"github.com/berth-lb/berth/test/echo/reply"
	"github.com/berth-lb/berth/test/onlab"
	"github.com/berth-lb/berth/test/traffic"
)

// upgrade is a cluster that the last release installed and filled.
type upgrade struct {
	*appUnderLoad
	// shop has a claim of the builtin provider, which a Gateway and other namespaces share.
	shop webApp
	// engines has the claims nginx and traefik.
	engines *team
	loads   []*load
}

// The test starts and ends with no Berth. The name of its file puts it after a test that ends so too, which saves an install.
func TestUpgradeFromTheLastRelease(t *testing.T) {
	c := withoutBerth(t)
	release := c.installLastRelease()
	u := &upgrade{appUnderLoad: c.newAppUnderLoad("upgrade", 65)}
	u.releaseAnAddress()
	u.addShop()
	u.addEngines()
	affected := u.addAffectedObjects()
	before := u.stableState()

	findings := u.awaitFindings(affected)
	began := time.Now()
	u.expectUnnoticed(func() {
		u.followDoc("Add the new fields")
		u.applyGrants(affected, findings)
		u.followDoc("Upgrade a kubectl install")
		u.awaitVersion(version.Release)
	})
	u.expectNothingForbidden(began)
	u.expectNoClientNoticed("the upgrade")
	u.expectStableState(before, "the upgrade")
	u.expectChangesToApply()

	before = u.stableState()
	u.expectUnnoticed(func() {
		u.followDocOf(repoRoot, release, "Roll back")
		u.awaitVersion(strings.TrimSpace(u.run("make", "--silent", "--no-print-directory", "-C", release, "version")))
	})
	u.expectNoClientNoticed("the rollback")
	u.expectStableState(before, "the rollback")
}

// installLastRelease follows the release's own manual, and returns the folder with its source.
// The cluster has Gateway API's kinds until the test ends, since other tests add them to a running Berth.
func (c *cluster) installLastRelease() string {
	c.t.Helper()
	// make e2e has built the release and loaded its image, so this only names the folder.
	release := strings.TrimSpace(c.run("test/release", "source"))
	c.installGatewayAPI()
	module := strings.TrimSpace(c.run("go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api"))
	c.t.Cleanup(func() { c.kubectl("delete", "--ignore-not-found", "-f", filepath.Join(module, "config/crd/standard")) })
	c.t.Cleanup(func() { c.followDoc("If the operator was removed first") })
	c.t.Cleanup(func() { c.followDoc("Release the load balancers") })
	c.followDocOf(release, release, "Install with kubectl")
	c.finishInstall()
	return release
}

// releaseAnAddress frees the pool's first address, which a Berth that had lost its ledger would hand out next.
func (u *upgrade) releaseAnAddress() {
	u.t.Helper()
	service := u.team.addService("gone", corev1.ServiceExternalTrafficPolicyCluster)
	address := u.team.awaitAnyAddress(service)
	must(u.t, u.team.Delete(u.t.Context(), service))
	eventually(u.t, "the ledger to record the release", func() error {
		entry := u.ledger()[address]
		if entry.Released.IsZero() {
			return fmt.Errorf("it has %+v", entry)
		}
		return nil
	})
}

// addShop makes a claim with a certificate of its own, an access rule and a Gateway, and two Services of type LoadBalancer.
func (u *upgrade) addShop() {
	u.t.Helper()
	m := u.newTeam("upgrade-shop", "edit")
	m.deployEcho("app", 1)
	trusted := m.certify("tls", appHost)
	ingress := m.ingress("app", "web", rule(appHost, prefix("/", "app")), rule("", prefix("/", "app")))
	ingress.Spec.TLS = []networkingv1.IngressTLS{{Hosts: []string{appHost}, SecretName: "tls"}}
	m.create(ingress)
	guarded := m.ingress("guarded", "web", rule(appHost, prefix("/admin", "app")))
	guarded.Annotations = map[string]string{"berth.dev/source-ranges": "192.0.2.0/24"}
	m.create(guarded)
	class := u.newClass("upgrade", berthv1.LoadBalancerClassSpec{AllowSharing: true})
	u.shop = webApp{team: m, web: m.claimOf(class, "web", berthv1.Settings{
		Replicas: new(int32(1)), IngressNamespaces: &metav1.LabelSelector{}, Tolerations: edgeTolerations(),
	})}
	services := []*corev1.Service{
		m.addService("cluster", corev1.ServiceExternalTrafficPolicyCluster),
		m.addService("local", corev1.ServiceExternalTrafficPolicyLocal),
	}
	address := m.awaitReady(u.shop.web)
	u.shop.address = address
	u.newGateway(m, class, &gatewayv1.GatewayInfrastructure{
		ParametersRef: &gatewayv1.LocalParametersReference{Group: berthv1.Group, Kind: berthv1.KindLoadBalancerClaim, Name: "web"},
	})
	must(u.t, u.Create(u.t.Context(), m.markedRoute("route", "route.example.test")))
	eventually(u.t, "the claim's Gateway to serve", servedByRoute(address, "route.example.test", "route"))

	u.keepAsking(m, getTLS(address, "https://"+appHost+"/", trusted))
	u.keepAsking(m, getTLS(address, "https://"+address.String()+"/", trusting([]byte(u.shop.web.Status.CACertificate))))
	u.keepAsking(m, get(address, "http://route.example.test/"))
	u.keepBeingRefused(get(address, "http://"+appHost+"/admin"))
	for _, service := range services {
		u.keepAsking(m, get(m.awaitAnyAddress(service), "http://any.test/"))
	}
}

// addEngines makes a claim of nginx, a claim of Traefik, and a Gateway with a load balancer of its own.
func (u *upgrade) addEngines() {
	u.t.Helper()
	m := u.newTeam("upgrade-engines", "edit")
	u.engines = m
	m.deployEcho("app", 1)
	trusted := m.certify("tls", appHost)
	var claims []*berthv1.LoadBalancerClaim
	// The last release's proxy dies of SIGQUIT, the official nginx image's stop signal, and no new version can change a running pod.
	// So this claim's image stops with SIGTERM. TestMovingBetweenProvidersFailsNoRequest stops a proxy with SIGQUIT.
	nginx := berthv1.LoadBalancerClassSpec{Provider: berthv1.ProviderNginx}
	nginx.Nginx = &berthv1.Nginx{Image: "lab.test/nginx-sigterm:1.31"}
	classes := map[string]string{"nginx": u.newClass("upgrade-nginx", nginx), "traefik": "traefik"}
	for name, tolerations := range map[string][]corev1.Toleration{"nginx": edgeTolerations(), "traefik": nil} {
		ingress := m.ingress(name, name, rule(appHost, prefix("/", "app")))
		ingress.Spec.TLS = []networkingv1.IngressTLS{{Hosts: []string{appHost}, SecretName: "tls"}}
		m.create(ingress)
		claims = append(claims, m.claimOf(classes[name], name, berthv1.Settings{Replicas: new(int32(1)), Tolerations: tolerations}))
	}
	address := u.newGateway(m, berthv1.DefaultClassName, nil)
	must(u.t, u.Create(u.t.Context(), m.markedRoute("route", appHost)))
	u.keepAsking(m, get(address, "http://"+appHost+"/"))
	for _, claim := range claims {
		u.keepAsking(m, getTLS(m.awaitReady(claim), "https://"+appHost+"/", trusted))
	}
}

func edgeTolerations() []corev1.Toleration {
	return []corev1.Toleration{{Key: "example.test/edge", Operator: corev1.TolerationOpExists}}
}

func (m *team) addService(name string, policy corev1.ServiceExternalTrafficPolicy) *corev1.Service {
	m.t.Helper()
	service := &corev1.Service{ObjectMeta: m.named(name), Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, LoadBalancerClass: new(berthv1.ServiceClass), ExternalTrafficPolicy: policy,
		Selector: map[string]string{"app": "app"}, Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt(reply.FirstPort)}},
	}}
	m.create(service)
	return service
}

// awaitAnyAddress waits for a Service to be ready, and returns the address that it was given.
func (m *team) awaitAnyAddress(service *corev1.Service) netip.Addr {
	m.t.Helper()
	eventually(m.t, "Service "+service.Name+" to have an address", func() error {
		m.refresh(service)
		if len(service.Status.LoadBalancer.Ingress) == 0 {
			return fmt.Errorf("its status is %+v", service.Status)
		}
		return nil
	})
	return m.awaitService(service, service.Status.LoadBalancer.Ingress[0].IP)[0]
}

// keepAsking waits for the team's backend to answer a request, and then repeats the request until the test ends.
func (u *upgrade) keepAsking(m *team, r request) {
	u.t.Helper()
	eventually(u.t, r.url+" to be served", func() error {
		got, err := r.echo()
		if err == nil && got.Namespace != m.namespace {
			return fmt.Errorf("namespace %s answers, want %s", got.Namespace, m.namespace)
		}
		return err
	})
	// The last release's speakers leave the conntrack entries of replaced proxies, and they run during the rollback.
	l := m.startLoad(r, true)
	u.t.Cleanup(func() { l.run.Stop() })
	u.loads = append(u.loads, l)
}

// keepBeingRefused repeats a request, and fails the test if it ever gets an answer other than 403.
func (u *upgrade) keepBeingRefused(r request) {
	run := traffic.Start(u.t.Context(), traffic.Options{
		To: r.to, URL: r.url, Every: 100 * time.Millisecond,
		Observe: func(seen traffic.Exchange) {
			if seen.Status != http.StatusForbidden {
				u.t.Errorf("%s got status %d (error: %v), want 403", r.url, seen.Status, seen.Err)
			}
		},
	})
	u.t.Cleanup(func() { run.Stop() })
}

// awaitVersion waits until every pod of Berth's is ready, and has Berth's image of this version only.
func (u *upgrade) awaitVersion(tag string) {
	u.t.Helper()
	const repository = "localhost/berth:"
	eventually(u.t, "every pod to run "+repository+tag, func() error {
		var pods corev1.PodList
		must(u.t, u.List(u.t.Context(), &pods, client.InNamespace(systemNamespace)))
		for _, pod := range pods.Items {
			// A proxy of nginx or Traefik has Berth's image in its init container.
			var images []string
			for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
				if strings.HasPrefix(container.Image, repository) {
					images = append(images, container.Image)
				}
			}
			if !slices.Equal(slices.Compact(images), []string{repository + tag}) {
				return fmt.Errorf("%s has the images %v", pod.Name, images)
			}
			err := onlab.CheckRunning(pod, time.Time{})
			if err != nil {
				return err
			}
		}
		return nil
	})
	u.awaitHealthy()
}

// expectNoClientNoticed ends the test if any request has failed, so that the rollback is not blamed for the upgrade.
func (u *upgrade) expectNoClientNoticed(change string) {
	u.t.Helper()
	u.team.awaitMoreRequests(u.loads)
	for _, l := range u.loads {
		err := l.check()
		if err != nil {
			u.t.Errorf("requests failed by the end of %s: %v", change, err)
		}
	}
	if u.t.Failed() {
		u.t.FailNow()
	}
}

// expectChangesToApply shows that the new operator feeds the new proxies, and makes it write the ledger.
func (u *upgrade) expectChangesToApply() {
	u.t.Helper()
	u.shop.awaitReady(u.shop.web)
	u.shop.create(u.shop.ingress("later", "web", rule("later.test", prefix("/", "missing"))))
	eventually(u.t, "a new route to be in force", func() error {
		got, err := get(u.shop.address, "http://later.test/").send()
		if err == nil && got.status != http.StatusServiceUnavailable {
			return fmt.Errorf("it gets status %d, want 503 for its missing Service", got.status)
		}
		return err
	})

	before := u.ledger()
	address := u.shop.awaitAnyAddress(u.shop.addService("later", corev1.ServiceExternalTrafficPolicyCluster))
	after := u.ledger()
	for known, entry := range before {
		if known == address || after[known] != entry {
			u.t.Errorf("a new Service got %s, and the ledger's entry for %s went from %+v to %+v", address, known, entry, after[known])
		}
	}
	awaitReply(u.t, address, askTCP)
}

// ledgerEntry has the fields that the last release stores for an address.
type ledgerEntry struct {
	Owner    string    `json:"owner"`
	Released time.Time `json:"released"`
}

func (c *cluster) ledger() map[netip.Addr]ledgerEntry {
	c.t.Helper()
	stored := &corev1.ConfigMap{}
	c.exists(stored, systemNamespace, "berth-addresses")
	var ledger map[netip.Addr]ledgerEntry
	must(c.t, json.Unmarshal([]byte(stored.Data["ledger.v1.json"]), &ledger))
	return ledger
}

// stableState lists what an upgrade or a rollback must not change: the addresses of every object, the ledger, and the
// CA.
func (u *upgrade) stableState() map[string]string {
	u.t.Helper()
	ctx := u.t.Context()
	facts := map[string]string{}
	note := func(what string, object metav1.Object, value string) {
		facts[fmt.Sprintf("the %s %s/%s", what, object.GetNamespace(), object.GetName())] = value
	}
	var claims berthv1.LoadBalancerClaimList
	must(u.t, u.List(ctx, &claims))
	for _, claim := range claims.Items {
		note("addresses of claim", &claim, fmt.Sprint(claim.Status.Addresses))
		note("CA of claim", &claim, claim.Status.CACertificate)
	}
	var services corev1.ServiceList
	must(u.t, u.List(ctx, &services))
	for _, service := range services.Items {
		for i, entry := range service.Status.LoadBalancer.Ingress {
			note(fmt.Sprintf("address %d of Service", i), &service, entry.IP)
		}
	}
	var gateways gatewayv1.GatewayList
	must(u.t, u.List(ctx, &gateways))
	for _, gateway := range gateways.Items {
		for i, address := range gateway.Status.Addresses {
			note(fmt.Sprintf("address %d of Gateway", i), &gateway, address.Value)
		}
	}
	for address, entry := range u.ledger() {
		facts["the ledger's entry for "+address.String()] = fmt.Sprintf("%+v", entry)
	}
	return facts
}

func (u *upgrade) expectStableState(before map[string]string, change string) {
	u.t.Helper()
	after := u.stableState()
	for what, value := range before {
		if after[what] != value {
			u.t.Errorf("%s changed %s from %q to %q", change, what, value, after[what])
		}
	}
}
