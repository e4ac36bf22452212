package builtin

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"slices"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
)

var (
	errNoRoute       = errors.New("no route is attached to the listener for this name")
	errNoCertificate = errors.New("the listener has no usable certificate")
)

// door finds the virtual host for a name on this port.
func (l *listener) door(table *snapshot, name string) (door *routing.Door, plain bool) {
	door, plain = table.doors.Find(l.key.port, l.key.protocol, name)
	// A port that has left the table still has connections.
	return door, plain && !l.settings.Load().OnlyVirtualHosts
}

// streamRoute is nil if the virtual host has none for the name.
func (s *snapshot) streamRoute(door *routing.Door, protocol routing.Protocol, serverName string) *route {
	if door == nil || door.Protocol != protocol {
		return nil
	}
	name, _ := door.Stream(serverName)
	return s.routes.Get(name)
}

// serveTCP goes by the virtual host on the port, or else by the listener's own backend.
func (c *client) serveTCP(settings *listenerSettings) {
	table := c.current.Load()
	door, _ := c.door(table, "")
	if r := table.streamRoute(door, routing.TCP, ""); r != nil {
		c.passThrough(r)
	} else {
		c.pipe(settings.tally, table.backends.Get(settings.Backend), 0)
	}
}

// doorCertificate is the first of a virtual host's that the client can use, or else its first.
func (l *listener) doorCertificate(hello *tls.ClientHelloInfo) (chosen *tls.Certificate, _ error) {
	table := l.current.Load()
	door, _ := l.door(table, hello.ServerName)
	if door == nil {
		return l.certificate(hello) // The host has just gone to an Ingress.
	}
	for _, name := range door.Certificates {
		switch pair := table.certificates.byName.Get(name).usable(); {
		case pair == nil:
		case len(door.Certificates) == 1 || hello.SupportsCertificate(pair) == nil:
			return pair, nil
		case chosen == nil:
			chosen = pair
		}
	}
	if chosen == nil {
		return nil, errNoCertificate
	}
	return chosen, nil
}

// enter says how a connection to a virtual host goes on: with a handshake, as a stream, with both, or not at all.
func (c *client) enter(table *snapshot, door *routing.Door, serverName string) (handshake *tls.Config, stream *route) {
	stream = table.streamRoute(door, routing.TLS, serverName)
	switch {
	case door == nil, door.Protocol == routing.TLS && stream == nil:
		c.settings.Load().tally.explain(c.log, errNoRoute, "client", c.peer)
		return nil, nil
	case door.Passthrough:
		return nil, stream
	case door.Clients == nil && stream == nil:
		return c.doorTLS, nil
	}
	handshake = c.doorTLS.Clone()
	handshake.SessionTicketsDisabled = true // A session from another host, or an earlier table, was made on other terms.
	if stream != nil {
		handshake.NextProtos = nil
	}
	switch c.validation = door.Clients; {
	case door.Clients == nil:
	case door.Clients.Optional:
		handshake.ClientAuth = tls.RequestClientCert
	default:
		handshake.ClientAuth, handshake.ClientCAs = tls.RequireAndVerifyClientCert, table.clientCAs[string(door.Clients.CA)]
	}
	return handshake, stream
}

// clientCAsOf has a pool for each CA that virtual hosts name, by its PEM. If none of it parses, no client is trusted.
func clientCAsOf(hosts map[string]routing.VirtualHost, previous map[string]*x509.CertPool) map[string]*x509.CertPool {
	pools := map[string]*x509.CertPool{}
	for _, host := range hosts {
		if host.Clients == nil {
			continue
		}
		key := string(host.Clients.CA)
		if pools[key] == nil {
			pools[key] = previous[key]
		}
		if pools[key] == nil {
			pools[key] = x509.NewCertPool()
			pools[key].AppendCertsFromPEM(host.Clients.CA)
		}
	}
	return pools
}

// matchBehind sets the route of a request for a virtual host, or returns the status that refuses it.
func (x *exchange) matchBehind(door *routing.Door) int {
	if door == nil {
		return http.StatusNotFound
	}
	if door.Protocol != x.key.protocol { // It takes streams, or the port has changed its protocol.
		return http.StatusMisdirectedRequest
	}
	if x.secure {
		// It goes by the present table, so that a host can move from an Ingress under an open connection.
		if greeted, plain := x.door(x.table, x.connection.ServerName); greeted != door && !plain {
			return http.StatusMisdirectedRequest
		}
		if !x.satisfies(door.Clients) {
			x.lastOnConnection()
			return http.StatusMisdirectedRequest
		}
	}
	if door.Clients != nil {
		x.request.Header = slices.DeleteFunc(x.request.Header, filter.SpeaksOfCertificate)
	}
	request := routing.Request{
		Host: x.request.Host, Path: routing.PathKey(x.request.Path), Query: x.request.Query, Method: x.request.Method, Header: &x.request.Header,
		Budget: &x.matching,
	}
	name, ok := door.Match(&request)
	if !ok {
		return http.StatusNotFound
	}
	x.route = x.table.routes.Get(name)
	if !x.route.filters.Admits(x.subject.Client) || door.Evades(request, name, x.admittedBy) {
		return http.StatusForbidden
	}
	return 0
}

// lastOnConnection has the client make a new connection for its next request.
func (x *exchange) lastOnConnection() {
	x.request.Close = true
	if stream, ok := x.front.(*http2Front); ok {
		stream.leaving = true
	}
}

// satisfies holds a connection that was made on earlier terms to the present ones.
func (x *exchange) satisfies(wanted *routing.ClientValidation) bool {
	if wanted == nil || wanted.Optional || x.validation != nil && !x.validation.Optional && bytes.Equal(x.validation.CA, wanted.CA) {
		return true
	}
	shown := x.connection.Peer
	if len(shown) == 0 {
		return false
	}
	options := x509.VerifyOptions{Roots: x.table.clientCAs[string(wanted.CA)], Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, certificate := range shown[1:] {
		options.Intermediates.AddCert(certificate)
	}
	_, err := shown[0].Verify(options)
	return err == nil
}
