package operator_test

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/operator"
)

func testServices(t *testing.T, c *cluster) {
	c.addTeam(t, "svc", "192.0.2.70-192.0.2.79")
	service := func(name, annotations, spec string) {
		c.apply(t, `
apiVersion: v1
kind: Service
metadata: {namespace: svc, name: %s, annotations: {%s}}
spec: {type: LoadBalancer, %s}`, name, annotations, spec)
	}
	has := func(address string) func(*corev1.Service) bool {
		return func(s *corev1.Service) bool {
			ours := meta.FindStatusCondition(s.Status.Conditions, berthv1.ConditionServiceReady) != nil
			if address == "" {
				return !ours && len(s.Status.LoadBalancer.Ingress) == 0
			}
			return ours && len(s.Status.LoadBalancer.Ingress) == 1 && s.Status.LoadBalancer.Ingress[0].IP == address
		}
	}
	service("old", "", "ports: [{port: 80}]")
	old := await[corev1.Service](t, c, "svc", "old", nil)
	oldStatus := []byte(`{"status":{"loadBalancer":{"ingress":[{"ip":"192.0.2.70"}]}}}`)
	must(t, c.Status().Patch(t.Context(), old, client.RawPatch(types.MergePatchType, oldStatus)))

	const shared, class = "metallb.io/allow-shared-ip: dns", "loadBalancerClass: berth.dev/berth, "
	service("tcp", shared, class+"ports: [{port: 53}]")
	first := await(t, c, "svc", "tcp", has("192.0.2.71"))
	service("udp", shared, class+"ports: [{port: 53, protocol: UDP}]")
	await(t, c, "svc", "udp", has("192.0.2.71"))
	service("taken", "", class+"loadBalancerIP: 192.0.2.71, ports: [{port: 1}]")
	c.awaitEvent(t, "svc", "taken", plan.ReasonAddressTaken, "held by Service svc/tcp")
	must(t, c.Delete(t.Context(), first))
	await(t, c, "", "service.svc.udp", func(lb *berthv1.LoadBalancer) bool { return lb.Spec.Addresses[0] == "192.0.2.71" })
	awaitGone[berthv1.LoadBalancer](t, c, "", "service.svc.tcp")
	if now := await[corev1.Service](t, c, "svc", "old", nil); now.ResourceVersion != old.ResourceVersion {
		t.Errorf("another controller's Service was written: %+v", now)
	}

	pool := await[berthv1.AddressPool](t, c, "", "svc", nil)
	c.patch(t, pool, `{"spec":{"defaultForServices":true}}`)
	if adopted := await(t, c, "svc", "old", has("192.0.2.70")); len(adopted.Finalizers) > 0 {
		t.Errorf("the Service got finalizers %v", adopted.Finalizers)
	}
	service("new", "", "ports: [{port: 80}]")
	await(t, c, "svc", "new", has("192.0.2.72"))

	// Berth removes what it wrote. It leaves an adopted address in the status, for the controller that assigned it.
	c.patch(t, pool, `{"spec":{"defaultForServices":false}}`)
	await(t, c, "svc", "new", has(""))
	await(t, c, "svc", "old", func(s *corev1.Service) bool {
		return len(s.Status.Conditions) == 0 && len(s.Status.LoadBalancer.Ingress) == 1
	})
	awaitGone[berthv1.LoadBalancer](t, c, "", "service.svc.old")
	awaitGone[berthv1.LoadBalancer](t, c, "", "service.svc.new")
}

func testPoolInServiceCIDR(t *testing.T, c *cluster) {
	c.addTeam(t, "overlap", "10.96.0.0/28")
	await(t, c, "", "overlap", func(pool *berthv1.AddressPool) bool {
		stalled := meta.FindStatusCondition(pool.Status.Conditions, berthv1.ConditionStalled)
		return stalled != nil && strings.Contains(stalled.Message, "the Service CIDR 10.96.0.0/16") && pool.Status.Free == 0
	})
}

func TestFamiliesChangeOnADualStackCluster(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "service-cluster-ip-range=10.96.0.0/16,fd96::/112")
	// The operator sees the API of a cluster that is too old to have ServiceCIDRs.
	hook := func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		if strings.Contains(request.URL.Path, "servicecidrs") {
			t.Errorf("the operator asked for %s", request.URL)
		}
		if err != nil || request.URL.Path != "/apis" && request.URL.Path != "/apis/networking.k8s.io/v1" {
			return response, err
		}
		defer response.Body.Close()
		listed, err := io.ReadAll(response.Body)
		hidden := strings.NewReplacer("ServiceCIDR", "UnknownKind", "servicecidr", "unknownkind").Replace(string(listed))
		response.Body = io.NopCloser(strings.NewReader(hidden))
		return response, err
	}
	c.startOperator(t, operator.Options{Name: "only", Lead: alwaysLead}, hook)
	c.addTeam(t, "shop", `192.0.2.1, "2001:db8::1"`)
	for _, families := range []string{"IPv6", "IPv4", "IPv6, IPv4", "IPv6"} {
		c.applyClaim(t, "shop", "web", "{ipFamilies: ["+families+"]}")
		claim := c.awaitReason(t, "shop", "web", provisioned)
		child := plan.ChildName(claim.Status.LoadBalancerName)
		await(t, c, berthSystem, child, func(s *corev1.Service) bool {
			var listed []string
			for _, entry := range s.Status.LoadBalancer.Ingress {
				listed = append(listed, entry.IP)
			}
			return slices.Equal(slices.Sorted(slices.Values(listed)), claim.Status.Addresses) && len(s.Spec.ClusterIPs) == len(listed) &&
				strings.Contains(families, string(s.Spec.IPFamilies[0]))
		})
		if !strings.Contains(families, "IPv4") {
			awaitGone[discoveryv1.EndpointSlice](t, c, berthSystem, child+"-ipv4")
		}
	}
}
