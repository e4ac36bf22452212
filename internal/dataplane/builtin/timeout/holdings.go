package timeout

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

// ErrShed means that work was refused or ended to leave memory for other routes.
var ErrShed = errors.New("memory is short, and this route holds the most; " +
	"find out why its requests last so long, or raise the claim's memory limit")

// minSheddingDivisor keeps a flood of connections that name no route from displacing requests.
// Nothing is shed while all routes together hold less than one part in so many of the budget.
const minSheddingDivisor = 3

// keptDivisor leaves one part in so many of the budget to the requests of a team whose streams fill the rest.
const keptDivisor = 100

// Account stands for one route, or for one TCP listener. The accounts of a team are added up.
type Account struct{ Team string }

// MemoryUser is a Client that holds memory of its own.
type MemoryUser interface {
	// Memory is the work's share of its connection's cost.
	Memory() int64
}

// Charge counts memory against an account, until Discharge. Nothing is added up unless memory runs short.
func (w *Watch) Charge(account *Account, amount int64) {
	w.chargedKiB.Store(int32(amount >> 10))
	w.account.Store(account)
}

// ChargeMore adds to the last Charge.
func (w *Watch) ChargeMore(amount int64) { w.chargedKiB.Add(int32(amount >> 10)) }

// ClearCharge undoes Charge.
func (w *Watch) ClearCharge() { w.account.Store(nil) }

// workUsage is the memory of one request or stream.
type workUsage struct {
	watch    *Watch
	account  *Account
	amount   int64
	idleTime time.Duration
	// level is what the holding's route, and later its team, would still hold if all that is shed before it were gone.
	level int64
}

type teamUsage struct {
	// streams is the part of total that WebSockets and TCP connections hold. They are never cut.
	total, streams, largestRoute int64
}

// memoryUsage is who holds the memory. It is taken when it is first needed, and is dropped at the next tick.
type memoryUsage struct {
	// routeRequests is the part of routes that streams do not hold.
	routes, routeRequests map[*Account]int64
	teams                 map[string]teamUsage
	largestTeam           int64
	// requests are what may be cut. Once they are ranked, the next to go is last.
	requests []workUsage
	ranked   bool
	// hasShed means that a new census may find more to shed.
	hasShed bool
}

func (d *Monitor) measureUsage() *memoryUsage {
	d.mu.Lock()
	watches := slices.Clone(d.watches)
	d.mu.Unlock()
	c := &memoryUsage{routes: map[*Account]int64{}, routeRequests: map[*Account]int64{}, teams: map[string]teamUsage{}}
	var total int64
	for _, w := range watches {
		h, isStream := w.usage()
		if h.account == nil {
			continue
		}
		total += h.amount
		c.routes[h.account] += h.amount
		team := c.teams[h.account.Team]
		team.total += h.amount
		team.largestRoute = max(team.largestRoute, c.routes[h.account])
		if isStream {
			team.streams += h.amount
		} else {
			c.routeRequests[h.account] += h.amount
			c.requests = append(c.requests, h)
		}
		c.teams[h.account.Team], c.largestTeam = team, max(c.largestTeam, team.total)
	}
	if total < d.budget.Size()/minSheddingDivisor {
		return &memoryUsage{}
	}
	return c
}

func (w *Watch) usage() (h workUsage, isStream bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	account := w.account.Load()
	if account == nil || w.cause != nil || w.stopped {
		return workUsage{}, false
	}
	h = workUsage{watch: w, account: account, amount: int64(w.chargedKiB.Load()) << 10, idleTime: w.idleTime()}
	if connection, ok := w.client.(MemoryUser); ok {
		h.amount += connection.Memory()
	}
	if w.bulkWrites.Load() > 0 && h.idleTime > Tick {
		h.amount += stuckCost
	}
	return h, w.phase == Streaming
}

// rank orders the requests so that the team that holds the most loses first. Within it, the route that holds the most
// loses first, and within that the request that has been silent longest. No team is cut to less than half of the largest.
// A team's streams count too, but its requests keep the given amount.
func (c *memoryUsage) rank(kept int64) {
	byLevel := func(a, b workUsage) int { return cmp.Compare(a.level, b.level) }
	slices.SortFunc(c.requests, func(a, b workUsage) int { return cmp.Compare(a.idleTime, b.idleTime) })
	routes := map[*Account]int64{}
	for i, h := range c.requests {
		routes[h.account] += h.amount
		c.requests[i].level = routes[h.account]
	}
	slices.SortFunc(c.requests, byLevel)
	teams := map[string]int64{}
	for i, h := range c.requests {
		teams[h.account.Team] += h.amount
		c.requests[i].level = c.teams[h.account.Team].streams + teams[h.account.Team]
	}
	c.requests = slices.DeleteFunc(c.requests, func(h workUsage) bool {
		return h.level <= max(c.largestTeam/2, c.teams[h.account.Team].streams+kept)
	})
	slices.SortFunc(c.requests, byLevel)
	c.ranked = true
}

// ShouldRefuse reports whether new work for an account is to be refused, so that the last of the memory is left to others.
// That holds for the largest routes of the largest teams. A team whose streams fill the memory gets no new stream on any route.
// Streams are no reason to refuse a request, since an application often has one route for its pages and its WebSockets.
func (d *Monitor) ShouldRefuse(account *Account, isStream bool) bool {
	if !d.budget.IsNearlyFull() {
		return false
	}
	d.usageMu.Lock()
	defer d.usageMu.Unlock()
	if d.usage == nil {
		d.usage = d.measureUsage()
	}
	team := d.usage.teams[account.Team]
	if team.total <= d.usage.largestTeam/2 {
		return false
	}
	if isStream {
		return d.usage.routes[account] > team.largestRoute/2 || team.streams > team.total/2
	}
	return d.usage.routeRequests[account] > team.largestRoute/2
}

// Shed ends one request of the team that holds the most, and returns the memory that it will free. Zero means that there was none.
func (d *Monitor) Shed() int64 {
	d.usageMu.Lock()
	defer d.usageMu.Unlock()
	for {
		if d.usage == nil || d.usage.hasShed && len(d.usage.requests) == 0 {
			d.usage = d.measureUsage()
		}
		c := d.usage
		if !c.ranked {
			c.rank(d.budget.Size() / keptDivisor)
		}
		if len(c.requests) == 0 {
			return 0
		}
		h := c.requests[len(c.requests)-1]
		c.requests = c.requests[:len(c.requests)-1]
		if h.watch.endIf(ErrShed, func(w *Watch) bool { return w.account.Load() == h.account && w.phase != Streaming && w.cause == nil }) {
			c.hasShed = true
			return h.amount
		}
	}
}

func (d *Monitor) forgetUsage() {
	d.usageMu.Lock()
	defer d.usageMu.Unlock()
	d.usage = nil
}
