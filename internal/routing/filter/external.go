package filter

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file is external auth. For each request it sends a subrequest, with the request's headers and no body, to an
// auth service. That service's reply admits or refuses the request, and may be cached. An Answer with status 0 admits
// the request. A lookalike of a header has underscores in place of dashes, or the reverse; see removeLookalikes.

// maxCachedReply is the size in bytes of the largest auth reply that is cached.
const maxCachedReply = 16 << 10

// externalAuth is the compiled external auth of one route.
type externalAuth struct {
	*routing.ExternalAuth
	store *Store
	// scope is part of every cache key. It identifies the route and the filter's settings, so a cached reply is never
	// used for another route or after the settings change.
	scope string
	// settingsDigest is kept only so that it stays in Store.authDigests, where other routes with the same filter find it.
	settingsDigest *digest
}

// cachedReply is the status and the header of an auth service's reply.
type cachedReply struct {
	status int
	header message.Header
	// expires is a time on the clock of Store.now.
	expires time.Duration
}

func newExternalAuth(route routing.Route, spec *routing.ExternalAuth, store *Store) (*externalAuth, error) {
	// A method has the same syntax as a header's name.
	if spec.Method != "" && (!httpguts.ValidHeaderFieldName(spec.Method) || spec.Method == http.MethodConnect) {
		return nil, fmt.Errorf("its auth service cannot be called with method %.20q; use a method such as GET", spec.Method)
	}
	for _, name := range spec.Copy {
		if err := routing.CheckHeader(name, ""); err != nil {
			return nil, err
		}
		if message.RoleOf(name) != message.EndToEnd {
			return nil, fmt.Errorf("header %s cannot be copied from an auth service; leave it out", name)
		}
	}
	settingsDigest := store.authDigests.get(spec, func() *digest {
		text, _ := json.Marshal(spec) // This cannot fail, since the feed carries the settings as JSON.
		return new(digestOf(string(text)))
	})
	scope := digestOf(store.salt, route.Source.String(), route.Key(), string(settingsDigest[:]))
	auth := &externalAuth{ExternalAuth: spec, store: store, scope: string(scope[:]), settingsDigest: settingsDigest}
	return auth, checkTemplated(spec.Headers)
}

// check calls the auth service, or uses its cached reply. It returns the zero Answer if the service admits the request.
func (e *externalAuth) check(rc *RequestContext) Answer {
	key, cacheable := e.cacheKey(rc)
	var reply cachedReply
	if cacheable {
		reply, _ = e.store.replies.get(key)
	}
	// A status of 0 means that no reply was cached.
	if reply.status == 0 || reply.expires <= e.store.now() {
		subrequest := e.buildSubrequest(rc)
		if subrequest == nil {
			return Answer{Status: http.StatusBadRequest}
		}
		if rc.Subrequester == nil {
			return e.failure(errors.New("this program cannot send subrequests"))
		}
		response, err := rc.Subrequester.Subrequest(e.Backend, e.Caller, subrequest)
		if err != nil {
			return e.failure(err)
		}
		reply = cachedReply{status: response.Status, header: response.Header}
		if cacheable {
			e.cacheReply(key, reply)
		}
	}
	switch {
	case reply.status/100 == 2:
		rc.authReply = reply.header
		return Answer{}
	case reply.status == http.StatusUnauthorized, reply.status == http.StatusForbidden:
		// Another check may still admit the request. The headers of this refusal must not reach the backend then.
		rc.authReply = reply.header.Only("Set-Cookie")
		if reply.status == http.StatusForbidden {
			return Answer{Status: reply.status}
		}
		return Answer{Status: reply.status, Header: reply.header.Only("WWW-Authenticate")}
	}
	return e.failure(fmt.Errorf("it answered %d, where a 2xx, 401 or 403 is expected", reply.status))
}

// failure returns the 500 for a request whose auth service could not be reached, or gave an unexpected reply.
func (e *externalAuth) failure(err error) Answer {
	return Answer{Status: http.StatusInternalServerError, Cause: fmt.Errorf("calling auth service %s: %w", e.Backend, err)}
}

