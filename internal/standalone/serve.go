package standalone

import (
	"context"
	"log/slog"
	"net/netip"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// serve brings the proxies and the speaker in line with the plan.
func (r *runner) serve() {
	wanted := map[frontendKey]*plan.Serving{}
	for _, claim := range r.current.serving {
		for _, address := range claim.Balancer.Serving.Addresses {
			wanted[frontendKey{claim.Key(), address.IP}] = claim.Balancer.Serving
		}
	}
	for key, front := range r.frontends {
		if serving := wanted[key]; serving == nil || serving.Stock != front.stock {
			r.retire(key)
		}
	}
	for _, claim := range r.current.serving {
		issued := r.certifier.issued[claim.Key()]
		for _, address := range claim.Balancer.Addresses() {
			key := frontendKey{claim.Key(), address}
			if r.frontends[key] == nil {
				r.frontends[key] = newFrontend(address, claim.Balancer.Serving.Stock, r.handovers.awaiting(r.Listen), r.loggerOf(claim))
			}
			front, defaultPorts := r.frontends[key], !r.current.namesListeners(claim)
			if claim.Problem != nil {
				// The claim as written is refused; what serves is its last accepted settings.
				defaultPorts = len(front.denied) > 0 || defaultPorts && front.table == nil
			}
			front.drainTimeout = claim.Balancer.Serving.DrainTimeout()
			front.withheld = r.withheld(key)
			front.serve(r.current.Routes.Tables[key.claim].WithIssued(issued.Chain, issued.Key), defaultPorts)
		}
	}
	r.announce()
}

func (r *runner) loggerOf(claim *plan.Claim) *slog.Logger {
	if claim.Gateway != nil {
		return r.Logger.With("gateway", nameOf(claim.Gateway).String())
	}
	return r.Logger.With("claim", claim.Key().String())
}

func (r *runner) withheld(key frontendKey) map[string]error {
	if r.SharePorts {
		return nil
	}
	var unsure []netip.Addr
	if r.announcer.node == "" {
		unsure = r.Group.Peers
	}
	table, _ := withoutLoops(r.current.Routes.Tables[key.claim], key.address)
	return withhold(table, key.address, r.own, unsure)
}

func (r *runner) announce() {
	announced := map[netip.Addr]speakerapi.Address{}
	for _, claim := range r.current.serving {
		for _, address := range claim.Balancer.Serving.Addresses {
			if !address.IP.IsLoopback() {
				open := !r.frontends[frontendKey{claim.Key(), address.IP}].troubled()
				announced[address.IP] = speakerapi.Address{Owner: claim.Balancer.Object.Name, Network: address.Network, Nodes: r.announcer.nodes(open)}
			}
		}
	}
	r.announcer.announce(announced)
}

func (r *runner) retire(key frontendKey) {
	front := r.frontends[key]
	delete(r.frontends, key)
	front.closePorts()
	r.handovers.expect(front)
	r.background.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), front.drainTimeout)
		defer cancel()
		if err := front.proxy.Shutdown(ctx); err != nil {
			front.logger.Warn("cut the connections that outlasted the drain", "after", front.drainTimeout)
		}
	})
}

// cutAnnounced ends the connections of addresses that have moved, so that their clients connect again at once.
func (r *runner) cutAnnounced() {
	now, cancel := context.WithCancel(context.Background())
	cancel()
	for key, front := range r.frontends {
		if !key.address.IsLoopback() {
			delete(r.frontends, key)
			_ = front.proxy.Shutdown(now) // It reports that it cut them.
		}
	}
}
