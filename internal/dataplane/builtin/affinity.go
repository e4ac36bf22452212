package builtin

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/net/http/httpguts"

	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/dispatch"
)

func checkAffinity(a *routing.Affinity) error {
	if rest := a.Path + a.Domain + a.SameSite; !httpguts.ValidHeaderFieldName(a.Cookie) || !httpguts.ValidHeaderFieldValue(rest) || strings.Contains(rest, ";") {
		return fmt.Errorf("the name, path, domain or SameSite of its affinity cookie %.64q has a character that a cookie may not; remove that", a.Cookie)
	}
	return nil
}

// choosePin says how the backend picks an endpoint for the request. It is zero for the backend's own way to balance.
func (x *exchange) choosePin() upstream.Pin {
	switch hashBy := x.Route.delivery.hashBy; {
	case x.Cookie.Set && x.Route.Affinity.Persistent:
		return upstream.Pin{Set: true, Key: x.Cookie.Key, Mark: x.Cookie.Mark}
	case x.Cookie.Set:
		return upstream.Pin{Set: true, Key: x.Cookie.Key}
	case x.Route.Affinity != nil:
		return upstream.Pin{Set: true, Key: rand.Uint64()}
	case hashBy != nil:
		return upstream.Pin{Set: true, Key: xxhash.Sum64String(x.Subject.Expand(hashBy.Key)), Subset: hashBy.Subset}
	}
	return upstream.Pin{}
}

// setAffinityCookie gives the client a cookie, unless the one that it brought will do.
func (x *exchange) setAffinityCookie() {
	a := x.Route.Affinity
	pin := x.call.NextPin(a.Persistent, a.ChangeOnFailure || !x.Cookie.Set)
	if x.Cookie.Set && pin == x.choosePin() {
		return
	}
	cookie := a.Cookie + "=" + dispatch.NewAffinityCookie(x.Backend, pin.Key, pin.Mark).String()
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
	if a.Secure || x.Subject.Secure {
		cookie += "; Secure"
	}
	cookie += "; HttpOnly"
	mistaken := a.ConditionalSameSite && strings.EqualFold(a.SameSite, "None") && mishandlesSameSiteNone(x.request.Header.Get("User-Agent"))
	if a.SameSite != "" && !mistaken {
		cookie += "; SameSite=" + a.SameSite
	}
	x.call.Response.Header.Add("Set-Cookie", cookie)
}

// mishandlesSameSiteNone knows Chrome 51 to 66, iOS 12, and Safari on macOS 10.14.
func mishandlesSameSiteNone(agent string) bool {
	has := func(text string) bool { return strings.Contains(agent, text) }
	_, rest, _ := strings.Cut(agent, "Chrome/")
	major, _, _ := strings.Cut(rest, ".")
	return len(major) == 2 && "51" <= major && major <= "66" || has("CPU iPhone OS 12_") || has("iPad; CPU OS 12_") ||
		has("Mac OS X 10_14") && has("Safari") && !has("Chrom")
}
