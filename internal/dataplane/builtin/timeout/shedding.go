package timeout

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

// This file decides whose work is refused or ended ("shed") when memory runs out. Each request charges its memory to an
// account, which stands for its route, and each account belongs to a team. The largest routes of the largest teams are
// shed first, so that one team cannot take the memory of the others. A "stream" is a WebSocket or a TCP connection,
// which can be refused but is never shed once it is open.

// ErrShed means that work was refused or ended to leave memory for other routes.
var ErrShed = errors.New("the proxy is short of memory, and this route's requests use the most; " +
	"find out why its requests last so long, or raise the claim's memory limit")

// minSheddingDivisor stops a flood of connections that have no route from displacing requests.
// Nothing is shed while all routes together use less than the budget divided by this number.
const minSheddingDivisor = 3

// protectedDivisor protects some requests of a team whose streams fill the memory. The team's requests are never shed
// below the budget divided by this number.
const protectedDivisor = 100

// Account identifies the route or TCP listener that memory is charged to. Accounts are compared by pointer.
// The accounts of one team are also added together.
type Account struct{ Team string }

// MemoryUser is a Client whose connection uses memory in addition to what is passed to Charge.
type MemoryUser interface {
	// Memory returns this work's share of the connection's memory.
	Memory() int64
}

// Charge records that the work uses this much of an account's memory, until ClearCharge. It takes nothing from the budget.
// Charges are added up only when memory runs short.
func (w *Watch) Charge(account *Account, amount int64) {
	w.chargedKiB.Store(int32(amount >> 10))
	w.account.Store(account)
}

// ChargeMore adds to the amount of the last Charge.
func (w *Watch) ChargeMore(amount int64) { w.chargedKiB.Add(int32(amount >> 10)) }

// ClearCharge undoes Charge.
func (w *Watch) ClearCharge() { w.account.Store(nil) }

// workUsage is the memory that one request or stream uses.
type workUsage struct {
	watch    *Watch
	account  *Account
	amount   int64
	idleTime time.Duration
	// level orders the requests for shedding, highest first. It is the memory of this request plus that of the requests
	// that would be shed after it. rank first adds up within the request's route. It then adds up within the team, and
	// includes the team's streams.
	level int64
}

// teamUsage is the memory that one team uses.
type teamUsage struct {
	// total is all of the team's memory.
	// streams is the part of that memory that WebSockets and TCP connections use.
	// largestRoute is the memory of the team's largest route.
	total, streams, largestRoute int64
}

// memoryUsage says which routes and teams use the memory. It is computed when first needed, and is valid until the next tick.
type memoryUsage struct {
	// routes has the total of each account. routeRequests has the same totals without streams.
	routes, routeRequests map[*Account]int64
	teams                 map[string]teamUsage
	largestTeam           int64
	// requests are the candidates for shedding. Once they are ranked, the next to be shed is last.
	requests []workUsage
	ranked   bool
	// hasShed is true once a request has been shed. Measuring again may then find more candidates.
	hasShed bool
}

// measureUsage adds up the charges of all watches. The result is empty if routes use too little for shedding to help.
func (m *Monitor) measureUsage() *memoryUsage {
	m.mu.Lock()
	watches := slices.Clone(m.watches)
	m.mu.Unlock()
	u := &memoryUsage{
		routes:        map[*Account]int64{},
		routeRequests: map[*Account]int64{},
		teams:         map[string]teamUsage{},
	}
	var total int64
	for _, w := range watches {
		work, isStream := w.usage()
		if work.account == nil {
			continue
		}
		total += work.amount
		u.routes[work.account] += work.amount
		team := u.teams[work.account.Team]
		team.total += work.amount
		team.largestRoute = max(team.largestRoute, u.routes[work.account])
		if isStream {
			team.streams += work.amount
		} else {
			u.routeRequests[work.account] += work.amount
			u.requests = append(u.requests, work)
		}
		u.teams[work.account.Team] = team
		u.largestTeam = max(u.largestTeam, team.total)
	}
	if total < m.budget.Size()/minSheddingDivisor {
		return &memoryUsage{}
	}
	return u
}

