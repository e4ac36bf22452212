package builtin

import (
	"crypto/tls"
	"errors"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/dataplane/builtin/stream"
	"github.com/berth-lb/berth/internal/routing/dispatch"
	"github.com/berth-lb/berth/internal/routing/filter"
)

// This file has the start of a connection to a TLS port. Package dispatch decides from the server name (SNI) whether
// the proxy terminates TLS or passes it through, and whether the bytes are HTTP or belong to a stream route. A stream
// route forwards bytes without parsing them. A TLS policy is a host's own cipher suites and client certificate rules.

var errNoRoute = errors.New("the listener has no route for the TLS server name (SNI) that the client sent")

// handshake handles the start of a connection to a TLS port. It does the TLS handshake, unless the route passes TLS through.
// It returns the function that serves the rest of the connection, or nil if the connection is to be closed.
func (c *client) handshake(settings *listenerSettings) (serve func()) {
	// Wait for the first bytes before reserving memory, so that a silent client costs no handshake.
	if len(c.conn.Buffered()) == 0 && c.conn.Fill() != nil {
		return nil
	}
	if !c.shared.reserve(handshakeCost) {
		c.listener.shed.Add(1)
		settings.stats.recordFailure(c.shared.log, reasonOverload, budget.ErrExhausted)
		return nil
	}
	defer c.shared.budget.Return(handshakeCost)
	table := c.shared.table.Load()
	serverName := ""
	if table.NeedsServerName(&settings.Listener) {
		serverName = stream.PeekServerName(c.conn)
	}
	decision := table.DecideHandshake(&settings.Listener, serverName)
	if route := decision.Stream; route != nil {
		serve = func() { c.serveStreamRoute(route) }
	}
	if !decision.Terminates {
		if serve == nil {
			settings.stats.logCause(c.shared.log, errNoRoute, "client", c.info.origin.PeerText)
		}
		return serve
	}
	if !c.reserveMemory(tlsCost) {
		return nil
	}
	protocol, err := c.conn.StartTLS(tls.Server, tlsConfigFor(c.listener.tls, decision))
	if err != nil {
		c.shared.log.Debug("TLS handshake failed", "client", c.info.origin.PeerText, "error", err)
		return nil
	}
	switch {
	case !c.recordHandshake(decision):
		return nil
	case serve != nil:
		return serve
	case protocol == "h2":
		return c.serveHTTP2
	}
	return c.serveHTTP1
}

// tlsConfigFor returns the listener's default configuration, or a copy of it for a host that has its own TLS policy or a stream route.
func tlsConfigFor(defaultConfig *tls.Config, decision dispatch.Handshake[*route]) *tls.Config {
	policy := decision.Policy
	if policy == nil && decision.Stream == nil {
		return defaultConfig
	}
	config := defaultConfig.Clone()
	// A resumed session could come from another host or an earlier table, and so bypass this policy.
	config.SessionTicketsDisabled = true
	config.ClientCAs = policy.ClientCAs()
	if decision.Stream != nil {
		config.NextProtos = nil // A stream route does not speak HTTP, so ALPN must not offer it.
	}
	if policy != nil && len(policy.Suites) > 0 {
		config.CipherSuites = policy.Suites
	}
	if policy.RequiresCertificate() {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	} else if policy.AsksForCertificate() {
		// The handshake succeeds with any certificate, or with none.
		config.ClientAuth = tls.RequestClientCert
	}
	return config
}

// recordHandshake stores the TLS state that requests need, and reserves memory for the client's certificates.
// It returns false if there is not enough memory.
func (c *client) recordHandshake(decision dispatch.Handshake[*route]) bool {
	state := c.conn.TLSState()
	origin := &c.info.origin
	origin.Policy = decision.Policy
	origin.TLS = &filter.Connection{
		ServerName:           state.ServerName,
		CertificateRequested: decision.Policy.AsksForCertificate(),
		Peer:                 state.PeerCertificates,
	}
	// A policy's cipher suites do not apply to TLS 1.3.
	if state.Version < tls.VersionTLS13 {
		origin.Suite = state.CipherSuite
	}
	var cost int64
	for _, certificate := range state.PeerCertificates {
		// A parsed certificate is estimated at four times its encoded size, plus a fixed amount.
		cost += certificateCost + 4*int64(len(certificate.Raw))
	}
	return cost == 0 || c.reserveMemory(cost)
}
