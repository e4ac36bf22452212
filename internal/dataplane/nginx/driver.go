package nginx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/routing"
)

// This file starts nginx and applies each new route table to it: render the table, write the files, and reload if the
// text has changed. If nginx refuses to load a line that belongs to a route, that route is rejected: the table is
// rendered again with the route closed, so that one bad route does not block the others.

// minReloadInterval is the shortest time between two updates that reload nginx. Changes in between are batched.
const minReloadInterval = 500 * time.Millisecond

// instance is one running nginx. It implements supervisor.Instance.
type instance struct {
	program string
	launch  supervisor.Launch
	workers *workers
	access  accessLog
	reloads atomic.Uint64
	// pipes carry the lines from which requests and TCP connections are counted.
	pipes []*supervisor.LogPipe

	process *supervisor.Process
	// alive is cancelled, by calling markExited, when nginx has exited. goroutines tracks the goroutines that run until
	// then.
	alive      context.Context
	markExited context.CancelCauseFunc
	goroutines sync.WaitGroup

	// input holds the table that nginx serves.
	input input
	// served is the rendering of that table.
	served *config
	// resolver is the DNS server of the workers that accept connections now.
	resolver *resolver
	// lastReload is zero if the next reload need not wait for minReloadInterval.
	lastReload time.Time
	// configUncertain is set after a change failed half-way, when nginx may run a configuration other than served.
	configUncertain bool
	// rejectedRoutes holds the routes that nginx rejected, by name. Each stays closed until the route or the TLS
	// settings of its backends change.
	rejectedRoutes map[string]routeState
}

// routeState is everything that can make nginx reject a route. It shows when a rejected route is worth another try.
type routeState struct {
	route routing.Route
	tls   []*routing.BackendTLS
}

func stateOf(table *routing.Table, name string) routeState {
	state := routeState{route: table.Routes[name]}
	for _, weighted := range state.route.Backends {
		state.tls = append(state.tls, table.Backends[weighted.Name].TLS)
	}
	return state
}

// Driver returns a driver that runs nginx. program is a path, or a name on PATH.
func Driver(program string, settings Settings) supervisor.Driver {
	return func(ctx context.Context, launch supervisor.Launch, table *routing.Table) (supervisor.Instance, error) {
		in := input{table: table, addresses: map[string][]netip.AddrPort{}, runsAsRoot: os.Geteuid() == 0}
		for _, socket := range launch.Sockets {
			if supervisor.Multipath(socket.File) {
				return nil, fmt.Errorf("listener %q has a Multipath TCP socket, which nginx cannot inherit; open it with plain TCP",
					socket.Listener)
			}
			in.addresses[socket.Listener] = append(in.addresses[socket.Listener], socket.Address)
		}
		path, err := exec.LookPath(program)
		if err == nil {
			path, err = filepath.Abs(path)
		}
		if err == nil {
			launch.Dir, err = filepath.Abs(launch.Dir)
		}
		if err != nil {
			return nil, fmt.Errorf("find nginx: %w; install nginx 1.31 or later", err)
		}
		in.settings, err = settings.withDefaults()
		if err != nil {
			return nil, err
		}
		if hasListener(table, routing.TCP, routing.UDP) {
			in.streamModule, err = findStreamModule(ctx, path)
			if err != nil {
				return nil, err
			}
		}
		n := &instance{
			program: path, launch: launch, workers: newWorkers(launch.Logger), access: accessLog{backlog: make(chan []byte, 2048)},
			input: in, served: &config{}, rejectedRoutes: map[string]routeState{},
		}
		n.alive, n.markExited = context.WithCancelCause(context.Background())
		n.goroutines.Go(func() { n.access.run(n.alive, launch.AccessLog) })
		err = n.openPipes()
		if err == nil {
			err = n.apply(ctx, in)
		}
		if err != nil {
			// With a cancelled context, Stop kills nginx and does not wait for requests.
			cancelled, cancel := context.WithCancel(ctx)
			cancel()
			n.Stop(cancelled)
			return nil, err
		}
		n.lastReload = time.Time{}
		n.goroutines.Go(func() { n.workers.killHungWorkers(n.alive, n.process) })
		return n, nil
	}
}

