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

// This file checks kube-proxy's rules by tracing: it sends a packet to the address, and reads from conntrack which
// endpoint the rules chose. The rules are right if they lead to an active endpoint, and to no retired one. An endpoint
// is retired once it is terminating or has left the speaker's config.

const (
	// maxKubeProxyLag is how long kube-proxy may take to apply a change. After that, wrong rules make its node hand the
	// address over.
	maxKubeProxyLag = 10 * time.Second
	// tracesPerEndpoint is how many packets are sent for each endpoint. kube-proxy sends a node's own connections to a
	// random endpoint on any node. With this many packets, the chance of missing a given endpoint is 1 in 160,000.
	tracesPerEndpoint = 12
)

// TraceTarget describes what this node's rules should do with one address.
type TraceTarget struct {
	speakerapi.Forwarding
	// Node is this node's name.
	Node string
	// ToProxies is true if the endpoints are a claim's proxies. The rules must then lead to a proxy on this node. They
	// are outdated as soon as a proxy that they lead to is told to stop.
	ToProxies bool
}

// activeEndpoints returns the endpoints to which this node should send new clients.
func (t TraceTarget) activeEndpoints() []netip.Addr {
	var active []netip.Addr
	for _, endpoint := range t.Endpoints {
		if endpoint.UsedBy(t.Node) && !endpoint.Terminating {
			active = append(active, endpoint.IP)
		}
	}
	return active
}

// retiredEndpoints tracks the endpoints that have left the config or are terminating. This node's rules should stop
// leading to them.
//
// An endpoint that was never in the config is not retired, so a rule that leads to it is not a failure. kube-proxy may
// be ahead of the speaker, as it is whenever the operator is down.
type retiredEndpoints struct {
	// listed has the endpoints from the last update.
	listed []speakerapi.Endpoint
	// due has, for each retired endpoint, the time from which a rule that leads to it is a failure.
	due map[netip.Addr]time.Time
}

// update retires the endpoints that have left the target or are terminating. A proxy is due at once, and a Service's
// pod after maxKubeProxyLag.
func (r *retiredEndpoints) update(target TraceTarget, now time.Time) {
	due := now
	if !target.ToProxies {
		due = now.Add(maxKubeProxyLag)
	}
	// First retire every endpoint that this node uses or used.
	for _, endpoint := range slices.Concat(r.listed, target.Endpoints) {
		if _, known := r.due[endpoint.IP]; !known && endpoint.UsedBy(target.Node) {
			r.due[endpoint.IP] = due
		}
	}
	// Then exempt each endpoint that is still active. That includes one that now serves only another node's clients,
	// because this node's own packets can still go there.
	for _, endpoint := range target.Endpoints {
		if !endpoint.Terminating {
			delete(r.due, endpoint.IP)
		}
	}
	if !target.ToProxies && len(target.Endpoints) == 0 {
		clear(r.due) // The Service has grown too large for its endpoints to be listed.
	}
	r.listed = target.Endpoints
}

// overdue returns the retired endpoints that the rules must no longer lead to.
func (r *retiredEndpoints) overdue(now time.Time) []netip.Addr {
	return slices.DeleteFunc(slices.Collect(maps.Keys(r.due)), func(ip netip.Addr) bool { return r.due[ip].After(now) })
}

// nextDue returns a channel that fires when the earliest retired endpoint is due. It returns nil if no endpoint is
// retired.
func (r *retiredEndpoints) nextDue() <-chan time.Time {
	if len(r.due) == 0 {
		return nil
	}
	earliest := slices.MinFunc(slices.Collect(maps.Values(r.due)), time.Time.Compare)
	return time.After(time.Until(earliest))
}

