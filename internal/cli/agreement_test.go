package cli

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/inspect/dashboard"
	"github.com/berth-lb/berth/internal/inspect/explain"
	"github.com/berth-lb/berth/internal/inspect/overview"
	"github.com/berth-lb/berth/internal/standalone"
)

// TestStatusExplainAndTheDashboardAgreeWithRealRequests serves random set-ups with faults through a real proxy. Each
// seed serves several set-ups under the same hosts, so that routes also break and are mended.
func TestStatusExplainAndTheDashboardAgreeWithRealRequests(t *testing.T) {
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			rig := startAgreementRig(t)
			for range 2 {
				var routes []randomRoute
				for i := range 30 {
					routes = append(routes, newRandomRoute(t, random, fmt.Sprint("r", i)))
				}
				rig.serve(routes)
				rig.awaitAgreement(routes)
			}
			// With no request at all, each route must follow its mend, and then its next fault.
			rig.awaitWithoutRequests(works, overview.Healthy)
			rig.awaitWithoutRequests(refuses, overview.Down)
		})
	}
}

// agreementRig is a running `berth run --dashboard`.
type agreementRig struct {
	t                *testing.T
	file, backends   string
	realPorts        sync.Map
	status           atomic.Pointer[standalone.Status]
	dashboardAddress string
}

func startAgreementRig(t *testing.T) *agreementRig {
	rig := &agreementRig{t: t, file: filepath.Join(t.TempDir(), "all.yaml"), backends: startBackends(t)}
	rig.write(nil)
	files := &dashboard.Files{}
	link, stopDashboard, err := dashboard.Start(netip.MustParseAddrPort("127.0.0.1:0"), files.Source())
	rig.must(err)
	t.Cleanup(stopDashboard)
	rig.dashboardAddress = link

	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		err := standalone.Run(t.Context(), standalone.Options{
			Paths: []string{rig.file},
			OnStatus: func(status standalone.Status) {
				files.SetStatus(status)
				rig.status.Store(&status)
			},
			Listen: func(address netip.AddrPort) (net.Listener, error) {
				listener, err := net.Listen("tcp", "127.0.0.1:0")
				if err == nil {
					rig.realPorts.Store(fmt.Sprint(address.Port()), listener.Addr())
				}
				return listener, err
			},
		})
		if err != nil {
			t.Error(err)
		}
	})
	return rig
}

func (rig *agreementRig) must(err error) {
	rig.t.Helper()
	if err != nil {
		rig.t.Fatal(err)
	}
}

func (rig *agreementRig) write(routes []randomRoute) {
	manifests := []string{agreementClaim, rig.backends}
	for _, route := range routes {
		manifests = append(manifests, route.manifests)
	}
	rig.must(os.WriteFile(rig.file+".new", []byte(strings.Join(manifests, "")), 0o600))
	rig.must(os.Rename(rig.file+".new", rig.file))
}

// serve replaces the routes, and waits until they are served.
func (rig *agreementRig) serve(routes []randomRoute) {
	rig.await(func() []string {
		if rig.status.Load() == nil {
			return []string{"berth run has not started"}
		}
		return nil
	})
	earlier, _ := rig.status.Load().Objects()
	rig.write(routes)
	rig.await(func() []string {
		if current, _ := rig.status.Load().Objects(); current == earlier {
			return []string{"the new file has not been read"}
		}
		return nil
	})
}

