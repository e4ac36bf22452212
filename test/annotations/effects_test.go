//go:build linux

package annotations

import (
	"crypto/tls"
	"io"
	"net/http"
	"slices"
	"strings"
)

func accessEffects() []effect {
	const (
		login = "Authorization: Basic dXNlcjpwYXNzd29yZA=="
		basic = "auth-type=basic | auth-secret=users | "
		auth  = "auth-url=http://auth.shop.svc/check | "
		ca    = "auth-tls-secret=shop/ca | "
	)
	return []effect{
		on("*allowlist-source-range=192.0.2.0/24", status(403, "/")),
		on("*whitelist-source-range=192.0.2.7/24, ::1", status(403, "/")),
		on("*denylist-source-range=127.0.0.0/8", status(403, "/")),
		on("*auth-type=basic | *auth-secret=users | *auth-realm=Staff",
			all(status(401, "/"), respondsWithHeader("WWW-Authenticate", "Staff"), status(200, "/", login))),
		on("auth-type=basic | auth-secret=map | *auth-secret-type=auth-map", all(status(401, "/"), status(200, "/", login))),
		on(basic+"allowlist-source-range=192.0.2.0/24 | *satisfy=any", all(status(200, "/", login), status(401, "/"))),
		on("*auth-url=http://auth/check?u=$uri&h=$host",
			all(status(403, "/a", "Do-Auth: 403"), status(200, "/"), func(r *rig) bool {
				return r.next(r.authRequests).Target == "/check?u=/a&h=shop.test"
			})),
		on(auth+"*auth-method=POST",
			all(status(200, "/"), func(r *rig) bool { return r.next(r.authRequests).Method == http.MethodPost })),
		on(auth+"*auth-proxy-set-headers=headers", authGetsHeader("X-Map", "yes")),
		on(auth+"*auth-request-redirect=/back", authGetsHeader("X-Auth-Request-Redirect", "/back")),
		on(auth+"*auth-snippet=proxy_set_header X-For $host;", authGetsHeader("X-For", "shop.test")),
		on(auth+"*auth-response-headers=X-User", backendGetsHeader("/", "X-User", "user")),
		on(auth+"*configuration-snippet=auth_request_set $u $upstream_http_x_user; proxy_set_header X-Who $u;",
			backendGetsHeader("/", "X-Who", "user")),
		on(auth+"*auth-signin=https://login.test/in | *auth-signin-redirect-param=back",
			respondsWithHeader("Location", "https://login.test/in?back=http", "Do-Auth: 401")),
		on(auth+"*auth-always-set-cookie=true", respondsWithHeader("Set-Cookie", "login=1", "Do-Status: 404")),
		on(auth+"*auth-cache-key=$http_authorization | *auth-cache-duration=403 1h",
			all(status(403, "/", login, "Do-Auth: 403"), status(403, "/", login))),
		on("*auth-tls-secret=ca", all(status(400, httpsURL), useShortChain, status(200, httpsURL))),
		on(ca+"*auth-tls-verify-client=optional", status(200, httpsURL)),
		on(ca+"*auth-tls-verify-depth=2", all(useLongChain, status(200, httpsURL))),
		on(ca+"*auth-tls-match-cn=CN=far", all(useShortChain, status(403, httpsURL))),
		on(ca+"*auth-tls-error-page=https://help.test/", redirects(httpsURL, "302 https://help.test/")),
		on(ca+"*auth-tls-pass-certificate-to-upstream=true",
			all(useShortChain, func(r *rig) bool { return strings.Contains(r.get(httpsURL).Header.Get("Ssl-Client-Cert"), "BEGIN") })),
		on("*limit-rps=1", admits(5, 59)),
		on("*limit-rpm=1 | *limit-burst-multiplier=20", admits(20, 22)),
		on("limit-rpm=1 | *limit-allowlist=127.0.0.1", admits(60, 60)),
		on("limit-rpm=1 | *limit-whitelist=127.0.0.1", admits(60, 60)),
		on("*limit-connections=1", func(r *rig) bool { return r.startHangingRequest() == "app" && r.get("/").status == 503 }),
		on("*enable-global-auth=false", func(r *rig) bool {
			r.in.Targets[0].AnnotationDefaults = map[string]string{"auth-url": "http://auth/"}
			r.apply()
			return r.get("/", "Do-Auth: 403").status == 200
		}),
		on("*ssl-ciphers=ECDHE-ECDSA-AES256-GCM-SHA384:ECDHE-RSA-AES256-GCM-SHA384", func(r *rig) bool {
			r.tls.MaxVersion = tls.VersionTLS12
			return strings.HasSuffix(tls.CipherSuiteName(r.get(httpsURL).tls.CipherSuite), "AES_256_GCM_SHA384")
		}),
	}
}

