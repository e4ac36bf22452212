package dispatch

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
	"github.com/berth-lb/berth/internal/routing/message"
)

// RequestIDHeader carries a request's ID.
const RequestIDHeader = "X-Request-ID"

const (
	forwardedFor         = "X-Forwarded-For"
	originalForwardedFor = "X-Original-Forwarded-For"
	maxRequestID         = 128
)

// identify settles who the client is, and says so in the request. What an untrusted peer said about that is dropped.
func identify(frontend *routing.Frontend, conn *Connection, subject *filter.Subject) {
	header := &subject.Request.Header
	trusted := filter.Within(frontend.TrustedProxies, subject.Client)
	claimed := ""
	if frontend.IngressNginx {
		claimed = clearForIngressNginx(header)
	}
	*header = slices.DeleteFunc(*header, func(field message.Field) bool {
		// A proxy in front passes on the underscored lookalikes and Proxy as its client sent them.
		return message.IsForwarding(field.Name) && (!trusted || strings.Contains(field.Name, "_") || field.Is("Proxy"))
	})
	chain, client := conn.PeerText, conn.PeerText
	if trusted {
		var hops []string
		for _, field := range *header {
			if field.Is(forwardedFor) {
				hops = slices.AppendSeq(hops, message.Tokens(field.Value))
			}
		}
		subject.Client = firstUntrusted(hops, subject.Client, frontend.TrustedProxies)
		chain, client = strings.Join(append(hops, conn.PeerText), ", "), subject.Client.String()
		header.Remove(forwardedFor)
		header.Remove("X-Real-IP")
		if said := header.Get("X-Forwarded-Proto"); said != "" {
			subject.Secure = strings.EqualFold(said, "https")
		}
	}
	if frontend.IngressNginx {
		chain = client
	}
	header.Add(forwardedFor, chain)
	header.Add("X-Real-IP", client)
	scheme := "http"
	if conn.TLS != nil {
		scheme = "https"
	}
	for _, field := range [...]message.Field{
		{Name: "X-Forwarded-Host", Value: subject.Request.Host},
		{Name: "X-Forwarded-Port", Value: conn.Port},
		{Name: "X-Forwarded-Proto", Value: scheme},
	} {
		if field.Value != "" && (!trusted || header.Get(field.Name) == "") {
			*header = append(*header, field)
		}
	}
	if frontend.IngressNginx {
		scheme = header.Get("X-Forwarded-Proto")
		header.Set("X-Forwarded-Scheme", scheme)
		header.Set("X-Scheme", scheme)
		if claimed != "" {
			header.Add(originalForwardedFor, claimed)
		}
	}
}

// AssignRequestID gives the request an ID, unless it has one. It keeps the ID that a trusted proxy sent.
func (t *Table[R]) AssignRequestID(d *Decision[R]) {
	if d.RequestID != "" {
		return
	}
	header := &d.Subject.Request.Header
	sent, believed := header.Get(RequestIDHeader), t.IngressNginx || filter.Within(t.TrustedProxies, d.conn.Peer)
	switch {
	case believed && sent != "" && len(sent) <= maxRequestID:
		d.Subject.ID = sent
	case d.Subject.ID == "":
		d.Subject.ID = message.NewRequestID()
	}
	d.RequestID = d.Subject.ID
	header.Set(RequestIDHeader, d.RequestID)
}

// clearForIngressNginx drops what that controller drops, and returns the X-Forwarded-For that came.
func clearForIngressNginx(header *message.Header) (claimed string) {
	*header = slices.DeleteFunc(*header, func(field message.Field) bool {
		return strings.Contains(field.Name, "_") || field.Is(originalForwardedFor)
	})
	for _, field := range *header {
		switch {
		case !field.Is(forwardedFor):
		case claimed == "":
			claimed = field.Value
		default:
			claimed += ", " + field.Value
		}
	}
	return claimed
}

// firstUntrusted walks back from the peer. Each trusted hop vouches for the one before it, and for no more.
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
