package doctor

import (
	"strings"
	"testing"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
)

// expectOnlyFinding checks the one finding of a report. Each part must be in its evidence or its remedy.
func (c cluster) expectOnlyFinding(check string, severity Severity, object string, parts ...string) {
	c.t.Helper()
	findings := c.report().Findings
	if len(findings) != 1 || findings[0].Check != check || findings[0].Severity != severity || findings[0].Object != object {
		c.t.Fatalf("got %+v, want only a %s %s about %s", findings, check, severity, object)
	}
	text := strings.Join(findings[0].Evidence, "\n") + "\n" + findings[0].Remedy
	for _, part := range parts {
		if !strings.Contains(text, part) {
			c.t.Errorf("the finding lacks %q:\n%s", part, text)
		}
	}
}

func TestAServiceOnAnotherTeamsAddressIsNamedThoughTheVictimIsReady(t *testing.T) {
	c := healthyCluster(t)
	addYAML(t, &c.Services, `{metadata: {name: squat, namespace: blog}, spec: {externalIPs: [192.168.1.200], ports: [{port: 80}]}}`)
	c.expectOnlyFinding(ExternalIPInUse, Problem, "Service blog/squat",
		"192.168.1.200, which is the address of claim shop/web", "kubectl edit service squat --namespace blog")
}

func TestAnyOtherServiceWithExternalIPsIsNamedWithItsGrant(t *testing.T) {
	c := healthyCluster(t)
	addYAML(t, &c.Services, `{metadata: {name: db, namespace: blog},
  spec: {externalIPs: [192.168.1.11, 192.168.1.210], ports: [{port: 5432}]}}`)
	c.expectOnlyFinding(ExternalIPInUse, Warning, "Service blog/db",
		"has 192.168.1.11\n", "192.168.1.210, so pool lan does not hand that address out",
		"kubectl create rolebinding berth-external-ips --namespace blog --clusterrole berth-external-ips")
}

func TestTheAdminIsToldWhoHasAnAddress(t *testing.T) {
	c := healthyCluster(t)
	addYAML(t, &c.Claims, `{metadata: {name: web, namespace: blog}, spec: {addresses: [192.168.1.200]}}`)
	c.expectOnlyFinding(ClaimNotReady, Problem, "LoadBalancerClaim blog/web", "(the other is claim shop/web)")
}

func TestTheAdminIsToldWhoHasAHostPort(t *testing.T) {
	c := healthyCluster(t)
	c.Claims[0].Status.Nodes = []berthv1.Node{
		{Name: "node2", Reason: children.ReasonPortTaken, Message: "taken by a pod of another namespace"},
	}
	addYAML(t, &c.allPods, `{metadata: {name: edge, namespace: blog}, spec: {nodeName: node2, containers: [{ports: [{hostPort: 80}]}]}}`)
	c.expectOnlyFinding(PortClash, Problem, "LoadBalancerClaim shop/web", "pod blog/edge has host port 80 on node node2")
}