// watchTrace traces an address after each change of its target, and repeats that until the rules are right. Rules do
// not change by themselves, so a result that passed is kept until the next change.
func (m *Monitor) watchTrace(ctx context.Context, c *check, address netip.Addr) {
	retired := retiredEndpoints{due: map[netip.Addr]time.Time{}}
	lastPassed := time.Now()
	for {
		target, wanted := m.targets.Load().Traces[address]
		if !wanted {
			return
		}
		retired.update(target, time.Now())
		overdue := retired.overdue(time.Now())
		result := m.traceRules(target, overdue)
		// If no firewall is in the way, it was kube-proxy that dropped the packet, for lack of an endpoint.
		if result.Diagnosis == PacketDropped && m.canSendToPods(target) {
			result.Diagnosis = RulesMissing
		}
		if result.Diagnosis == RulesMissing || result.Diagnosis == RulesOutdated {
			result = m.discardIfBypassed(result, target.Reference)
		}
		// The switch below can turn dropped packets into a result that passes. Tracing must go on in that case, so
		// remember whether the trace itself passed.
		tracePassed := result.OK
		late := time.Since(lastPassed) >= maxKubeProxyLag
		switch {
		// kube-proxy has had time to catch up, so the failure is now definite and a holder hands over.
		case late && result.Diagnosis == RulesMissing:
			result.Known = true
		case late && result.Diagnosis == PacketDropped:
			// kube-proxy drops packets for a Service with no endpoints. But a firewall may also drop the node's own
			// packets and let clients' packets through. The trace cannot tell the two apart.
			result = m.untraceable(conntrack.ErrDropped)
		}
		m.record(c, result)
		if !tracePassed {
			if !m.waitForNextPoll(ctx, c) {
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
		case <-c.wake:
		case <-retired.nextDue():
		}
		lastPassed = time.Now()
	}
}

// traceRules sends packets through the rules, and returns whether they lead to an active endpoint and to no retired
// one. It stops as soon as the result is certain.
func (m *Monitor) traceRules(target TraceTarget, retired []netip.Addr) Result {
	missing := Result{Diagnosis: RulesMissing, Problem: "has no rule for it"}
	if target.ToProxies {
		missing.Problem = "does not send it to this node's proxy"
	}
	active := target.activeEndpoints()
	if target.ToProxies && len(active)+len(retired) == 0 {
		return missing
	}
	var reached bool
	var lastErr error
	for range tracesPerEndpoint * max(len(target.Endpoints)+len(retired), 1) {
		flow, err := m.trace(target.To, target.UDP)
		// Some CNIs remove the route to a pod together with the pod, so a missing route also points to a retired endpoint.
		hitRemovedRoute := len(retired) > 0 && errors.Is(err, conntrack.ErrNoRoute)
		leadsToRetired := hitRemovedRoute || slices.Contains(retired, flow.Endpoint.Addr())
		switch {
		case leadsToRetired:
			return Result{Known: true, Diagnosis: RulesOutdated, Problem: "still sends it to a pod that has stopped"}
		case err != nil:
			lastErr = err // The next packet may go to an endpoint that the node can send to.
		case !flow.Translated():
			return missing
		// For a Service, any pod that is not retired will do. For a claim, the packet must reach an active proxy of
		// this node.
		case !target.ToProxies || slices.Contains(active, flow.Endpoint.Addr()):
			if len(retired) == 0 {
				return passed()
			}
			reached = true // Go on, because another packet may still reach a retired endpoint.
		}
	}
	switch {
	case reached:
		return passed()
	// Every packet went to another node's proxy, or to an IP that the node has no route to.
	case lastErr == nil, target.ToProxies && errors.Is(lastErr, conntrack.ErrNoRoute):
		return missing
	case errors.Is(lastErr, conntrack.ErrNoRoute):
		// The rules exist. Package forwarding checks the Service's pods, and finds the missing route.
		return passed()
	case errors.Is(lastErr, conntrack.ErrDropped):
		return Result{Diagnosis: PacketDropped, Problem: "has no endpoint for it"}
	}
	return m.untraceable(lastErr)
}

// canSendToPods reports whether the node can send packets straight to a Service's pods. If it can, no firewall is in
// the way, so it must be kube-proxy that drops the packets for the address.
func (m *Monitor) canSendToPods(target TraceTarget) bool {
	pods := target.PodsOf(target.Node)
	for _, pod := range pods {
		_, err := m.trace(pod, target.UDP)
		if err != nil {
			return false
		}
	}
	return len(pods) > 0
}

// bypassCache has the latest result of checking whether connections to Services bypass netfilter. All traces share it.
type bypassCache struct {
	mu       sync.Mutex
	expires  time.Time
	bypassed bool
	// err is the error of the last attempt, for the log.
	err error
}

// discardIfBypassed replaces a failed result with Untraceable if the node's connections do not use netfilter's rules at
// all. When an eBPF data plane replaces kube-proxy, the rules that are left behind look just like those of a kube-proxy
// that hangs. The reference is the cluster IP and port of the feed's Service.
func (m *Monitor) discardIfBypassed(result Result, reference netip.AddrPort) Result {
	cache := &m.bypass
	cache.mu.Lock()
	defer cache.mu.Unlock()
	// The reference Service is known to work. If netfilter translates no connection to it, something else forwards
	// Services.
	if time.Now().After(cache.expires) {
		// One attempt is not enough, since old rules may choose an endpoint that the node has no route to.
		for range tracesPerEndpoint {
			flow, err := m.traceConnection(reference)
			cache.bypassed = !flow.Translated()
			cache.err = err
			if !cache.bypassed {
				break
			}
		}
		cache.expires = time.Now().Add(slowPoll)
	}
	if cache.bypassed {
		return m.untraceable(cache.err)
	}
	return result
}

// untraceable returns the result for a node whose rules cannot be traced. The first call logs a warning.
func (m *Monitor) untraceable(err error) Result {
	m.warnOnce.Do(func() {
		m.log.Warn("cannot trace kube-proxy's rules, so the speaker relies only on its health check ports; "+
			"tracing needs the capability NET_ADMIN, and Services that netfilter forwards", "error", err)
	})
	return Result{Known: true, OK: true, Diagnosis: Untraceable}
}
