package annotations

import (
	"cmp"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// This file builds one route's filters from the Settings that Read has parsed. A login is basic auth or external auth. An
// ACME solver is the path on which cert-manager answers a CA's challenges.

// RouteContext is what Filters needs to know about one route of the Ingress.
type RouteContext struct {
	// Path is how the route matches requests. WrittenPath is the path as the Ingress's rule has it.
	Path        routing.PathMatch
	WrittenPath string
	// Host has the settings of the route's host, which may come from other Ingresses in the namespace.
	Host HostSettings
	// HasTLS is true if some Ingress's spec.tls covers the route's host.
	HasTLS bool
	// IsACMESolver is true for a path under /.well-known/acme-challenge/.
	IsACMESolver bool
	// Namespace and Ingress name the route's Ingress. Service and Port name the route's backend.
	Namespace, Ingress, Service, Port string
	// AuthBackend, MirrorBackend and ErrorsBackend are names of backends in the route table. Each is empty if there is none.
	AuthBackend, MirrorBackend, ErrorsBackend string
	// AuthCaller and MirrorCaller are the namespaces whose grants the proxy checks when it resolves the two URLs' DNS names.
	AuthCaller, MirrorCaller string
	Berth                    BerthSettings
}

// BerthSettings are the values of an Ingress's berth.dev annotations. They win over ingress-nginx's annotations.
type BerthSettings struct {
	Ranges *routing.SourceRanges
	// SetsRedirect is true if berth.dev/https-redirect decides. Redirect is then nil if that annotation is "false".
	SetsRedirect bool
	Redirect     *routing.Redirect
	// SetsTimeout is true if berth.dev/idle-timeout replaces the read and send timeouts.
	SetsTimeout                     bool
	ReplacePrefix                   *routing.ReplacePrefix
	RequestHeaders, ResponseHeaders *routing.HeaderChanges
}

type filterList []routing.Filter

// add appends the filters that have a field set, and skips the others. A caller therefore need not check a setting for nil.
func (list *filterList) add(filters ...routing.Filter) {
	for _, filter := range filters {
		if filter != (routing.Filter{}) {
			*list = append(*list, filter)
		}
	}
}

// Filters returns a route's filters, in the order in which the proxy runs them.
// The checks of the client's address come first, so that a refused client learns nothing from the other filters.
func (s *Settings) Filters(route RouteContext) []routing.Filter {
	var all filterList
	login := s.authentication(route)
	switch {
	case route.Berth.Ranges != nil:
		all.add(routing.Filter{SourceRanges: route.Berth.Ranges})
	case s.allow != nil && login != nil && login.Any:
		login.Ranges = s.allow // With "satisfy: any", the allowlist is an alternative to logging in.
	case s.allow != nil:
		all.add(routing.Filter{SourceRanges: &routing.SourceRanges{Allow: s.allow}})
	}
	// The proxy sees no requests in a passthrough, so only the source ranges can apply.
	if route.Path.Type == routing.PathPassthrough {
		return all
	}
	if s.deny != nil {
		all.add(routing.Filter{DenyRanges: &routing.DenyRanges{Deny: s.deny}})
	}
	inputHeaders, backendHeaders := s.splitRequestHeaders(route)
	if route.IsACMESolver {
		// cert-manager can add its solver's path to any Ingress. The CA must reach that path unchanged, over plain HTTP, with no login.
		all.add(inputHeaders)
	} else {
		redirect, rewrite := s.redirectAndRewrite(route)
		all.add(
			routing.Filter{Redirect: s.HTTPSRedirect(route)},
			routing.Filter{ClientCertificate: route.Host.ClientCertificate},
			routing.Filter{Redirect: redirect},
			routing.Filter{CORS: s.cors},
			inputHeaders,
			routing.Filter{RateLimit: s.rateLimit},
			routing.Filter{Authentication: login},
			rewrite,
		)
	}
	all.add(
		s.headersFilter(route, backendHeaders),
		routing.Filter{RequestHeaders: route.Berth.RequestHeaders},
		routing.Filter{ResponseHeaders: route.Berth.ResponseHeaders},
		routing.Filter{ResponseRewrite: s.responseRewrite},
	)
	s.addForwardingFilters(&all, route)
	return all
}

// HTTPSRedirect returns the route's redirect from plain HTTP to HTTPS, or nil if the route serves plain HTTP.
func (s *Settings) HTTPSRedirect(route RouteContext) *routing.Redirect {
	nginxRedirects := s.forceSSLRedirect || s.sslRedirect && route.HasTLS
	if route.Berth.SetsRedirect || !nginxRedirects {
		return route.Berth.Redirect
	}
	return new(s.httpsRedirect)
}

// authentication returns the route's basic auth and external auth, or nil if the route needs no login.
func (s *Settings) authentication(route RouteContext) *routing.Authentication {
	hasLogin := s.basicAuth != nil || s.externalAuth != nil
	if !hasLogin || route.IsACMESolver || s.Passthrough {
		return nil
	}
	login := &routing.Authentication{Basic: s.basicAuth, Any: s.satisfyAny}
	if s.externalAuth != nil {
		login.External = new(*s.externalAuth)
		login.External.Backend = route.AuthBackend
		login.External.Caller = route.AuthCaller
	}
	return login
}

// redirectAndRewrite returns the route's redirect to another URL, and the filter that rewrites its path. Either may be empty.
func (s *Settings) redirectAndRewrite(route RouteContext) (*routing.Redirect, routing.Filter) {
	switch {
	case route.Path.Type == routing.PathFallback:
		// A default backend has no path to rewrite.
		return s.redirect, routing.Filter{}
	case route.Berth.ReplacePrefix != nil || !s.Rewrites(route.WrittenPath):
		return s.redirect, routing.Filter{ReplacePrefix: route.Berth.ReplacePrefix}
	case isURL(s.rewriteTarget):
		// As in nginx, a rewrite to a URL is a redirect. It keeps the request's query, unless the URL has its own.
		location := s.rewriteTarget
		if !strings.Contains(location.String(), "?") {
			location = concatTemplates(location, routing.Template{{Variable: routing.VarQueryMark}, {Variable: routing.VarQuery}})
		}
		return cmp.Or(s.redirect, &routing.Redirect{Status: 302, Location: location}), routing.Filter{}
	}
	rewrite := &routing.Rewrite{To: s.rewriteTarget}
	if hasCapture(s.rewriteTarget) && route.Path.Type == routing.PathRegex {
		rewrite.Pattern = route.Path.Value
	}
	return s.redirect, routing.Filter{Rewrite: rewrite}
}

// splitRequestHeaders divides the changes to a request's headers into two phases, as nginx does.
// The returned filter runs before any login. It has the changes of more_set_input_headers and more_clear_input_headers,
// with those of server-snippet first.
// The returned list has the other changes, such as proxy_set_header. They come after the login, so only the backend sees
// them.
func (s *Settings) splitRequestHeaders(route RouteContext) (input routing.Filter, forBackend []routing.TemplatedHeader) {
	var fromAnnotations []routing.TemplatedHeader
	if s.upstreamVhost != nil {
		fromAnnotations = append(fromAnnotations, routing.TemplatedHeader{Name: "Host", Value: s.upstreamVhost})
	}
	if s.forwardedPrefix != nil && s.Rewrites(route.WrittenPath) {
		fromAnnotations = append(fromAnnotations, routing.TemplatedHeader{Name: "X-Forwarded-Prefix", Value: s.forwardedPrefix})
	}
	// postponed has the input headers that must wait until after the login.
	var beforeLogin, postponed []routing.TemplatedHeader
	for _, header := range slices.Concat(route.Host.Headers.Request, fromAnnotations, s.headers.Request) {
		isPassword := s.basicAuth != nil && strings.EqualFold(header.Name, "Authorization")
		usesAuthReply := slices.ContainsFunc(header.Value, func(part routing.Part) bool { return part.Variable == routing.VarAuthHeader })
		switch {
		case !header.Input:
			forBackend = append(forBackend, header)
		case isPassword:
			// Basic auth must check the client's own password. Otherwise a snippet that logs in to the backend would admit every client.
			postponed = append(postponed, routing.TemplatedHeader{Name: header.Name, Value: header.Value})
		case usesAuthReply:
			// The value is not known until the auth service has replied. The client's own header of that name is removed first.
			beforeLogin = append(beforeLogin, routing.TemplatedHeader{Name: header.Name, Input: true})
			postponed = append(postponed, routing.TemplatedHeader{Name: header.Name, Value: header.Value})
		default:
			beforeLogin = append(beforeLogin, header)
		}
	}
	if len(beforeLogin) > 0 {
		input.TemplatedHeaders = &routing.TemplatedHeaders{Request: route.finishHeaders(beforeLogin, nil)}
	}
	return input, append(postponed, forBackend...)
}

// headersFilter returns the filter that changes the backend's request headers and the response's headers. The filter may be empty.
func (s *Settings) headersFilter(route RouteContext, forBackend []routing.TemplatedHeader) routing.Filter {
	forClient := slices.Concat(s.hsts, route.Host.Headers.Response, s.headers.Response)
	headers := routing.TemplatedHeaders{
		Request:  route.finishHeaders(forBackend, route.Berth.RequestHeaders),
		Response: route.finishHeaders(forClient, route.Berth.ResponseHeaders),
	}
	if len(headers.Request)+len(headers.Response) == 0 {
		return routing.Filter{}
	}
	return routing.Filter{TemplatedHeaders: &headers}
}

// finishHeaders returns a copy of the headers in which $service_name and $service_port have the route's values.
// A berth.dev annotation wins over ingress-nginx's, so a header that is also among the overrides is left out.
func (route RouteContext) finishHeaders(headers []routing.TemplatedHeader, overrides *routing.HeaderChanges) []routing.TemplatedHeader {
	var finished []routing.TemplatedHeader
	for _, header := range headers {
		if overrides != nil && changesHeader(overrides, header.Name) {
			continue
		}
		parts := slices.Clone(header.Value)
		for i, part := range parts {
			if part.Variable == varService {
				parts[i] = routing.Part{Text: route.Service}
			}
			if part.Variable == varServicePort {
				parts[i] = routing.Part{Text: route.Port}
			}
		}
		header.Value = concatTemplates(parts)
		finished = append(finished, header)
	}
	return finished
}

func changesHeader(changes *routing.HeaderChanges, name string) bool {
	removes := slices.ContainsFunc(changes.Remove, func(removed string) bool { return strings.EqualFold(removed, name) })
	sets := slices.ContainsFunc(changes.Set, func(header routing.Header) bool { return strings.EqualFold(header.Name, name) })
	return removes || sets
}

// addForwardingFilters adds the filters for the settings that forwarding.go reads, and last the host's cipher suites.
func (s *Settings) addForwardingFilters(all *filterList, route RouteContext) {
	all.add(s.forwardingFilters...)
	timeouts := s.timeouts
	if route.Berth.SetsTimeout {
		timeouts.Read, timeouts.Send = 0, 0
	}
	if timeouts != (routing.Timeouts{}) {
		all.add(routing.Filter{Timeouts: &timeouts})
	}
	if s.affinity != nil {
		affinity := *s.affinity
		affinity.Path = cmp.Or(affinity.Path, defaultCookiePath(route.WrittenPath))
		all.add(routing.Filter{Affinity: &affinity})
	} else {
		// upstream-hash-by applies only if there is no affinity cookie.
		all.add(routing.Filter{HashBy: s.hashBy})
	}
	if route.MirrorBackend != "" {
		mirror := *s.mirror
		mirror.Backend = route.MirrorBackend
		mirror.Caller = route.MirrorCaller
		all.add(routing.Filter{Mirror: &mirror})
	}
	if s.ErrorStatuses != nil {
		all.add(routing.Filter{ErrorPages: &routing.ErrorPages{
			Statuses: s.ErrorStatuses,
			Backend:  route.ErrorsBackend,
			OwnOnly:  s.onlyProxyErrors,
			Headers: []routing.Header{
				{Name: "X-Namespace", Value: route.Namespace},
				{Name: "X-Ingress-Name", Value: route.Ingress},
				{Name: "X-Service-Name", Value: route.Service},
				{Name: "X-Service-Port", Value: route.Port},
			},
		}})
	}
	all.add(routing.Filter{Ciphers: route.Host.Ciphers})
}

// defaultCookiePath returns the affinity cookie's Path for a rule's path.
// The result is / if the rule's path is empty, looks like a regular expression, or cannot be written in a cookie.
func defaultCookiePath(rulePath string) string {
	path, _ := parseCookieAttribute(rulePath)
	if path == "" || HasRegexOperator(path) {
		return "/"
	}
	return path
}
