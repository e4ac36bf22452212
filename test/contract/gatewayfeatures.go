package contract

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
	"github.com/berth-lb/berth/test/certtest"
)

// expectRouteFault checks that the host's HTTPRoute has a fault that names the missing feature.
func (s *fixture) expectRouteFault(t *testing.T, host string, feature features.Feature) {
	t.Helper()
	s.expectFault(t, httpRouteOf(host), "", feature)
}

func (s *fixture) expectListenerFault(t *testing.T, name string, feature features.Feature) {
	t.Helper()
	s.expectFault(t, s.draft.VirtualHosts[name].Source, name, feature)
}

func (s *fixture) expectFault(t *testing.T, source objectref.Ref, part string, feature features.Feature) {
	t.Helper()
	if !slices.ContainsFunc(s.refusals, func(r fault.Fault) bool {
		return r.Object == source && r.Part == part && r.Closes != feature.IsOptional() &&
			strings.Contains(r.Message(), s.provider.Explain(feature).Message())
	}) {
		t.Errorf("no refusal of %s names %q", source, feature)
	}
}

// gatewayCase tests one Gateway API feature with a route that matches /app/1.
// A second route on the same host serves all other paths.
type gatewayCase struct {
	route routing.Route
	works func(t *testing.T, r request)
	// after is another feature that the route needs, and that a provider reports missing first.
	after features.Feature
}

func (s *fixture) useGatewayCase(feature features.Feature, host string, a gatewayCase) featureUse {
	name := s.addVirtualHost(routing.VirtualHost{Port: s.plain, Protocol: routing.HTTP, Host: host})
	a.route.Host = host
	if a.route.Path.Type == "" {
		a.route.Path = prefix("/app")
	}
	if a.route.Backends == nil && a.route.IsClosed() {
		a.route.Backends = to("echo")
	}
	s.attach(name, a.route)
	s.attach(name, routing.Route{Host: host, Backends: s.namedBackend("rest")})
	r := request{host: host, target: "/app/1?q=1"}
	return featureUse{works: func(t *testing.T) { a.works(t, r) }, instead: func(t *testing.T) {
		if a.after != "" && !s.provider.Has(a.after) {
			feature = a.after
		}
		s.expectRouteFault(t, host, feature)
		if feature.IsOptional() {
			s.expectBackend(t, "echo", r)
		} else {
			s.expect(t, http.StatusServiceUnavailable, r)
		}
		s.expectBackend(t, "rest", request{host: host, target: "/other"})
	}}
}

func with(filters ...routing.Filter) routing.Route { return routing.Route{Filters: filters} }

// redirecting returns a case that expects a redirect to location. HOST in location stands for the request's host.
func (s *fixture) redirecting(to routing.Redirect, location string, more ...routing.Filter) gatewayCase {
	return gatewayCase{route: with(append(more, routing.Filter{Redirect: &to})...), works: func(t *testing.T, r request) {
		equal(t, "the location", s.expect(t, to.Status, r).header.Get("Location"), strings.Replace(location, "HOST", r.host, 1))
	}}
}

