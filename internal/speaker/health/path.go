package health

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/conntrack"
)

const (
	// catchUp is how long kube-proxy may take over a change before its node gives an address up for that reason.
	catchUp = 10 * time.Second
	// kube-proxy sends a node's own connections to a random endpoint on any node. With this many
	// traces for each endpoint, the chance of missing one is 1 in 160,000.
	tracesPerEndpoint = 12
)

// Path is what this node's rules should do with one address.
type Path struct {
	speakerapi.Forwarding
	Node string
	// ToProxies says that the endpoints are a claim's proxies. The rules must then lead to one on this node,
	// and they are outdated as soon as a proxy that they lead to is told to stop.
	ToProxies bool
}

// own lists the endpoints to which this node should send new clients.
func (p Path) own() []netip.Addr {
	var own []netip.Addr
	for _, endpoint := range p.Endpoints {
		if endpoint.UsedBy(p.Node) && !endpoint.Terminating {
			own = append(own, endpoint.IP)
		}
	}
	return own
}

// retirements remembers the endpoints that this node's rules should no longer lead to.
//
// An endpoint that the speaker has never heard of does not count against the rules. kube-proxy may be
// ahead of the speaker, as it is for as long as the operator is down.
type retirements struct {
	listed []speakerapi.Endpoint
	// due says from when each retired endpoint counts against the rules.
	due map[netip.Addr]time.Time
}

func (r *retirements) update(path Path, now time.Time) {
	due := now
	if !path.ToProxies {
		due = now.Add(catchUp)
	}
	for _, endpoint := range slices.Concat(r.listed, path.Endpoints) {
		if _, known := r.due[endpoint.IP]; !known && endpoint.UsedBy(path.Node) {
			r.due[endpoint.IP] = due
		}
	}
	// An endpoint that now serves only another node's clients still gets this node's own packets.
	for _, endpoint := range path.Endpoints {
		if !endpoint.Terminating {
			delete(r.due, endpoint.IP)
		}
	}
	if !path.ToProxies && len(path.Endpoints) == 0 {
		clear(r.due) // The Service has grown too large for its endpoints to be listed.
	}
	r.listed = path.Endpoints
}

func (r *retirements) overdue(now time.Time) []netip.Addr {
	return slices.DeleteFunc(slices.Collect(maps.Keys(r.due)), func(ip netip.Addr) bool { return r.due[ip].After(now) })
}

// next fires when another endpoint is due. It is nil if none is left.
func (r *retirements) next() <-chan time.Time {
	if len(r.due) == 0 {
		return nil
	}
	return time.After(time.Until(slices.MinFunc(slices.Collect(maps.Values(r.due)), time.Time.Compare)))
}

// watchPath traces an address after each change of its path, until the rules agree with it. Rules do not change
// by themselves, so a verdict that passed stands until the next change.
func (m *Monitor) watchPath(ctx context.Context, c *check, address netip.Addr) {
	retired := retirements{due: map[netip.Addr]time.Time{}}
	lastPassed := time.Now()
	for {
		path, wanted := m.targets.Load().Paths[address]
		if !wanted {
			return
		}
		retired.update(path, time.Now())
		overdue := retired.overdue(time.Now())
		verdict := m.tracePath(path, overdue)
		if verdict.Finding == Dropped && m.sendsToPods(path) {
			verdict.Finding = Missing
		}
		if verdict.Finding == Missing || verdict.Finding == Outdated {
			verdict = m.unlessBypassed(verdict, path.Reference)
		}
		agrees, late := verdict.OK, time.Since(lastPassed) >= catchUp
		switch {
		case late && verdict.Finding == Missing:
			verdict.Known = true
		case late && verdict.Finding == Dropped:
			// kube-proxy drops packets for a Service with no endpoints. So does a firewall that lets clients' packets through.
			verdict = m.untraceable(conntrack.ErrDropped)
		}
		m.record(c, verdict)
		if !agrees {
			if !m.rest(ctx, c) {
				return
			}
			continue
		}
		for _, ip := range overdue {
			delete(retired.due, ip)
		}
		select {
		case <-ctx.Done():
			return
		case <-c.nudge:
		case <-retired.next():
		}
		lastPassed = time.Now()
	}
}

