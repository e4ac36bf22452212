package builtin

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing/filter"
	"github.com/berth-lb/berth/internal/routing/message"
)

const (
	forwardedFor         = "X-Forwarded-For"
	originalForwardedFor = "X-Original-Forwarded-For"
	requestIDHeader      = "X-Request-ID"
	maxRequestID         = 128
)

// identify settles who the client is, and says so in the request. What an untrusted peer said about that is dropped.
func (x *exchange) identify() {
	header := &x.request.Header
	trusted := filter.Within(x.table.trusted, x.subject.Client)
	claimed := ""
	if x.table.ingressNginx {
		claimed = clearForIngressNginx(header)
	}
	*header = slices.DeleteFunc(*header, func(field message.Field) bool {
		// A proxy in front passes on the underscored lookalikes and Proxy as its client sent them.
		return message.IsForwarding(field.Name) && (!trusted || strings.Contains(field.Name, "_") || field.Is("Proxy"))
	})
	chain, client := x.peer, x.peer
	if trusted {
		var hops []string
		for _, field := range *header {
			if field.Is(forwardedFor) {
				hops = slices.AppendSeq(hops, message.Tokens(field.Value))
			}
		}
		x.subject.Client = firstUntrusted(hops, x.subject.Client, x.table.trusted)
		chain, client = strings.Join(append(hops, x.peer), ", "), x.subject.Client.String()
		header.Remove(forwardedFor)
		header.Remove("X-Real-IP")
		if said := header.Get("X-Forwarded-Proto"); said != "" {
			x.subject.Secure = strings.EqualFold(said, "https")
		}
	}
	if x.table.ingressNginx {
		chain = client
	}
	header.Add(forwardedFor, chain)
	header.Add("X-Real-IP", client)
	scheme := "http"
	if x.secure {
		scheme = "https"
	}
	for _, field := range [...]message.Field{
		{Name: "X-Forwarded-Host", Value: x.request.Host}, {Name: "X-Forwarded-Port", Value: x.port}, {Name: "X-Forwarded-Proto", Value: scheme},
	} {
		if field.Value != "" && (!trusted || header.Get(field.Name) == "") {
			*header = append(*header, field)
		}
	}
	if x.table.ingressNginx {
		scheme = header.Get("X-Forwarded-Proto")
		header.Set("X-Forwarded-Scheme", scheme)
		header.Set("X-Scheme", scheme)
		if claimed != "" {
			header.Add(originalForwardedFor, claimed)
		}
	}
	if x.table.accessLog || x.table.ingressNginx {
		x.name()
	}
}

// name gives the request an ID, unless it has one.
func (x *exchange) name() {
	if x.id != "" {
		return
	}
	believed := x.table.ingressNginx || filter.Within(x.table.trusted, x.ends.Client.Addr())
	if x.id = x.request.Header.Get(requestIDHeader); !believed || x.id == "" || len(x.id) > maxRequestID {
		x.id = cmp.Or(x.subject.ID, newRequestID())
	}
	x.subject.ID = x.id
	x.request.Header.Set(requestIDHeader, x.id)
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
		if peer = address.Unmap().WithZone(""); !filter.Within(trusted, peer) {
			break
		}
	}
	return peer
}

func newRequestID() string {
	var id [16]byte
	binary.LittleEndian.PutUint64(id[:], rand.Uint64())
	binary.LittleEndian.PutUint64(id[8:], rand.Uint64())
	return hex.EncodeToString(id[:])
}
