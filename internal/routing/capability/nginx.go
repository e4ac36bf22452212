package capability

func nginx() Provider {
	const checks = "only the commercial nginx checks endpoints"
	return Provider{Name: "nginx", Lacks: map[Feature]string{
		Passthrough:          "one nginx listener cannot both end TLS and pass it through",
		ProxyProtocolIn:      "nginx takes a PROXY header from any peer, and cannot go on from it to X-Forwarded-For",
		ProxyProtocolToHTTP:  "nginx sends a PROXY header only on TCP streams",
		ProxyProtocol2Stream: "nginx sends only version 1",
		ExternalName:         "nginx would follow a name to any address, the node's own included",
		HealthCheckHTTP:      checks,
		HealthCheckStream:    checks,
		LongPaths:            "the expression that matches one would not fit nginx's configuration",
		LongHeaders:          "they would not fit nginx's configuration",
		Bcrypt:               "nginx leaves them to the image's C library, and its worker waits meanwhile",
	}}.taking(
		BeginsPaths, RegexPaths, Rewrite, Redirect, RequestTemplates, DenyRanges, BasicAuth, BackendCertificate, BackendHandshake,
		BodyLimit, Timeouts, CORS, ResponseTemplates, ResponseRewrite, Affinity, HashTemplate, Canary, RateLimit, Retries,
		AddHeaders, ReplacePath, RedirectPaths, RedirectToHTTP, SeeOther, RedirectStatus, RedirectHeaders, UDPSourceRanges,
	)
}
