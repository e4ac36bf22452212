//go:build e2e && verify

package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/browser"
	"github.com/berth-lb/berth/test/echo/reply"
)

// Three teams use one claim: its owner, a tenant and a rival. The rival's names all contain "private".
func TestTheDashboardOfAnAdminAndATenantThroughAFailover(t *testing.T) {
	c := withBerth(t)
	owner, tenant, rival := c.newTeam("owner", "edit"), c.newTeam("tenant", "edit"), c.newTeam("private", "edit")
	guests := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpIn, Values: []string{tenant.namespace, rival.namespace}},
	}}
	class := c.newClass("dashboard", berthv1.LoadBalancerClassSpec{AllowSharing: true})
	web := owner.claimOf(class, "web", berthv1.Settings{IngressNamespaces: guests, NodeAffinity: onNodes("node2", "node3")})
	addIngress := func(m *team, name, host, service string) {
		ingress := owner.ingress(name, "web", rule(host, prefix("/", service)))
		ingress.Namespace = m.namespace
		m.create(ingress)
	}
	const tenantHost, rivalHost = "tenant.example.test", "private.example.test"
	tenant.deployEcho("app", 1)
	rival.deployEcho("private-app", 1)
	addIngress(tenant, "app", tenantHost, "app")
	addIngress(rival, "private-app", rivalHost, "private-app")
	addIngress(rival, "private-typo", "private-typo.example.test", "private-missing")
	addIngress(owner, "private-admin", "private-admin.example.test", "private-missing")
	address := owner.awaitReady(web)
	owner.awaitCondition(web, berthv1.ConditionHighlyAvailable, metav1.ConditionTrue)
	keepSending(t, get(address, "http://"+tenantHost+"/"), get(address, "http://"+rivalHost+"/"))

	adminLink, tenantLink := startDashboard(t), startDashboard(t, "--kubeconfig", c.kubeconfigOf(tenant), "-n", tenant.namespace)
	adminPage, tenantPage := browser.Open(t, adminLink), browser.Open(t, tenantLink)
	// Other tests may have left load balancers behind.
	adminPage.Await(browser.Count("#summary .routes", 1))
	adminPage.Press("/", "/", 191)
	adminPage.Paste(owner.namespace + "/web")
	onBothPages := func(step string, conditions ...string) {
		t.Helper()
		for name, page := range map[string]*browser.Tab{"admin": adminPage, "tenant": tenantPage} {
			page.Await(strings.Join(conditions, " && "))
			page.SaveScreenshot("lab-" + name + "-" + step)
		}
		// The page's data is checked too, because it has what the page folds away.
		everything := tenantPage.Eval(`Promise.all(['state.json', 'findings.json'].map(file => fetch(file).then(r => r.text())))
			.then(files => files + document.body.innerText)`)
		if !strings.Contains(everything, tenantHost) || strings.Contains(everything, "private") {
			t.Fatalf("%s: the tenant's page must name its own host, and nothing of other teams: %s", step, everything)
		}
	}
	const route = tenantHost + "/"
	holderIs := func(node string) string {
		return fmt.Sprintf(`document.querySelector('.holders .node b').textContent === %q`, node)
	}
	findings := `[...document.querySelectorAll('.finding.down')].filter(e => e.textContent.includes('` + tenant.namespace + `/app')).length`
	hasTraffic := browser.Route(route) + `.querySelector('.graph .requests').getBBox().height > 0`

	holder := web.Status.Holders[0].Node
	onBothPages("serving", browser.RouteIs(route, "healthy", " 0% errors", "req/s", "1 of 1 ready"), holderIs(holder), hasTraffic,
		browser.Shows("document.body", address.String()))
	adminPage.Await(browser.RouteIs(rivalHost+"/", "healthy", "req/s") + " && " + browser.RouteIs("private-typo.example.test/", "failing"))
	tenantPage.Await(browser.Count(".route", 1) + " && " + browser.Shows("document.body", "only an admin may read them"))

	c.kill(c.podOn(holder, c.proxies(web)))
	onBothPages("failed-over", holderIs(otherProxyNode(holder)), browser.RouteIs(route, "healthy", "req/s"), hasTraffic)

	// Only the new holder's proxy has requests now, so this shows that its reports reach both pages.
	service := &corev1.Service{ObjectMeta: tenant.named("app")}
	tenant.refresh(service)
	rightPort, wrongPort := service.Spec.Ports[0].TargetPort, reply.FirstPort+reply.Ports
	tenant.edit(service, func() { service.Spec.Ports[0].TargetPort = intstr.FromInt(wrongPort) })
	onBothPages("refused", browser.RouteIs(route, "failing", "connection refused", fmt.Sprint(":", wrongPort), "×"), findings+" === 1")

	tenant.edit(service, func() { service.Spec.Ports[0].TargetPort = rightPort })
	for _, page := range []*browser.Tab{adminPage, tenantPage} {
		page.Await(browser.RouteIs(route, "healthy"))
		page.Expect(findings + " === 0")
	}
	onBothPages("mended", `!document.body.innerText.includes('checking again')`, findings+" === 0", browser.Count(".proxies .healthy.node", 2))
}

// keepSending repeats requests until the test ends, whatever they get.
func keepSending(t *testing.T, requests ...request) {
	var sending sync.WaitGroup
	t.Cleanup(sending.Wait)
	for _, r := range requests {
		sending.Go(func() {
			for t.Context().Err() == nil {
				_, _ = r.send()
				time.Sleep(100 * time.Millisecond)
			}
		})
	}
}

// startDashboard runs `berth dashboard` until the test ends, and returns its link.
func startDashboard(t *testing.T, args ...string) (link string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), filepath.Join(repoRoot, berthProgram), append([]string{"dashboard"}, args...)...)
	command.Stderr = t.Output()
	output, err := command.StdoutPipe()
	must(t, err)
	must(t, command.Start())
	t.Cleanup(func() { _ = command.Wait() })
	_, err = fmt.Fscanf(output, "dashboard: %s", &link)
	must(t, err)
	return link
}
