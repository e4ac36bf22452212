//go:build e2e

package clients

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/inspect/dashboard"
	"github.com/berth-lb/berth/internal/inspect/doctor"
	"github.com/berth-lb/berth/internal/inspect/overview"
	"github.com/berth-lb/berth/internal/operator/routehealth"
	"github.com/berth-lb/berth/internal/standalone"
	"github.com/berth-lb/berth/internal/standalone/manifest"
	"github.com/berth-lb/berth/test/browser"
)

const examplePool = `{apiVersion: berth.dev/v1, kind: AddressPool, metadata: {name: lan}, spec: {addresses: [192.0.2.100-192.0.2.119]}}`

func exampleClaim(namespace string) string {
	return fmt.Sprintf("\n---\n{apiVersion: berth.dev/v1, kind: LoadBalancerClaim, metadata: {name: web, namespace: %s}}", namespace)
}

// exampleApp is an Ingress, a Service, and a pod for each of ready.
func exampleApp(namespace, name, host, path string, number int, ready ...bool) string {
	var endpoints []string
	for i, is := range ready {
		endpoints = append(endpoints,
			fmt.Sprintf("{addresses: [10.%d.%d.%d], nodeName: node%d, conditions: {ready: %t}, targetRef: {kind: Pod, name: %s-%d}}",
				244+number/200, i+1, 10+number%200, i+1, is, name, i))
	}
	return fmt.Sprintf(`
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %[2]s, namespace: %[1]s}, spec: {ingressClassName: %[1]s.web,
  rules: [{host: %[3]s, http: {paths: [{path: %[4]s, pathType: Prefix, backend: {service: {name: %[2]s, port: {number: 80}}}}]}}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: %[2]s, namespace: %[1]s}, spec: {ports: [{name: http, port: 80}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice,
  metadata: {name: %[2]s, namespace: %[1]s, labels: {kubernetes.io/service-name: %[2]s}},
  addressType: IPv4, ports: [{name: http, port: 8080}], endpoints: [%[5]s]}`, namespace, name, host, path, strings.Join(endpoints, ", "))
}

// exampleCluster puts manifests through the real plan, translator and doctor. Only the claims' status is made up.
func exampleCluster(t *testing.T, manifests string) (*dashboard.State, doctor.Report) {
	set := must(manifest.Load([]string{"-"}, strings.NewReader(examplePool+manifests)))
	if len(set.Findings) > 0 {
		t.Fatal(set.Findings[0])
	}
	world, resolution := standalone.Resolve(set)
	live := overview.Live{Now: time.Now(), Running: map[types.NamespacedName]overview.RunState{}}
	for i, claim := range resolution.Plan.Claims {
		address, node := claim.Balancer.Addresses()[0].String(), fmt.Sprint("node", i+1)
		status := berthv1.LoadBalancerClaimStatus{ClassName: claim.ClassName, Addresses: []string{address}}
		status.ObservedGeneration = claim.Stored.Generation
		status.Conditions = []metav1.Condition{{Type: berthv1.ConditionReady, Status: metav1.ConditionTrue}}
		status.Holders = []berthv1.Holder{{Address: address, Node: node, Interface: "eth0"}}
		status.Proxies = []berthv1.Proxy{
			{Name: claim.Stored.Namespace + "-web-7d9c4-x2kfp", Node: node, Serving: true},
			{Name: claim.Stored.Namespace + "-web-7d9c4-m8qzt", Node: "node3", Serving: true},
		}
		live.Running[claim.Key()] = overview.RunState{Status: status}
	}
	view := overview.Build(world, resolution, live)
	return &dashboard.State{Name: "https://cluster.example.com:6443", Overview: view},
		doctor.Report{Findings: doctor.ExamineObjects(world, resolution, live)}
}