func rewritingEffects() []effect {
	const cors, origin = "enable-cors=true | ", "Origin: https://a.test"
	preflight := func(name, want string) probe {
		return func(r *rig) bool {
			p := r.send(http.MethodOptions, "/", nil, origin, "Access-Control-Request-Method: PUT")
			return p.status == 204 && p.header.Get("Access-Control-"+name) == want
		}
	}
	return []effect{
		on("*rewrite-target=/ | *x-forwarded-prefix=/app",
			all(rewrites("/app/a?q", "/?q"), backendGetsHeader("/app", "X-Forwarded-Prefix", "/app"))).at("/app"),
		on("*rewrite-target=/$2", rewrites("/APP/a/b", "/a/b")).at("/app(/|$)(.*)"),
		on("*use-regex=true", reaches("/v12/a", "app")).at("/v[0-9]+"),
		on("*ssl-redirect=true", redirects("/a/", "308 https://shop.test:8443/a/")).withTLS(),
		on("*ssl-redirect=false", status(200, "/")).withTLS().withCompatibility(),
		on("*force-ssl-redirect=true | *preserve-trailing-slash=true | *use-port-in-redirects=true",
			redirects("/a/", "308 https://shop.test:8443/a/")).withCompatibility(),
		on("*permanent-redirect=https://new.test$request_uri | *permanent-redirect-code=308",
			redirects("/a?q", "308 https://new.test/a?q")),
		on("*temporal-redirect=https://new.test/ | *temporal-redirect-code=307", redirects("/a", "307 https://new.test/")),
		on("*app-root=/app | *relative-redirects=true", all(redirects("/", "302 /app"), status(200, "/app"))),
		on("*from-to-www-redirect=true", redirects("http://www.shop.test/a", "308 http://shop.test/a")),
		on("*server-alias=a.test, b.test", reaches("http://b.test/", "app")),
		on("*upstream-vhost=$service_name.$namespace.svc", func(r *rig) bool { return r.get("/").Host == "app.shop.svc" }),
		on("*custom-headers=shop/headers", respondsWithHeader("X-Map", "yes")),
		on(`*configuration-snippet=more_set_headers "X-A: $request_method"; # note`, respondsWithHeader("X-A", "GET")),
		on("*server-snippet=add_header X-A b always;", respondsWithHeader("X-A", "b")).at("/own").withOlder(manifest{}),
		on("*proxy-redirect-from=http://in/ | *proxy-redirect-to=https://out.test/",
			respondsWithHeader("Location", "https://out.test/a", "Do-Status: 302", "Do-Header: Location: http://in/a")),
		on("*proxy-cookie-domain=in shop.test | *proxy-cookie-path=/in /out",
			respondsWithHeader("Set-Cookie", "Domain=shop.test; Path=/out", "Do-Header: Set-Cookie: a=b; Domain=in; Path=/in")),
		on("*enable-cors=true | *cors-allow-origin=https://a.test", all(preflight("Allow-Origin", "https://a.test"), func(r *rig) bool {
			return r.get("/", "Origin: https://b.test").header.Get("Access-Control-Allow-Origin") == ""
		})),
		on(cors+"*cors-allow-methods=PUT | *cors-allow-headers=X-A | *cors-max-age=9",
			all(preflight("Allow-Methods", "PUT"), preflight("Allow-Headers", "X-A"), preflight("Max-Age", "9"))),
		on(cors+"*cors-allow-credentials=false", preflight("Allow-Credentials", "")),
		on(cors+"*cors-expose-headers=X-A", respondsWithHeader("Access-Control-Expose-Headers", "X-A", origin)),
	}
}

