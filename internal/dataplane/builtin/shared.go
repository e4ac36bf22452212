package builtin

import (
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
)

// shared is the part of a Proxy that its connections and requests use. It gives them no access to other listeners,
// or to the methods that change the table.
type shared struct {
	log       *slog.Logger
	accessLog *accessLog
	timeouts  Timeouts
	// table is the current route table.
	table atomic.Pointer[compiledTable]

	// budget is the memory that connections and requests may reserve.
	budget *budget.Budget
	// buffers is the pool of buffers for connections and requests.
	buffers *socket.Buffers
	// monitor checks the watch of each connection and request, and ends those that have been idle for too long.
	monitor *timeout.Monitor
	// http2Window is the receive window of an HTTP/2 stream. It does not change when a large table shrinks the budget.
	http2Window int
	// exchanges is a pool of *exchange.
	exchanges sync.Pool
	// mirrorBudget is a second, smaller limit on the memory of mirrored requests. They reserve their memory in both
	// budgets.
	mirrorBudget *budget.Budget
	// mirrorGroup has the watches of mirrored requests, and mirrorSends has their goroutines.
	mirrorGroup timeout.Group
	mirrorSends sync.WaitGroup
	// unrouted counts the requests that matched no route.
	unrouted *routeStats

	// retiring is true once Proxy.Retire has been called.
	retiring atomic.Bool
	// inFlight counts the unfinished requests that began after the last poll; see Proxy.FollowRequests.
	inFlight atomic.Pointer[atomic.Int64]
}
