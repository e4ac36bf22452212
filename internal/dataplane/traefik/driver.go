package traefik

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/routing"
)

// This file starts Traefik. Traefik inherits its sockets, and reads two files: the static configuration, and the
// bootstrap file, whose routers let Berth reach Traefik's API. The route table is then sent through that API; see
// instance.go.

const (
	staticFile    = "traefik.yaml"
	bootstrapFile = "bootstrap.yaml"
	pollInterval  = 2 * time.Millisecond
)

// driver starts instances of Traefik.
type driver struct {
	program  string
	settings Settings
	// An instance and its replacement run at the same time, so they share these fields. gate pauses new clients, and
	// replacements keeps them paused until the old instance stops accepting.
	gate         gate
	dashboard    sharedPort
	replacements replacements
}

// Driver returns a driver that runs Traefik 3.7. program is a path, or a name on PATH.
func Driver(program string, settings Settings) supervisor.Driver {
	return (&driver{program: program, settings: settings.withDefaults()}).start
}

func (d *driver) start(ctx context.Context, launch supervisor.Launch, table *routing.Table) (supervisor.Instance, error) {
	if err := d.settings.check(); err != nil {
		return nil, err
	}
	in := &instance{
		driver: d, layout: layout{settings: d.settings}, log: launch.Logger, password: rand.Text(),
		client: &http.Client{Transport: &http.Transport{}},
	}
	err := in.spawn(launch, table)
	if err == nil {
		err = in.configure(ctx, launch.Dir, table)
	}
	if err != nil {
		// With a cancelled context, Stop kills Traefik and does not wait for requests.
		killed, kill := context.WithCancel(ctx)
		kill()
		in.Stop(killed)
		return nil, fmt.Errorf("start Traefik: %w", err)
	}
	return in, nil
}

// spawn starts Traefik, which then waits to read its static configuration.
func (in *instance) spawn(launch supervisor.Launch, table *routing.Table) error {
	program, err := exec.LookPath(in.driver.program)
	if err == nil {
		program, err = filepath.Abs(program)
	}
	if err != nil {
		return fmt.Errorf("%w; install Traefik 3.7, or use provider builtin", err)
	}
	names, sockets, err := in.openSockets(launch.Sockets, table)
	if err != nil {
		return err
	}
	in.static = renderStatic(in.layout, table.Frontend)
	bootstrap := filepath.Join(launch.Dir, bootstrapFile)
	pipe := filepath.Join(launch.Dir, staticFile)
	if err := errors.Join(writeJSON(bootstrap, renderBootstrap(in.layout, in.password)), supervisor.MakePipe(pipe)); err != nil {
		return err
	}
	coverage := supervisor.NoTraffic
	if table.AccessLog {
		coverage = supervisor.OnlyHTTP
	}
	launch.Recorder.SetCoverage(coverage)
	reader := requestReader{launch.Recorder, slog.New(slog.NewJSONHandler(launch.AccessLog, nil)), in.entryPoints}
	in.requests, err = supervisor.OpenLogPipe(filepath.Join(launch.Dir, requestPipe), reader.read)
	if err != nil {
		return err
	}
	in.output = &output{log: launch.Logger, receipts: make(chan string, 1)}
	// Socket activation needs the process's own ID in LISTEN_PID. Only a shell knows that ID before Traefik starts.
	command := exec.Command("/bin/sh", "-c", `export LISTEN_PID=$$; exec "$0" "$@"`, program, "--configFile="+staticFile)
	// Nothing else is inherited: HTTP_PROXY would divert the requests to backends.
	command.Env = []string{fmt.Sprint("LISTEN_FDS=", len(sockets)), "LISTEN_FDNAMES=" + strings.Join(names, ":")}
	lines := &supervisor.LineWriter{Each: in.output.read}
	command.Dir = launch.Dir
	command.Stdout = lines
	command.Stderr = lines
	process, err := supervisor.StartProcess(command, sockets)
	if err == nil {
		in.process = process
	}
	return err
}