func forwardingEffects() []effect {
	const (
		https  = "backend-protocol=HTTPS | "
		verify = "backend-protocol=HTTPS | proxy-ssl-secret=ca | "
		mirror = "mirror-target=http://mirror$request_uri | "
	)
	backend := func(matches func(receivedRequest) bool) probe {
		return func(r *rig) bool {
			p := r.get("/")
			return p.status == 200 && matches(p.receivedRequest)
		}
	}
	copies := func(matches func(receivedRequest) bool) probe {
		return func(r *rig) bool {
			r.send(http.MethodPost, "/a", strings.NewReader("body"))
			s := r.next(r.mirrorRequests)
			return s.Target == "/a" && matches(s)
		}
	}
	arrives := func(r *rig) bool {
		r.timeout = shortTimeout
		return r.get("/", "Do-Pad: 65536").status == 200
	}
	return []effect{
		on("*proxy-body-size=1k", all(posts(1024, 200), posts(1025, 413))),
		on("*proxy-request-buffering=on",
			func(r *rig) bool { return r.send(http.MethodPost, "/", io.LimitReader(endless{}, 9)).Length == 9 }),
		on("*proxy-read-timeout=1", status(504, "/", "Do-Hang: 9")),
		on("proxy-next-upstream=off | *proxy-connect-timeout=1", all(fillAcceptQueue, status(504, "/"))).to("silent"),
		on("*proxy-send-timeout=1", func(r *rig) bool {
			// The proxy may close the connection without answering, so this only checks that the upload ends.
			ended := make(chan receivedRequest, 1)
			limit := r.timeout
			r.timeout = requestTimeout
			go func() {
				r.send(http.MethodPost, "/", endless{})
				ended <- receivedRequest{Name: "ended"}
			}()
			return nextWithin(ended, min(limit, 3*shortTimeout)).Name != ""
		}).to("silent"),
		on("*proxy-next-upstream=http_502 | *proxy-next-upstream-tries=4", status(200, "/", "Do-Fail: 3")).to("four"),
		on("proxy-read-timeout=1 | proxy-next-upstream=timeout | *proxy-next-upstream-timeout=1",
			status(504, "/", "Do-Hang: 1")).to("two"),
		on("*limit-rate=1", all(status(200, "/"), func(r *rig) bool { return !arrives(r) })),
		on("limit-rate=1 | *limit-rate-after=128", status(200, "/", "Do-Pad: 65536")),
		on("*proxy-http-version=1.0", backend(func(s receivedRequest) bool { return s.Proto == "HTTP/1.0" })),
		on("*connection-proxy-header=keep-alive", backendGetsHeader("/", "Connection", "keep-alive")),
		on("*enable-access-log=true",
			all(status(200, "/logged"), func(r *rig) bool { return strings.Contains(r.next(r.logLines).Body, "/logged") })),
		on("*backend-protocol=GRPC", backend(func(s receivedRequest) bool { return s.Proto == "HTTP/2.0" })),
		on("*backend-protocol=HTTPS | *proxy-ssl-secret=ca",
			backend(func(s receivedRequest) bool { return s.Client == "near" })).to("near"),
		on(https+"*proxy-ssl-name=backend.test | *proxy-ssl-server-name=on",
			backend(func(s receivedRequest) bool { return s.SNI == "backend.test" })).to("near"),
		on(verify+"proxy-ssl-name=wrong.test | *proxy-ssl-verify=on", status(502, "/")).to("near"),
		on(verify+"proxy-ssl-name=backend.test | proxy-ssl-verify=on | *proxy-ssl-verify-depth=2", status(200, "/")).to("far"),
		on(https+"*proxy-ssl-protocols=TLSv1.2 | *proxy-ssl-ciphers=ECDHE-ECDSA-AES256-GCM-SHA384",
			backend(func(s receivedRequest) bool { return s.Suite == tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384 })).to("near"),
		on("*ssl-passthrough=true | force-ssl-redirect=true", all(reaches(httpsURL, "near"), status(308, "/"))).to("near"),
		on("*service-upstream=true", reaches("/", "other")).to("virtual"),
		on("*mirror-target=http://mirror$request_uri | *mirror-host=copy.test",
			copies(func(s receivedRequest) bool { return s.Host == "copy.test" && s.Body == "body" })),
		on(mirror+"*mirror-request-body=off", copies(func(s receivedRequest) bool { return s.Body == "" })),
		on("*default-backend=other", reaches("/", "other")).to("empty"),
		on("*default-backend=other | *custom-http-errors=502", func(r *rig) bool {
			p := r.get("/", "Do-Fail: 1")
			return p.Name == "other" && p.Header.Get("X-Code") == "502"
		}),
		on("default-backend=other | custom-http-errors=502 | *disable-proxy-intercept-errors=true", reaches("/", "app", "Do-Fail: 1")),
	}
}

