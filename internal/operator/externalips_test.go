package operator_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/operator"
)

func (c *cluster) bindRole(t *testing.T, namespace, role, subject string) {
	t.Helper()
	c.apply(t, `
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: %[1]s, name: "%[2]s"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "%[2]s"}
subjects: [%[3]s]`, namespace, role, subject)
}

func serviceWithExternalIPs(namespace, name string, externalIPs ...string) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       corev1.ServiceSpec{ExternalIPs: externalIPs, Ports: []corev1.ServicePort{{Port: 80}}},
	}
}

func TestOnlyAnAdminOrAGrantedNamespaceAddsAnExternalIP(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	for i, namespace := range []string{"blog", "wiki"} {
		c.addTeam(t, namespace, fmt.Sprint("192.0.2.", 10+i))
		// No controller here aggregates the ClusterRole edit, so the tenant is bound to its parts.
		for _, role := range []string{"system:aggregate-to-edit", "system:aggregate-to-view", "berth-claims-edit"} {
			c.bindRole(t, namespace, role, "{kind: User, name: tenant}")
		}
	}
	config := rest.CopyConfig(c.admin)
	config.Impersonate.UserName = "tenant"
	tenant, err := client.New(config, client.Options{Scheme: c.Scheme()})
	must(t, err)
	refusal := func(err error, address string) error {
		if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "spec.externalIPs adds "+address+",") {
			return fmt.Errorf("want a refusal of %s, got: %w", address, err)
		}
		return nil
	}
	create := func(service *corev1.Service) error { return tenant.Create(t.Context(), service, client.DryRunAll) }
	patch := func(name, spec string) error {
		return tenant.Patch(t.Context(), serviceWithExternalIPs("blog", name), client.RawPatch(types.MergePatchType, []byte(`{"spec":`+spec+`}`)))
	}
	eventually(t, func() error { return refusal(create(serviceWithExternalIPs("blog", "new", "192.0.2.1")), "192.0.2.1") })

	plain := serviceWithExternalIPs("blog", "plain")
	plain.Spec.Type = corev1.ServiceTypeLoadBalancer
	plain.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}}
	must(t, tenant.Create(t.Context(), plain))
	if len(plain.Status.LoadBalancer.Ingress) > 0 {
		t.Error("a tenant created a Service with an address in its status")
	}
	plain.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}}
	err = tenant.Status().Update(t.Context(), plain)
	if !apierrors.IsForbidden(err) {
		t.Errorf("a tenant's write of an address to a Service's status gave: %v", err)
	}
	must(t, refusal(patch("plain", `{"externalIPs":["192.0.2.1"]}`), "192.0.2.1"))

	// A Service that has external IPs can be edited and deleted, but gains none.
	must(t, c.Create(t.Context(), serviceWithExternalIPs("blog", "old", "192.0.2.1", "192.0.2.2")))
	must(t, patch("old", `{"selector":{"app":"next"}}`))
	must(t, refusal(patch("old", `{"externalIPs":["192.0.2.1","192.0.2.3"]}`), "192.0.2.3"))
	must(t, patch("old", `{"externalIPs":["192.0.2.2"]}`))
	must(t, tenant.Delete(t.Context(), serviceWithExternalIPs("blog", "old")))

	// This is the grant that the doctor prints.
	c.bindRole(t, "blog", "berth-external-ips", `{kind: Group, name: "system:authenticated"}`)
	eventually(t, func() error { return create(serviceWithExternalIPs("blog", "new", "192.0.2.1")) })
	must(t, refusal(create(serviceWithExternalIPs("wiki", "new", "192.0.2.1")), "192.0.2.1"))
}

func TestAnOwnerIsWarnedWhenItsAddressIsAnotherServicesExternalIP(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.installGatewayAPI(t)
	c.startOperator(t, operator.Options{Name: "only", Lead: alwaysLead}, nil)
	c.addTeam(t, "shop", "192.0.2.1-192.0.2.5")
	c.applyGateway(t, "shop", onPort80+", addresses: [{value: 192.0.2.5}]")
	c.awaitGateway(t, "shop", berthv1.ConditionServiceReady, provisioned)
	c.applyClaim(t, "shop", "web", "{addresses: [192.0.2.1]}")
	c.apply(t, `
apiVersion: v1
kind: Service
metadata: {namespace: shop, name: dns}
spec: {type: LoadBalancer, loadBalancerClass: berth.dev/berth, loadBalancerIP: 192.0.2.2, ports: [{port: 53}]}`)
	c.awaitReason(t, "shop", "web", provisioned)
	await(t, c, "shop", "dns", func(service *corev1.Service) bool { return len(service.Status.LoadBalancer.Ingress) > 0 })

	squatter := serviceWithExternalIPs("default", "squatter", "192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.5")
	must(t, c.Create(t.Context(), squatter))
	c.awaitGateway(t, "shop", berthv1.ConditionServiceReady, plan.ReasonExternalIPInUse)
	claim := c.awaitReason(t, "shop", "web", plan.ReasonExternalIPInUse)
	message := meta.FindStatusCondition(claim.Status.Conditions, berthv1.ConditionReady).Message
	if strings.Contains(message, "squatter") || len(claim.Status.Addresses) != 1 {
		t.Errorf("the claim has addresses %v and is told: %s", claim.Status.Addresses, message)
	}
	await(t, c, "shop", "dns", func(service *corev1.Service) bool {
		return meta.FindStatusCondition(service.Status.Conditions, berthv1.ConditionServiceReady).Reason == plan.ReasonExternalIPInUse
	})
	await(t, c, "", claim.Status.LoadBalancerName, func(balancer *berthv1.LoadBalancer) bool {
		return strings.Contains(meta.FindStatusCondition(balancer.Status.Conditions, berthv1.ConditionReady).Message, "default/squatter")
	})
	c.applyClaim(t, "shop", "next", "{}")
	c.awaitAddress(t, "shop", "next", "192.0.2.4")

	must(t, c.Delete(t.Context(), squatter))
	c.awaitReason(t, "shop", "web", provisioned)
}