// openSockets returns the listeners' sockets and Berth's admin and dashboard sockets, with the entry point name of
// each.
func (in *instance) openSockets(inherited []supervisor.Socket, table *routing.Table) (
	names []string, sockets []supervisor.Socket, err error,
) {
	for _, listener := range table.Listeners {
		for _, socket := range inherited {
			if socket.Listener != listener.Name {
				continue
			}
			name := fmt.Sprintf("%s-%d", strings.ToLower(string(listener.Protocol)), listener.Port)
			// A listener has one socket for each of its addresses, and each socket needs its own name: http-80,
			// http-80-2, and so on.
			if earlier := len(in.entryPointNames(listener.Name)); earlier > 0 {
				name += fmt.Sprint("-", earlier+1)
			}
			in.entryPoints = append(in.entryPoints, namedEntryPoint{name, listener.Name})
			names = append(names, name)
			sockets = append(sockets, socket)
			if listener.Protocol != routing.UDP {
				in.tcpSockets = append(in.tcpSockets, socket.File)
			}
		}
	}
	// The admin socket stays open until Stop, so that no other program can take the port and be sent TLS keys.
	in.admin, err = listenLoopback(0)
	if err != nil {
		return nil, nil, fmt.Errorf("open a port on 127.0.0.1: %w", err)
	}
	names = append(names, adminEntryPoint)
	sockets = append(sockets, in.admin)
	if port := in.settings.DashboardPort; port != 0 {
		dashboard, err := in.driver.dashboard.acquire(port)
		if err != nil {
			// On the host network, another program on the node may have the port. Serve traffic without the dashboard.
			in.log.Warn("Traefik's dashboard is off; free its port, then restart the proxy", "port", port, "error", err)
			in.settings.DashboardPort = 0
		} else {
			names = append(names, dashboardEntryPoint)
			sockets = append(sockets, dashboard)
		}
	}
	return names, sockets, nil
}

// configure takes a Traefik that has just been spawned to the point where it serves the table.
//
// Traefik accepts connections before it has routes, and would answer 404, so new clients are paused meanwhile. Most of
// Traefik's start-up time passes before it reads its static configuration. That file is a named pipe, so the pause can
// begin just when Traefik opens it.
func (in *instance) configure(ctx context.Context, dir string, table *routing.Table) error {
	path := filepath.Join(dir, staticFile)
	var pipe *os.File
	if err := in.poll(ctx, func() (bool, error) {
		var err error
		pipe, err = os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		if errors.Is(err, syscall.ENXIO) { // Traefik has not opened the pipe yet.
			return false, nil
		}
		return true, err
	}); err != nil {
		return err
	}
	defer in.driver.gate.pause(in.tcpSockets, in.log)()
	// Traefik reads the file more than once, so replace the pipe with a regular file.
	err := errors.Join(os.Remove(path), writeJSON(path, in.static))
	if err == nil {
		err = json.NewEncoder(pipe).Encode(in.static)
	}
	if err := errors.Join(err, pipe.Close()); err != nil {
		return err
	}
	// Traefik's API answers 404 until the routers of the bootstrap file are loaded.
	if err := in.poll(ctx, func() (bool, error) {
		err := in.call(ctx, http.MethodGet, "/metrics", nil, nil)
		if errors.Is(err, errNoRoute) {
			return false, nil
		}
		return true, err
	}); err != nil {
		return err
	}
	if err := in.apply(ctx, table, false); err != nil {
		return err
	}
	in.driver.replacements.add(in)
	return nil
}

// poll calls done until it reports true or fails, ctx ends, or Traefik exits.
func (in *instance) poll(ctx context.Context, done func() (bool, error)) error {
	for {
		if finished, err := done(); finished || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-in.Done():
			return in.exitError()
		case <-time.After(pollInterval):
		}
	}
}

func writeJSON[T static | dynamic](path string, content T) error {
	text, err := json.Marshal(content)
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}