// openDashboard shows whatever current holds; nil is a cluster that cannot be reached.
func openDashboard(
	t *testing.T, state *dashboard.State, report doctor.Report,
) (b *browser.Tab, current *atomic.Pointer[dashboard.State], stop func()) {
	current = &atomic.Pointer[dashboard.State]{}
	current.Store(state)
	url, stop, err := dashboard.Start(netip.MustParseAddrPort("127.0.0.1:0"), dashboard.Source{
		Examine: func(context.Context) (doctor.Report, error) { return report, nil },
		Read: func(context.Context) (dashboard.State, error) {
			if state := current.Load(); state != nil {
				return *state, nil
			}
			return dashboard.State{}, errors.New("cannot read the cluster")
		},
	})
	check(t, err)
	t.Cleanup(stop)
	return browser.Open(t, url), current, stop
}

func TestDashboardDrawsThePathAndSaysWhenItIsStale(t *testing.T) {
	t.Parallel()
	state, report := exampleCluster(t, exampleClaim("shop")+exampleClaim("wiki")+
		exampleApp("shop", "store", "shop.example.com", "/", 1, true, true, true)+
		exampleApp("shop", "checkout", "shop.example.com", "/checkout", 2, false, false)+
		exampleApp("shop", "api", "api.example.com", "/v1", 3, true, true)+
		exampleApp("wiki", "pages", "wiki.example.com", "/", 4, true, true))
	b, current, stop := openDashboard(t, state, report)
	b.AwaitText("used in pool lan", "18 free", "192.0.2.100", "eth0", "shop-web-7d9c4-x2kfp", "shop.example.com/checkout",
		"0 of 2 ready", "checkout-1 on node2", "not ready", "Evidence", "Remedy")
	b.Await(`document.querySelectorAll('.wires path').length === 10 && document.querySelectorAll('.finding').length === 1`)
	// No proxy has reported, so nothing may be called healthy.
	b.Expect(browser.RouteIs("api.example.com/v1", "not checked", "traffic not checked"))
	backgrounds := map[string]bool{}
	for _, scheme := range []string{"dark", "light"} {
		b.SetColorScheme(scheme)
		backgrounds[b.Eval(`getComputedStyle(document.body).backgroundColor`)] = true
	}
	if len(backgrounds) != 2 {
		t.Errorf("light and dark look alike: %v", backgrounds)
	}
	current.Store(nil)
	b.AwaitText("Stale", "Cannot read the cluster", "shop.example.com/checkout")
	current.Store(state)
	b.Await(`document.getElementById('stale').hidden`)
	stop()
	b.AwaitText("does not answer", "shop.example.com/checkout")
}

func TestDashboardDrawsGateways(t *testing.T) {
	t.Parallel()
	const kind = "\n---\napiVersion: gateway.networking.k8s.io/v1\nkind: "
	state, report := exampleCluster(t, exampleClaim("shop")+exampleApp("shop", "store", "shop.example.com", "/", 1, true)+kind+`GatewayClass
metadata: {name: berth}
spec: {controllerName: berth.dev/gateway}`+kind+`Gateway
metadata: {name: own, namespace: shop}
spec: {gatewayClassName: berth, listeners: [{name: http, protocol: HTTP, port: 80}]}`+kind+`Gateway
metadata: {name: shared, namespace: shop}
spec:
  gatewayClassName: berth
  infrastructure: {parametersRef: {group: berth.dev, kind: LoadBalancerClaim, name: web}}
  listeners: [{name: db, protocol: TCP, port: 5432}]`+kind+`TCPRoute
metadata: {name: db, namespace: shop}
spec: {parentRefs: [{name: shared}], rules: [{backendRefs: [{name: store, port: 80}]}]}`+kind+`HTTPRoute
metadata: {name: api, namespace: shop}
spec:
  parentRefs: [{name: own}]
  hostnames: [api.example.com]
  rules:
  - {matches: [{path: {value: /v1}, method: POST}], backendRefs: [{name: store, port: 80, weight: 9}, {name: stroe, port: 80}]}
  - {filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]}`)
	b, _, _ := openDashboard(t, state, report)
	b.AwaitText("shop/own", "POST api.example.com/v1", "HTTPRoute shop/api · Gateway own", "90% shop/store:80", "10% No backend",
		"Redirect 302 to https://api.example.com",
		"BackendNotFound", "TCP 5432", "TCPRoute shop/db · Gateway shared", "store-0 on node1", "Remedy")
	b.Await(`!/undefined|null/.test(document.body.innerText)`)
	b.SaveScreenshot("gateways")
}

