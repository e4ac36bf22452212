package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/internal/feed/handshake"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/keyring"
)

const (
	// applyTimeout is long, since a large table takes an engine seconds, and a small CPU limit multiplies that.
	applyTimeout = 2 * time.Minute
	// replacedDrainTimeout is how long a replaced process may keep its connections.
	replacedDrainTimeout = time.Minute
	restartDelay         = time.Second
	// handoverPause is how long a proxy reports not ready after a hang, even if its engine is back sooner. The pause
	// lets the speaker hand the address over. The connections are lost anyway, and the cause of the hang may recur.
	handoverPause = 3 * time.Second
)

// ErrShutDown is what Apply returns once Shutdown has begun.
var ErrShutDown = errors.New("the proxy is shut down")

// Options configure a Supervisor.
type Options struct {
	Driver Driver
	// Logger defaults to slog's, and AccessLog to standard output.
	Logger    *slog.Logger
	AccessLog io.Writer
	// Dir holds the engine's files, TLS keys included, so it belongs on tmpfs. Empty means the system's temporary folder.
	Dir string
	// Listen and ListenUDP open a listener's sockets, which the supervisor then owns.
	Listen    func(routing.Listener) ([]net.Listener, error)
	ListenUDP func(routing.Listener) ([]*net.UDPConn, error)
}

// Supervisor keeps an engine serving the latest table. Its methods are safe for concurrent use.
type Supervisor struct {
	options                      Options
	checkInterval, handoverPause time.Duration
	// stopping is cancelled when Shutdown begins, and lifetime when the drain is over.
	stopping, lifetime     context.Context
	beginStop, endLifetime context.CancelFunc
	// instances tracks the goroutines that watch and drain the engine's instances.
	instances sync.WaitGroup

	running atomic.Pointer[running]
	// ready is set once a table has been applied whose listeners all opened. It is never cleared.
	ready atomic.Bool
	// hungAt is when an engine last hung, or nil.
	hungAt   atomic.Pointer[time.Time]
	restarts atomic.Uint64
	clients  clients
	recorder *Recorder

	mu       sync.Mutex
	sockets  sockets
	keys     keyring.Keyring
	table    *routing.Table
	retiring bool
}

// running is the current instance, with the listeners that it was started for.
type running struct {
	Instance
	listeners []routing.Listener
	// hung is set once the watchdog has decided to kill the engine.
	hung atomic.Bool
}

// New returns a supervisor that runs nothing until a table is applied. Its owner calls Shutdown.
func New(options Options) *Supervisor {
	options.Logger = cmp.Or(options.Logger, slog.Default())
	options.AccessLog = cmp.Or[io.Writer](options.AccessLog, os.Stdout)
	s := &Supervisor{options: options, checkInterval: CheckInterval, handoverPause: handoverPause, sockets: sockets{}}
	s.recorder = newRecorder(options.Logger, handshake.Try)
	s.stopping, s.beginStop = context.WithCancel(context.Background())
	s.lifetime, s.endLifetime = context.WithCancel(context.Background())
	return s
}

// Apply returns once the engine serves the table. If a listener does not open, the rest of the table still applies. The
// error then wraps the cause, and the next Apply tries the listener again.
func (s *Supervisor) Apply(table *routing.Table) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping.Err() != nil {
		return ErrShutDown
	}
	// Give the table the valid key pairs and the one default certificate that Instance relies on.
	served, err := s.keys.Complete(table, s.options.Logger)
	if err != nil {
		return err
	}
	// Unused sockets are closed only after the engine has the new table. That blocks no new listener, because a TCP
	// port keeps its socket when it changes between HTTP, HTTPS and TCP.
	var listenErr error
	served.Listeners, listenErr = s.sockets.open(table.Listeners, s.options)
	s.recorder.setTable(served)
	if err := s.serve(served); err != nil {
		// Nothing accepts on the new sockets, so their clients would wait for ever.
		var serving []routing.Listener
		if s.table != nil {
			serving = s.table.Listeners
			s.recorder.setTable(s.table)
		}
		s.sockets.closeExcept(serving)
		return errors.Join(listenErr, err)
	}
	s.table = served
	s.sockets.closeExcept(served.Listeners)
	s.clients.setSockets(s.sockets.forListeners(served.Listeners))
	if listenErr == nil {
		s.ready.Store(true)
	}
	return listenErr
}

// serve updates the running engine, or starts a new one if the change needs that. The caller holds mu.
func (s *Supervisor) serve(table *routing.Table) error {
	ctx, cancel := context.WithTimeout(s.stopping, applyTimeout)
	defer cancel()
	old := s.running.Load()
	sameListener := func(x, y routing.Listener) bool {
		return x.Name == y.Name && x.Port == y.Port && x.Protocol == y.Protocol
	}
	if old != nil && slices.EqualFunc(old.listeners, table.Listeners, sameListener) {
		if err := old.Update(ctx, table); !errors.Is(err, ErrRestart) {
			return err
		}
	}
	return s.start(ctx, table)
}

