package gce

import (
	"cmp"
	"context"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"time"

	"google.golang.org/api/compute/v1"
)

// findRule returns the rule for a request, and the length of the path that the rule matched. The host is compared with
// its port included, as Google does.
func findRule(m *compute.UrlMap, host, path string) (*compute.HttpRouteRule, int) {
	name, best := "", -1
	for _, rule := range m.HostRules {
		for _, pattern := range rule.Hosts {
			end, wild := strings.CutPrefix(pattern, "*")
			if len(end) > best && wild && strings.HasSuffix(host, end) || host == pattern {
				name, best = rule.PathMatcher, len(end)
			}
		}
	}
	i := slices.IndexFunc(m.PathMatchers, func(matcher *compute.PathMatcher) bool { return matcher.Name == name })
	if i < 0 {
		return &compute.HttpRouteRule{Service: m.DefaultService, RouteAction: m.DefaultRouteAction}, 0
	}
	matcher := m.PathMatchers[i]
	for _, rule := range matcher.RouteRules {
		for _, match := range rule.MatchRules {
			if match.FullPathMatch == path || match.PrefixMatch != "" && strings.HasPrefix(path, match.PrefixMatch) {
				return rule, len(match.FullPathMatch + match.PrefixMatch)
			}
		}
	}
	return &compute.HttpRouteRule{Service: matcher.DefaultService, RouteAction: matcher.DefaultRouteAction}, 0
}

// serve handles a client's request that arrived through the given forwarding rule.
func (t *traffic) serve(forwardingRule string, w http.ResponseWriter, r *http.Request) {
	t.mu.Lock()
	m := t.urlMaps[t.proxyOf(forwardingRule).UrlMap]
	t.mu.Unlock()
	if m == nil {
		panic(http.ErrAbortHandler)
	}
	rule, matched := findRule(m, strings.ToLower(r.Host), r.URL.EscapedPath())
	action := cmp.Or(rule.RouteAction, new(compute.HttpRouteAction))
	if redirect := rule.UrlRedirect; redirect != nil {
		w.Header().Set("Location", "https://"+cmp.Or(redirect.HostRedirect, r.Host)+r.URL.RequestURI())
		codes := map[string]int{
			"FOUND":              http.StatusFound,
			"SEE_OTHER":          http.StatusSeeOther,
			"TEMPORARY_REDIRECT": http.StatusTemporaryRedirect,
			"PERMANENT_REDIRECT": http.StatusPermanentRedirect,
		}
		w.WriteHeader(cmp.Or(codes[redirect.RedirectResponseCode], http.StatusMovedPermanently))
		return
	}
	if fault := action.FaultInjectionPolicy; fault != nil {
		http.Error(w, "fault filter abort", int(fault.Abort.HttpStatus))
		return
	}
	link := rule.Service
	total := int64(0)
	// Choose one backend service at random, in proportion to its weight.
	for _, share := range action.WeightedBackendServices {
		total += share.Weight
		if share.Weight > 0 && rand.Int64N(total) < share.Weight {
			link = share.BackendService
		}
	}
	service, address := t.pick(link)
	if address == "" {
		http.Error(w, "no healthy upstream", http.StatusServiceUnavailable)
		return
	}
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.open[address]--
	}()
	changes := cmp.Or(rule.HeaderAction, new(compute.HttpHeaderAction))
	proxy := httputil.ReverseProxy{
		Transport: t.toHTTP1, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(p *httputil.ProxyRequest) {
			rewriteRequest(p, address, cmp.Or(action.UrlRewrite, new(compute.UrlRewrite)), matched)
			editHeaders(p.Out.Header, changes.RequestHeadersToRemove, changes.RequestHeadersToAdd)
		},
		ModifyResponse: func(answer *http.Response) error {
			editHeaders(answer.Header, changes.ResponseHeadersToRemove, changes.ResponseHeadersToAdd)
			return nil
		},
	}
	if service.Protocol == "H2C" {
		proxy.Transport = t.toHTTP2
	}
	ctx, cancel := context.WithTimeout(r.Context(), time.Duration(service.TimeoutSec)*time.Second)
	defer cancel()
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 is always full duplex.
	proxy.ServeHTTP(w, r.WithContext(ctx))
}

// rewriteRequest directs a request at an endpoint, applies the URL rewrite, and sets the X-Forwarded headers. matched
// is the length of the path prefix to replace.
func rewriteRequest(p *httputil.ProxyRequest, address string, rewrite *compute.UrlRewrite, matched int) {
	p.Out.URL.Scheme = "http"
	p.Out.URL.Host = address
	p.Out.URL.RawQuery = p.In.URL.RawQuery
	p.Out.Host = cmp.Or(rewrite.HostRewrite, p.In.Host)
	if rewrite.PathPrefixRewrite != "" {
		p.Out.URL.RawPath = rewrite.PathPrefixRewrite + p.In.URL.EscapedPath()[matched:]
		p.Out.URL.Path, _ = url.PathUnescape(p.Out.URL.RawPath) // A bad escape leaves no path.
	}
	client, _, _ := net.SplitHostPort(p.In.RemoteAddr)
	localIP := p.In.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr).IP.String()
	p.Out.Header.Set("X-Forwarded-For", strings.Join(append(p.In.Header.Values("X-Forwarded-For"), client, localIP), ","))
	p.Out.Header.Set("X-Forwarded-Proto", "http")
	if p.In.TLS != nil {
		p.Out.Header.Set("X-Forwarded-Proto", "https")
	}
}

func editHeaders(header http.Header, remove []string, add []*compute.HttpHeaderOption) {
	for _, name := range remove {
		header.Del(name)
	}
	for _, option := range add {
		if option.Replace {
			header.Del(option.HeaderName)
		}
		header.Add(option.HeaderName, option.HeaderValue)
	}
}

// pick chooses a healthy endpoint of a service and increments its count of open requests, which the caller must
// decrement. The address is "" if no endpoint is healthy.
func (t *traffic) pick(link string) (*compute.BackendService, string) {
	var addresses []string
	t.mu.Lock()
	service := cmp.Or(t.services[link], new(compute.BackendService))
	for _, backend := range service.Backends {
		for _, each := range t.endpoints[strings.TrimPrefix(backend.Group, linkPrefix)] {
			addresses = append(addresses, each.address())
		}
	}
	t.mu.Unlock()
	addresses = slices.DeleteFunc(addresses, func(address string) bool { return !t.isHealthy(service, address) })
	if len(addresses) == 0 {
		return nil, ""
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.turns[link]++
	chosen := addresses[t.turns[link]%len(addresses)]
	for _, address := range addresses {
		if service.LocalityLbPolicy == "LEAST_REQUEST" && t.open[address] < t.open[chosen] {
			chosen = address
		}
	}
	t.open[chosen]++
	return service, chosen
}