// await repeats a check until it finds no problem.
func (rig *agreementRig) await(check func() (problems []string)) {
	rig.t.Helper()
	deadline := time.Now().Add(time.Minute)
	for problems := check(); len(problems) > 0; problems = check() {
		if time.Now().After(deadline) {
			rig.t.Fatal(strings.Join(problems, "\n"))
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// awaitAgreement sends rounds of requests, until all three views say of every route what that round's requests got.
func (rig *agreementRig) awaitAgreement(routes []randomRoute) {
	rig.await(func() (problems []string) {
		results := make([]got, len(routes))
		var sending sync.WaitGroup
		for i, route := range routes {
			sending.Go(func() { results[i] = route.send(rig.t.Context(), &rig.realPorts) })
		}
		sending.Wait()

		return rig.disagreements(routes, func(i int) []overview.Health { return routes[i].allowedHealths(results[i]) })
	})
}

// awaitWithoutRequests points every host at one backend, and waits until all three views show the health that it should give.
func (rig *agreementRig) awaitWithoutRequests(backend backendKind, want overview.Health) {
	var routes []randomRoute
	for i := range 30 {
		r := randomRoute{name: fmt.Sprint("r", i), kind: "Ingress", url: fmt.Sprintf("http://r%d.test:1080/", i)}
		r.manifests = fmt.Sprintf(`---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %s}, spec: {ingressClassName: default.web,
 rules: [{host: %s, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: %s, port: {number: 80}}}}]}}]}}
`, r.name, r.host(), backend)
		routes = append(routes, r)
	}
	rig.serve(routes)
	rig.await(func() []string {
		return rig.disagreements(routes, func(int) []overview.Health { return []overview.Health{want} })
	})
}

// disagreements lists each route of which one of the three views says something that is not allowed.
func (rig *agreementRig) disagreements(routes []randomRoute, allowed func(index int) []overview.Health) (problems []string) {
	status := rig.status.Load()
	objects, resolution := status.Objects()
	live := overview.Live{Now: time.Now(), Traffic: status.Traffic()}
	var text strings.Builder
	printStatus(&text, overview.Build(objects, resolution, rig.asRunning(live)))
	in := explain.NewInput(objects, resolution, live.Traffic, live.Now)
	page := rig.readDashboard()
	for i, route := range routes {
		for tool, health := range map[string]overview.Health{
			"status":        route.healthInStatus(text.String()),
			"explain":       rig.healthInExplanation(in, route),
			"the dashboard": rig.healthInDashboard(page, route),
		} {
			if !slices.Contains(allowed(i), health) {
				problems = append(problems, fmt.Sprintf("%s says %q, and not %q, of\n%s", tool, health, allowed(i), route.manifests))
			}
		}
	}
	return problems
}

// asRunning adds the status that an operator would have written for the claim.
func (rig *agreementRig) asRunning(live overview.Live) overview.Live {
	var state overview.RunState
	state.Status.Conditions = []metav1.Condition{{Type: berthv1.ConditionReady, Status: metav1.ConditionTrue}}
	live.Running = map[types.NamespacedName]overview.RunState{{Namespace: "default", Name: "web"}: state}
	return live
}

// healthInStatus reads the route's health from the text that `berth status` prints.
func (r randomRoute) healthInStatus(text string) overview.Health {
	for _, health := range []overview.Health{overview.Healthy, overview.Degraded, overview.Down, overview.Unknown} {
		if strings.Contains(text, r.kind+" default/"+r.name+": "+health.Words()+"\n") {
			return health
		}
	}
	return ""
}

func (rig *agreementRig) healthInExplanation(in explain.Input, route randomRoute) overview.Health {
	report, err := explain.Query{URL: route.url, Method: http.MethodGet}.Explain(in)
	rig.must(err)
	if len(report.LoadBalancers) != 1 || report.OK != (report.LoadBalancers[0].Health != overview.Down) {
		return ""
	}
	return report.LoadBalancers[0].Health
}

func (rig *agreementRig) readDashboard() dashboard.State {
	request, err := http.NewRequestWithContext(rig.t.Context(), http.MethodGet, rig.dashboardAddress+"state.json", nil)
	rig.must(err)
	response, err := http.DefaultClient.Do(request)
	rig.must(err)
	defer response.Body.Close()
	var result struct {
		Value dashboard.State `json:"value"`
	}
	rig.must(json.NewDecoder(response.Body).Decode(&result))
	return result.Value
}

func (rig *agreementRig) healthInDashboard(page dashboard.State, route randomRoute) overview.Health {
	for path := range page.Paths() {
		if path.Object.Name == route.name {
			return path.Health
		}
	}
	return ""
}
