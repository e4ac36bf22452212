package operator_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/operator"
)

const gatewayAPI = "apiVersion: gateway.networking.k8s.io/v1\n"

func (c *cluster) installGatewayAPI(t *testing.T) {
	t.Helper()
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api").Output()
	must(t, err)
	files, err := filepath.Glob(filepath.Join(strings.TrimSpace(string(module)), "config/crd/standard/*s.yaml"))
	must(t, err)
	for _, file := range slices.DeleteFunc(files, func(name string) bool { return strings.Contains(name, "_vap_") }) {
		crd, err := os.ReadFile(file)
		must(t, err)
		c.apply(t, "%s", crd)
	}
	eventually(t, func() error {
		return c.tryApply(gatewayAPI + "kind: GatewayClass\nmetadata: {name: berth}\nspec: {controllerName: berth.dev/gateway}")
	})
}

// applyGatewayAPI applies an object of Gateway API. It retries until the API server serves the object's kind.
func (c *cluster) applyGatewayAPI(t *testing.T, format string, values ...any) {
	t.Helper()
	eventually(t, func() error { return c.tryApply(gatewayAPI + fmt.Sprintf(format, values...)) })
}

func (c *cluster) applyGateway(t *testing.T, namespace, spec string) {
	t.Helper()
	c.applyGatewayAPI(t, "kind: Gateway\nmetadata: {namespace: %s, name: web}\nspec: {%s}", namespace, spec)
}

func (c *cluster) awaitGateway(t *testing.T, namespace, kind, reason string) *gatewayv1.Gateway {
	t.Helper()
	return await(t, c, namespace, "web", func(g *gatewayv1.Gateway) bool {
		condition := meta.FindStatusCondition(g.Status.Conditions, kind)
		return condition != nil && condition.ObservedGeneration == g.Generation && condition.Reason == reason
	})
}

func hasOnlyAddress(g *gatewayv1.Gateway, address string) bool {
	return len(g.Status.Addresses) == 1 && g.Status.Addresses[0].Value == address
}

func hasPorts(want ...int32) func(*corev1.Service) bool {
	return func(service *corev1.Service) bool {
		return slices.EqualFunc(service.Spec.Ports, want, func(port corev1.ServicePort, number int32) bool { return port.Port == number })
	}
}

const onPort80 = "gatewayClassName: berth, listeners: [{name: http, protocol: HTTP, port: 80}]"

func TestGateways(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	var writes atomic.Int64
	hook := func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if isWrite(request) && strings.Contains(request.URL.Path, gatewayv1.GroupName) {
			writes.Add(1)
		}
		return next.RoundTrip(request)
	}
	c.startOperator(t, operator.Options{Name: "a"}, hook)
	c.addTeam(t, "before", "192.0.2.200")
	c.applyClaim(t, "before", "web", "{}")
	c.awaitReason(t, "before", "web", provisioned)
	c.installGatewayAPI(t)

	t.Run("subtests", func(t *testing.T) {
		for name, subtest := range map[string]func(*testing.T, *cluster){
			"its own load balancer":        testGatewayWithOwnLoadBalancer,
			"a claim's load balancer":      testGatewayOnClaim,
			"limits, pools and classes":    testGatewayLimits,
			"another controller's entries": testOtherControllersParents,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				subtest(t, c)
			})
		}
	})

	// Each edit of a claim causes reconciles, and none of them may write an object of Gateway API.
	edit := func(replicas int) {
		c.applyClaim(t, "before", "web", fmt.Sprintf("{replicas: %d}", replicas))
		c.awaitReason(t, "before", "web", provisioned)
	}
	eventually(t, func() error {
		before := writes.Load()
		edit(3)
		edit(4)
		if more := writes.Load() - before; more > 0 {
			return fmt.Errorf("%d writes while no Gateway changed", more)
		}
		return nil
	})

	crd := &unstructured.Unstructured{}
	crd.SetAPIVersion("apiextensions.k8s.io/v1")
	crd.SetKind("CustomResourceDefinition")
	crd.SetName("gateways." + gatewayv1.GroupName)
	must(t, c.Delete(t.Context(), crd))
	awaitGone[berthv1.LoadBalancer](t, c, "", "gateway.mixed.web")
	eventually(t, func() error {
		if err := c.Get(t.Context(), client.ObjectKeyFromObject(crd), crd); err == nil {
			return fmt.Errorf("CRD %s is still there", crd.GetName())
		}
		return nil
	})
	c.installGatewayAPI(t)
	c.applyGateway(t, "mixed", onPort80)
	c.awaitGateway(t, "mixed", berthv1.ConditionServiceReady, provisioned)
	await(t, c, "mixed", "store", func(route *gatewayv1.HTTPRoute) bool { return len(route.Status.Parents) == 2 })
	await[corev1.Service](t, c, "mixed", "web-berth", nil)

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	session := installSession(c.Client)
	c.applyIngress(t, berthSystem, "guest", "other", "guest.test") // No controller here would finish deleting the namespace.
	must(t, session.Uninstall(ctx, true))
	if g := c.awaitGateway(t, "mixed", "Programmed", "Pending"); len(g.Status.Addresses) > 0 || len(g.Status.Conditions) != 2 {
		t.Errorf("left on the Gateway: %+v", g.Status)
	}
	await(t, c, "mixed", "store", func(route *gatewayv1.HTTPRoute) bool {
		return len(route.Status.Parents) == 1 && route.Status.Parents[0].ControllerName == "example.com/other"
	})
	awaitGone[corev1.Service](t, c, "mixed", "web-berth")
}

