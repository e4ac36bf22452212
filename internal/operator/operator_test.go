package operator_test

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/operator"
)

// provisioned is the reason of the Ready condition of a claim that is fully set up. With no kubelet, its proxies never start.
const provisioned = status.ReasonProxyStarting

// TestOperator runs its subtests in parallel against one operator, so each also shows that the others' faults do it no harm.
func TestOperator(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	only := c.startOperator(t, operator.Options{Name: "only"}, nil)
	for name, subtest := range map[string]func(*testing.T, *cluster){
		"provision, edit, repair and recycle": func(t *testing.T, c *cluster) { testProvisionAndRecycle(t, c, only) },
		"bad input stalls and heals":          testStallAndRecover,
		"retain":                              testRetain,
		"an admin's load balancer":            testBindToExisting,
		"ingresses":                           testIngressBinding,
		"another controller's objects":        testOtherControllersObjects,
		"services":                            testServices,
		"streams and backend settings":        testStreams,
		"the Service CIDR":                    testPoolInServiceCIDR,
		"validation":                          testValidation,
		"near misses":                         testUnservedObjects,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			subtest(t, c)
		})
	}
}

func testProvisionAndRecycle(t *testing.T, c *cluster, only replica) {
	c.addTeam(t, "shop", "192.0.2.1-192.0.2.9")
	c.apply(t, `
kind: LoadBalancerClaim
metadata:
  namespace: shop
  name: web
  annotations: {ingress.alpha.k8s.io/ingress-cpu: 70m, ingress.alpha.k8s.io/ingress-mem: 60Mi}`)
	claim := c.awaitReason(t, "shop", "web", provisioned)
	hasAddress := slices.Equal(claim.Status.Addresses, []string{"192.0.2.1"})
	if got := claim.Status; !hasAddress || got.IngressClassName != "shop.web" || got.ClassName != "builtin" || claim.Generation != 1 {
		t.Fatalf("generation %d, status %+v", claim.Generation, got)
	}
	c.awaitEvent(t, "shop", "web", "Bound", "192.0.2.1")
	balancer, child := claim.Status.LoadBalancerName, plan.ChildName(claim.Status.LoadBalancerName)
	asAsked := func(d *appsv1.Deployment) bool {
		pod := d.Spec.Template.Spec
		resources := pod.Containers[0].Resources
		hasImage := pod.Containers[0].Image == "registry.test/berth:1" && pod.ImagePullSecrets[0].Name == "pull"
		hasResources := resources.Limits.Cpu().String() == "70m" && resources.Requests.Memory().String() == "60Mi"
		hasLabel := d.Spec.Template.Labels[berthv1.LabelClaimName] == "web"
		return *d.Spec.Replicas == 2 && len(pod.NodeSelector) == 0 && hasImage && hasResources && hasLabel
	}
	announced := func(address string) func(*corev1.Service) bool {
		return func(s *corev1.Service) bool {
			return len(s.Status.LoadBalancer.Ingress) == 1 && s.Status.LoadBalancer.Ingress[0].IP == address &&
				s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal && s.Spec.Ports[0].NodePort == 0 && s.Spec.Selector == nil
		}
	}
	deployment, service := await(t, c, berthSystem, child, asAsked), await(t, c, berthSystem, child, announced("192.0.2.1"))

	c.patch(t, deployment, `{"spec":{"replicas":0,"template":{"spec":{"nodeSelector":{"added":"by-hand"}}}}}`)
	c.patch(t, service, `{"spec":{"externalTrafficPolicy":"Cluster","selector":{"a":"b"}}}`)
	await(t, c, berthSystem, child, asAsked)
	await(t, c, berthSystem, child, announced("192.0.2.1"))
	for _, each := range []client.Object{
		deployment, service, await[policyv1.PodDisruptionBudget](t, c, berthSystem, child, nil),
		await[discoveryv1.EndpointSlice](t, c, berthSystem, child+"-ipv4", nil), await[networkingv1.IngressClass](t, c, "", "shop.web", nil),
	} {
		must(t, c.Delete(t.Context(), each))
		eventually(t, func() error { return c.Get(t.Context(), client.ObjectKeyFromObject(each), each) })
	}

	c.patch(t, claim, `{"spec":{"replicas":3,"addresses":["192.0.2.7"],"listeners":[{"name":"alt","protocol":"HTTP","port":8080}]}}`)
	await(t, c, berthSystem, child, func(d *appsv1.Deployment) bool { return *d.Spec.Replicas == 3 })
	// Another system may serve an address that is asked for by name, so kube-proxy gets it only once a speaker has taken it.
	await(t, c, berthSystem, child, func(s *corev1.Service) bool {
		return len(s.Status.LoadBalancer.Ingress) == 0 && s.Spec.Ports[0].Port == 8080
	})
	speaker := c.connectSpeaker(t, only.feedAddress)
	speaker.reportAddress("192.0.2.7", speakerapi.AddressState{Holding: true})
	await(t, c, berthSystem, child, announced("192.0.2.7"))
	speaker.ReportSpeaker(speakerapi.Report{})

	must(t, c.Delete(t.Context(), await[berthv1.LoadBalancer](t, c, "", balancer, nil)))
	c.patch(t, claim, `{"spec":{"replicas":1}}`)
	await(t, c, berthSystem, child, func(d *appsv1.Deployment) bool { return *d.Spec.Replicas == 1 })
	await(t, c, "", balancer, func(lb *berthv1.LoadBalancer) bool {
		return lb.DeletionTimestamp != nil && lb.Status.Phase == berthv1.PhaseBound
	})

	must(t, c.Delete(t.Context(), claim))
	awaitGone[berthv1.LoadBalancerClaim](t, c, "shop", "web")
	awaitGone[berthv1.LoadBalancer](t, c, "", balancer)
	awaitGone[appsv1.Deployment](t, c, berthSystem, child)
	awaitGone[corev1.Service](t, c, berthSystem, child)
	awaitGone[policyv1.PodDisruptionBudget](t, c, berthSystem, child)
	awaitGone[discoveryv1.EndpointSlice](t, c, berthSystem, child+"-ipv4")
	awaitGone[networkingv1.IngressClass](t, c, "", "shop.web")
	await(t, c, "", "shop", func(pool *berthv1.AddressPool) bool { return pool.Status.Used == 0 && pool.Status.Free == 9 })
}

