package builtin

import (
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
)

// shared is the part of a proxy that its connections and requests use. They can neither change a table nor reach another listener.
type shared struct {
	log       *slog.Logger
	accessLog *accessLog
	timeouts  Timeouts
	table     atomic.Pointer[compiledTable]

	budget  *budget.Budget
	buffers *socket.Buffers
	monitor *timeout.Monitor
	// http2Window stays as it is when a large table shrinks the budget.
	http2Window int
	exchanges   sync.Pool
	// mirrorBudget is the mirrors' part of the budget.
	mirrorBudget *budget.Budget
	mirrorGroup  timeout.Group
	mirrorSends  sync.WaitGroup
	// unrouted counts the requests that no route took.
	unrouted *routeStats

	// retiring asks clients to reconnect, and underWay counts the requests since FollowRequests last looked.
	retiring atomic.Bool
	inFlight atomic.Pointer[atomic.Int64]
}