func gatewayUses() map[features.Feature]func(*fixture) featureUse {
	uses := map[features.Feature]func(*fixture) featureUse{
		features.Conditions: conditions, features.ClientValidation: clientValidation, features.TLSTermination: tlsTermination,
		features.StreamWeights: streamWeights, features.CertificatesByPort: certificatesByPort, features.RedirectStatus: redirectStatus,
		features.InvalidIs500: invalidBackend, features.Misdirected: misdirected, features.UDPSourceRanges: udpSourceRanges,
	}
	for feature, prepare := range map[features.Feature]func(*fixture) gatewayCase{
		features.WholeRegexPaths: wholeRegex, features.AddHeaders: addHeaders, features.ReplacePath: replaceWholePath,
		features.RedirectPaths: redirectPaths, features.RedirectHeaders: redirectHeaders, features.BackendFilters: backendFilters,
		features.BackendNames: backendNames,
		features.CORSPolicies: corsPolicy,
		features.Deadlines:    deadlines,
		features.RetryOptions: retryOptions,
		features.RedirectToHTTP: func(s *fixture) gatewayCase {
			return s.redirecting(routing.Redirect{
				Status: http.StatusFound,
				Scheme: "http",
				Host:   "else.test",
				Port:   8080,
			}, "http://else.test:8080/app/1?q=1")
		},
		features.SeeOther: func(s *fixture) gatewayCase {
			return s.redirecting(routing.Redirect{
				Status: http.StatusSeeOther,
				Scheme: "https",
				Host:   "else.test",
				Port:   443,
			}, "https://else.test/app/1?q=1")
		},
	} {
		host := fmt.Sprintf("gateway%d.test", slices.Index(features.All(), feature))
		uses[feature] = func(s *fixture) featureUse { return s.useGatewayCase(feature, host, prepare(s)) }
	}
	return uses
}

func conditions(s *fixture) featureUse {
	const host = "conditions.test"
	name := s.addVirtualHost(routing.VirtualHost{Port: s.plain, Protocol: routing.HTTP, Host: host})
	s.attach(name, routing.Route{Host: host, Backends: s.namedBackend("rest")})
	s.attach(name, routing.Route{Host: host, Path: prefix("/app/"), Backends: s.namedBackend("rest")})
	s.attach(name, routing.Route{Host: host, Path: prefix("/app/deeper"), Backends: s.namedBackend("rest")})
	match := []routing.ValueMatch{{Name: "side", Value: "b"}}
	for _, when := range []routing.Conditions{{Method: http.MethodDelete}, {Headers: match}, {Query: match}} {
		s.attach(name, routing.Route{Host: host, Path: prefix("/app"), When: when, Backends: to("echo")})
	}
	matching := []request{
		{host: host, target: "/app", method: http.MethodDelete},
		{host: host, target: "/app", header: []string{"Side: b"}},
		{host: host, target: "/app?side=b"},
	}
	return featureUse{works: func(t *testing.T) {
		for _, r := range matching {
			s.expectBackend(t, "echo", r)
		}
		s.expectBackend(t, "rest", request{host: host, target: "/app"})
	}, instead: func(t *testing.T) {
		s.expectRouteFault(t, host, features.Conditions)
		for _, r := range matching {
			s.expect(t, http.StatusServiceUnavailable, r)
		}
		s.expectBackend(t, "rest", request{host: host, target: "/app/deeper"})
		s.expectBackend(t, "rest", request{host: host})
	}}
}

func wholeRegex(s *fixture) gatewayCase {
	return gatewayCase{route: routing.Route{
		Path: routing.PathMatch{Type: routing.PathWholeRegex, Value: `/app/\d+`},
	}, works: func(t *testing.T, r request) {
		s.expectBackend(t, "echo", r)
		s.expectBackend(t, "rest", request{host: r.host, target: "/app/1x"})
	}}
}

func addHeaders(s *fixture) gatewayCase {
	add := func(name string) *routing.HeaderChanges {
		return &routing.HeaderChanges{Add: []routing.Header{{Name: name, Value: "Added"}}}
	}
	joined := func(values []string) string { return strings.ReplaceAll(strings.Join(values, ","), " ", "") }
	return gatewayCase{route: with(routing.Filter{RequestHeaders: add("X-Tag")}, routing.Filter{ResponseHeaders: add("X-Powered-By")}),
		works: func(t *testing.T, r request) {
			equal(t, "the header alone", joined(s.served(t, r).Header.Values("X-Tag")), "Added")
			r.header = []string{"X-Tag: sent"}
			got := s.expect(t, http.StatusOK, r)
			equal(t, "the request's header", joined(got.seen.Header.Values("X-Tag")), "sent,Added")
			equal(t, "the response's header", joined(got.header.Values("X-Powered-By")), "echo,Added")
		}}
}