func testGatewayWithOwnLoadBalancer(t *testing.T, c *cluster) {
	c.addTeam(t, "shop", "192.0.2.1-192.0.2.9")
	c.applyClaim(t, "shop", "web", "{}")
	c.awaitReason(t, "shop", "web", provisioned)
	c.applyGateway(t, "shop", onPort80+", infrastructure: {labels: {a: b, berth.dev/load-balancer: x}, annotations: {c: d}}")
	g := c.awaitGateway(t, "shop", berthv1.ConditionServiceReady, provisioned)
	if !hasOnlyAddress(g, "192.0.2.2") || meta.IsStatusConditionTrue(g.Status.Conditions, "Programmed") || len(g.Finalizers) > 0 {
		t.Fatalf("with no proxy yet: %+v", g)
	}
	const balancer = "gateway.shop.web"
	child := plan.ChildName(balancer)
	await(t, c, "", balancer, func(lb *berthv1.LoadBalancer) bool {
		return lb.Spec.ClaimRef.Kind == berthv1.KindGateway && lb.Status.Owner == "shop/web" && lb.Status.Phase == berthv1.PhaseBound
	})
	await(t, c, berthSystem, child, hasPorts(80))
	await(t, c, berthSystem, child, func(d *appsv1.Deployment) bool { return d.Spec.Template.Labels["a"] == "" })
	await(t, c, "shop", "web-berth", func(alias *corev1.Service) bool {
		return alias.Labels["a"] == "b" && alias.Annotations["c"] == "d" && alias.Labels[berthv1.LabelLoadBalancer] == "" &&
			alias.Spec.ExternalName == child+".berth-system.svc.cluster.local"
	})

	c.applyGateway(t, "shop", `gatewayClassName: berth,
  listeners: [{name: dns, protocol: UDP, port: 53}, {name: admin, protocol: TCP, port: 9254}]`)
	await(t, c, berthSystem, child, hasPorts(53))
	await(t, c, "shop", "web-berth", func(alias *corev1.Service) bool { return alias.Labels["a"] == "" && alias.Annotations["c"] == "" })

	copied := await[corev1.Service](t, c, "shop", "web-berth", nil)
	copied.Name, copied.ResourceVersion = "mine-berth", ""
	must(t, c.Create(t.Context(), copied))

	// The Gateway keeps its address after a typo in the name of its claim or its class.
	for _, spec := range []string{
		onPort80 + ", infrastructure: {parametersRef: {group: berth.dev, kind: LoadBalancerClaim, name: wbe}}",
		strings.Replace(onPort80, "berth", "breth", 1),
	} {
		c.applyGateway(t, "shop", spec)
		await(t, c, "shop", "web", func(g *gatewayv1.Gateway) bool {
			stalled := meta.FindStatusCondition(g.Status.Conditions, berthv1.AnnotationPrefix+berthv1.ConditionStalled)
			return stalled != nil && stalled.ObservedGeneration == g.Generation && hasOnlyAddress(g, "192.0.2.2")
		})
	}

	must(t, c.Delete(t.Context(), g))
	awaitGone[berthv1.LoadBalancer](t, c, "", balancer)
	awaitGone[appsv1.Deployment](t, c, berthSystem, child)
	awaitGone[corev1.Service](t, c, "shop", "web-berth")
	must(t, c.Get(t.Context(), client.ObjectKeyFromObject(copied), copied))
	await(t, c, "", "shop", func(pool *berthv1.AddressPool) bool { return pool.Status.Used == 1 })
}

