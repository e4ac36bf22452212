//go:build e2e

package clients

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/berth-lb/berth/test/browser"
)

// These tests check that the dashboard of `berth run` agrees with what real requests get.

const routesTile = `document.querySelector('#summary .routes')`

// tilesAgreeWithCards is true if the tile of routes counts the rows of each health. Every row must be unfolded.
const tilesAgreeWithCards = `(() => {
  const healths = [...document.querySelectorAll('.route')].map(e => e.closest('.title').querySelector('.mark').textContent);
  const wanted = [...Map.groupBy(healths, h => h)]
    .map(([health, rows]) => health === 'healthy' && rows.length === healths.length ? 'all healthy' : rows.length + ' ' + health);
  const shown = [...` + routesTile + `.querySelectorAll('.mark')].map(e => e.textContent);
  return String(wanted.sort()) === String(shown.sort()) && ` + routesTile + `.querySelector('b').textContent === String(healths.length);
})()`

func TestDashboardShowsRefusedRequestsUntilTheBackendListens(t *testing.T) {
	t.Parallel()
	port := freePort()
	r := startBerthRun(t, ingressTo("store", "shop.test", "/", "store")+serviceAt("store", port))
	r.awaitStatus("shop.test", http.StatusBadGateway)
	r.keepAsking("shop.test", "/", steadily)
	b := browser.Open(t, r.link)
	b.Await(browser.RouteIs("shop.test/", "failing", fmt.Sprint("connection refused by 127.0.0.1:", port), "100% errors", "0 of 1 ready"))
	b.Expect(browser.Count(".finding", 1) + " && " + tilesAgreeWithCards + ` && !/all healthy|all ready/.test(document.body.innerText)`)
	b.Await(browser.Route("shop.test/") + `.querySelector('.graph .errors').getBBox().height > 0`)

	server := httptest.NewUnstartedServer(answering(http.StatusOK))
	check(t, server.Listener.Close())
	server.Listener = must(net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)))
	server.Start()
	t.Cleanup(server.Close)
	b.Await(browser.RouteIs("shop.test/", "healthy", "req/s", "ms mean", "95% within", "1 of 1 ready"))
	b.Expect(browser.Count(".finding", 0) + " && " + browser.Shows(routesTile, "1 route all healthy"))
}

func TestDashboardShowsSharesRedirectsAndPorts(t *testing.T) {
	t.Parallel()
	first, second := freePort(), freePort()
	r := startBerthRun(t, serviceAt("old", startServer(t, answering(200)))+serviceAt("new", startServer(t, answering(202)))+
		serviceAt("empty")+
		ingressTo("store", "shop.test", "/", "old")+canaryTo("next", "shop.test", "/", "new", 100)+
		ingressTo("moved", "moved.test", "/", "empty", "permanent-redirect: 'https://shop.test/here'")+
		gatewayOn(first, second)+
		httpRouteTo("split", "split.test", first, "{name: old, port: 80, weight: 60}, {name: new, port: 80, weight: 20}")+
		httpRouteTo("first", "twice.test", first, "{name: old, port: 80}")+httpRouteTo("second", "twice.test", second, "{name: new, port: 80}"))
	r.awaitStatus("shop.test", http.StatusAccepted)
	r.awaitStatus("moved.test", http.StatusMovedPermanently)
	b := browser.Open(t, r.link)
	b.Await(browser.RouteIs("shop.test/", "healthy", " 0% shop/old:80", "100% shop/new:80", "canary",
		"Ingress shop/next", "Ingress shop/store"))
	b.Await(browser.RouteIs("split.test/ (Prefix)", "healthy", "75% shop/old:80", "25% shop/new:80"))
	b.Expect(browser.RouteIs("moved.test/", "healthy", "Redirect 301 to https://shop.test/here"))
	b.Expect(`!` + browser.Shows(browser.Route("moved.test/"), "shop/empty"))
	b.Await(browser.RouteIs(fmt.Sprint("twice.test/ (Prefix) on port ", first), "healthy", "shop/old:80"))
	b.Await(browser.RouteIs(fmt.Sprint("twice.test/ (Prefix) on port ", second), "healthy", "shop/new:80"))
	b.Expect(browser.Count(".route", 5) + " && " + tilesAgreeWithCards)
	b.SaveScreenshot("shares")
	b.Expect(browser.Count(".finding.down", 0) + " && " + browser.Shows(`document.querySelector('#summary .balancers')`, "all healthy"))
}