// findStreamModule returns the file of nginx's module for TCP and UDP. It returns "" unless nginx was built to load
// that module from a file.
func findStreamModule(ctx context.Context, program string) (string, error) {
	output, err := exec.CommandContext(ctx, program, "-V").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("run %s -V: %w", program, err)
	}
	options := map[string]string{}
	for word := range strings.FieldsSeq(string(output)) {
		name, value, _ := strings.Cut(word, "=")
		options[name] = value
	}
	if options["--with-stream"] != "dynamic" {
		return "", nil
	}
	folder := cmp.Or(options["--modules-path"], "modules")
	if !filepath.IsAbs(folder) {
		folder = filepath.Join(cmp.Or(options["--prefix"], "/usr/local/nginx"), folder)
	}
	return filepath.Join(folder, "ngx_stream_module.so"), nil
}

func (n *instance) Update(ctx context.Context, table *routing.Table) error {
	in := n.input
	in.table = table
	return n.apply(ctx, in)
}

func (n *instance) Retire(ctx context.Context) error {
	n.input.retiring = true
	n.lastReload = time.Time{}
	return n.apply(ctx, n.input)
}

func (n *instance) Stop(ctx context.Context) {
	if n.process != nil {
		n.process.Stop(ctx, syscall.SIGQUIT)
	}
	n.markExited(nil)
	n.goroutines.Wait()
	n.workers.close()
	for _, pipe := range n.pipes {
		pipe.Close()
	}
}

func (n *instance) Done() <-chan struct{} { return n.process.Done() }

func (n *instance) Kill() { n.process.Kill() }

// apply renders a table and makes nginx serve it. If nginx rejects some routes, apply closes them and tries again.
func (n *instance) apply(ctx context.Context, in input) error {
	in.rejected = map[string]bool{}
	for name, state := range n.rejectedRoutes {
		if reflect.DeepEqual(state, stateOf(in.table, name)) {
			in.rejected[name] = true
		} else {
			delete(n.rejectedRoutes, name)
		}
	}
	for {
		next := render(in)
		err := n.serve(ctx, in, next)
		if err == nil {
			for name, cause := range next.closed {
				if route := in.table.Routes[name]; n.served.closed[name] == nil && !in.rejected[name] {
					n.launch.Logger.Error("route is closed", "route", clip(name), "source", route.Source, "error", cause)
				}
			}
			// Old workers may still be in a TLS handshake, so their files are kept until the next change.
			removeUnusedFiles(n.launch.Dir, next, n.served)
			n.input = in
			n.served = next
			return nil
		}
		before := len(in.rejected)
		if rejected, ok := errors.AsType[*routeRejection](err); ok {
			for _, name := range rejected.routes {
				in.rejected[name] = true
				n.rejectedRoutes[name] = stateOf(in.table, name)
				route := in.table.Routes[name]
				// nginx's own message is left out, since it may quote a header's value.
				n.launch.Logger.Error("route is closed", "route", clip(name), "source", route.Source,
					"error", "nginx rejects a line of the route's configuration ("+rejected.what+"); keep each value within 4,000 bytes")
			}
		}
		// With no further route to close, another try would fail too. Go back to the earlier endpoints and files.
		if len(in.rejected) == before {
			if n.resolver != nil {
				n.resolver.set(n.served.upstreams)
				_, _ = writeFiles(n.launch.Dir, n.served) // The error that is returned below is the more useful one.
			}
			return err
		}
	}
}

// routeRejection is nginx's rejection of a configuration line that belongs to known routes.
type routeRejection struct {
	error
	// what describes the rejected line, and has none of its values.
	what   string
	routes []string
}

// describeLine names a line of the configuration for the log. A line inside a map block starts with a key and not with
// a directive. The key may hold a tenant's text, which must not be logged.
func describeLine(line string) string {
	first, _, _ := strings.Cut(line, " ")
	if first == "default" || !regexp.MustCompile(`^[a-z][a-z0-9_]*$`).MatchString(first) {
		return "map entry"
	}
	return first + " directive"
}

