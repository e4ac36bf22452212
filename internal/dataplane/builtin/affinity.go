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

// This file has cookie affinity, which keeps a client on one endpoint. The cookie has a pin: a key that hashes to the
// endpoint. With persistent affinity the pin also has a mark, which names the endpoint, so that the client stays there
// when endpoints are added. Package dispatch has already parsed the request's cookie into x.Cookie.

// checkAffinity refuses settings that would make a malformed Set-Cookie header.
func checkAffinity(a *routing.Affinity) error {
	attributes := a.Path + a.Domain + a.SameSite
	validAttributes := httpguts.ValidHeaderFieldValue(attributes) && !strings.Contains(attributes, ";")
	if !httpguts.ValidHeaderFieldName(a.Cookie) || !validAttributes {
		return fmt.Errorf("affinity cookie %.64q has a character that cookies do not allow in its name, path, domain or SameSite; "+
			"remove that character", a.Cookie)
	}
	return nil
}

// choosePin returns the pin for the request, from its affinity cookie or the route's hash key.
// A client with no cookie gets a random key. A route with neither setting gets the zero Pin, so the backend balances as usual.
func (x *exchange) choosePin() upstream.Pin {
	switch hashBy := x.Route.delivery.hashBy; {
	case x.Cookie.Set && x.Route.Affinity.Persistent:
		return upstream.Pin{Set: true, Key: x.Cookie.Key, Mark: x.Cookie.Mark}
	case x.Cookie.Set:
		return upstream.Pin{Set: true, Key: x.Cookie.Key}
	case x.Route.Affinity != nil:
		return upstream.Pin{Set: true, Key: rand.Uint64()}
	case hashBy != nil:
		return upstream.Pin{Set: true, Key: xxhash.Sum64String(x.Context.Expand(hashBy.Key)), Subset: hashBy.Subset}
	}
	return upstream.Pin{}
}

// setAffinityCookie adds a Set-Cookie header to the response, unless the client's cookie already has the right pin.
func (x *exchange) setAffinityCookie() {
	a := x.Route.Affinity
	// A new client is pinned to the endpoint that answered. A client with a cookie is moved there only if the route
	// says so.
	followEndpoint := a.ChangeOnFailure || !x.Cookie.Set
	pin := x.call.NextPin(a.Persistent, followEndpoint)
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
	if a.Secure || x.Context.Secure {
		cookie += "; Secure"
	}
	cookie += "; HttpOnly"
	omitSameSite := a.ConditionalSameSite && strings.EqualFold(a.SameSite, "None") &&
		mishandlesSameSiteNone(x.request.Header.Get("User-Agent"))
	if a.SameSite != "" && !omitSameSite {
		cookie += "; SameSite=" + a.SameSite
	}
	x.call.Response.Header.Add("Set-Cookie", cookie)
}

// mishandlesSameSiteNone reports whether a User-Agent is a browser that rejects SameSite=None, or treats it as Strict.
func mishandlesSameSiteNone(agent string) bool {
	has := func(text string) bool { return strings.Contains(agent, text) }
	_, rest, _ := strings.Cut(agent, "Chrome/")
	major, _, _ := strings.Cut(rest, ".")
	isChrome51To66 := len(major) == 2 && "51" <= major && major <= "66"
	if isChrome51To66 {
		return true
	}
	isIOS12 := has("CPU iPhone OS 12_") || has("iPad; CPU OS 12_")
	if isIOS12 {
		return true
	}
	return has("Mac OS X 10_14") && has("Safari") && !has("Chrom") // Safari on macOS 10.14
}
