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
	log      *slog.Logger
	access   *accessLog
	timeouts Timeouts
	current  atomic.Pointer[snapshot]

	budget  *budget.Budget
	buffers *socket.Buffers
	dog     *timeout.Dog
	// http2Window stays as it is when a large table shrinks the budget.
	http2Window int
	exchanges   sync.Pool
	// copies is the mirrors' part of the budget.
	copies    *budget.Budget
	copyGroup timeout.Group
	copying   sync.WaitGroup
	// unrouted counts the requests that no route took.
	unrouted *tally

	// retiring asks clients to reconnect, and underWay counts the requests since FollowRequests last looked.
	retiring atomic.Bool
	underWay atomic.Pointer[atomic.Int64]
}
