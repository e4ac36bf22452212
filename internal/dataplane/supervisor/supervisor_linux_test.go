package supervisor

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

// program is a real process that holds the sockets and serves nothing. The contract suite runs the real engines.
type program struct {
	*Process
	rig     *rig
	launch  Launch
	table   *routing.Table
	retired bool
}

func (p *program) Update(_ context.Context, table *routing.Table) error {
	if p.rig.updateErr == nil {
		p.table = table
	}
	return p.rig.updateErr
}

func (p *program) Ping(context.Context) {}
func (p *program) Retire(context.Context) error {
	p.retired = true
	return nil
}
func (p *program) Stop(ctx context.Context) { p.Process.Stop(ctx, syscall.SIGTERM) }
func (p *program) Metrics(_ context.Context, to io.Writer) error {
	_, err := io.WriteString(to, "own 1\n")
	return err
}

type rig struct {
	*Supervisor
	t         *testing.T
	dir       string
	updateErr error
	addresses map[string]string

	stateMu sync.Mutex
	// failures is how many of the next starts fail.
	failures int
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, dir: t.TempDir(), addresses: map[string]string{}}
	listen := func(listener routing.Listener) ([]net.Listener, error) {
		socket, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		r.addresses[listener.Name] = socket.Addr().String()
		return []net.Listener{socket}, nil
	}
	r.Supervisor = New(Options{Driver: r.launch, Dir: r.dir, Logger: slog.New(slog.DiscardHandler), Listen: listen})
	r.checkInterval = time.Hour // The program accepts no client, which counts as a hang.
	t.Cleanup(func() {
		must(t, r.Shutdown(context.Background()))
		if left, _ := os.ReadDir(r.dir); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
	return r
}

func (r *rig) failNext(starts int) {
	r.stateMu.Lock()
	defer r.stateMu.Unlock()
	r.failures = starts
}

func (r *rig) launch(_ context.Context, launch Launch, table *routing.Table) (Instance, error) {
	r.stateMu.Lock()
	defer r.stateMu.Unlock()
	command := exec.Command("sleep", "600")
	if r.failures > 0 {
		r.failures--
		command = exec.Command(launch.Dir + "/absent")
	}
	process, err := StartProcess(command, launch.Sockets)
	if err != nil {
		return nil, err
	}
	return &program{Process: process, rig: r, launch: launch, table: table}, nil
}

// current is nil while nothing runs.
func (r *rig) current() *program {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now := r.running.Load(); now != nil {
		return now.Instance.(*program)
	}
	return nil
}

func (r *rig) get(path string) (status int, body string) {
	answer := httptest.NewRecorder()
	r.AdminHandler().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, path, nil))
	return answer.Code, answer.Body.String()
}

func (r *rig) ready() bool {
	status, _ := r.get("/readyz")
	return status == http.StatusOK
}

