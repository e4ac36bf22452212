package dispatch

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file runs first for each request. It works out who the client is, for the access rules and for the backend. The
// peer is the other end of the connection, and differs from the client if the peer is a trusted proxy.

// RequestIDHeader carries a request's ID.
const RequestIDHeader = "X-Request-ID"

const (
	forwardedFor         = "X-Forwarded-For"
	originalForwardedFor = "X-Original-Forwarded-For"
	// maxRequestID is the length of the longest incoming request ID that is kept.
	maxRequestID = 128
)

// setForwardedHeaders works out the client's address and scheme, and writes them to the request's X-Forwarded headers.
// It uses the incoming forwarded headers only if the peer is a trusted proxy, and otherwise removes them.
func setForwardedHeaders(frontend *routing.Frontend, conn *Connection, rc *filter.RequestContext) {
	header := &rc.Request.Header
	trusted := filter.Within(frontend.TrustedProxies, rc.Client)
	incomingForwardedFor := ""
	if frontend.IngressNginx {
		incomingForwardedFor = clearForIngressNginx(header)
	}
	*header = slices.DeleteFunc(*header, func(field message.Field) bool {
		if !message.IsForwarding(field.Name) {
			return false
		}
		// Even a trusted proxy passes on the header Proxy, and names with underscores, just as its own client sent them.
		// So those headers could be forged, and are always removed.
		return !trusted || strings.Contains(field.Name, "_") || field.Is("Proxy")
	})

	// These are the new values of X-Forwarded-For and X-Real-IP.
	addressList, realIP := conn.PeerText, conn.PeerText
	if trusted {
		var hops []string
		for _, field := range *header {
			if field.Is(forwardedFor) {
				hops = slices.AppendSeq(hops, message.Tokens(field.Value))
			}
		}
		rc.Client = firstUntrusted(hops, rc.Client, frontend.TrustedProxies)
		addressList = strings.Join(append(hops, conn.PeerText), ", ")
		realIP = rc.Client.String()
		header.Remove(forwardedFor)
		header.Remove("X-Real-IP")
		if proto := header.Get("X-Forwarded-Proto"); proto != "" {
			rc.Secure = strings.EqualFold(proto, "https")
		}
	}
	if frontend.IngressNginx { // ingress-nginx sends only the client's address, and not the whole chain.
		addressList = realIP
	}
	header.Add(forwardedFor, addressList)
	header.Add("X-Real-IP", realIP)

	scheme := "http"
	if conn.TLS != nil {
		scheme = "https"
	}
	for _, field := range [...]message.Field{
		{Name: "X-Forwarded-Host", Value: rc.Request.Host},
		{Name: "X-Forwarded-Port", Value: conn.Port},
		{Name: "X-Forwarded-Proto", Value: scheme},
	} {
		setByTrustedProxy := trusted && header.Get(field.Name) != ""
		if field.Value != "" && !setByTrustedProxy {
			*header = append(*header, field)
		}
	}
	if frontend.IngressNginx {
		scheme = header.Get("X-Forwarded-Proto")
		header.Set("X-Forwarded-Scheme", scheme)
		header.Set("X-Scheme", scheme)
		if incomingForwardedFor != "" {
			header.Add(originalForwardedFor, incomingForwardedFor)
		}
	}
}

// AssignRequestID gives the request an ID and sets X-Request-ID, unless that has been done.
// It keeps an ID that a trusted proxy sent. With ingress-nginx compatibility, it keeps an ID from any client.
func (t *Table[R]) AssignRequestID(d *Decision[R]) {
	if d.RequestID != "" {
		return
	}
	header := &d.Context.Request.Header
	sent := header.Get(RequestIDHeader)
	trusted := t.IngressNginx || filter.Within(t.TrustedProxies, d.conn.Peer)
	switch {
	case trusted && sent != "" && len(sent) <= maxRequestID:
		d.Context.ID = sent
	case d.Context.ID == "":
		d.Context.ID = message.NewRequestID()
	}
	d.RequestID = d.Context.ID
	header.Set(RequestIDHeader, d.RequestID)
}

// clearForIngressNginx removes the headers that ingress-nginx removes: X-Original-Forwarded-For, and every name with an
// underscore. It returns the incoming X-Forwarded-For.
func clearForIngressNginx(header *message.Header) (incomingForwardedFor string) {
	*header = slices.DeleteFunc(*header, func(field message.Field) bool {
		return strings.Contains(field.Name, "_") || field.Is(originalForwardedFor)
	})
	for _, field := range *header {
		switch {
		case !field.Is(forwardedFor):
		case incomingForwardedFor == "":
			incomingForwardedFor = field.Value
		default:
			incomingForwardedFor += ", " + field.Value
		}
	}
	return incomingForwardedFor
}

// firstUntrusted returns the client's address. It walks backwards through the hops of X-Forwarded-For, and stops at the
// first address that is not a trusted proxy. Anything before that address could be forged.
// If a hop is not an address, the walk stops at the address that it had reached, which at first is the peer's.
func firstUntrusted(hops []string, peer netip.Addr, trusted []netip.Prefix) netip.Addr {
	for _, hop := range slices.Backward(hops) {
		address, err := netip.ParseAddr(hop)
		if err != nil {
			withPort, _ := netip.ParseAddrPort(hop)
			address = withPort.Addr()
		}
		if !address.IsValid() {
			break
		}
		peer = address.Unmap().WithZone("")
		if !filter.Within(trusted, peer) {
			break
		}
	}
	return peer
}