func replaceWholePath(s *fixture) gatewayCase {
	return gatewayCase{route: with(routing.Filter{ReplacePath: &routing.ReplacePath{With: "/new$1%20x"}}),
		works: func(t *testing.T, r request) {
			equal(t, "the target", s.served(t, r).Target, "/new$1%20x?q=1")
		}}
}

func redirectPaths(s *fixture) gatewayCase {
	const host = "whole.test"
	name := s.addVirtualHost(routing.VirtualHost{Port: s.plain, Protocol: routing.HTTP, Host: host})
	for path, to := range map[string]routing.Redirect{
		"/whole": {Path: &routing.ReplacePath{With: "/new$1"}},
		"/strip": {Prefix: &routing.ReplacePrefix{With: "/"}},
	} {
		to.Status = http.StatusFound
		to.Scheme = "https"
		to.Port = 443
		s.attach(name, routing.Route{Host: host, Path: prefix(path), Filters: []routing.Filter{{Redirect: &to}}})
	}
	first := s.redirecting(routing.Redirect{
		Status: http.StatusFound,
		Scheme: "https",
		Port:   443,
		Prefix: &routing.ReplacePrefix{With: "/v2"},
	}, "https://HOST/v2/1?q=1")
	return gatewayCase{route: first.route, works: func(t *testing.T, r request) {
		first.works(t, r)
		for target, want := range map[string]string{"/whole/a?b": "/new$1?b", "/strip": "/", "/strip/a/": "/a/"} {
			equal(t, "the location for "+target,
				s.expect(t, http.StatusFound, request{host: host, target: target}).header.Get("Location"), "https://"+host+want)
		}
	}}
}

func redirectHeaders(s *fixture) gatewayCase {
	to := &routing.Redirect{Status: http.StatusFound, Scheme: "https", Port: 443}
	return gatewayCase{route: with(routing.Filter{ResponseHeaders: set("X-Moved", "Yes")}, routing.Filter{Redirect: to}),
		works: func(t *testing.T, r request) {
			equal(t, "the header", s.expect(t, http.StatusFound, r).header.Get("X-Moved"), "Yes")
		}}
}

func redirectStatus(s *fixture) featureUse {
	const host = "status.test"
	to := &routing.Redirect{Status: http.StatusTemporaryRedirect, Scheme: "https", Port: 443}
	s.attach(s.addVirtualHost(routing.VirtualHost{Port: s.plain, Protocol: routing.HTTP, Host: host}),
		routing.Route{Host: host, Filters: []routing.Filter{{Redirect: to}}})
	answers := func(get int) check {
		return func(t *testing.T) {
			s.expect(t, get, request{host: host})
			s.expect(t, to.Status, request{host: host, method: http.MethodPost, body: "x"})
		}
	}
	return featureUse{works: answers(to.Status), instead: answers(http.StatusFound)}
}

func backendFilters(s *fixture) gatewayCase {
	shares := []routing.WeightedBackend{{Name: "echo", Weight: 1, Filters: []routing.Filter{{RequestHeaders: set("X-Share", "One")}}}}
	return gatewayCase{route: routing.Route{Backends: shares}, works: func(t *testing.T, r request) {
		equal(t, "the header", s.served(t, r).Header.Get("X-Share"), "One")
	}}
}

func backendNames(s *fixture) gatewayCase {
	ca := certtest.NewCA(s.t, "ours", nil, nil)
	backend := s.secureEcho("alias", issueCertificate(s.t, ca, "store", "alias.test"))
	backend.TLS = &routing.BackendTLS{ServerName: "store.test", CA: ca.Certificate, DNSNames: []string{"alias.test"}}
	s.draft.Backends["alias"] = backend
	return gatewayCase{
		route: routing.Route{Backends: to("alias")},
		after: features.BackendTLS,
		works: func(t *testing.T, r request) { s.expectBackend(t, "alias", r) },
	}
}

