package builtin

import (
	"cmp"

	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/routing/message"
)

// What work costs in memory: stacks, heap and the kernel's sockets.
const (
	connectionCost = 15 << 10
	tlsCost        = 20 << 10
	// handshakeCost is on top of that, until the handshake is done.
	handshakeCost = 32 << 10
	// certificateCost is for each that a client shows, beside what its size adds.
	certificateCost = 2 << 10
	http2Cost       = 48 << 10
	requestCost     = 2 << 10
	// goroutineCost is for the second direction of an upload or a tunnel, and for an HTTP/2 stream.
	goroutineCost = 12 << 10

	sessionCost = 10 << 10
	// sessionsPercent of the budget is half of what connections may have.
	sessionsPercent = 35
)

const (
	defaultMemoryLimit = 4 << 30
	// programCost is the code, the runtime and a table of up to tableAllowance.
	programCost    = 14 << 20
	tableAllowance = 3 << 20
	minBudget      = 2 << 20
)

// rsaCopies is how many times its modulus a parsed RSA key takes. routing/memory.go has the rest of what a table costs.
const rsaCopies = 16

// budgetFor leaves to garbage a fifth of what the program and its table do not need.
func budgetFor(memoryLimit, tableCost int64) int64 {
	return max((cmp.Or(memoryLimit, defaultMemoryLimit)-programCost-max(tableCost-tableAllowance, 0))*4/5, minBudget)
}

// http2WindowFor is how much an HTTP/2 peer may send ahead. It bounds the speed of an upload over a long distance.
func http2WindowFor(budget int64) int { return int(min(max(budget/256, 64<<10), 1<<20)) }

// RuntimeLimit is the limit to give Go's runtime in a container with this much memory. The rest is for code and the kernel's sockets.
func RuntimeLimit(memoryLimit int64) int64 { return max(memoryLimit*4/5-8<<20, 8<<20) }

// filterMemoryFor is the part of the budget for rate counters, cached replies and checked passwords.
func filterMemoryFor(budget int64) int64 { return min(budget/16, 64<<20) }

func callCost(request *message.Request, hasBody bool, backend *upstream.Backend) int64 {
	cost := int64(requestCost + len(request.Path) + len(request.Query))
	for _, field := range request.Header {
		cost += int64(len(field.Name) + len(field.Value))
	}
	if hasBody && (request.Length < 0 || request.Length > upstream.MaxSmallBody) || request.Upgrade != "" {
		cost += goroutineCost
	}
	if backend.SpeaksHTTP2() {
		cost += goroutineCost + upstream.HTTP2Window
	}
	return cost
}

// resizeBudgetFor takes a table's memory out of the budget.
func (p *Proxy) resizeBudgetFor(table *compiledTable) {
	cost := table.cost()
	size := budgetFor(p.memoryLimit, cost)
	if size == minBudget && p.budget.Size() > minBudget {
		p.log.Warn("the route table leaves little memory for clients; raise the claim's memory limit", "tableBytes", cost, "limitBytes", p.memoryLimit)
	}
	p.budget.Resize(size)
	p.mirrorBudget.Resize(size / mirrorBudgetDivisor)
}

// tableCost is what the present table has taken from the budget.
func (p *Proxy) tableCost() int64 { return budgetFor(p.memoryLimit, 0) - p.budget.Size() }

// RuntimeLimit is the limit for Go's runtime with the present table. A large one leaves room
// for fewer sockets, so the heap may have what the kernel would have needed for them.
func (p *Proxy) RuntimeLimit() int64 {
	return RuntimeLimit(p.memoryLimit) + p.tableCost()/5
}

// GCPercent is how far the heap may grow between collections. While it is small, collecting it half
// as often is worth a few megabytes. A large table would be paid for three times over.
func (p *Proxy) GCPercent() int {
	const largeTable = 4 << 20
	if p.tableCost() > largeTable {
		return 100
	}
	return SmallHeapGCPercent
}

// SmallHeapGCPercent is GCPercent with no table.
const SmallHeapGCPercent = 200