func testStallAndRecover(t *testing.T, c *cluster) {
	c.addTeam(t, "typo", `192.0.2.20, "2001:db8::20"`)
	c.applyClaim(t, "typo", "web", "{className: gold}")
	claim := c.awaitReason(t, "typo", "web", plan.ReasonClassNotFound)
	if !meta.IsStatusConditionTrue(claim.Status.Conditions, berthv1.ConditionStalled) {
		t.Errorf("not stalled: %+v", claim.Status)
	}
	c.awaitEvent(t, "typo", "web", plan.ReasonClassNotFound, `"gold"`)
	c.apply(t, "kind: LoadBalancerClass\nmetadata: {name: gold}\nspec: {allowedTolerations: [{operator: Exists}]}")
	claim = c.awaitReason(t, "typo", "web", provisioned)
	if meta.FindStatusCondition(claim.Status.Conditions, berthv1.ConditionStalled) != nil {
		t.Errorf("still stalled: %+v", claim.Status)
	}

	for _, bad := range []struct{ spec, reason, named string }{
		{"tolerations: [{operator: Equal, value: x}]", status.ReasonChildRefused, "tolerations"},
		{"ipFamilies: [IPv6]", plan.ReasonUnsupported, "no IPv6 Service range"},
	} {
		c.applyClaim(t, "typo", "web", "{className: gold, "+bad.spec+"}")
		claim = c.awaitReason(t, "typo", "web", bad.reason)
		if message := claim.Status.Conditions[0].Message; !strings.Contains(message, bad.named) || claim.Status.Addresses[0] != "192.0.2.20" {
			t.Errorf("%s gave %+v", bad.spec, claim.Status)
		}
		c.applyClaim(t, "typo", "web", "{className: gold, ipFamilies: [IPv4]}")
		c.awaitReason(t, "typo", "web", provisioned)
	}

	c.applyClaim(t, "typo", "second", "{}")
	c.awaitReason(t, "typo", "second", plan.ReasonPoolExhausted)
	must(t, c.Delete(t.Context(), claim))
	if got := c.awaitReason(t, "typo", "second", provisioned).Status.Addresses; !slices.Equal(got, []string{"192.0.2.20"}) {
		t.Errorf("got %v", got)
	}
}

func testRetain(t *testing.T, c *cluster) {
	c.addTeam(t, "keep", "192.0.2.30-192.0.2.39")
	c.apply(t, "kind: LoadBalancerClass\nmetadata: {name: keep}\nspec: {reclaimPolicy: Retain}")
	c.applyClaim(t, "keep", "web", "{className: keep, addresses: [192.0.2.35]}")
	claim := c.awaitReason(t, "keep", "web", provisioned)
	must(t, c.Delete(t.Context(), claim))
	awaitGone[berthv1.LoadBalancerClaim](t, c, "keep", "web")
	awaitGone[appsv1.Deployment](t, c, berthSystem, plan.ChildName(claim.Status.LoadBalancerName))
	await(t, c, "", claim.Status.LoadBalancerName, func(lb *berthv1.LoadBalancer) bool {
		return lb.Status.Phase == berthv1.PhaseReserved && len(lb.Finalizers) == 0
	})
	c.applyClaim(t, "keep", "web", "{}")
	if got := c.awaitReason(t, "keep", "web", provisioned).Status.Addresses; !slices.Equal(got, []string{"192.0.2.35"}) {
		t.Errorf("got %v", got)
	}
}

