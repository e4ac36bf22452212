// Package supervisor serves a route table with a stock program, such as nginx or Traefik.
// Berth opens the listening sockets and lends them to the program, so that needs no
// privilege, and a client that comes while it is being replaced waits and is not refused.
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

// ErrRestart is what Update returns for a change that takes a new process.
var ErrRestart = errors.New("the change takes a new process")

// Driver starts a program, and returns once it serves the table. If it fails, it leaves nothing running.
// The context bounds the start alone.
type Driver func(ctx context.Context, launch Launch, table *routing.Table) (Instance, error)

// Launch is what a program starts with.
type Launch struct {
	Logger *slog.Logger
	// AccessLog gets the lines of a table that asks for them.
	AccessLog io.Writer
	// Dir is empty, private and this instance's alone. It is removed afterwards.
	Dir string
	// Sockets has one or more for each of the table's listeners. The instance that is being replaced accepts on them too.
	Sockets []Socket
}

// Socket is bound, listening and non-blocking. It is only lent.
type Socket struct {
	// Listener is the listener's name.
	Listener string
	// Address is as the kernel has it: [::] takes both families.
	Address netip.AddrPort
	File    *os.File
}

// Instance is one run of a program. Its listeners' names, ports and protocols never change.
// In its tables every certificate has a good pair, and DefaultCertificates has exactly one name.
// Only Done, Kill, Ping and Metrics are called while another method runs.
type Instance interface {
	// Update returns once new connections are served with the table. A route that the program
	// rejects is closed and logged, and is no error. After an error the earlier table still serves.
	Update(ctx context.Context, table *routing.Table) error
	// Retire ends each connection after its next response, from now on, and goes on accepting.
	Retire(ctx context.Context) error
	// Stop stops accepting and waits for what is under way, or kills the program when ctx ends. Nothing runs once it returns.
	Stop(ctx context.Context)
	// Done is closed when the program has exited.
	Done() <-chan struct{}
	// Kill makes the program exit, even if it has hung. It does not wait.
	Kill()
	// Ping sends a request to what serves the clients. It returns when that has reacted in any way, or when ctx ends.
	Ping(ctx context.Context)
	// Metrics writes the program's own, in Prometheus's text format. An error means that it does not answer.
	Metrics(ctx context.Context, to io.Writer) error
}