func TestDashboardShowsOneFindingForEachFault(t *testing.T) {
	t.Parallel()
	working := serviceAt("store", startServer(t, answering(200)))
	ingress := ingressTo("store", "shop.test", "/", "store")
	failsCheck := strings.Replace(serviceAt("store", startServer(t, answering(500))),
		"namespace: shop}", "namespace: shop, annotations: {berth.dev/health-check: http:/healthz}}", 1)
	r := startBerthRun(t, ingress+working)
	b := browser.Open(t, r.link)
	for _, c := range []struct{ manifests, cause string }{
		{ingressTo("store", "shop.test", "/", "stroe") + working, "ServiceNotFound"},
		{ingress + serviceAt("store"), "NoEndpoint"},
		{ingress + working + canaryTo("next", "shop.test", "/", "next", 100) + serviceAt("next", freePort()), "ConnectionRefused"},
		{ingress + failsCheck, "EndpointUnhealthy"},
	} {
		r.write(c.manifests)
		b.Await(browser.RouteIs("shop.test/", "failing", c.cause))
		b.Expect(browser.Count(".finding", 1) + " && " + browser.Count(".finding.down", 1))
		r.write(ingress + working)
		b.Await(browser.RouteIs("shop.test/", "healthy"))
		b.Expect(browser.Count(".finding", 0))
	}
}

func TestDashboardCountsListenersAndBusyPorts(t *testing.T) {
	t.Parallel()
	busy, busyHTTP := listen(), listen()
	defer busy.Close()
	defer busyHTTP.Close()
	dead := freePort()
	const tcp = "{name: %s, protocol: TCP, port: %d, backend: {service: {name: %s, port: {number: 80}}}}"
	r := startBerthRun(t,
		ingressTo("store", "shop.test", "/", "store")+serviceAt("store", startServer(t, answering(200)))+serviceAt("db", freePort()),
		fmt.Sprintf(tcp, "db", dead, "db"), fmt.Sprintf(tcp, "busy", portOf(busy), "store"),
		fmt.Sprintf("{name: second, protocol: HTTP, port: %d}", portOf(busyHTTP)))
	b := browser.Open(t, r.link)
	b.Await(browser.RouteIs(fmt.Sprint("TCP ", dead), "failing", "connection refused"))
	b.Expect(browser.RouteIs(fmt.Sprint("TCP ", portOf(busy)), "failing", "ListenerClosed"))
	b.Expect(browser.RouteIs("shop.test/", "degraded", "ListenerClosed"))
	b.Expect(tilesAgreeWithCards + " && " + browser.Shows(routesTile, "3 routes 2 failing 1 degraded"))
	b.Expect(browser.Shows("document.body", fmt.Sprintf("HTTP %d is closed", portOf(busyHTTP))) + " && " + browser.Count(".finding", 3))
	b.SaveScreenshot("listeners")
}

// Each route gets a random kind, and random backends. The health that the page must show follows only from the responses.
func TestDashboardAgreesWithRequestsToRandomRoutes(t *testing.T) {
	t.Parallel()
	const routes, seed = 40, 20
	random := rand.New(rand.NewPCG(seed, seed))
	services := []string{"good", "good", "missing-page", "broken", "refusing", "empty", "absent"}
	pick := func() string { return services[random.IntN(len(services))] }
	r := startBerthRun(t, "")
	manifests := gatewayOn(r.port) + serviceAt("good", startServer(t, answering(200)), startServer(t, answering(200))) +
		serviceAt("missing-page", startServer(t, answering(404))) + serviceAt("broken", startServer(t, answering(500))) +
		serviceAt("refusing", freePort()) + serviceAt("empty") + ingressTo("last", "last.test", "/", "good")
	titles := map[string]string{}
	for i := range routes {
		name := fmt.Sprint("app", i)
		host := name + ".test"
		titles[host] = host + "/"
		switch random.IntN(4) {
		case 0:
			manifests += ingressTo(name, host, "/", pick())
		case 1:
			manifests += ingressTo(name, host, "/", "good") + canaryTo(name+"-next", host, "/", services[random.IntN(5)], 50*random.IntN(3))
		case 2:
			manifests += ingressTo(name, host, "/", services[random.IntN(6)], "permanent-redirect: 'https://elsewhere.test'")
		case 3:
			manifests += httpRouteTo(name, host, r.port, fmt.Sprintf("{name: %s, port: 80}, {name: %s, port: 80}", pick(), pick()))
			titles[host] += " (Prefix)"
		}
	}
	r.write(manifests)
	r.awaitStatus("last.test", http.StatusOK)

	var conditions []string
	seen := map[string]bool{}
	for host, title := range titles {
		const requests = 40
		failed := 0
		for range requests {
			if status := r.get(t.Context(), host, "/"); status == 0 || status >= 500 {
				failed++
			}
		}
		health := "degraded"
		switch failed {
		case 0:
			health = "healthy"
		case requests:
			health = "failing"
		}
		seen[health] = true
		conditions = append(conditions, browser.RouteIs(title, health))
	}
	if len(seen) != 3 {
		t.Fatalf("seed %d gives only %v", seed, seen)
	}
	b := browser.Open(t, r.link)
	b.AwaitText(fmt.Sprint("more of ", routes+1, " routes"))
	b.Eval(`document.querySelector('.body > button').click()`)
	for _, condition := range conditions {
		b.Await(condition)
	}
	b.Expect(tilesAgreeWithCards)
}
