package operator_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed/mount"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/operator"
	"github.com/berth-lb/berth/test/apiserver"
)

func hasCondition(conditions []metav1.Condition, kind string, status metav1.ConditionStatus, words string) bool {
	condition := meta.FindStatusCondition(conditions, kind)
	return condition != nil && condition.Status == status && strings.Contains(condition.Message, words)
}

func TestAPoolSkipsTheAddressesThatItsNetworkReserves(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: node1}")
	pod := c.runPod(t, "speaker", "berth-speaker", "192.0.2.111", map[string]string{children.LabelComponent: "speaker"})
	c.addTeam(t, "shop", "192.0.2.0-192.0.2.2, 192.0.2.255")
	c.applyClaim(t, "shop", "any", "{}")
	c.applyClaim(t, "shop", "named", "{addresses: [192.0.2.255]}")
	only := c.startOperator(t, operator.Options{Name: "only", Lead: alwaysLead}, nil)
	awaitAddress := func(name, address string) {
		t.Helper()
		claim := await(t, c, "shop", name, func(claim *berthv1.LoadBalancerClaim) bool { return len(claim.Status.Addresses) > 0 })
		if !slices.Equal(claim.Status.Addresses, []string{address}) {
			t.Fatalf("claim %s has %v, want %s", name, claim.Status.Addresses, address)
		}
	}

	// No speaker has reported, so the operator cannot know that this is the broadcast address.
	awaitAddress("named", "192.0.2.255")
	speaker := startReceiver(t, c.sourceFor(t, pod, mount.Audience, only.feedAddress))
	defaultRoute := speakerapi.Route{To: netip.MustParsePrefix("0.0.0.0/0"), Via: netip.MustParseAddr("192.0.2.1")}
	speaker.ReportHost(speakerapi.Host{Routes: []speakerapi.Route{defaultRoute}})
	speaker.ReportSpeaker(speakerapi.Report{
		Interfaces: []speakerapi.Interface{{Name: "eth0", Prefixes: []netip.Prefix{netip.MustParsePrefix("192.0.2.111/24")}}},
	})
	awaitAddress("any", "192.0.2.2")
	await(t, c, "shop", "named", func(claim *berthv1.LoadBalancerClaim) bool {
		const cause = "192.0.2.255 is the broadcast address of 192.0.2.0/24"
		return hasCondition(claim.Status.Conditions, berthv1.ConditionReady, metav1.ConditionFalse, cause) &&
			hasCondition(claim.Status.Conditions, berthv1.ConditionStalled, metav1.ConditionTrue, cause)
	})
	await(t, c, "", "shop", func(pool *berthv1.AddressPool) bool {
		namesGateway := hasCondition(pool.Status.Conditions, berthv1.ConditionReady, metav1.ConditionTrue, "192.0.2.1 (a gateway)")
		return pool.Status.Free == 0 && namesGateway
	})
}

func TestAddressesThatAPoolNoLongerListsAreReported(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	apiserver.Server{Admin: c.admin}.InstallGatewayAPI(t)
	c.startOperator(t, operator.Options{Name: "only", Lead: alwaysLead}, nil)
	c.addTeam(t, "shop", "192.0.2.1-192.0.2.9")
	c.applyClaim(t, "shop", "web", "{addresses: [192.0.2.1]}")
	c.apply(t, `
apiVersion: v1
kind: Service
metadata: {namespace: shop, name: db, annotations: {berth.dev/addresses: 192.0.2.2}}
spec: {type: LoadBalancer, loadBalancerClass: berth.dev/berth, ports: [{port: 5432}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: berth}
spec: {controllerName: %s}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {namespace: shop, name: edge}
spec: {gatewayClassName: berth, addresses: [{value: 192.0.2.3}], listeners: [{name: http, protocol: HTTP, port: 80}]}`,
		berthv1.GatewayController)
	for _, name := range []string{"loadbalancerclaim.shop.web", "service.shop.db", "gateway.shop.edge"} {
		await(t, c, "", name, func(balancer *berthv1.LoadBalancer) bool { return len(balancer.Status.Addresses) > 0 })
	}
	awaitReports := func(want bool) {
		t.Helper()
		reports := func(conditions []metav1.Condition, kind, addresses string) bool {
			if !want {
				return meta.FindStatusCondition(conditions, kind) == nil
			}
			return hasCondition(conditions, kind, metav1.ConditionTrue, addresses)
		}
		await(t, c, "", "shop", func(pool *berthv1.AddressPool) bool {
			return reports(pool.Status.Conditions, berthv1.ConditionOutsidePools, "192.0.2.1, 192.0.2.2, 192.0.2.3")
		})
		await(t, c, "shop", "web", func(claim *berthv1.LoadBalancerClaim) bool {
			return reports(claim.Status.Conditions, berthv1.ConditionOutsidePools, "192.0.2.1") && len(claim.Status.Addresses) == 1
		})
		await(t, c, "shop", "db", func(service *corev1.Service) bool {
			return reports(service.Status.Conditions, berthv1.ConditionServiceOutsidePools, "192.0.2.2")
		})
		await(t, c, "shop", "edge", func(gateway *gatewayv1.Gateway) bool {
			return reports(gateway.Status.Conditions, berthv1.ConditionServiceOutsidePools, "192.0.2.3")
		})
	}

	c.addTeam(t, "shop", "192.0.2.5-192.0.2.9")
	awaitReports(true)
	for _, name := range []string{"web", "db", "edge"} {
		c.awaitEvent(t, "shop", name, "AddressOutsidePools", "no pool lists")
	}
	c.addTeam(t, "shop", "192.0.2.1-192.0.2.9")
	awaitReports(false)

	// A Service that Berth no longer serves keeps none of Berth's conditions.
	c.addTeam(t, "shop", "192.0.2.5-192.0.2.9")
	awaitReports(true)
	c.patch(t, await[corev1.Service](t, c, "shop", "db", nil), `{"spec":{"type":"ClusterIP","loadBalancerClass":null}}`)
	await(t, c, "shop", "db", func(service *corev1.Service) bool { return len(service.Status.Conditions) == 0 })
}