func corsPolicy(s *fixture) gatewayCase {
	const origin = "https://shop.test"
	return gatewayCase{route: with(routing.Filter{CORS: &routing.CORS{Origins: []string{origin}}}), works: func(t *testing.T, r request) {
		r.header = []string{"Origin: " + origin}
		equal(t, "the allowed origin", s.expect(t, http.StatusOK, r).header.Get("Access-Control-Allow-Origin"), origin)
	}}
}

// faultyBackend starts an echo backend that first passes requests with the header Trouble to deals.
// If deals returns false, the request is echoed as usual.
func (s *fixture) faultyBackend(name string, deals func(http.ResponseWriter, *http.Request) bool) []routing.WeightedBackend {
	s.draft.Backends[name] = s.web(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Trouble") == "" || !deals(w, r) {
			echoHandler("echo")(w, r)
		}
	})
	return to(name)
}

func deadlines(s *fixture) gatewayCase {
	route := with(routing.Filter{Timeouts: &routing.Timeouts{Request: new(200 * time.Millisecond)}})
	route.Backends = s.faultyBackend("late", func(_ http.ResponseWriter, r *http.Request) bool {
		<-r.Context().Done()
		return true
	})
	return gatewayCase{route: route, works: func(t *testing.T, r request) {
		r.header = []string{"Trouble: yes"}
		s.expect(t, http.StatusGatewayTimeout, r)
	}}
}

func retryOptions(s *fixture) gatewayCase {
	var tries atomic.Int32
	route := with(routing.Filter{
		Retries: &routing.Retries{Tries: 2, OnStatus: []int{http.StatusNotImplemented}, SameEndpoint: true, Backoff: time.Millisecond},
	})
	route.Backends = s.faultyBackend("flaky", func(w http.ResponseWriter, _ *http.Request) bool {
		first := tries.Add(1) == 1
		if first {
			w.WriteHeader(http.StatusNotImplemented)
		}
		return first
	})
	return gatewayCase{route: route, after: features.Retries, works: func(t *testing.T, r request) {
		r.header = []string{"Trouble: yes"}
		s.expectBackend(t, "echo", r)
		equal(t, "the tries", tries.Load(), 2)
	}}
}

func invalidBackend(s *fixture) featureUse {
	const host = "invalid.test"
	s.attach(s.addVirtualHost(routing.VirtualHost{Port: s.plain, Protocol: routing.HTTP, Host: host}),
		routing.Route{Host: host, Backends: to("")})
	return featureUse{
		works:   func(t *testing.T) { s.expect(t, http.StatusInternalServerError, request{host: host}) },
		instead: func(t *testing.T) { s.expect(t, http.StatusServiceUnavailable, request{host: host}) },
	}
}

// addHTTPSHost adds an HTTPS virtual host that routes to the echo backend, and returns its name.
// certificate is the common name of its certificate.
func (s *fixture) addHTTPSHost(port uint16, host, certificate string, clients *routing.ClientValidation) string {
	name := s.addVirtualHost(routing.VirtualHost{Port: port, Protocol: routing.HTTPS, Host: host, Clients: clients},
		issueCertificate(s.t, nil, certificate, host))
	s.attach(name, routing.Route{Host: host, Backends: to("echo")})
	return name
}

// sendWithOtherSNI sends a request for host on a TLS connection made with config, whose server name may differ from host.
func (s *fixture) sendWithOtherSNI(t *testing.T, config *tls.Config, host string) response {
	t.Helper()
	got, err := request{host: host}.sendOn(tls.Client(s.connect(t, anyone, s.secure), config))
	must(t, err)
	return got
}