func testBindToExisting(t *testing.T, c *cluster) {
	c.addTeam(t, "edge", "192.0.2.40")
	c.applyClaim(t, "edge", "web", "{loadBalancerName: edge}")
	c.awaitReason(t, "edge", "web", plan.ReasonBalancerNotFound)
	c.apply(t, "kind: LoadBalancer\nmetadata: {name: edge}\nspec: {addresses: [198.51.100.1], claimRef: {namespace: edge, name: web}}")
	claim := c.awaitReason(t, "edge", "web", provisioned)
	if !slices.Equal(claim.Status.Addresses, []string{"198.51.100.1"}) {
		t.Errorf("got %v", claim.Status.Addresses)
	}
	err := c.tryApply(`
kind: LoadBalancer
metadata: {name: edge}
spec: {addresses: [198.51.100.1], claimRef: {namespace: edge, name: other}}`)
	if err == nil || !strings.Contains(err.Error(), "cannot change while") {
		t.Errorf("giving away a bound load balancer gave %v", err)
	}
	must(t, c.Delete(t.Context(), claim))
	kept := await(t, c, "", "edge", func(lb *berthv1.LoadBalancer) bool { return lb.Status.Phase == berthv1.PhaseReserved })
	if kept.Generation != 1 {
		t.Errorf("the admin's spec was written: %+v", kept.Spec)
	}
}

func hasAddresses(addresses ...string) func(*networkingv1.Ingress) bool {
	hasIP := func(entry networkingv1.IngressLoadBalancerIngress, address string) bool { return entry.IP == address }
	return func(ingress *networkingv1.Ingress) bool {
		return slices.EqualFunc(ingress.Status.LoadBalancer.Ingress, addresses, hasIP)
	}
}

func testIngressBinding(t *testing.T, c *cluster) {
	c.addTeam(t, "docs", "192.0.2.50")
	c.addTeam(t, "guest", "192.0.2.51")
	c.applyIngress(t, "docs", "first", "docs.web", "a.test")
	c.applyClaim(t, "docs", "web", "{}")
	await(t, c, "docs", "first", hasAddresses("192.0.2.50"))
	c.awaitEvent(t, "docs", "first", "Bound", "docs/web at 192.0.2.50")
	c.awaitEvent(t, "docs", "first", "ServiceNotFound", "app")
	routesAccepted := func(want bool) func(*berthv1.LoadBalancerClaim) bool {
		return func(claim *berthv1.LoadBalancerClaim) bool {
			return claim.Status.Ingresses == 1 && meta.IsStatusConditionTrue(claim.Status.Conditions, berthv1.ConditionRoutesAccepted) == want
		}
	}
	await(t, c, "docs", "web", routesAccepted(false))

	c.applyIngress(t, "guest", "intruder", "docs.web", "b.test")
	c.awaitEvent(t, "guest", "intruder", "NamespaceNotAllowed", "guest")
	c.apply(t, "apiVersion: v1\nkind: Service\nmetadata: {namespace: docs, name: app}\nspec: {ports: [{port: 80}]}")
	claim := await(t, c, "docs", "web", routesAccepted(true))
	await(t, c, "guest", "intruder", hasAddresses())

	c.applyIngress(t, "docs", "second", "docs.web", "a.test")
	c.awaitEvent(t, "docs", "second", "PathConflict", "first")
	await(t, c, "docs", "second", hasAddresses("192.0.2.50"))
	c.applyIngress(t, "docs", "second", "elsewhere", "a.test")
	await(t, c, "docs", "second", hasAddresses())

	must(t, c.Delete(t.Context(), claim))
	awaitGone[berthv1.LoadBalancerClaim](t, c, "docs", "web")
	if left := await[networkingv1.Ingress](t, c, "docs", "first", nil); !hasAddresses()(left) {
		t.Errorf("the claim went before its Ingress was cleared: %+v", left.Status)
	}
}