// start runs a new instance, drains the previous one, and watches the new one for hangs and crashes. The caller holds
// mu.
func (s *Supervisor) start(ctx context.Context, table *routing.Table) error {
	dir, err := os.MkdirTemp(s.options.Dir, "engine-")
	if err != nil {
		return fmt.Errorf("make a folder for the engine: %w", err)
	}
	launch := Launch{
		Logger:    s.options.Logger,
		AccessLog: s.options.AccessLog,
		Recorder:  s.recorder,
		Dir:       dir,
		Sockets:   s.sockets.forListeners(table.Listeners),
	}
	instance, err := s.options.Driver(ctx, launch, table)
	if err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	started := &running{Instance: instance, listeners: table.Listeners}
	// old is nil at the first start, and after a crash. A crashed instance is stopped by the goroutine below that
	// watches it.
	if old := s.running.Swap(started); old != nil {
		s.instances.Go(func() {
			draining, cancel := context.WithTimeout(s.lifetime, replacedDrainTimeout)
			defer cancel()
			old.Stop(draining)
		})
	}
	s.instances.Go(func() { s.killIfHung(started, launch.Sockets) })
	if s.retiring {
		s.retire(started)
	}
	s.instances.Go(func() {
		<-started.Done()
		// An instance that is still the current one was not asked to stop, so it has crashed.
		crashed := s.running.CompareAndSwap(started, nil)
		if crashed {
			s.options.Logger.Error("the engine exited; starting it again")
			s.mu.Lock() // An Update may still be under way.
			started.Stop(s.lifetime)
			s.mu.Unlock()
		}
		_ = os.RemoveAll(dir) // A leftover costs only space.
		if crashed {
			s.restart()
		}
	})
	return nil
}

// killIfHung watches an instance until it exits, and kills it if it hangs. It does not lock mu, because an Apply that
// waits for the hung engine holds that lock.
func (s *Supervisor) killIfHung(engine *running, sockets []Socket) {
	cause := watchdog{interval: s.checkInterval, ping: engine.Ping, backlogs: backlogsOf(sockets)}.awaitHang(engine.Done())
	// An engine that is stopping answers no new request, and its drain has a limit of its own.
	if cause == nil || s.running.Load() != engine {
		return
	}
	engine.hung.Store(true)
	s.hungAt.Store(new(time.Now()))
	engine.Kill()
	s.options.Logger.Error("the engine has hung, and was killed", "cause", cause)
}

// restart starts the engine again after a crash, unless an Apply does so first. It retries until Shutdown.
func (s *Supervisor) restart() {
	for {
		// Only the first restart is immediate, so that an engine that keeps crashing does not use up the CPU.
		var delay time.Duration
		if s.restarts.Add(1) > 1 {
			delay = restartDelay
		}
		if !wait.For(s.stopping, delay) {
			return
		}
		var err error
		s.mu.Lock()
		if s.running.Load() == nil && s.stopping.Err() == nil {
			err = s.serve(s.table)
		}
		s.mu.Unlock()
		if err == nil {
			return
		}
		s.options.Logger.Error("the engine does not start", "error", err)
	}
}

// Retire makes the engine close each connection after its next response. The engine keeps accepting.
func (s *Supervisor) Retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retiring = true
	if current := s.running.Load(); current != nil {
		s.retire(current)
	}
}

func (s *Supervisor) retire(instance Instance) {
	ctx, cancel := context.WithTimeout(s.stopping, applyTimeout)
	defer cancel()
	if err := instance.Retire(ctx); err != nil {
		s.options.Logger.Warn("cannot make the engine close keep-alive connections, so the drain may take longer", "error", err)
	}
}

// Accepted grows whenever clients have connected since the last call.
func (s *Supervisor) Accepted() uint64 { return s.clients.arrivals() }

// Shutdown stops accepting and waits for requests and streams to end. If ctx
// ends first, it cuts them and returns ctx's error. Nothing runs once it returns.
func (s *Supervisor) Shutdown(ctx context.Context) error {
	s.beginStop()
	s.mu.Lock()
	current := s.running.Swap(nil)
	s.sockets.closeExcept(nil)
	s.mu.Unlock()

	stopAfterFunc := context.AfterFunc(ctx, s.endLifetime)
	if current != nil {
		current.Stop(s.lifetime)
	}
	s.instances.Wait()
	s.recorder.close()
	defer s.endLifetime()
	if !stopAfterFunc() {
		return ctx.Err()
	}
	return nil
}
