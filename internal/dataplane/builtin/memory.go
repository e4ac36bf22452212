package builtin

import (
	"cmp"

	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file divides the container's memory. The program and its route table come first. Most of the rest is the budget,
// in which each connection and request reserves its estimated cost. Work that does not fit is refused.

// These are the estimates of what work costs in memory. They include stacks, heap and the kernel's sockets.
const (
	connectionCost = 15 << 10
	// tlsCost is added to a connection that uses TLS.
	tlsCost = 20 << 10
	// handshakeCost is added until the TLS handshake is done.
	handshakeCost = 32 << 10
	// certificateCost is added for each client certificate, together with an amount for its size.
	certificateCost = 2 << 10
	// http2Cost is added to a connection that uses HTTP/2.
	http2Cost   = 48 << 10
	requestCost = 2 << 10
	// goroutineCost is for the extra goroutine of an upload, a tunnel or an HTTP/2 stream.
	goroutineCost = 12 << 10

	// sessionCost is for one UDP session.
	sessionCost = 10 << 10
	// sessionsPercent is the part of the budget that UDP sessions may use. It is half of what all connections may use,
	// which is budget.connectionsPercent.
	sessionsPercent = 35
)

const (
	defaultMemoryLimit = 4 << 30
	// programCost covers the code, the Go runtime and a route table of up to tableAllowance bytes.
	programCost    = 14 << 20
	tableAllowance = 3 << 20
	// minBudget is the budget that remains however large the route table is.
	minBudget = 2 << 20
)

// rsaCopies is the size of a parsed RSA key, as a multiple of its modulus. routing/memory.go has the other costs of a table.
const rsaCopies = 16

// budgetFor returns the size of the budget for connections and requests.
// That is four fifths of the memory that the program and its table leave free. The last fifth is for garbage.
func budgetFor(memoryLimit, tableCost int64) int64 {
	free := cmp.Or(memoryLimit, defaultMemoryLimit) - programCost - max(tableCost-tableAllowance, 0)
	return max(free*4/5, minBudget)
}

// http2WindowFor returns the receive window of an HTTP/2 stream, which is how many bytes a client may send ahead.
// A larger window costs memory, but makes uploads faster over long distances.
// The window is a 256th of the budget, but between 64 KiB and 1 MiB.
func http2WindowFor(budget int64) int { return int(min(max(budget/256, 64<<10), 1<<20)) }

// RuntimeLimit returns the memory limit for Go's runtime in a container with this much memory.
// The rest of the container's memory is for code and the kernel's sockets.
func RuntimeLimit(memoryLimit int64) int64 { return max(memoryLimit*4/5-8<<20, 8<<20) }

// filterMemoryFor returns the part of the budget that filters may use for rate counters, cached replies and checked passwords.
func filterMemoryFor(budget int64) int64 { return min(budget/16, 64<<20) }

// callCost estimates the memory that sending a request to a backend takes.
func callCost(request *message.Request, hasBody bool, backend *upstream.Backend) int64 {
	cost := int64(requestCost + len(request.Path) + len(request.Query))
	for _, field := range request.Header {
		cost += int64(len(field.Name) + len(field.Value))
	}
	streamsBody := hasBody && (request.Length < 0 || request.Length > upstream.MaxSmallBody)
	if streamsBody || request.Upgrade != "" {
		cost += goroutineCost
	}
	if backend.SpeaksHTTP2() {
		// net/http runs a goroutine for the stream, and may buffer a whole window of the response.
		cost += goroutineCost + upstream.HTTP2Window
	}
	return cost
}

// resizeBudgetFor sets the budget's size from the memory that this table leaves free.
func (p *Proxy) resizeBudgetFor(table *compiledTable) {
	cost := table.cost()
	size := budgetFor(p.memoryLimit, cost)
	if size == minBudget && p.budget.Size() > minBudget {
		p.log.Warn("the route table leaves little memory for clients; raise the claim's memory limit",
			"tableBytes", cost, "limitBytes", p.memoryLimit)
	}
	p.budget.Resize(size)
	p.mirrorBudget.Resize(size / mirrorBudgetDivisor)
}

// budgetLostToTable returns how much the current table has shrunk the budget.
func (p *Proxy) budgetLostToTable() int64 { return budgetFor(p.memoryLimit, 0) - p.budget.Size() }

// RuntimeLimit returns the memory limit for Go's runtime with the current table.
// A large table means fewer sockets, so the heap may use the memory that the kernel would have needed for them.
func (p *Proxy) RuntimeLimit() int64 {
	return RuntimeLimit(p.memoryLimit) + p.budgetLostToTable()/5
}

// GCPercent returns the value for GOGC with the current table. With a small heap, GOGC=200 halves the number of
// collections and costs only a few megabytes. With a large table, it would let the heap grow to three times the table's
// size.
func (p *Proxy) GCPercent() int {
	const largeTable = 4 << 20
	if p.budgetLostToTable() > largeTable {
		return 100
	}
	return SmallHeapGCPercent
}

// SmallHeapGCPercent is the value for GOGC while the table is small, or before there is a table.
const SmallHeapGCPercent = 200
