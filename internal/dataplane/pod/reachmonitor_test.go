package pod

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/routing"
)

// fault returns the chance that one exchange with an endpoint is lost.
type fault func(netip.AddrPort) float64

func loses(chance float64) fault { return func(netip.AddrPort) float64 { return chance } }

// simulatedProxy is a monitor on a simulated network, on synctest's clock.
type simulatedProxy struct {
	*reachMonitor
	stateMu  sync.Mutex
	random   *rand.Rand
	fault    fault
	instant  reachapi.Outcome
	attempts int
}

func startSimulatedProxy(t *testing.T, table *routing.Table, seed uint64) *simulatedProxy {
	p := &simulatedProxy{random: rand.New(rand.NewPCG(seed, 1)), fault: loses(0)}
	p.reachMonitor = newReachMonitor(indexOf(table), p.handshake)
	var running sync.WaitGroup
	running.Go(func() { p.run(t.Context()) })
	t.Cleanup(running.Wait)
	return p
}

// setFault sets the fault. An outcome other than "" ends every attempt at once.
func (p *simulatedProxy) setFault(next fault, instant reachapi.Outcome) {
	p.stateMu.Lock()
	defer p.stateMu.Unlock()
	p.fault, p.instant = next, instant
}

func (p *simulatedProxy) handshake(_ context.Context, endpoint netip.AddrPort) reachapi.Outcome {
	p.stateMu.Lock()
	p.attempts++
	instant, loss := p.instant, p.fault(endpoint)
	firstLost, secondLost := p.random.Float64() < loss, p.random.Float64() < loss
	p.stateMu.Unlock()
	switch {
	case instant != "":
		return instant
	case firstLost && secondLost:
		time.Sleep(reachapi.Timeout)
		return reachapi.Silent
	case firstLost:
		time.Sleep(time.Second)
	}
	return reachapi.Connected
}

func (p *simulatedProxy) takeAttempts() int {
	p.stateMu.Lock()
	defer p.stateMu.Unlock()
	count := p.attempts
	p.attempts = 0
	return count
}

// pair is a holder and a standby whose checks are out of step.
type pair struct{ holder, standby *simulatedProxy }

func startPair(t *testing.T, table *routing.Table) pair {
	holder := startSimulatedProxy(t, table, 1)
	time.Sleep(900 * time.Millisecond)
	p := pair{holder, startSimulatedProxy(t, table, 2)}
	if p.differWithin(10 * time.Second) {
		t.Fatal("the proxies differ as they start")
	}
	return p
}

// differWithin reports whether the standby is clearly better at any moment.
func (p pair) differWithin(limit time.Duration) bool {
	const step = 200 * time.Millisecond
	for range limit / step {
		time.Sleep(step)
		if p.standby.current().ClearlyBetterThan(p.holder.current().Score) {
			return true
		}
	}
	return false
}

func TestAHolderThatIsCutOffShowsWithinFiveSeconds(t *testing.T) {
	onlyItsOwnNode := func(endpoint netip.AddrPort) float64 { return min(float64(endpoint.Addr().As4()[3]%3), 1) }
	for name, c := range map[string]struct {
		routes []int
		fault  fault
		cutOff bool
	}{
		"one endpoint":                   {[]int{1}, loses(1), true},
		"two teams":                      {[]int{1, 1000}, loses(1), true},
		"a third of the pods are nearby": {[]int{3, 3, 3, 3}, onlyItsOwnNode, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := startPair(t, tableOfTeams(c.routes...))
				p.holder.setFault(c.fault, "")
				if !p.differWithin(5*time.Second) || p.holder.current().CutOff != c.cutOff {
					t.Errorf("the holder has %+v, and the standby %+v", p.holder.current(), p.standby.current())
				}
			})
		})
	}
}

func TestWhatMakesNoDifferenceBetweenProxies(t *testing.T) {
	largeTeam := func(endpoint netip.AddrPort) float64 { return float64(endpoint.Port() - 1) }
	for name, c := range map[string]struct {
		routes          []int
		holder, standby fault
		instant         reachapi.Outcome
	}{
		"the holder loses 30% each way":        {[]int{1}, loses(1 - 0.7*0.7), loses(0), ""},
		"the backend is silent for everyone":   {[]int{1}, loses(1), loses(1), ""},
		"the backend refuses everyone":         {[]int{1}, loses(0), loses(0), reachapi.Refused},
		"the backend's queue overflows":        {[]int{1}, loses(0.9), loses(0.9), ""},
		"a large team admits only the standby": {[]int{1, 1000}, largeTeam, loses(0), ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := startPair(t, tableOfTeams(c.routes...))
				for round := range 5 {
					p.holder.setFault(c.holder, c.instant)
					p.standby.setFault(c.standby, c.instant)
					during := p.differWithin(75*time.Second + time.Duration(round)*200*time.Millisecond)
					p.holder.setFault(loses(0), "")
					p.standby.setFault(loses(0), "")
					if during || p.differWithin(10*time.Second) {
						t.Fatalf("the holder has %+v, and the standby %+v", p.holder.current(), p.standby.current())
					}
				}
			})
		})
	}
}

func TestNeitherRefusalsNorLocalErrorsMeanCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := startPair(t, tableOfTeams(1))
		p.holder.setFault(loses(0), reachapi.Unknown)
		p.standby.setFault(loses(0), reachapi.Refused)
		p.differWithin(time.Minute)
		short, refused := p.holder.current(), p.standby.current()
		if short.CutOff || short.AtLeast != reachapi.TeamPoints || refused.CutOff || refused.AtMost != 0 {
			t.Errorf("with local errors: %+v; with refusals: %+v", short, refused)
		}
	})
}

func TestChecksAreFewAndEndWithTheLivenessStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := startPair(t, tableOfTeams(5000))
		p.holder.setFault(loses(1), "")
		p.standby.setFault(loses(1), "")
		p.differWithin(10 * time.Second)
		p.holder.takeAttempts()
		p.differWithin(10 * time.Second)
		got := p.holder.takeAttempts()
		if got == 0 || got > 11*sampleSize {
			t.Errorf("%d attempts in 10 s, want about %d a second", got, sampleSize)
		}
		time.Sleep(time.Minute)
		p.holder.takeAttempts()
		time.Sleep(time.Minute)
		got = p.holder.takeAttempts()
		if got > 0 || p.holder.current().Known() {
			t.Errorf("with no speaker there were %d attempts, and the figure is %+v", got, p.holder.current())
		}
	})
}