func (r *rig) listens(name string) bool {
	conn, err := net.Dial("tcp", r.addresses[name])
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func (r *rig) await(what string, holds func() bool) {
	r.t.Helper()
	tick := time.NewTicker(5 * time.Millisecond)
	defer tick.Stop()
	for deadline := time.Now().Add(30 * time.Second); !holds(); <-tick.C {
		if time.Now().After(deadline) {
			r.t.Fatalf("waited in vain for %s", what)
		}
	}
}

func listening(names ...string) *routing.Table {
	table := &routing.Table{}
	for i, name := range names {
		table.Listeners = append(table.Listeners, routing.Listener{Name: name, Protocol: routing.HTTP, Port: uint16(i + 1)})
	}
	return table
}

func TestACrashedProgramReturnsWithTheLatestTable(t *testing.T) {
	r, latest := newRig(t), listening("web")
	latest.AccessLog = true
	must(t, r.Apply(listening("web")))
	must(t, r.Apply(latest))
	r.Retire()
	first := r.current()

	r.failNext(1 << 30)
	must(t, first.Signal(syscall.SIGKILL))
	r.await("a failed restart", func() bool { return r.restarts.Load() > 1 })
	if _, metrics := r.get("/metrics"); r.ready() || !strings.Contains(metrics, "\nberth_engine_up 0\n") || !r.listens("web") {
		t.Errorf("while nothing runs: ready %t, listening %t, and\n%s", r.ready(), r.listens("web"), metrics)
	}
	r.failNext(0)
	r.await("a restart", r.ready)
	if second := r.current(); second == first || !second.table.AccessLog || !second.retired ||
		second.launch.Sockets[0] != first.launch.Sockets[0] {
		t.Errorf("got %+v after %+v", second, first)
	}
	if _, metrics := r.get("/metrics"); !strings.Contains(metrics, "\nberth_engine_up 1\n") || !strings.HasSuffix(metrics, "\nown 1\n") {
		t.Errorf("after the restart:\n%s", metrics)
	}
}

func TestAProgramThatAnswersBerthButAcceptsNoClientIsRestarted(t *testing.T) {
	r := newRig(t)
	var log logged
	r.checkInterval, r.options.Logger = 20*time.Millisecond, slog.New(slog.NewTextHandler(&log, nil))
	r.handoverPause = time.Hour
	must(t, r.Apply(listening("web")))
	first := r.current()
	conn, err := net.Dial("tcp", r.addresses["web"])
	must(t, err)
	defer conn.Close()
	r.await("the program to be killed", func() bool { return log.has(errNotAccepting.Error()) })
	r.await("a restart", func() bool { return !slices.Contains([]*program{nil, first}, r.current()) })
	if r.ready() {
		t.Error("the proxy is ready before its speaker can have handed the address over")
	}
}

type logged struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logged) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logged) has(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), text)
}

func TestAFailedStartChangesNothing(t *testing.T) {
	r := newRig(t)
	r.failNext(1)
	if err := r.Apply(listening("web")); !errors.Is(err, os.ErrNotExist) || r.ready() || r.listens("web") {
		t.Fatalf("the first start: got %v, ready %t, listening %t", err, r.ready(), r.listens("web"))
	}
	must(t, r.Apply(listening("web")))
	first := r.current()
	r.failNext(1)
	if err := r.Apply(listening("web", "extra")); err == nil || !r.ready() || r.current() != first || !r.listens("web") || r.listens("extra") {
		t.Errorf("a later start: got %v, ready %t, web %t, extra %t", err, r.ready(), r.listens("web"), r.listens("extra"))
	}
}

func TestOnlySomeChangesTakeANewProcess(t *testing.T) {
	r := newRig(t)
	must(t, r.Apply(listening("web")))
	for _, step := range []struct {
		name               string
		table              *routing.Table
		updateErr, wantErr error
		replaced           bool
	}{
		{"an update", listening("web"), nil, nil, false},
		{"a failed update", listening("web"), io.ErrClosedPipe, io.ErrClosedPipe, false},
		{"the program asks", listening("web"), ErrRestart, nil, true},
		{"a new listener", listening("web", "extra"), nil, nil, true},
		{"a removed listener", listening("web"), nil, nil, true},
	} {
		old := r.current()
		r.updateErr = step.updateErr
		if err := r.Apply(step.table); !errors.Is(err, step.wantErr) || (r.current() != old) != step.replaced {
			t.Fatalf("%s: got %v, replaced %t", step.name, err, r.current() != old)
		}
		if step.replaced {
			r.await("the old process to go", func() bool {
				_, err := os.Stat(old.launch.Dir)
				return err != nil
			})
		}
	}
	if r.restarts.Load() != 0 || r.listens("extra") {
		t.Errorf("got %d restarts, and the removed listener open: %t", r.restarts.Load(), r.listens("extra"))
	}
	last := r.current()
	must(t, r.Shutdown(t.Context()))
	if err := r.Apply(listening("web")); !errors.Is(err, ErrShutDown) || last.Signal(syscall.Signal(0)) == nil || r.listens("web") {
		t.Errorf("after Shutdown: got %v, or the program or its socket is left", err)
	}
}

func TestAcceptedCountsAClientOnce(t *testing.T) {
	r := newRig(t)
	must(t, r.Apply(listening("web")))
	before := r.Accepted()
	conn, err := net.Dial("tcp", r.addresses["web"])
	must(t, err)
	defer conn.Close()
	r.await("the client to be counted", func() bool { return r.Accepted() > before })
	if got := r.Accepted(); got != before+1 {
		t.Errorf("got %d, want %d", got, before+1)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