func clientValidation(s *fixture) featureUse {
	const host, open = "clients.test", "open.clients.test"
	client := certtest.NewCA(s.t, "client", nil, nil)
	name := s.addHTTPSHost(s.secure, host, "clients", &routing.ClientValidation{CA: client.Certificate})
	s.addHTTPSHost(s.secure, open, "open", nil)
	return featureUse{works: func(t *testing.T) {
		if got, err := s.try(request{host: host, secure: true}); err == nil || timedOut(err) {
			t.Errorf("a client with no certificate got %d, %v", got.status, err)
		}
		pair, err := tls.X509KeyPair(client.Certificate, client.Key)
		must(t, err)
		config := insecureTLSConfig(host)
		config.Certificates = []tls.Certificate{pair}
		equal(t, "the status with a certificate", s.sendWithOtherSNI(t, config, host).status, http.StatusOK)
	}, instead: func(t *testing.T) {
		s.expectListenerFault(t, name, features.ClientValidation)
		for _, serverName := range []string{host, open} {
			equal(t, "the status by way of "+serverName,
				s.sendWithOtherSNI(t, insecureTLSConfig(serverName), host).status, http.StatusServiceUnavailable)
		}
	}}
}

func misdirected(s *fixture) featureUse {
	s.addHTTPSHost(s.secure, "here.test", "here", nil)
	s.addHTTPSHost(s.secure, "there.test", "there", nil)
	answers := func(status int) check {
		return func(t *testing.T) {
			equal(t, "the status", s.sendWithOtherSNI(t, insecureTLSConfig("here.test"), "there.test").status, status)
		}
	}
	return featureUse{works: answers(http.StatusMisdirectedRequest), instead: answers(http.StatusOK)}
}

func certificatesByPort(s *fixture) featureUse {
	const host = "ports.test"
	port := s.gatewayPort(routing.HTTPS)
	s.addHTTPSHost(s.secure, host, "first", nil)
	second := s.addHTTPSHost(port, host, "second", nil)
	shows := func(t *testing.T, name string) {
		equal(t, "the certificates", s.certificateNameOn(t, s.secure, host)+" "+s.certificateNameOn(t, port, host), "first "+name)
	}
	return featureUse{works: func(t *testing.T) { shows(t, "second") }, instead: func(t *testing.T) {
		s.expectListenerFault(t, second, features.CertificatesByPort)
		shows(t, "first")
	}}
}

func tlsTermination(s *fixture) featureUse {
	const host = "ended.test"
	name := s.addVirtualHost(routing.VirtualHost{Port: s.secure, Protocol: routing.TLS, Host: host}, issueCertificate(s.t, nil, "ended", host))
	s.attach(name, routing.Route{Host: host, Path: streamPath(), Backends: to("echo")})
	return featureUse{works: func(t *testing.T) {
		got := s.served(t, request{host: host, secure: true})
		equal(t, "the backend, and what the proxy added", got.Backend+got.Header.Get("X-Forwarded-For"), "echo")
	}, instead: func(t *testing.T) {
		s.expectListenerFault(t, name, features.TLSTermination)
		if got, err := s.try(request{host: host, secure: true}); timedOut(err) || err == nil && got.status != http.StatusServiceUnavailable {
			t.Errorf("got %d and error %v, want a 503 or a cut connection", got.status, err)
		}
	}}
}

func streamWeights(s *fixture) featureUse {
	port := s.gatewayPort(routing.TCP)
	s.draft.Backends["left"], s.draft.Backends["right"] = s.tcp("left"), s.tcp("right")
	s.attach(s.addVirtualHost(routing.VirtualHost{Port: port, Protocol: routing.TCP}),
		routing.Route{Path: streamPath(), Backends: append(to("left"), to("right")...)})
	return featureUse{works: func(t *testing.T) {
		met := map[string]bool{}
		s.await(t, "both backends", func() bool {
			met[greeting(t, s.connect(t, anyone, port))] = true
			return met["left"] && met["right"]
		})
	}, instead: func(t *testing.T) {
		if s.provider.Has(features.TCPListeners) {
			s.expectRouteFault(t, "", features.StreamWeights)
		} else {
			s.expectRouteFault(t, "", features.TCPListeners)
		}
		s.expectClosedConnection(t, port)
	}}
}
