// Package supervisor serves a route table with an engine: nginx or Traefik. Package pod and berth run call it, and
// packages nginx and traefik implement its Driver.
//
// Berth opens the listening sockets, and the engine inherits them. So the engine needs no privilege, and a client that
// connects during a restart waits instead of being refused.
//
// Start with the interfaces in engine.go, and then read supervisor.go. watchdog.go and backlog.go detect hangs.
// recorder.go counts the requests that a driver reads from its engine, through the pipe of logpipe.go.
//
// Terms:
//   - An instance is one run of an engine. During a replacement, the old instance drains while the new one serves.
//   - To retire is to close each client connection after its next response, while still accepting new clients.
//   - A backlog is the kernel's queue of connections that wait for the engine to accept them on one socket.
//   - The liveness stream is the response to /pulse on the admin port, from which the node's speaker knows that the
//     proxy works.
package supervisor

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/netip"
	"os"

	"github.com/berth-lb/berth/internal/routing"
)

// ErrRestart is what Update returns for a change that needs a new process.
var ErrRestart = errors.New("the change needs a restart of the engine")

// Driver starts an engine, and returns once the engine serves the table. If it fails, it leaves nothing running. The
// context limits only the start.
type Driver func(ctx context.Context, launch Launch, table *routing.Table) (Instance, error)

// Launch is what a Driver needs to start an engine.
type Launch struct {
	Logger *slog.Logger
	// AccessLog receives the access log, if the table turns that on.
	AccessLog io.Writer
	// Recorder receives every finished request, until the instance's Stop returns.
	Recorder *Recorder
	// Dir is an empty, private folder for this instance alone. The supervisor removes it afterwards.
	Dir string
	// Sockets holds at least one socket for each listener. An instance that is being replaced accepts on them too.
	Sockets []Socket
}

// Socket is a bound, listening, non-blocking socket. The supervisor owns it, so a driver must not close it.
type Socket struct {
	// Listener is the listener's name.
	Listener string
	// Address is the address that the kernel reports. [::] accepts both IPv4 and IPv6.
	Address netip.AddrPort
	File    *os.File
}

// Instance is one run of an engine. Its listeners' names, ports and protocols never change. In the tables that it gets,
// every certificate has a valid key pair, and DefaultCertificates has exactly one name. Only Done, Kill, Ping and
// Metrics are called while another method runs.
type Instance interface {
	// Update returns once new connections are served with the table. A route that the engine
	// rejects is closed and logged, and is no error. After an error the earlier table still serves.
	Update(ctx context.Context, table *routing.Table) error
	// Retire makes the engine close each connection after its next response. The engine keeps accepting.
	Retire(ctx context.Context) error
	// Stop stops accepting and waits for active requests, or kills the engine when ctx ends. Nothing runs once it
	// returns.
	Stop(ctx context.Context)
	// Done is closed when the engine has exited.
	Done() <-chan struct{}
	// Kill makes the engine exit, even if it has hung. It does not wait.
	Kill()
	// Ping sends a request to the part of the engine that serves clients. It returns on any answer or error, or when ctx ends.
	// It has no result, because the supervisor checks only that it returns, to detect a hung engine.
	Ping(ctx context.Context)
	// Metrics writes the engine's metrics in Prometheus's text format. An error means that the engine does not answer.
	Metrics(ctx context.Context, to io.Writer) error
}