func testGatewayOnClaim(t *testing.T, c *cluster) {
	c.addTeam(t, "blog", "192.0.2.10-192.0.2.19")
	c.applyClaim(t, "blog", "edge", "{}")
	child := plan.ChildName(c.awaitReason(t, "blog", "edge", provisioned).Status.LoadBalancerName)
	c.apply(t, "apiVersion: v1\nkind: Service\nmetadata: {namespace: blog, name: web-berth}\nspec: {ports: [{port: 1}]}")
	c.applyGateway(t, "blog", onPort80)
	await[berthv1.LoadBalancer](t, c, "", "gateway.blog.web", nil)

	c.applyGateway(t, "blog", `gatewayClassName: berth,
  infrastructure: {parametersRef: {group: berth.dev, kind: LoadBalancerClaim, name: edge}},
  listeners: [{name: http, protocol: HTTP, port: 80}, {name: db, protocol: TCP, port: 5432}, {name: clash, protocol: TCP, port: 443}]`)
	g := await(t, c, "blog", "web", func(g *gatewayv1.Gateway) bool {
		return hasOnlyAddress(g, "192.0.2.10") && len(g.Status.Listeners) == 3
	})
	accepted := meta.FindStatusCondition(g.Status.Listeners[2].Conditions, "Accepted")
	if accepted.Reason != "PortUnavailable" || !strings.Contains(accepted.Message, "claim blog/edge") {
		t.Errorf("the listener on the claim's HTTPS port: %+v", accepted)
	}
	awaitGone[berthv1.LoadBalancer](t, c, "", "gateway.blog.web")
	await(t, c, berthSystem, child, hasPorts(80, 443, 5432))

	must(t, c.Delete(t.Context(), g))
	await(t, c, berthSystem, child, hasPorts(80, 443))
	await(t, c, "blog", "web-berth", hasPorts(1))
}

func testGatewayLimits(t *testing.T, c *cluster) {
	c.addTeam(t, "small", "192.0.2.20-192.0.2.21")
	c.apply(t, "kind: LoadBalancerClass\nmetadata: {name: small}\nspec: {limits: {claimsPerNamespace: 1}, defaults: {replicas: 1}}")
	c.applyGatewayAPI(t, `kind: GatewayClass
metadata: {name: small}
spec: {controllerName: berth.dev/gateway, parametersRef: {group: berth.dev, kind: LoadBalancerClass, name: small}}`)
	c.applyClaim(t, "small", "web", "{className: small}")
	claim := c.awaitReason(t, "small", "web", provisioned)
	spec := strings.Replace(onPort80, "berth", "small", 1)
	c.applyGateway(t, "small", spec)
	c.awaitGateway(t, "small", "Programmed", "NoResources")
	c.awaitEvent(t, "small", "web", plan.ReasonLimitExceeded, "limit of 1")
	must(t, c.Delete(t.Context(), claim))
	await(t, c, berthSystem, plan.ChildName("gateway.small.web"), func(d *appsv1.Deployment) bool { return *d.Spec.Replicas == 1 })

	// This address is in another team's pool.
	c.applyGateway(t, "small", spec+", addresses: [{value: 192.0.2.200}]")
	c.awaitGateway(t, "small", "Programmed", "AddressNotUsable")

	c.applyGatewayAPI(t, "kind: GatewayClass\nmetadata: {name: other}\nspec: {controllerName: example.com/other}")
	c.applyGateway(t, "small", strings.Replace(onPort80, "berth", "other", 1))
	awaitGone[berthv1.LoadBalancer](t, c, "", "gateway.small.web")
	await(t, c, "small", "web", func(g *gatewayv1.Gateway) bool {
		return meta.FindStatusCondition(g.Status.Conditions, berthv1.ConditionServiceReady) == nil
	})
}

func testOtherControllersParents(t *testing.T, c *cluster) {
	c.addTeam(t, "mixed", "192.0.2.30-192.0.2.39")
	c.applyGatewayAPI(t, "kind: HTTPRoute\nmetadata: {namespace: mixed, name: store}\nspec: {parentRefs: [{name: theirs}, {name: web}]}")
	route := await[gatewayv1.HTTPRoute](t, c, "mixed", "store", nil)
	route.Status.Parents = []gatewayv1.RouteParentStatus{{
		ParentRef: route.Spec.ParentRefs[0], ControllerName: "example.com/other",
		Conditions: []metav1.Condition{{Type: "Accepted", Status: metav1.ConditionTrue, Reason: "Theirs", LastTransitionTime: metav1.Unix(1, 0)}},
	}}
	must(t, c.Status().Update(t.Context(), route))
	c.applyGateway(t, "mixed", onPort80)
	await(t, c, "mixed", "store", func(route *gatewayv1.HTTPRoute) bool {
		parents := route.Status.Parents
		return len(parents) == 2 && parents[0].Conditions[0].Reason == "Theirs" && meta.IsStatusConditionTrue(parents[1].Conditions, "Accepted")
	})
}