func TestDashboardKeepsNamesAsText(t *testing.T) {
	t.Parallel()
	const name = `"><img src=x class=planted><script>window.planted=1</script>`
	faults := []overview.Fault{{Reason: name, Message: name}}
	state := &dashboard.State{Name: name, Overview: overview.Overview{
		TrafficUnread: name, UnseenRoutes: 2, Unserved: []overview.Unserved{{Kind: name, Namespace: name, Name: name, Faults: faults}},
		NotShown: []string{name}, Pools: []overview.Pool{{Name: name, Ranges: []string{name}, Faults: faults}},
		LoadBalancers: []overview.LoadBalancer{{
			Kind: name, Namespace: name, Name: name, Class: name, Reason: name, Health: overview.Down, Faults: faults,
			Addresses: []overview.Address{{Address: name, Pool: name, Holder: name, Interface: name}},
			Proxies:   []overview.Proxy{{Name: name, Node: name}}, Listeners: []overview.Listener{{Name: name, Protocol: name, Backend: name}},
			Ingresses: []overview.Ingress{
				{Name: name, Faults: faults, Routes: []overview.Route{{Host: name, Path: name, Backend: name, Health: overview.Down}}},
			},
			Gateways: []overview.Gateway{{
				Namespace: name,
				Name:      name,
				Class:     name,
				Faults:    faults,
				Listeners: []overview.GatewayListener{{Name: name, Protocol: name, Host: name}},
				Routes: []overview.GatewayRoute{
					{
						Kind:   name,
						Name:   name,
						Faults: faults,
						Rules:  []overview.Rule{{Match: name, Health: overview.Down, Backends: []overview.WeightedBackend{{Backend: name}}}},
					},
				},
			}},
			Backends: []overview.Backend{
				{
					Name:      name,
					Health:    overview.Down,
					Faults:    faults,
					Endpoints: []overview.Endpoint{{Address: name, Pod: name, Node: name, State: overview.Ready}},
				},
			},
		}},
	}}
	b, _, _ := openDashboard(t, state, doctor.Report{
		NotChecked: []string{name},
		Findings:   []doctor.Finding{{Check: name, Object: name, Summary: name, Evidence: []string{name}, Remedy: name}},
	})
	b.AwaitText("Not checked: "+name, name+" on "+name, "used in pool "+name, "Gateway "+name+"/"+name,
		"Traffic is not checked: "+name, "leaves out 2 served Ingresses or routes", "Served by no load balancer")
	b.Await(`!window.planted && !document.querySelector('.planted') && document.scripts.length === 1`)
}

func TestDashboardWithAThousandRoutes(t *testing.T) {
	t.Parallel()
	build := func(lastIsReady bool) *dashboard.State {
		manifests := []string{exampleClaim("shop"), exampleClaim("wiki")}
		for i := range 1000 {
			manifests = append(manifests,
				exampleApp("shop", fmt.Sprintf("app%03d", i), fmt.Sprintf("app%03d.example.com", i), "/", i, i < 999 || lastIsReady))
		}
		state, _ := exampleCluster(t, strings.Join(manifests, ""))
		return state
	}
	b, current, _ := openDashboard(t, build(true), doctor.Report{})
	routes := func(n int) { b.Await(fmt.Sprint(`document.querySelectorAll('.route').length === `, n)) }
	b.AwaitText("1,000 routes", "found nothing wrong")
	routes(8)
	b.Eval(`document.querySelectorAll('.balancer > summary')[1].focus()`)
	b.Press("Enter", "\r", 13)
	b.Await(`!document.querySelectorAll('.balancer')[1].open`)
	b.Press("/", "/", 191)
	b.Paste("app9")
	b.AwaitText("100 of 1,000 routes")
	b.Eval(`document.querySelector('.body > button').focus()`)
	b.Press("Enter", "\r", 13)
	routes(100)
	b.Eval(`document.querySelector('.balancer > summary').focus(); scrollTo(0, 2000)`)
	current.Store(build(false))
	b.Await(`document.querySelector('.route').textContent === 'app999.example.com/'`)
	routes(100)
	b.Await(`scrollY === 2000 && document.getElementById('filter').value === 'app9' && document.activeElement.matches('.balancer > summary')`)
	b.Eval(`document.getElementById('filter').select(); document.getElementById('filter').focus()`)
	b.Press("Backspace", "", 8)
	b.Await(`document.querySelectorAll('.balancer')[1]?.open === false`)
	b.Eval(`document.getElementById('troubled').click()`)
	routes(1)
}

