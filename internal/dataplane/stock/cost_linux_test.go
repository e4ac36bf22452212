package stock

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/dataplane/nginx"
	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/dataplane/traefik"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/contract"
)

func drivers(t testing.TB) map[string]supervisor.Driver {
	return map[string]supervisor.Driver{
		"nginx":   nginx.Driver(contract.Program(t, "nginx"), nginx.Settings{Workers: 1}),
		"traefik": traefik.Driver(contract.Program(t, "traefik"), traefik.Settings{}),
	}
}

// routeAllTo makes the engine send every request to the endpoints, by a route with the name "all".
// The frontend's listeners are filled in.
func (s *runningEngine) routeAllTo(frontend routing.Frontend, endpoints ...routing.Endpoint) {
	listener := routing.Listener{Name: "web", Protocol: routing.HTTP, Port: netip.MustParseAddrPort(s.address).Port()}
	route := routing.Route{
		Path: routing.PathMatch{Type: routing.PathPrefix, Value: "/"}, Backends: []routing.WeightedBackend{{Name: "app", Weight: 1}},
	}
	frontend.Listeners = []routing.Listener{listener}
	must(s, s.supervisor.Apply(&routing.Table{
		Frontend: frontend,
		Routes:   map[string]routing.Route{"all": route},
		Backends: map[string]routing.Backend{"app": {Endpoints: endpoints}},
	}))
}

// cpuMicroseconds returns the CPU time that the threads of some processes have used.
func cpuMicroseconds(pids ...int) (total float64) {
	for _, pid := range pids {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
		for _, thread := range threads {
			text, _ := os.ReadFile(thread) // A thread may have ended.
			var nanoseconds float64
			_, _ = fmt.Sscan(string(text), &nanoseconds)
			total += nanoseconds / 1000
		}
	}
	return total
}

// BenchmarkRequest measures the CPU time that a request costs an engine, and the process that counts its requests. It
// needs h2load. The backend is a second nginx, which answers 404.
func BenchmarkRequest(b *testing.B) {
	backend := startEngine(b, drivers(b)["nginx"])
	listener := routing.Listener{Name: "web", Protocol: routing.HTTP, Port: netip.MustParseAddrPort(backend.address).Port()}
	must(b, backend.supervisor.Apply(&routing.Table{Frontend: routing.Frontend{Listeners: []routing.Listener{listener}}}))
	for name, driver := range drivers(b) {
		engine := startEngine(b, driver)
		engine.routeAllTo(routing.Frontend{}, routing.Endpoint{Address: netip.MustParseAddrPort(backend.address)})
		program := map[string]string{"nginx": nginxWorker, "traefik": "--configFile"}[name]
		pids := engine.awaitProcesses(program, 1)
		b.Run(name, func(b *testing.B) {
			engineBefore, ownBefore := cpuMicroseconds(pids...), cpuMicroseconds(os.Getpid())
			said, err := exec.Command("h2load", "--h1", "-n", fmt.Sprint(b.N), "-c", fmt.Sprint(min(b.N, 16)), "http://"+engine.address).Output()
			if err != nil || !strings.Contains(string(said), fmt.Sprint(" ", b.N, " 4xx")) {
				b.Fatalf("h2load: %v\n%s", err, said)
			}
			b.ReportMetric((cpuMicroseconds(pids...)-engineBefore)/float64(b.N), "engine-µs/op")
			b.ReportMetric((cpuMicroseconds(os.Getpid())-ownBefore)/float64(b.N), "berth-µs/op")
		})
	}
}
