package annotations

import (
	"cmp"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// Place is one route of the Ingress, with what was resolved for it.
type Place struct {
	Path routing.PathMatch
	// Written is the path as the rule has it.
	Written string
	Host    Host
	// TLS says that a spec.tls lists the host, and Solver that the path is an ACME solver's.
	TLS, Solver                               bool
	Namespace, Ingress, Service, Port         string
	AuthBackend, MirrorBackend, ErrorsBackend string
	AuthCaller, MirrorCaller                  string
	Own                                       Own
}

// Own is what Berth's own annotations ask, which wins.
type Own struct {
	Ranges *routing.SourceRanges
	// Redirect is nil, with SetsRedirect, if it is switched off.
	Redirect                  *routing.Redirect
	SetsRedirect, SetsTimeout bool
	ReplacePrefix             *routing.ReplacePrefix
	Request, Response         *routing.HeaderChanges
}

type filters []routing.Filter

// add leaves out a filter that has nothing set.
func (list *filters) add(some ...routing.Filter) {
	for _, f := range some {
		if f != (routing.Filter{}) {
			*list = append(*list, f)
		}
	}
}

// Filters puts the access rules first, so that a refused client learns nothing from the others.
func (s *Settings) Filters(p Place) []routing.Filter {
	var all filters
	login := s.login(p)
	if all.add(routing.Filter{SourceRanges: p.Own.Ranges}); p.Own.Ranges == nil && s.allow != nil {
		if login != nil && login.Any {
			login.Ranges = s.allow
		} else {
			all.add(routing.Filter{SourceRanges: &routing.SourceRanges{Allow: s.allow}})
		}
	}
	if p.Path.Type == routing.PathPassthrough {
		return all
	}
	if s.deny != nil {
		all.add(routing.Filter{DenyRanges: &routing.DenyRanges{Deny: s.deny}})
	}
	input, forBackend := s.requestHeaders(p)
	// cert-manager can add its solver's path to any Ingress, and that must be reached as it is, over plain HTTP.
	if p.Solver {
		all.add(input)
	} else {
		redirect, rewrite := s.rewriting(p)
		all.add(routing.Filter{Redirect: s.HTTPSRedirect(p)}, routing.Filter{ClientCertificate: p.Host.ClientCertificate},
			routing.Filter{Redirect: redirect}, routing.Filter{CORS: s.cors}, input,
			routing.Filter{RateLimit: s.limit}, routing.Filter{Authentication: login}, rewrite)
	}
	s.addHeaders(&all, p, forBackend)
	all.add(routing.Filter{RequestHeaders: p.Own.Request}, routing.Filter{ResponseHeaders: p.Own.Response}, routing.Filter{ResponseRewrite: s.responses})
	s.addDelivery(&all, p)
	return all
}

// HTTPSRedirect is nil if plain HTTP is served.
func (s *Settings) HTTPSRedirect(p Place) *routing.Redirect {
	if p.Own.SetsRedirect || !s.redirectAll && (!s.redirectTLS || !p.TLS) {
		return p.Own.Redirect
	}
	return new(s.https)
}

func (s *Settings) login(p Place) *routing.Authentication {
	if p.Solver || s.Passthrough || s.basic == nil && s.external == nil {
		return nil
	}
	login := &routing.Authentication{Basic: s.basic, Any: s.satisfyAny}
	if s.external != nil {
		login.External = new(*s.external)
		login.External.Backend, login.External.Caller = p.AuthBackend, p.AuthCaller
	}
	return login
}

func (s *Settings) rewriting(p Place) (*routing.Redirect, routing.Filter) {
	switch {
	case p.Path.Type == routing.PathFallback:
		return s.redirect, routing.Filter{}
	case p.Own.ReplacePrefix != nil || !s.Rewrites(p.Written):
		return s.redirect, routing.Filter{ReplacePrefix: p.Own.ReplacePrefix}
	case isURL(s.rewrite):
		to := s.rewrite
		if !strings.Contains(to.String(), "?") {
			to = join(to, routing.Template{{Variable: routing.VarQueryMark}, {Variable: routing.VarQuery}})
		}
		return cmp.Or(s.redirect, &routing.Redirect{Status: 302, Location: to}), routing.Filter{}
	}
	rewrite := &routing.Rewrite{To: s.rewrite}
	if captures(s.rewrite) && p.Path.Type == routing.PathRegex {
		rewrite.Pattern = p.Path.Value
	}
	return s.redirect, routing.Filter{Rewrite: rewrite}
}

// requestHeaders splits the request's header changes as nginx's phases do. headers-more changes the client's request
// before any login, with a server's directives first. proxy_set_header changes only what the backend gets.
func (s *Settings) requestHeaders(p Place) (input routing.Filter, forBackend []routing.TemplatedHeader) {
	var own []routing.TemplatedHeader
	if s.vhost != nil {
		own = append(own, routing.TemplatedHeader{Name: "Host", Value: s.vhost})
	}
	if s.prefix != nil && s.Rewrites(p.Written) {
		own = append(own, routing.TemplatedHeader{Name: "X-Forwarded-Prefix", Value: s.prefix})
	}
	var early, late []routing.TemplatedHeader
	for _, header := range slices.Concat(p.Host.Headers.Request, own, s.headers.Request) {
		fromReply := slices.ContainsFunc(header.Value, func(part routing.Part) bool { return part.Variable == routing.VarAuthHeader })
		// A password must be the client's own, or a snippet that logs in to the backend would log in every client.
		isPassword := s.basic != nil && strings.EqualFold(header.Name, "Authorization")
		switch {
		case !header.Input:
			forBackend = append(forBackend, header)
		case isPassword:
			late = append(late, routing.TemplatedHeader{Name: header.Name, Value: header.Value})
		case fromReply:
			early = append(early, routing.TemplatedHeader{Name: header.Name, Input: true})
			late = append(late, routing.TemplatedHeader{Name: header.Name, Value: header.Value})
		default:
			early = append(early, header)
		}
	}
	if len(early) > 0 {
		input.TemplatedHeaders = &routing.TemplatedHeaders{Request: p.fill(early, nil)}
	}
	return input, append(late, forBackend...)
}

func (s *Settings) addHeaders(all *filters, p Place, forBackend []routing.TemplatedHeader) {
	headers := routing.TemplatedHeaders{
		Request:  p.fill(forBackend, p.Own.Request),
		Response: p.fill(slices.Concat(s.hsts, p.Host.Headers.Response, s.headers.Response), p.Own.Response),
	}
	if len(headers.Request)+len(headers.Response) > 0 {
		all.add(routing.Filter{TemplatedHeaders: &headers})
	}
}

// fill puts the route's Service into the headers, and leaves out those that Berth's own annotation changes.
func (p Place) fill(headers []routing.TemplatedHeader, own *routing.HeaderChanges) (filled []routing.TemplatedHeader) {
	for _, header := range headers {
		same := func(name string) bool { return strings.EqualFold(name, header.Name) }
		if own != nil && (slices.ContainsFunc(own.Remove, same) || slices.ContainsFunc(own.Set, func(h routing.Header) bool { return same(h.Name) })) {
			continue
		}
		parts := slices.Clone(header.Value)
		for i, part := range parts {
			if part.Variable == varService {
				parts[i] = routing.Part{Text: p.Service}
			}
			if part.Variable == varServicePort {
				parts[i] = routing.Part{Text: p.Port}
			}
		}
		header.Value = join(parts)
		filled = append(filled, header)
	}
	return filled
}

func (s *Settings) addDelivery(all *filters, p Place) {
	all.add(s.delivery...)
	timeouts := s.timeouts
	if p.Own.SetsTimeout {
		timeouts.Read, timeouts.Send = 0, 0
	}
	if timeouts != (routing.Timeouts{}) {
		all.add(routing.Filter{Timeouts: &timeouts})
	}
	if s.affinity != nil {
		affinity := *s.affinity
		if path, _ := attribute(p.Written); affinity.Path == "" && !HasOperator(path) {
			affinity.Path = path
		}
		affinity.Path = cmp.Or(affinity.Path, "/")
		all.add(routing.Filter{Affinity: &affinity})
	} else {
		all.add(routing.Filter{HashBy: s.hash})
	}
	if p.MirrorBackend != "" {
		mirror := *s.mirror
		mirror.Backend, mirror.Caller = p.MirrorBackend, p.MirrorCaller
		all.add(routing.Filter{Mirror: &mirror})
	}
	if s.Errors != nil {
		all.add(routing.Filter{ErrorPages: &routing.ErrorPages{Statuses: s.Errors, Backend: p.ErrorsBackend, OwnOnly: s.ownErrors, Headers: []routing.Header{
			{Name: "X-Namespace", Value: p.Namespace}, {Name: "X-Ingress-Name", Value: p.Ingress},
			{Name: "X-Service-Name", Value: p.Service}, {Name: "X-Service-Port", Value: p.Port},
		}}})
	}
	all.add(routing.Filter{Ciphers: p.Host.Ciphers})
}

// HasOperator says that a path was written as a regular expression. A dot alone does not show that.
func HasOperator(path string) bool { return strings.ContainsAny(path, `()[]{}*+?|^$\`) }