// The doctor's report is cached, but must not outlive the fault that it is about.
func TestDashboardDropsAClustersFindingWithItsFault(t *testing.T) {
	t.Parallel()
	build := func(isReady bool) (*dashboard.State, doctor.Report) {
		return exampleCluster(t, exampleClaim("shop")+exampleApp("shop", "store", "shop.example.com", "/", 1, isReady))
	}
	broken, brokenReport := build(false)
	mended, mendedReport := build(true)
	var isMended atomic.Bool
	finishRun := make(chan struct{})
	link, stop, err := dashboard.Start(netip.MustParseAddrPort("127.0.0.1:0"), dashboard.Source{
		Read: func(context.Context) (dashboard.State, error) {
			if isMended.Load() {
				return *mended, nil
			}
			return *broken, nil
		},
		Examine: func(ctx context.Context) (doctor.Report, error) {
			if !isMended.Load() {
				return brokenReport, nil
			}
			select {
			case <-finishRun:
			case <-ctx.Done():
			}
			return mendedReport, nil
		},
	})
	check(t, err)
	t.Cleanup(stop)
	b := browser.Open(t, link)
	b.Await(browser.RouteIs("shop.example.com/", "failing") + " && " + browser.Count(".finding.down", 1))
	isMended.Store(true)
	b.Await(browser.RouteIs("shop.example.com/", "not checked"))
	b.Expect(browser.Count(".finding.down", 0) + " && " + browser.Shows("document.body", "the doctor is checking again"))
	close(finishRun)
	b.Await(browser.Count(".finding", 0) + " && " + browser.Shows("document.body", "found nothing wrong"))
}

func TestDashboardBlamesAClusterThatHangs(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	t.Cleanup(server.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	check(t, os.WriteFile(kubeconfig, fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: c,
  clusters: [{name: c, cluster: {server: %q}}], contexts: [{name: c, context: {cluster: c}}]}`, server.URL), 0o600))
	b := browser.Open(t, startBerth(t, "dashboard", "--kubeconfig", kubeconfig))
	const banner = `document.getElementById('stale')`
	b.Await(`!` + banner + `.hidden`)
	b.Expect(browser.Shows(banner, "cluster at "+server.URL) + " && !" + browser.Shows(banner, "start it again"))
}

func TestDashboardWarnsOfExpiryAndOfADarkAddress(t *testing.T) {
	t.Parallel()
	state, _ := exampleCluster(t, exampleClaim("shop")+exampleApp("shop", "store", "shop.example.com", "/", 1, true))
	balancer := &state.LoadBalancers[0]
	balancer.Ready, balancer.Health = false, overview.Down
	route := &balancer.Ingresses[0].Routes[0]
	route.Health = overview.Healthy
	expiry := time.Now().UTC().AddDate(0, 0, 3)
	route.Certificate = &routehealth.Certificate{Name: "shop/tls", NotAfter: expiry}
	balancer.Backends[0].Endpoints = []overview.Endpoint{} // This is how a team sees another namespace's Service.
	b, _, _ := openDashboard(t, state, doctor.Report{})
	b.Await(browser.Shows(browser.Route("shop.example.com/"), "in another namespace",
		"clients may not reach this route", "certificate shop/tls expires on "+expiry.Format(time.DateOnly)))
	b.Expect(browser.Shows(routesTile, "1 on a load balancer that is not ready") + " && !" + browser.Shows(routesTile, "all healthy"))
}
