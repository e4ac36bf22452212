package stock

import (
	"net/http"
	"syscall"
	"testing"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
)

func TestRequestsAreCountedAfterACrash(t *testing.T) {
	for name, driver := range drivers(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startEngine(t, driver)
			s.routeAllTo(routing.Frontend{})
			// Counting is costly for Traefik, so it counts only while the access log is on.
			counts := s.supervisor.Traffic(t.Context()).CountsRequests
			if counts != (name == "nginx") {
				t.Fatalf("with the access log off, the report says that requests are counted: %t", counts)
			}
			s.routeAllTo(routing.Frontend{AccessLog: !counts})
			requestAndAwaitCount := func() {
				t.Helper()
				client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
				response, err := client.Get("http://" + s.address)
				must(t, err)
				must(t, response.Body.Close())
				var report trafficapi.Report
				s.await("the request to be counted", func() bool {
					report = s.supervisor.Traffic(t.Context())
					return len(report.Routes) > 0
				})
				got := report.Routes[trafficapi.IDOfRoute("all", objectref.Ref{})].Outcomes
				if got != (trafficapi.Outcomes{trafficapi.NoEndpoint: 1}) || report.OnlyHTTP != (name == "traefik") {
					t.Errorf("got the report %+v, want one request with no endpoint, and TCP counts only from nginx", report)
				}
			}
			requestAndAwaitCount()

			program := map[string]string{"nginx": "nginx: master process", "traefik": "--configFile"}[name]
			pid := s.awaitProcesses(program, 1)[0]
			must(t, syscall.Kill(pid, syscall.SIGKILL))
			s.awaitProcesses(program, 1, pid)
			s.await("the proxy to be ready", func() bool { return s.admin("/readyz").Code == http.StatusOK })
			requestAndAwaitCount()
		})
	}
}