// serve makes nginx serve a configuration. New endpoints and certificates need no reload, so serve reloads only if the
// configuration's text has changed.
func (n *instance) serve(ctx context.Context, in input, next *config) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(n.alive, func() { cancel(context.Cause(n.alive)) })()

	rotated, err := writeFiles(n.launch.Dir, next)
	if err != nil {
		return err
	}
	// nginx checks its cached certificates against their files once in each second. So a replaced certificate is in use
	// from just after the next whole second.
	cacheExpiry := time.Now().Truncate(time.Second).Add(time.Second + 20*time.Millisecond)
	// Give the current workers the new endpoints first. After a reload, the new workers start with the endpoints that
	// the current workers have.
	if n.resolver != nil {
		if err := n.resolver.await(ctx, n.resolver.set(next.upstreams)); err != nil {
			return err
		}
	}
	if !n.configUncertain && slices.Equal(next.text, n.served.text) {
		if rotated {
			return sleepUntil(ctx, cacheExpiry)
		}
		return nil
	}
	if err := sleepUntil(ctx, n.lastReload.Add(minReloadInterval)); err != nil {
		return err
	}
	// A new upstream is empty until nginx has resolved it, and would fail the first requests. So a first reload lists
	// the new upstreams' endpoints in the file, and a second reload removes those lines.
	in.seeded = map[string]bool{}
	var added []string
	for name := range next.upstreams {
		if _, known := n.served.upstreams[name]; !known || n.configUncertain {
			in.seeded[name] = true
			added = append(added, name)
		}
	}
	if len(added) > 0 {
		if err := n.load(ctx, render(in)); err != nil {
			return err
		}
		n.configUncertain = true
		if err := n.resolver.await(ctx, added); err != nil {
			return err
		}
	}
	if err := n.load(ctx, next); err != nil {
		return err
	}
	n.configUncertain = false
	n.lastReload = time.Now()
	n.workers.stopOldest(n.process)
	return nil
}

func sleepUntil(ctx context.Context, moment time.Time) error {
	if !wait.For(ctx, time.Until(moment)) {
		return context.Cause(ctx)
	}
	return nil
}

// load starts or reloads nginx, and returns when only the new workers accept connections.
func (n *instance) load(ctx context.Context, c *config) error {
	dns, err := newResolver(c.upstreams)
	if err != nil {
		return err
	}
	n.workers.expect(dns, c.workers)
	resolverConfig := fmt.Appendf(nil, "resolver %s;\nresolver_timeout 12s;\n", dns.streams.Addr())
	if err := errors.Join(
		os.WriteFile(filepath.Join(n.launch.Dir, resolverFile), resolverConfig, 0o600),
		os.WriteFile(filepath.Join(n.launch.Dir, configFile), []byte(c.String()), 0o600),
	); err != nil {
		return fmt.Errorf("write nginx's configuration: %w", err)
	}
	starting := n.process == nil
	if starting {
		err = n.start(ctx)
	} else {
		err = n.process.Signal(syscall.SIGHUP)
		if err == nil {
			err = n.workers.await(ctx)
		}
	}
	rejected, isRejection := errors.AsType[*rejection](err)
	// After a rejection, nginx still runs its earlier configuration. After anything else, even success, the
	// configuration counts as uncertain until serve has finished all its steps.
	if !isRejection {
		n.configUncertain = true
	} else if line := rejected.line - 1; line >= 0 && line < len(c.routes) {
		return &routeRejection{err, describeLine(c.text[line]), c.routes[line]}
	}
	if err != nil {
		return err
	}
	n.resolver = dns
	if !starting {
		n.reloads.Add(1)
	}
	return nil
}

// start runs nginx on the supervisor's sockets, and waits for its workers.
func (n *instance) start(ctx context.Context) error {
	// The environment variable NGINX lists the descriptors of inherited sockets, which start at 3. nginx itself uses
	// the variable to pass its sockets on during a binary upgrade.
	inherited := ""
	for i := range n.launch.Sockets {
		inherited += fmt.Sprint(3+i, ";")
	}
	command := exec.Command(n.program, "-p", n.launch.Dir, "-c", configFile, "-e", "stderr")
	command.Dir = n.launch.Dir
	command.Env = append(os.Environ(), "NGINX="+inherited)
	command.Stdout = &supervisor.LineWriter{Each: n.access.add}
	command.Stderr = &supervisor.LineWriter{Each: n.workers.readLogLine}
	process, err := supervisor.StartProcess(command, n.launch.Sockets)
	if err != nil {
		return fmt.Errorf("start nginx: %w", err)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	exited := errors.New("nginx exited; its log says why")
	var started atomic.Bool
	n.goroutines.Go(func() {
		<-process.Done()
		cancel(exited)
		if started.Load() {
			n.markExited(exited)
		}
	})
	if err := n.workers.await(ctx); err != nil {
		cancel(nil)
		process.Stop(ctx, syscall.SIGTERM)
		return err
	}
	n.process = process
	started.Store(true)
	return nil
}
