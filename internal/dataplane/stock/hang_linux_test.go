package stock

import (
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/nginx"
	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/dataplane/traefik"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/contract"
)

const nginxWorker = "nginx: worker process"

// runningEngine is a real engine with one HTTP listener and no routes.
type runningEngine struct {
	testing.TB
	supervisor   *supervisor.Supervisor
	dir, address string
}

func startEngine(t testing.TB, driver supervisor.Driver) *runningEngine {
	socket, port := listen(t)
	s := &runningEngine{TB: t, dir: t.TempDir(), address: socket.Addr().String()}
	s.supervisor = supervisor.New(supervisor.Options{
		Driver: driver, Dir: s.dir, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
		Listen: func(routing.Listener) ([]net.Listener, error) { return []net.Listener{socket}, nil },
	})
	t.Cleanup(func() { _ = s.supervisor.Shutdown(t.Context()) }) // That context has ended, so this kills the engine.
	listeners := []routing.Listener{{Name: "web", Protocol: routing.HTTP, Port: port}}
	must(t, s.supervisor.Apply(&routing.Table{Frontend: routing.Frontend{Listeners: listeners, AccessLog: true}}))
	return s
}

// processes lists the processes that run in this engine's folder, and whose command line holds the text.
func (s *runningEngine) processes(text string) []int {
	entries, err := os.ReadDir("/proc")
	must(s.TB, err)
	var pids []int
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		folder, _ := os.Readlink(filepath.Join("/proc", entry.Name(), "cwd"))
		if err != nil || !strings.HasPrefix(folder, s.dir+"/") {
			continue
		}
		command, _ := os.ReadFile(filepath.Join("/proc", entry.Name(), "cmdline"))
		if strings.Contains(string(command), text) && !strings.Contains(string(command), "shutting down") {
			pids = append(pids, pid)
		}
	}
	return pids
}

// awaitProcesses waits until count processes match the text, none of them excluded.
func (s *runningEngine) awaitProcesses(text string, count int, excluded ...int) []int {
	s.Helper()
	var pids []int
	s.await("new processes of "+text, func() bool {
		pids = s.processes(text)
		return len(pids) == count && !slices.ContainsFunc(pids, func(pid int) bool { return slices.Contains(excluded, pid) })
	})
	return pids
}

func (s *runningEngine) await(what string, holds func() bool) {
	s.Helper()
	tick := time.NewTicker(100 * time.Millisecond)
	defer tick.Stop()
	for deadline := time.Now().Add(time.Minute); !holds(); <-tick.C {
		if time.Now().After(deadline) {
			s.Fatalf("waited in vain for %s", what)
		}
	}
}

func (s *runningEngine) admin(path string) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	s.supervisor.AdminHandler().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, path, nil))
	return answer
}

func (s *runningEngine) expectServing(restarts int) {
	s.Helper()
	s.await("the proxy to be ready", func() bool { return s.admin("/readyz").Code == http.StatusOK })
	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + s.address)
	must(s.TB, err)
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	must(s.TB, err)
	want := "\nberth_engine_restarts_total " + strconv.Itoa(restarts) + "\n"
	metrics := s.admin("/metrics").Body.String()
	if response.StatusCode != http.StatusNotFound || !strings.Contains(metrics, want) {
		s.Errorf("got status %d, want 404; and want %q in:\n%.500s", response.StatusCode, want, metrics)
	}
}

func TestAHungEngineIsRestarted(t *testing.T) {
	t.Parallel()
	twoWorkers := nginx.Driver(contract.Program(t, "nginx"), nginx.Settings{Workers: 2})
	// The engines wait side by side, and not in parallel subtests, of which a small machine runs only two at once.
	allWorkers, oneWorker := startEngine(t, twoWorkers), startEngine(t, twoWorkers)
	whole := startEngine(t, traefik.Driver(contract.Program(t, "traefik"), traefik.Settings{}))
	workers := allWorkers.awaitProcesses(nginxWorker, 2)
	siblings := oneWorker.awaitProcesses(nginxWorker, 2)
	program := whole.awaitProcesses("traefik", 1)
	for _, pid := range slices.Concat(workers, siblings[:1], program) {
		must(t, syscall.Kill(pid, syscall.SIGSTOP))
	}

	allWorkers.awaitProcesses(nginxWorker, 2, workers...)
	allWorkers.expectServing(1)
	whole.awaitProcesses("traefik", 1, program...)
	whole.expectServing(1)
	now := oneWorker.awaitProcesses(nginxWorker, 2, siblings[0])
	if !slices.Contains(now, siblings[1]) {
		t.Errorf("the workers are %v, so the healthy worker %d was replaced with its hung sibling", now, siblings[1])
	}
	oneWorker.expectServing(0)
}