// buildSubrequest returns the request to send to the auth service.
// It returns nil if the templates expand to an invalid host or target.
func (e *externalAuth) buildSubrequest(rc *RequestContext) *message.Request {
	subrequest := &message.Request{Version: message.HTTP11, Header: slices.Clone(rc.Request.Header)}
	target := rc.ExpandURL(e.Target)
	if !strings.HasPrefix(target, "/") {
		target = "/" + target
	}
	if mayEscapeDirectory(target) || subrequest.SetTarget(cmp.Or(e.Method, http.MethodGet), rc.Expand(e.Host), target) != nil {
		return nil
	}
	switch subrequest.Method {
	case http.MethodPost, http.MethodPut, http.MethodPatch:
		subrequest.StatesLength = true // Servers expect "Content-Length: 0" with these methods.
	}
	// Some auth services prefer X-Original-URI to X-Original-URL.
	// A client could forge it to get a different URL authorised.
	subrequest.Header.Remove("X-Original-URI")
	removeLookalikes(&subrequest.Header, "X-Original-URI")
	// These are the headers that ingress-nginx sends to an auth service.
	for _, field := range [...]message.Field{
		{Name: "X-Original-URL", Value: rc.scheme() + "://" + rc.originalHost + rc.originalPath + rc.originalQuery},
		{Name: "X-Original-Method", Value: rc.Request.Method},
		{Name: "X-Sent-From", Value: "nginx-ingress-controller"},
		{Name: "X-Auth-Request-Redirect", Value: rc.originalPath + rc.originalQuery},
	} {
		removeLookalikes(&subrequest.Header, field.Name)
		subrequest.Header.Set(field.Name, field.Value)
	}
	if !rc.setRequestHeaders(subrequest, e.Headers) {
		return nil
	}
	return subrequest
}

// cacheKey returns the key under which the reply for this request is cached, and reports whether the cache may be used.
// It may not if caching is off. Nor may it if the key has variables and all of them are empty, since all clients that
// lack those values would then share one reply.
func (e *externalAuth) cacheKey(rc *RequestContext) (key digest, usable bool) {
	if len(e.CacheKey) == 0 {
		return key, false
	}
	_, usable = e.CacheKey.Text() // A key with no variables is always usable.
	parts := []string{e.scope, rc.originalHost}
	for _, part := range e.CacheKey {
		value := rc.variableValue(part)
		parts = append(parts, value)
		usable = usable || value != ""
	}
	return digestOf(parts...), usable
}

// cacheReply stores a reply for the time that CacheFor gives its status.
// As in nginx, a reply is not cached if it sets a cookie or its Cache-Control header forbids caching.
func (e *externalAuth) cacheReply(key digest, reply cachedReply) {
	lifetime := e.CacheFor[reply.status]
	if lifetime <= 0 || reply.header.Get("Set-Cookie") != "" {
		return
	}
	for token := range message.Tokens(strings.ToLower(joinValues(reply.header, "Cache-Control"))) {
		if token == "no-store" || token == "no-cache" || token == "private" || token == "max-age=0" {
			return
		}
	}
	const fieldOverhead = 64
	kept := cachedReply{status: reply.status, expires: e.store.now() + lifetime}
	cost := entryCost
	for _, field := range reply.header {
		// Cloning keeps the cache from pinning the larger string that the field is a part of.
		kept.header.Add(strings.Clone(field.Name), strings.Clone(field.Value))
		cost += len(field.Name) + len(field.Value) + fieldOverhead
	}
	if cost <= maxCachedReply {
		e.store.replies.put(key, kept, int64(cost))
	}
}

// copyHeaders replaces the request's headers that are listed in e.Copy with the values from the auth service's reply.
func (e *externalAuth) copyHeaders(rc *RequestContext) {
	removeLookalikes(&rc.Request.Header, e.Copy...)
	for _, name := range e.Copy {
		rc.Request.Header.Remove(name)
		if value := joinValues(rc.authReply, name); value != "" {
			rc.Request.Header.Add(name, value)
		}
	}
}

// redirectToSignIn returns a redirect to the login page.
// If ReturnParameter is set, the request's URL is added to the page's query.
func (e *externalAuth) redirectToSignIn(rc *RequestContext) Answer {
	location := rc.ExpandURL(e.SignIn)
	if e.ReturnParameter != "" {
		page, fragment, hasFragment := strings.Cut(location, "#")
		mark := "?"
		if strings.Contains(page, "?") {
			mark = "&"
		}
		location = page + mark + escapeQueryValue(e.ReturnParameter) + "=" +
			rc.scheme() + "://" + rc.originalHost + escapeQueryValue(rc.originalPath+rc.originalQuery)
		if hasFragment {
			location += "#" + fragment
		}
	}
	return redirectTo(http.StatusFound, location)
}

// passCookies adds the cookies that the auth service set to the client's response.
func (e *externalAuth) passCookies(rc *RequestContext, r *message.Response) {
	if e.AlwaysSetCookie || r.Status < http.StatusBadRequest {
		r.Header = append(r.Header, rc.authReply.Only("Set-Cookie")...)
	}
}
