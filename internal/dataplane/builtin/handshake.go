package builtin

import (
	"crypto/tls"
	"errors"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
	"github.com/berth-lb/berth/internal/routing/dispatch"
	"github.com/berth-lb/berth/internal/routing/filter"
)

var errNoRoute = errors.New("no route is attached to the listener for this name")

// handshake returns what serves the connection after its handshake, or nil.
func (c *client) handshake(settings *listenerSettings) (serve func()) {
	if len(c.conn.Buffered()) == 0 && c.conn.Fill() != nil {
		return nil
	}
	if !c.shared.reserve(handshakeCost) {
		c.listener.shed.Add(1)
		settings.stats.recordFailure(c.shared.log, reasonOverload, budget.ErrExhausted)
		return nil
	}
	defer c.shared.budget.Return(handshakeCost)
	table, serverName := c.shared.table.Load(), ""
	if table.NeedsServerName(&settings.Listener) {
		serverName = stream.PeekServerName(c.conn)
	}
	decided := table.DecideHandshake(&settings.Listener, serverName)
	if route := decided.Stream; route != nil {
		serve = func() { c.serveStreamRoute(route) }
	}
	if !decided.Terminates {
		if serve == nil {
			settings.stats.logCause(c.shared.log, errNoRoute, "client", c.info.origin.PeerText)
		}
		return serve
	}
	if !c.reserveMemory(tlsCost) {
		return nil
	}
	protocol, err := c.conn.StartTLS(tls.Server, tlsConfigFor(c.listener.tls, decided))
	if err != nil {
		c.shared.log.Debug("TLS handshake failed", "client", c.info.origin.PeerText, "error", err)
		return nil
	}
	switch {
	case !c.recordHandshake(decided):
		return nil
	case serve != nil:
		return serve
	case protocol == "h2":
		return c.serveHTTP2
	}
	return c.serveHTTP1
}

func tlsConfigFor(usual *tls.Config, decided dispatch.Handshake[*route]) *tls.Config {
	policy := decided.Policy
	if policy == nil && decided.Stream == nil {
		return usual
	}
	config := usual.Clone()
	config.SessionTicketsDisabled = true // A session from another host, or an earlier table, was made on other terms.
	config.ClientCAs = policy.ClientCAs()
	if decided.Stream != nil {
		config.NextProtos = nil
	}
	if policy != nil && len(policy.Suites) > 0 {
		config.CipherSuites = policy.Suites
	}
	if policy.RequiresCertificate() {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	} else if policy.AsksForCertificate() {
		config.ClientAuth = tls.RequestClientCert
	}
	return config
}

// recordHandshake keeps what requests need to know. It is false if there is no memory for the client's certificates.
func (c *client) recordHandshake(decided dispatch.Handshake[*route]) bool {
	state, origin := c.conn.TLSState(), &c.info.origin
	origin.Policy = decided.Policy
	origin.TLS = &filter.Connection{ServerName: state.ServerName, Asked: decided.Policy.AsksForCertificate(), Peer: state.PeerCertificates}
	if state.Version < tls.VersionTLS13 {
		origin.Suite = state.CipherSuite
	}
	var cost int64
	for _, certificate := range state.PeerCertificates {
		cost += certificateCost + 4*int64(len(certificate.Raw))
	}
	return cost == 0 || c.reserveMemory(cost)
}
