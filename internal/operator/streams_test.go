package operator_test

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/test/certtest"
)

func testStreams(t *testing.T, c *cluster) {
	c.addTeam(t, "dns", "192.0.2.200")
	c.applyClaim(t, "dns", "web", "{drainTimeout: 10m}")
	claim := c.awaitReason(t, "dns", "web", provisioned)
	child := plan.ChildName(claim.Status.LoadBalancerName)
	before := await(t, c, berthSystem, child, func(d *appsv1.Deployment) bool {
		return *d.Spec.Template.Spec.TerminationGracePeriodSeconds > 600
	})

	c.applyClaim(t, "dns", "web", `{drainTimeout: 10m, accessLog: true, trustedProxies: [10.0.0.0/8, "2001:db8::/32"], listeners: [
  {name: web, protocol: HTTP, port: 80},
  {name: tcp, protocol: TCP, port: 53, proxyProtocol: true, backend: {service: {name: app, port: {number: 53}}}},
  {name: udp, protocol: UDP, port: 53, backend: {service: {name: app, port: {number: 53}}}}]}`)
	await(t, c, berthSystem, child, func(s *corev1.Service) bool {
		return len(s.Spec.Ports) == 3 && s.Spec.Ports[1].Protocol == corev1.ProtocolTCP && s.Spec.Ports[2].Protocol == corev1.ProtocolUDP
	})
	await(t, c, berthSystem, child+"-ipv4", func(s *discoveryv1.EndpointSlice) bool {
		return len(s.Ports) == 3 && *s.Ports[2].Protocol == corev1.ProtocolUDP
	})
	c.awaitEvent(t, "dns", "web", "ServiceNotFound", "listener udp")

	c.apply(t, `apiVersion: v1
kind: Service
metadata: {namespace: dns, name: app, annotations: {berth.dev/tls-ca-secret: ca}}
spec: {ports: [{name: web, port: 80, appProtocol: https}, {name: tcp, port: 53}, {name: udp, port: 53, protocol: UDP}]}`)
	c.applyIngress(t, "dns", "docs", "dns.web", "a.test")
	c.awaitEvent(t, "dns", "docs", "InvalidBackendSetting", "that Secret does not exist")
	authority, _ := certtest.New(t, "app.dns.svc")
	c.apply(t, "apiVersion: v1\nkind: Secret\nmetadata: {namespace: dns, name: ca}\nstringData: {ca.crt: %q}", authority)
	await(t, c, "dns", "web", func(claim *berthv1.LoadBalancerClaim) bool {
		return claim.Status.Ingresses == 1 && meta.IsStatusConditionTrue(claim.Status.Conditions, berthv1.ConditionRoutesAccepted)
	})
	if after := await[appsv1.Deployment](t, c, berthSystem, child, nil); after.Generation != before.Generation {
		t.Errorf("the proxies were replaced: %+v", after.Spec.Template)
	}
}
