package builtin

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net/http"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/routing"
)

// ticket is an affinity cookie's value. Its zero value is none.
type ticket struct {
	upstream.Pin
	// side tells which backend gave it.
	side uint32
}

const ticketBytes = 16

func parseTicket(text string) ticket {
	var raw [ticketBytes]byte
	if len(text) != 2*ticketBytes {
		return ticket{}
	}
	if _, err := hex.Decode(raw[:], []byte(text)); err != nil {
		return ticket{}
	}
	order := binary.BigEndian
	return ticket{upstream.Pin{Set: true, Key: order.Uint64(raw[:]), Mark: order.Uint32(raw[8:])}, order.Uint32(raw[12:])}
}

func (t ticket) String() string { return fmt.Sprintf("%016x%08x%08x", t.Key, t.Mark, t.side) }

func sideOf(backend *upstream.Backend, key uint64) uint32 { return uint32((backend.ID() ^ key) >> 32) }

func (t ticket) isFor(backend *upstream.Backend) bool {
	return t.Set && backend != nil && t.side == sideOf(backend, t.Key)
}

func checkAffinity(a *routing.Affinity) error {
	if rest := a.Path + a.Domain + a.SameSite; !httpguts.ValidHeaderFieldName(a.Cookie) || !httpguts.ValidHeaderFieldValue(rest) || strings.Contains(rest, ";") {
		return fmt.Errorf("the name, path, domain or SameSite of its affinity cookie %.64q has a character that a cookie may not; remove that", a.Cookie)
	}
	return nil
}

// stick gives the client a cookie, unless the one that it brought will do.
func (x *exchange) stick(backend *upstream.Backend) {
	a := x.route.affinity
	pin := x.call.Repin(a.Persistent, a.ChangeOnFailure || !x.ticket.Set)
	if pin == x.ticket.Pin {
		return
	}
	cookie := a.Cookie + "=" + ticket{pin, sideOf(backend, pin.Key)}.String()
	if a.Expires > 0 {
		cookie += "; Expires=" + time.Now().Add(a.Expires).UTC().Format(http.TimeFormat)
	}
	if a.MaxAge > 0 {
		cookie += fmt.Sprintf("; Max-Age=%d", a.MaxAge/time.Second)
	}
	if a.Domain != "" {
		cookie += "; Domain=" + a.Domain
	}
	cookie += "; Path=" + cmp.Or(a.Path, "/")
	if a.Secure || x.subject.Secure {
		cookie += "; Secure"
	}
	cookie += "; HttpOnly"
	mistaken := a.ConditionalSameSite && strings.EqualFold(a.SameSite, "None") && mistakesSameSiteNone(x.request.Header.Get("User-Agent"))
	if a.SameSite != "" && !mistaken {
		cookie += "; SameSite=" + a.SameSite
	}
	x.call.Response.Header.Add("Set-Cookie", cookie)
}

// mistakesSameSiteNone knows Chrome 51 to 66, iOS 12, and Safari on macOS 10.14.
func mistakesSameSiteNone(agent string) bool {
	has := func(text string) bool { return strings.Contains(agent, text) }
	_, rest, _ := strings.Cut(agent, "Chrome/")
	major, _, _ := strings.Cut(rest, ".")
	return len(major) == 2 && "51" <= major && major <= "66" || has("CPU iPhone OS 12_") || has("iPad; CPU OS 12_") ||
		has("Mac OS X 10_14") && has("Safari") && !has("Chrom")
}
