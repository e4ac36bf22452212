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

const maxCachedReply = 16 << 10

type external struct {
	*routing.ExternalAuth
	memory *Memory
	// scope keeps cached replies to one route, and to the question that it asked then.
	scope string
	// asked is the digest of the filter, which routes share.
	asked *digest
}

type cachedReply struct {
	status  int
	header  message.Header
	expires time.Duration
}

func newExternal(route routing.Route, spec *routing.ExternalAuth, memory *Memory) (*external, error) {
	if spec.Method != "" && (!httpguts.ValidHeaderFieldName(spec.Method) || spec.Method == http.MethodConnect) {
		return nil, fmt.Errorf("its auth service cannot be asked with method %.20q; write one such as GET", spec.Method)
	}
	for _, name := range spec.Copy {
		if err := routing.CheckHeader(name, ""); err != nil {
			return nil, err
		}
		if message.RoleOf(name) != message.EndToEnd {
			return nil, fmt.Errorf("header %s cannot be copied from an auth service; leave it out", name)
		}
	}
	asked := memory.questions.get(spec, func() *digest {
		text, _ := json.Marshal(spec) // It crosses the feed in this form.
		return new(digestOf(string(text)))
	})
	scope := digestOf(memory.salt, route.Source.String(), route.Key(), string(asked[:]))
	return &external{spec, memory, string(scope[:]), asked}, checkTemplated(spec.Headers)
}

func (e *external) check(s *Subject) Answer {
	key, cacheable := e.cacheKey(s)
	var reply cachedReply
	if cacheable {
		reply, _ = e.memory.replies.get(key)
	}
	if reply.status == 0 || reply.expires <= e.memory.now() {
		question := e.question(s)
		if question == nil {
			return Answer{Status: http.StatusBadRequest}
		}
		if s.Asker == nil {
			return e.failed(errors.New("no request can be sent from here"))
		}
		response, err := s.Asker.Ask(e.Backend, e.Caller, question)
		if err != nil {
			return e.failed(err)
		}
		if reply = (cachedReply{status: response.Status, header: response.Header}); cacheable {
			e.keep(key, reply)
		}
	}
	switch {
	case reply.status/100 == 2:
		s.authReply = reply.header
		return Answer{}
	case reply.status == http.StatusUnauthorized, reply.status == http.StatusForbidden:
		// A refusal's headers must not reach a backend, should another part admit the request.
		s.authReply = reply.header.Only("Set-Cookie")
		if reply.status == http.StatusForbidden {
			return Answer{Status: reply.status}
		}
		return Answer{Status: reply.status, Header: reply.header.Only("WWW-Authenticate")}
	}
	return e.failed(fmt.Errorf("it answered %d, where a 2xx, 401 or 403 is expected", reply.status))
}

func (e *external) failed(err error) Answer {
	return Answer{Status: http.StatusInternalServerError, Cause: fmt.Errorf("asking auth service %s: %w", e.Backend, err)}
}

// question is nil if the request's values make no host or target.
func (e *external) question(s *Subject) *message.Request {
	question := &message.Request{Version: message.HTTP11, Header: slices.Clone(s.Request.Header)}
	target := s.ExpandURL(e.Target)
	if !strings.HasPrefix(target, "/") {
		target = "/" + target
	}
	if climbs(target) || question.SetTarget(cmp.Or(e.Method, http.MethodGet), s.Expand(e.Host), target) != nil {
		return nil
	}
	question.StatesLength = question.Method == http.MethodPost || question.Method == http.MethodPut || question.Method == http.MethodPatch
	// Some services prefer this to X-Original-URL, so a client could have another request judged.
	question.Header.Remove("X-Original-URI")
	removeLookalikes(&question.Header, "X-Original-URI")
	for _, field := range [...]message.Field{
		{Name: "X-Original-URL", Value: s.scheme() + "://" + s.host + s.path + s.query},
		{Name: "X-Original-Method", Value: s.Request.Method},
		{Name: "X-Sent-From", Value: "nginx-ingress-controller"},
		{Name: "X-Auth-Request-Redirect", Value: s.path + s.query},
	} {
		removeLookalikes(&question.Header, field.Name)
		question.Header.Set(field.Name, field.Value)
	}
	if !s.setOn(question, e.Headers) {
		return nil
	}
	return question
}

// cacheKey is unusable if its variables are all empty, since one client's reply would then serve all who lack them.
func (e *external) cacheKey(s *Subject) (key digest, usable bool) {
	if len(e.CacheKey) == 0 {
		return key, false
	}
	_, usable = e.CacheKey.Text()
	parts := []string{e.scope, s.host}
	for _, part := range e.CacheKey {
		value := s.value(part)
		parts, usable = append(parts, value), usable || value != ""
	}
	return digestOf(parts...), usable
}

// keep leaves out a reply that sets a cookie or forbids caching, as nginx does.
func (e *external) keep(key digest, reply cachedReply) {
	life := e.CacheFor[reply.status]
	if life <= 0 || reply.header.Get("Set-Cookie") != "" {
		return
	}
	for token := range message.Tokens(strings.ToLower(joined(reply.header, "Cache-Control"))) {
		if token == "no-store" || token == "no-cache" || token == "private" || token == "max-age=0" {
			return
		}
	}
	kept, cost := cachedReply{status: reply.status, expires: e.memory.now() + life}, entryCost
	for _, field := range reply.header {
		kept.header.Add(strings.Clone(field.Name), strings.Clone(field.Value))
		cost += len(field.Name) + len(field.Value) + 64
	}
	if cost <= maxCachedReply {
		e.memory.replies.put(key, kept, int64(cost))
	}
}

func (e *external) copyHeaders(s *Subject) {
	removeLookalikes(&s.Request.Header, e.Copy...)
	for _, name := range e.Copy {
		s.Request.Header.Remove(name)
		if value := joined(s.authReply, name); value != "" {
			s.Request.Header.Add(name, value)
		}
	}
}

func (e *external) signIn(s *Subject) Answer {
	location := s.ExpandURL(e.SignIn)
	if e.ReturnParameter != "" {
		page, fragment, hasFragment := strings.Cut(location, "#")
		mark := "?"
		if strings.Contains(page, "?") {
			mark = "&"
		}
		location = page + mark + escapeValue(e.ReturnParameter) + "=" + s.scheme() + "://" + s.host + escapeValue(s.path+s.query)
		if hasFragment {
			location += "#" + fragment
		}
	}
	return sendTo(http.StatusFound, location)
}

func (e *external) passCookies(s *Subject, r *message.Response) {
	if e.AlwaysSetCookie || r.Status < http.StatusBadRequest {
		r.Header = append(r.Header, s.authReply.Only("Set-Cookie")...)
	}
}
