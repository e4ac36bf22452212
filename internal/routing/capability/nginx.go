package capability

import "github.com/berth-lb/berth/internal/routing/features"

func nginx() Provider {
	const checks = "only the commercial nginx checks endpoints"
	return Provider{Name: "nginx", Lacks: map[features.Feature]string{
		features.Passthrough:          "one nginx listener cannot both end TLS and pass it through",
		features.ProxyProtocolIn:      "nginx takes a PROXY header from any peer, and cannot go on from it to X-Forwarded-For",
		features.ProxyProtocolToHTTP:  "nginx sends a PROXY header only on TCP streams",
		features.ProxyProtocol2Stream: "nginx sends only version 1",
		features.ExternalName:         "nginx would follow a name to any address, the node's own included",
		features.HealthCheckHTTP:      checks,
		features.HealthCheckStream:    checks,
		features.LongPaths:            "the expression that matches one would not fit nginx's configuration",
		features.LongHeaders:          "they would not fit nginx's configuration",
		features.Bcrypt:               "nginx leaves them to the image's C library, and its worker waits meanwhile",
	}}.taking(
		features.BeginsPaths, features.RegexPaths, features.Rewrite, features.Redirect, features.RequestTemplates, features.DenyRanges, features.BasicAuth, features.BackendCertificate, features.BackendHandshake,
		features.BodyLimit, features.Timeouts, features.CORS, features.ResponseTemplates, features.ResponseRewrite, features.Affinity, features.HashTemplate, features.Canary, features.RateLimit, features.Retries,
		features.AddHeaders, features.ReplacePath, features.RedirectPaths, features.RedirectToHTTP, features.SeeOther, features.RedirectStatus, features.RedirectHeaders, features.UDPSourceRanges,
	)
}