// tracePath sends packets through the rules until it knows whether they lead where they should, and to no retired endpoint.
func (m *Monitor) tracePath(path Path, retired []netip.Addr) Verdict {
	missing := Verdict{Finding: Missing, Problem: "has no rule for it"}
	if path.ToProxies {
		missing.Problem = "does not send it to this node's proxy"
	}
	own := path.own()
	if path.ToProxies && len(own)+len(retired) == 0 {
		return missing
	}
	var reached bool
	var lastErr error
	for range tracesPerEndpoint * max(len(path.Endpoints)+len(retired), 1) {
		flow, err := m.trace(path.To, path.UDP)
		// Some CNIs take the route to a pod away with the pod.
		leadsToRetired := slices.Contains(retired, flow.Endpoint.Addr()) || len(retired) > 0 && errors.Is(err, conntrack.ErrNoRoute)
		switch {
		case leadsToRetired:
			return Verdict{Known: true, Finding: Outdated, Problem: "still sends it to a pod that has stopped"}
		case err != nil:
			lastErr = err // The next packet may go to an endpoint that the node can send to.
		case !flow.Translated():
			return missing
		case !path.ToProxies || slices.Contains(own, flow.Endpoint.Addr()):
			if len(retired) == 0 {
				return passed()
			}
			reached = true
		}
	}
	switch {
	case reached:
		return passed()
	case lastErr == nil, path.ToProxies && errors.Is(lastErr, conntrack.ErrNoRoute):
		return missing
	case errors.Is(lastErr, conntrack.ErrNoRoute):
		// The rules are there. The check of the Service's pods finds the missing route.
		return passed()
	case errors.Is(lastErr, conntrack.ErrDropped):
		return Verdict{Finding: Dropped, Problem: "has no endpoint for it"}
	}
	return m.untraceable(lastErr)
}

// sendsToPods says whether the node's own packets pass when they are sent straight to a Service's pod.
// If they do, no firewall is in the way, and it is kube-proxy that drops those for the address.
func (m *Monitor) sendsToPods(path Path) bool {
	pods := path.PodsOf(path.Node)
	for _, pod := range pods {
		_, err := m.trace(pod, path.UDP)
		if err != nil {
			return false
		}
	}
	return len(pods) > 0
}

// bypass is the latest answer to whether connections to Services bypass this node's rules. All checks share it.
type bypass struct {
	mu      sync.Mutex
	expires time.Time
	found   bool
	err     error
}

// unlessBypassed sets aside a verdict against rules that carry no traffic.
// Those that kube-proxy leaves behind when something replaces it look just like those of a kube-proxy that hangs.
func (m *Monitor) unlessBypassed(verdict Verdict, reference netip.AddrPort) Verdict {
	b := &m.bypass
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Now().After(b.expires) {
		// One attempt is not enough, since old rules may choose an endpoint that the node has no route to.
		for range tracesPerEndpoint {
			flow, err := m.traceConnection(reference)
			b.found, b.err = !flow.Translated(), err
			if !b.found {
				break
			}
		}
		b.expires = time.Now().Add(slowPoll)
	}
	if b.found {
		return m.untraceable(b.err)
	}
	return verdict
}

// untraceable is the verdict on a node whose rules cannot be traced.
func (m *Monitor) untraceable(err error) Verdict {
	m.warnOnce.Do(func() {
		m.log.Warn("cannot trace kube-proxy's rules, and goes by its health check ports alone; "+
			"tracing needs the capability NET_ADMIN, and Services that netfilter forwards", "error", err)
	})
	return Verdict{Known: true, OK: true, Finding: Untraceable}
}
