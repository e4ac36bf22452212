//go:build linux

package annotations

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
)

func TestIngressNginxsBehaviourNeedsCompatibility(t *testing.T) {
	run, wait := parallelSubtests(t)
	defer wait()
	hsts := func(want string) probe {
		return func(r *rig) bool { return r.get(httpsURL).header.Get("Strict-Transport-Security") == want }
	}
	const solver = "/.well-known/acme-challenge/token"
	for name, c := range map[string]struct {
		manifests     []manifest
		with, without probe
	}{
		"HTTPS redirect": {[]manifest{{tls: true}}, redirects("/a/", "308 https://shop.test/a"), status(200, "/a/")},
		"HSTS":           {[]manifest{{tls: true}}, hsts("max-age=31536000; includeSubDomains"), hsts("")},
		"1m bodies":      {[]manifest{{}}, all(posts(1<<20, 200), posts(1<<20+1, 413)), posts(1<<20+1, 200)},
		"retries": {
			[]manifest{{service: "two", annotations: "proxy-read-timeout=1"}},
			status(200, "/", "Do-Hang: 1"),
			status(504, "/", "Do-Hang: 1"),
		},
		"host-wide regex": {
			[]manifest{{path: "/a", pathType: "Exact"}, {path: "/b", annotations: "use-regex=true"}},
			status(200, "/ABC"),
			all(status(404, "/ABC"), status(200, "/BCD")),
		},
		"rewrite-target": {
			[]manifest{{path: "/a", annotations: "rewrite-target=/"}},
			rewrites("/ABC", "/"),
			all(status(404, "/ABC"), rewrites("/a/b", "/")),
		},
		"string prefix": {
			[]manifest{{path: "/a", pathType: "ImplementationSpecific"}},
			status(200, "/abc"),
			status(404, "/abc"),
		},
		"trailing slash": {
			[]manifest{{path: "/a/"}},
			all(redirects("/a?q", "301 http://shop.test/a/?q"), status(200, "/a/b")),
			status(200, "/a"),
		},
		"ACME": {
			[]manifest{
				{tls: true},
				{path: solver, pathType: "ImplementationSpecific", annotations: "auth-type=basic | auth-secret=users"},
			},
			all(status(200, solver), status(308, "/")),
			all(status(200, solver), status(200, "/")),
		},
	} {
		for compatible, works := range map[bool]probe{true: c.with, false: c.without} {
			run(fmt.Sprint(name, " ", compatible), func(t *testing.T) {
				if r := newRig(t, compatible, nil, "", c.manifests...); len(r.faults) > 0 || !works(r) {
					t.Errorf("the probe fails; faults: %v", r.faults)
				}
			})
		}
	}
}

// A minute is too long to wait for, so this reads the table.
func TestCompatibilityHasTimeouts(t *testing.T) {
	nginxTimeouts := routing.Timeouts{Connect: 5 * time.Second, Read: time.Minute, Send: time.Minute}
	for compatible, want := range map[bool]routing.Timeouts{true: nginxTimeouts, false: {}} {
		in := newRig(t, compatible, nil, "", manifest{}).in
		var got routing.Timeouts
		for _, route := range ingress.Translate(in).Tables[in.Targets[0].Claim].Routes {
			for _, f := range route.Filters {
				if f.Timeouts != nil {
					got = *f.Timeouts
				}
			}
		}
		if got != want {
			t.Errorf("with compatibility %t: %v, want %v", compatible, got, want)
		}
	}
}