func balancingEffects() []effect {
	const sticky = "affinity=cookie | "
	canary := func(annotations string, works probe) effect {
		return on(annotations, works).to("other").withOlder(manifest{})
	}
	spreads := func(n int, headers ...string) probe {
		return func(r *rig) bool {
			names := r.countAnswers(headers...)
			return len(names) == n && names[""] == 0
		}
	}
	cookie := func(part string) probe { return respondsWithHeader("Set-Cookie", part) }
	return []effect{
		on("*affinity=cookie", func(r *rig) bool { return spreads(1, r.get("/").cookie())(r) }).to("four"),
		on(sticky+"*session-cookie-name=S | *session-cookie-path=/p | *session-cookie-domain=shop.test",
			all(cookie("S="), cookie("Path=/p"), cookie("Domain=shop.test"))),
		on(sticky+"*session-cookie-max-age=60 | *session-cookie-expires=60", all(cookie("Max-Age=60"), cookie("Expires="))),
		on(sticky+"*session-cookie-samesite=Strict | *session-cookie-secure=true", all(cookie("SameSite=Strict"), cookie("Secure"))),
		on(sticky+"session-cookie-samesite=None | *session-cookie-conditional-samesite-none=true",
			all(cookie("SameSite=None"), func(r *rig) bool {
				return !respondsWithHeader("Set-Cookie", "SameSite", "User-Agent: Mozilla/5.0 Chrome/60.0.3112.113 Safari/537.36")(r)
			})),
		on(sticky+"*session-cookie-change-on-failure=true", func(r *rig) bool {
			first := r.get("/")
			r.servers[first.Name].Close()
			second := r.get("/", first.cookie())
			return second.status == 200 && second.header.Get("Set-Cookie") != "" && second.cookie() != first.cookie()
		}).to("two"),
		on(sticky+"*affinity-mode=persistent", func(r *rig) bool {
			var clients []reply
			for range 40 {
				clients = append(clients, r.get("/"))
			}
			r.addService("shop", "two", r.servers["p2"].Listener, r.servers["p3"].Listener)
			r.apply()
			return !slices.ContainsFunc(clients, func(c reply) bool { return c.status != 200 || r.get("/", c.cookie()).Name != c.Name })
		}).to("two"),
		on("*upstream-hash-by=$http_x_key", spreads(1, "X-Key: a")).to("four"),
		on("upstream-hash-by=$http_x_key | *upstream-hash-by-subset=true | *upstream-hash-by-subset-size=2",
			spreads(2, "X-Key: a")).to("four"),
		on("*load-balance=ewma", func(r *rig) bool {
			busy := r.startHangingRequest()
			// The proxy counts a request as active for a moment after its answer.
			// On a single connection, it does not read the next request until that moment is over.
			r.useOneConnection()
			names := r.countAnswers()
			return busy != "" && names[""] == 0 && names[busy] == 0
		}).to("two"),
		canary("*canary=true | *canary-weight=100", reaches("/", "other")),
		canary("canary=true | canary-weight=100 | *canary-weight-total=200", spreads(2)),
		canary("canary=true | *canary-by-header=X-C", all(reaches("/", "other", "X-C: always"), reaches("/", "app"))),
		canary("canary=true | canary-by-header=X-C | *canary-by-header-value=v2", reaches("/", "other", "X-C: v2")),
		canary("canary=true | canary-by-header=X-C | *canary-by-header-pattern=^v[0-9]", reaches("/", "other", "X-C: v7")),
		canary("canary=true | *canary-by-cookie=c", reaches("/", "other", "Cookie: c=always")),
		canary("canary=true | canary-weight=50 | canary-by-header=X-C | *affinity-canary-behavior=legacy", func(r *rig) bool {
			return spreads(2, r.get("/", "X-C: always").cookie())(r)
		}).withOlder(manifest{annotations: "affinity=cookie"}),
	}
}
