package standalone

import (
	"context"
	"log/slog"
	"net/netip"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// This file makes the running proxies and the speaker match the plan. A frontend is one claim's proxy on one address. A
// peer is one of several hosts that serve the same files. The fallback ports 8080 and 8443 replace the default ports if
// the user may not bind those.

// serve starts, updates and stops the proxies and the speaker, so that they match the current plan.
func (r *runner) serve() {
	wanted := map[frontendKey]*plan.Serving{}
	for _, claim := range r.current.servingClaims {
		for _, address := range claim.Balancer.Serving.Addresses {
			wanted[frontendKey{claim.Key(), address.IP}] = claim.Balancer.Serving
		}
	}
	// Old proxies stop first, because a new proxy may need their ports.
	for key, front := range r.frontends {
		if serving := wanted[key]; serving == nil || serving.Engine != front.engine {
			r.drainFrontend(key)
		}
	}
	for _, claim := range r.current.servingClaims {
		for _, address := range claim.Balancer.Addresses() {
			r.serveAddress(claim, address)
		}
	}
	r.announce()
}

// serveAddress gives a claim's route table to the proxy on one of its addresses. It creates that proxy if needed.
func (r *runner) serveAddress(claim *plan.Claim, address netip.Addr) {
	key := frontendKey{claim.Key(), address}
	front := r.frontends[key]
	if front == nil {
		front = newFrontend(address, claim.Balancer.Serving.Engine, r.closingPorts.withWait(r.Listen), r.loggerFor(claim))
		r.frontends[key] = front
		r.startReports(key, front)
	}
	// Only the default ports may fall back to 8080 and 8443. Ports that the user chose never move.
	allowFallback := !r.current.hasExplicitListeners(claim)
	if claim.Problem != nil {
		// The claim's edit is refused, so the proxy serves the last accepted settings. The refused listeners must not
		// move a running proxy to other ports.
		usesFallback := len(front.deniedPorts) > 0
		isNew := front.table == nil
		allowFallback = usesFallback || (allowFallback && isNew)
	}
	front.drainTimeout = claim.Balancer.Serving.DrainTimeout()
	front.conflicts = r.portConflicts(key)
	issued := r.issuer.issued[key.claim]
	front.serve(r.current.Routes.Tables[key.claim].WithIssued(issued.Chain, issued.Key), allowFallback)
}

func (r *runner) loggerFor(claim *plan.Claim) *slog.Logger {
	if claim.Gateway != nil {
		return r.Logger.With("gateway", nameOf(claim.Gateway).String())
	}
	return r.Logger.With("claim", claim.Key().String())
}

// portConflicts returns the listeners of a frontend that must stay closed, because a backend on this host may need
// their port. The result maps each listener's name to the reason.
func (r *runner) portConflicts(key frontendKey) map[string]error {
	if r.SharePorts {
		return nil
	}
	// Until this host has found itself among the peers, any peer's address may be its own.
	var possiblyLocal []netip.Addr
	if r.announcer.nodeName == "" {
		possiblyLocal = r.Group.Peers
	}
	table, _ := withoutLoops(r.current.Routes.Tables[key.claim], key.address)
	return conflictingListeners(table, key.address, r.hostAddresses, possiblyLocal)
}

// announce gives the speaker every address that is served, except loopback addresses.
func (r *runner) announce() {
	announced := map[netip.Addr]speakerapi.Address{}
	for _, claim := range r.current.servingClaims {
		for _, address := range claim.Balancer.Serving.Addresses {
			if address.IP.IsLoopback() {
				continue
			}
			front := r.frontends[frontendKey{claim.Key(), address.IP}]
			announced[address.IP] = speakerapi.Address{
				Owner:   claim.Balancer.Object.Name,
				Network: address.Network,
				// In a group, a host whose proxy has failed leaves the address to its peers.
				Nodes: r.announcer.eligibleNodes(!front.hasFailure()),
			}
		}
	}
	r.announcer.announce(announced)
}

// drainFrontend removes a frontend and closes its ports. Its proxy drains in the background.
func (r *runner) drainFrontend(key frontendKey) {
	front := r.frontends[key]
	delete(r.frontends, key)
	front.stopReports()
	front.closePorts()
	r.closingPorts.add(front)
	r.background.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), front.drainTimeout)
		defer cancel()
		if err := front.proxy.Shutdown(ctx); err != nil {
			front.logger.Warn("closed the connections that were still open at the drain timeout", "after", front.drainTimeout)
		}
	})
}

// cutAnnouncedConnections stops the proxies of all announced addresses with no drain. It is called once those
// addresses have moved to a peer, so that their clients reconnect to that peer at once.
func (r *runner) cutAnnouncedConnections() {
	cancelled, cancel := context.WithCancel(context.Background())
	cancel()
	for key, front := range r.frontends {
		if !key.address.IsLoopback() {
			delete(r.frontends, key)
			front.stopReports()
			_ = front.proxy.Shutdown(cancelled) // The error only says that connections were cut.
		}
	}
}