func TestFaultsAndTeams(t *testing.T) {
	run, wait := parallelSubtests(t)
	defer wait()
	const access, unknown, unsupported = ingress.ReasonInvalidAccessRule, ingress.ReasonUnknownAnnotation, ingress.ReasonUnsupportedAnnotation
	closed, open := status(503, "/"), reaches("/", "app")
	one := func(annotations string) []manifest { return []manifest{{annotations: annotations}} }
	// The namespace team has a grant for the host, and the namespace outsider has none.
	const refused = ingress.ReasonHostNotGranted
	outsider := func(path, annotations string) []manifest {
		return []manifest{{}, {namespace: "outsider", path: path, annotations: annotations}}
	}
	team := func(path, annotations string) []manifest {
		return []manifest{{}, {namespace: "team", path: path, annotations: annotations}}
	}
	for name, c := range map[string]struct {
		manifests []manifest
		reason    string
		works     probe
	}{
		"unknown":         {one("colour=red"), unknown, open},
		"misspelt rule":   {one("whitelst-source-rang=192.0.2.0/24"), unknown, closed},
		"misspelt prefix": {one("nginx.ingres.kubernetes.io/auth-url=http://auth"), unknown, closed},
		"malformed":       {one("proxy-body-size=big"), ingress.ReasonInvalidAnnotation, open},
		"empty rule":      {one("allowlist-source-range="), access, closed},
		"digest":          {one("auth-type=digest"), unsupported, closed},
		"ModSecurity":     {one("enable-modsecurity=true"), unsupported, closed},
		"tracing":         {one("enable-opentelemetry=true"), unsupported, open},
		"no effect":       {one("proxy-buffer-size=8k | enable-modsecurity=false"), "", open},
		"raw snippet":     {one("configuration-snippet=if ($http_key != SECRET) { return 403; }"), unsupported, closed},
		"login in a URL":  {one("auth-url=http://user:SECRET@auth/"), access, closed},
		"missing service": {one("auth-url=http://absent/?key=SECRET"), ingress.ReasonServiceNotFound, closed},
		"foreign Secret": {
			[]manifest{{namespace: "team", annotations: "auth-type=basic | auth-secret=shop/users"}},
			access,
			closed,
		},
		"login, passthrough": {
			[]manifest{{service: "near", annotations: "ssl-passthrough=true | auth-url=http://auth"}},
			access,
			status(0, httpsURL),
		},
		"older prefix": {one("ingress.kubernetes.io/allowlist-source-range=192.0.2.1"), "", status(403, "/")},
		"newer prefix wins": {
			one("ingress.kubernetes.io/allowlist-source-range=192.0.2.1 | whitelist-source-range=127.0.0.1"),
			"",
			open,
		},
		"Berth's wins":       {one("berth.dev/source-ranges=127.0.0.1 | allowlist-source-range=192.0.2.1"), "", open},
		"own server-snippet": {[]manifest{{}, {path: "/b", annotations: "server-snippet=deny all;"}}, access, closed},
		"team's snippet":     {team("/b", "server-snippet=deny all;"), unsupported, all(open, status(503, "/b"))},
		"team's CA":          {team("/b", "auth-tls-secret=absent"), access, all(open, status(503, "/b"))},
		"CA beside a team": {
			[]manifest{{annotations: "auth-tls-secret=ca"}, {namespace: "team", path: "/b"}},
			"",
			all(status(400, httpsURL), status(200, httpsURL+"b")),
		},
		"team's canary":       {team("/", "canary=true | canary-weight=100"), ingress.ReasonOrphanCanary, open},
		"orphan canary":       {one("canary=true"), ingress.ReasonOrphanCanary, status(404, "/")},
		"outsider's app-root": {outsider("/b", "app-root=/b"), refused, open},
		"outsider's regex":    {outsider("/.*(padding)?", "use-regex=true"), refused, open},
		"team's regex": {
			[]manifest{{path: "/a"}, {namespace: "team", path: "/b(.*)", annotations: "use-regex=true"}},
			"",
			all(status(404, "/ABC"), reaches("/BCD", "other")),
		},
		"team's ciphers": {team("/b", "ssl-ciphers=ECDHE-RSA-AES256-GCM-SHA384"), ingress.ReasonHostConflict, open},
		"protected lookahead": {
			[]manifest{{}, {path: "/admin/(?!open)", annotations: "use-regex=true | auth-url=http://auth"}},
			ingress.ReasonInvalidPath,
			all(open, status(503, "/admin/a")),
		},
		"redirect before CA":  {[]manifest{{tls: true, annotations: "auth-tls-secret=ca"}}, "", status(308, "/")},
		"misspelt old prefix": {one("ingres.kubernetes.io/auth-url=http://auth"), unknown, closed},
		"shortened prefix":    {one("nginx.ingress.k8s.io/auth-url=http://auth"), unknown, closed},
		"another's prefix":    {one("nginx.org/proxy-read-timeout=1s | haproxy.ingress.kubernetes.io/auth-url=x"), "", open},
		"misspelt host CA":    {[]manifest{{}, {path: "/b", annotations: "auth-tls-secrt=ca"}}, unknown, status(503, httpsURL)},
		"host CA left out": {
			[]manifest{{}, {path: "/b", annotations: "auth-tls-match-cn=CN=a"}},
			access,
			status(503, httpsURL),
		},
		"team's misspelt CA": {team("/b", "auth-tls-secrt=ca"), unknown, all(open, status(503, "/b"))},
		"malformed canary": {
			[]manifest{{annotations: "canary=yes"}, {annotations: "auth-type=basic | auth-secret=users"}},
			access,
			closed,
		},
		"misspelt canary": {
			[]manifest{{annotations: "canry=true"}, {annotations: "auth-type=basic | auth-secret=users"}},
			unknown,
			closed,
		},
		"canary's password": {one("canary-by-header-value=SECRET"), ingress.ReasonInvalidAnnotation, open},
		"unusable hash": {
			one("auth-type=basic | auth-secret=mixed"),
			ingress.ReasonInvalidAnnotation,
			all(status(401, "/"), status(200, "/", "Authorization: Basic dXNlcjpwYXNzd29yZA==")),
		},
		"no backend keys": {
			[]manifest{{service: "near", annotations: "backend-protocol=HTTPS | proxy-ssl-secret=users"}},
			access,
			closed,
		},
		"outsider's slash": {
			[]manifest{{path: "/a"}, {namespace: "outsider", path: "/a/"}},
			refused,
			reaches("/a/b", "app"),
		},
		"root of a regex": {
			[]manifest{{path: "/(.*)", annotations: "use-regex=true"}, {namespace: "outsider", path: "/b", annotations: "app-root=/b"}},
			refused,
			open,
		},
		"team's denylist": {
			[]manifest{
				{path: "/a/older"},
				{namespace: "team", path: "/a"},
				{namespace: "team", path: "/a/(admin|root)", annotations: "use-regex=true | denylist-source-range=127.0.0.1"},
			},
			"",
			all(reaches("/a/older", "app"), status(403, "/a/admin")),
		},
		"no usable hash": {one("auth-type=basic | auth-secret=crypt"), access, closed},
		"team's alias": {
			[]manifest{{namespace: "team", host: "team.test", annotations: "server-alias=shop.test"}, {}},
			ingress.ReasonHostConflict,
			open,
		},
	} {
		run(name, func(t *testing.T) {
			r := newRig(t, true, nil, "", c.manifests...)
			hasReason := slices.ContainsFunc(r.faults, func(f fault.Fault) bool { return f.Reason == c.reason })
			reported := hasReason || c.reason == "" && len(r.faults) == 0
			if !reported || !c.works(r) || strings.Contains(fmt.Sprint(r.faults), "SECRET") {
				t.Errorf("want %q and its effect; faults: %v", c.reason, r.faults)
			}
		})
	}
}

func TestAnAliasOfNoHostIsAFault(t *testing.T) {
	r := newRig(t, false, nil, "", manifest{annotations: "server-alias=a.test"})
	r.in.Ingresses[0].Spec.Rules[0].Host = ""
	r.apply()
	if len(r.faults) != 1 || !strings.Contains(r.faults[0].Message(), "server-alias") {
		t.Errorf("faults: %v", r.faults)
	}
}

func TestAnnotationsWinOverDefaults(t *testing.T) {
	defaults := map[string]string{
		"proxy-body-size": "1k", "hsts": "true", "hsts-max-age": "9", "hsts-include-subdomains": "false", "hsts-preload": "true",
	}
	r := newRig(t, false, defaults, "", manifest{})
	if got := r.get(httpsURL).header.Get("Strict-Transport-Security"); got != "max-age=9; preload" || !posts(1025, 413)(r) {
		t.Errorf("the defaults are not applied; HSTS is %q", got)
	}
	if r := newRig(t, false, defaults, "", manifest{annotations: "proxy-body-size=0"}); !posts(1025, 200)(r) {
		t.Error("the default won")
	}
}