func testOtherControllersObjects(t *testing.T, c *cluster) {
	c.addTeam(t, "old", "192.0.2.60-192.0.2.61")
	c.apply(t, "apiVersion: networking.k8s.io/v1\nkind: IngressClass\nmetadata: {name: old.taken}\nspec: {controller: example.com/other}")
	c.applyIngress(t, "old", "theirs", "old.taken", "a.test")
	theirs := await[networkingv1.Ingress](t, c, "old", "theirs", nil)
	theirStatus := []byte(`{"status":{"loadBalancer":{"ingress":[{"ip":"203.0.113.9"}]}}}`)
	must(t, c.Status().Patch(t.Context(), theirs, client.RawPatch(types.MergePatchType, theirStatus)))
	class := await[networkingv1.IngressClass](t, c, "", "old.taken", nil)

	c.applyClaim(t, "old", "taken", "{}")
	must(t, c.Delete(t.Context(), c.awaitReason(t, "old", "taken", plan.ReasonIngressClassTaken)))
	c.apply(t, "kind: LoadBalancerClass\nmetadata: {name: old}")
	c.applyClaim(t, "old", "web", "{className: old}")
	c.awaitReason(t, "old", "web", provisioned)
	if now := await[networkingv1.Ingress](t, c, "old", "theirs", nil); now.ResourceVersion != theirs.ResourceVersion {
		t.Errorf("another controller's Ingress was written: %+v", now)
	}

	c.apply(t, `
kind: LoadBalancerClass
metadata: {name: old}
spec: {ingressClassGrants: [{name: old.taken, default: true, claimRef: {namespace: old, name: web}}]}`)
	c.applyIngress(t, "old", "classless", "null", "b.test")
	await(t, c, "old", "theirs", hasAddresses("192.0.2.60"))
	await(t, c, "old", "classless", hasAddresses("192.0.2.60"))
	if now := await[networkingv1.IngressClass](t, c, "", "old.taken", nil); now.ResourceVersion != class.ResourceVersion {
		t.Errorf("another controller's IngressClass was written: %+v", now)
	}
}

func testValidation(t *testing.T, c *cluster) {
	const claim = "kind: LoadBalancerClaim\nmetadata: {namespace: default, name: bad}\nspec: "
	const class = "kind: LoadBalancerClass\nmetadata: {name: bad}\nspec: "
	const pool = "kind: AddressPool\nmetadata: {name: bad}\nspec: "
	for _, each := range [][2]string{
		{"kind: LoadBalancerClaim\nmetadata: {namespace: default, name: a.b}", "must be a DNS label"},
		{claim + "{addresses: [192.0.2.300]}", "192.0.2.300 is not an IP address"},
		{claim + "{addresses: [192.0.2.1, 192.0.2.2]}", "two addresses of one family"},
		{claim + "{resources: {limits: {cpu: '1e999999999'}}}", "is not an amount"},
		{claim + "{resources: {requests: {memory: '1e1.5'}}}", "is not an amount"},
		{claim + "{replicas: 0}", "greater than or equal to 1"},
		{claim + "{resources: {limits: {nvidia.com/gpu: 1}}}", "only cpu and memory"},
		{claim + "{listeners: [{name: a, protocol: HTTP, port: 80}, {name: b, protocol: HTTPS, port: 80}]}", "the same port"},
		{claim + "{listeners: [{name: a, protocol: HTTP, port: 9254}]}", "admin port"},
		{claim + "{listeners: [{name: a, protocol: TCP, port: 22}]}", "needs a backend"},
		{claim + "{defaultBackend: {service: {name: a, port: {}}}}", "exactly one of name and number"},
		{
			claim + "{listeners: [{name: a, protocol: UDP, port: 53, proxyProtocol: true, backend: {service: {name: a, port: {number: 53}}}}]}",
			"cannot take the PROXY protocol",
		},
		{claim + "{trustedProxies: [10.0.0.1]}", "10.0.0.1 is not the CIDR of a network"},
		{claim + "{trustedProxies: [10.0.0.1/8]}", "10.0.0.1/8 is not the CIDR of a network"},
		{claim + "{drainTimeout: 61m}", "61m is not a time from 0s to 1h"},
		{class + "{defaults: {drainTimeout: soon}}", "soon is not a time from 0s to 1h"},
		{class + "{ingressClassGrants: [{claimRef: {namespace: a, name: b}}]}", "grants nothing"},
		{class + "{network: {interface: eth0, cidrs: [10.0.0.0/8]}}", "exactly one of interface and cidrs"},
		{class + "{network: {cidrs: [10.0.0.0]}}", "10.0.0.0 is not a CIDR"},
		{pool + "{addresses: [lan]}", "lan is not an address, CIDR or range"},
	} {
		if err := c.tryApply(each[0]); err == nil || !strings.Contains(err.Error(), each[1]) {
			t.Errorf("%s\ngave %v, want %q", each[0], err, each[1])
		}
	}
	// A dry run shows the status that a tool such as Flux reads before the operator has seen the claim.
	unseen := &berthv1.LoadBalancerClaim{}
	unseen.Namespace, unseen.Name = "default", "unseen"
	must(t, c.Create(t.Context(), unseen, client.DryRunAll))
	if unseen.Status.ObservedGeneration != -1 {
		t.Errorf("observedGeneration is %d, want -1", unseen.Status.ObservedGeneration)
	}
}