// usage returns the work's memory. The result has no account if the work has no charge, or has ended.
func (w *Watch) usage() (work workUsage, isStream bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	account := w.account.Load()
	if account == nil || w.cause != nil || w.stopped {
		return workUsage{}, false
	}
	work = workUsage{watch: w, account: account, amount: int64(w.chargedKiB.Load()) << 10, idleTime: w.idleTime()}
	if connection, ok := w.client.(MemoryUser); ok {
		work.amount += connection.Memory()
	}
	if w.bulkWrites.Load() > 0 && work.idleTime > Tick {
		work.amount += stuckCost
	}
	return work, w.phase == Streaming
}

// rank sorts the requests so that the next to be shed is last, and removes those that must not be shed.
//
// The team that uses the most memory loses requests first. Within a team, the largest route loses first. Within a
// route, the request that has been idle longest goes first.
//
// No team is reduced below half of the largest team. Streams count towards a team's usage, but the team may always keep
// protectedBytes for its requests.
func (u *memoryUsage) rank(protectedBytes int64) {
	byLevel := func(a, b workUsage) int { return cmp.Compare(a.level, b.level) }
	// A running total for each route, from the most recently active request, gives the route's levels.
	slices.SortFunc(u.requests, func(a, b workUsage) int { return cmp.Compare(a.idleTime, b.idleTime) })
	routes := map[*Account]int64{}
	for i, work := range u.requests {
		routes[work.account] += work.amount
		u.requests[i].level = routes[work.account]
	}
	// A running total for each team, in the order of those levels, gives the team's levels.
	slices.SortFunc(u.requests, byLevel)
	teams := map[string]int64{}
	for i, work := range u.requests {
		teams[work.account.Team] += work.amount
		u.requests[i].level = u.teams[work.account.Team].streams + teams[work.account.Team]
	}
	u.requests = slices.DeleteFunc(u.requests, func(work workUsage) bool {
		return work.level <= max(u.largestTeam/2, u.teams[work.account.Team].streams+protectedBytes)
	})
	slices.SortFunc(u.requests, byLevel)
	u.ranked = true
}

// ShouldRefuse reports whether to refuse new work for an account, so that the last of the memory is left for others.
//
// Work is refused only while the budget is nearly full, and only for the largest routes of the largest teams.
// "Largest" means more than half the size of the very largest. If a large team's memory is mostly streams,
// the team gets no new stream on any route.
//
// A route's streams do not count against its requests, because an application often has one route for pages and WebSockets.
func (m *Monitor) ShouldRefuse(account *Account, isStream bool) bool {
	if !m.budget.IsNearlyFull() {
		return false
	}
	m.usageMu.Lock()
	defer m.usageMu.Unlock()
	if m.usage == nil {
		m.usage = m.measureUsage()
	}
	team := m.usage.teams[account.Team]
	if team.total <= m.usage.largestTeam/2 {
		return false
	}
	if isStream {
		return m.usage.routes[account] > team.largestRoute/2 || team.streams > team.total/2
	}
	return m.usage.routeRequests[account] > team.largestRoute/2
}

// Shed ends one request of the team that uses the most memory, and returns the amount that the request will free.
// It returns zero if no request may be shed.
func (m *Monitor) Shed() int64 {
	m.usageMu.Lock()
	defer m.usageMu.Unlock()
	for {
		outOfCandidates := m.usage != nil && m.usage.hasShed && len(m.usage.requests) == 0
		if m.usage == nil || outOfCandidates {
			m.usage = m.measureUsage()
		}
		u := m.usage
		if !u.ranked {
			u.rank(m.budget.Size() / protectedDivisor)
		}
		if len(u.requests) == 0 {
			return 0
		}
		work := u.requests[len(u.requests)-1]
		u.requests = u.requests[:len(u.requests)-1]
		// Since the measurement, the request may have ended or become a stream.
		isStillCandidate := func(w *Watch) bool {
			return w.account.Load() == work.account && w.phase != Streaming && w.cause == nil
		}
		if work.watch.endIf(ErrShed, isStillCandidate) {
			u.hasShed = true
			return work.amount
		}
	}
}

func (m *Monitor) forgetUsage() {
	m.usageMu.Lock()
	defer m.usageMu.Unlock()
	m.usage = nil
}
