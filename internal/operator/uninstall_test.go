package operator_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/operator"
	"github.com/berth-lb/berth/test/bigip"
)

func TestUninstallWhileTheOperatorRuns(t *testing.T) {
	t.Parallel()
	c := &remoteCluster{cluster: startCluster(t), device: bigip.Start(t)}
	f5 := c.device.Settings("one")
	f5.CredentialsSecretName = "f5"
	must(t, c.Create(t.Context(), &berthv1.LoadBalancerClass{
		ObjectMeta: metav1.ObjectMeta{Name: "f5"},
		Spec:       berthv1.LoadBalancerClassSpec{Provider: berthv1.ProviderF5, ProviderSettings: berthv1.ProviderSettings{F5: &f5}},
	}))
	c.storeCredentials(t, "f5", c.device.Credentials())
	c.startOperator(t, operator.Options{Name: "a"}, nil)
	c.addTeam(t, "shop", "192.0.2.10-192.0.2.19")
	c.applyClaim(t, "shop", "device", "{className: f5}")
	c.applyClaim(t, "shop", "web", "{}")
	c.applyIngress(t, "shop", "device", "shop.device", "device.test")
	// This Ingress keeps the uninstall from deleting Berth's namespace, so that the test can see what is left in it.
	c.applyIngress(t, berthSystem, "guest", "other", "guest.test")
	c.apply(t, `
apiVersion: v1
kind: Service
metadata: {namespace: shop, name: db}
spec: {type: LoadBalancer, loadBalancerClass: berth.dev/berth, ports: [{port: 5432}]}`)
	c.awaitReason(t, "shop", "device", status.ReasonServing)
	await(t, c.cluster, "shop", "device", func(ingress *networkingv1.Ingress) bool { return len(ingress.Status.LoadBalancer.Ingress) > 0 })
	await(t, c.cluster, "shop", "db", func(service *corev1.Service) bool { return len(service.Status.Conditions) > 0 })
	tenants := len(c.device.Tenants())

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var said strings.Builder
	session := installSession(c.Client)
	session.Report = func(line string) { said.WriteString(line + "\n") }
	must(t, session.Uninstall(ctx, true))

	service := await[corev1.Service](t, c.cluster, "shop", "db", nil)
	ingress := await[networkingv1.Ingress](t, c.cluster, "shop", "device", nil)
	got := fmt.Sprint(tenants, len(c.device.Tenants()),
		len(service.Status.Conditions), len(service.Status.LoadBalancer.Ingress), len(ingress.Status.LoadBalancer.Ingress))
	if got != "1 0 0 0 0" || strings.Contains(said.String(), "still has the objects") {
		t.Errorf("tenants before and after, the Service's conditions and addresses, and the Ingress's: got %s\n%s", got, &said)
	}
	must(t, c.Delete(ctx, await[corev1.Secret](t, c.cluster, berthSystem, "f5", nil)))
	for _, list := range []client.ObjectList{
		&appsv1.DeploymentList{}, &corev1.ServiceList{}, &corev1.SecretList{}, &corev1.ConfigMapList{},
		&rbacv1.RoleList{}, &rbacv1.RoleBindingList{}, &networkingv1.IngressClassList{},
	} {
		must(t, c.List(ctx, list, client.InNamespace(berthSystem)))
		if meta.LenList(list) > 0 {
			t.Errorf("left behind: %v", list)
		}
	}
}
