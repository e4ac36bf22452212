package capability

import (
	"maps"

	"github.com/berth-lb/berth/internal/routing/features"
)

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

func traefik() Provider {
	return Provider{Name: "traefik", PicksCertificatesByName: true, Lacks: map[features.Feature]string{
		features.ProxyProtocolToHTTP: "Traefik sends a PROXY header only on TCP routes",
		features.ExternalName:        "Traefik would follow a name to any address, the node's own included",
		features.HashRequest:         "Traefik hashes only the client's address",
		features.StreamBalance:       "Traefik takes the endpoints of TCP and UDP in turn",
		features.HealthCheckHTTP:     "Traefik has no check by connection alone, and serves nothing while every endpoint fails",
		features.HealthCheckStream:   "Traefik has no HTTP check for a stream, and serves nothing while every endpoint fails",
		features.UDPSourceRanges:     "Traefik has no middleware for UDP",
		features.RedirectKeepsGET:    "Traefik answers a GET with a 301, and only other methods with a 308",
		features.LastResortOnFailure: "Traefik has no order of choice, so it gets them only while no endpoint is ready",
		features.SeeOther:            "Traefik would have the client repeat a POST",
		features.RedirectStatus:      "Traefik answers a GET with 301 or 302, and other methods with 308 or 307",
	}}.taking(
		features.BeginsPaths, features.RegexPaths, features.Rewrite, features.DenyRanges, features.BasicAuth, features.Bcrypt, features.BackendCertificate, features.Canary,
		features.AddHeaders, features.ReplacePath, features.RedirectPaths, features.RedirectToHTTP, features.RedirectHeaders,
	)
}

func f5() Provider {
	return outside("f5", map[features.Feature]string{
		features.HTTP2Backends: unbuilt,
		features.ReplacePrefix: "a policy rewrites only with Tcl",
		features.Weights:       "a rule forwards to one pool",
	}, features.RedirectToHTTP)
}

func gcp() Provider {
	google := outside("gcp", map[features.Feature]string{
		features.TCPListeners:      "an Application Load Balancer carries only HTTP",
		features.HealthCheckStream: unbuilt,
		features.RedirectPort:      "a URL map cannot keep the host and change the port",
		features.AnyPortInHost:     "a host rule names its port",
	})
	google.PicksCertificatesByName = true
	return google
}

// outside is a provider outside the cluster, which lacks its own features beside those that all of them do.
func outside(name string, own map[features.Feature]string, taken ...features.Feature) Provider {
	lacks := map[features.Feature]string{
		features.Passthrough:          unbuilt,
		features.ProxyProtocolIn:      unbuilt,
		features.ProxyProtocolToHTTP:  unbuilt,
		features.ProxyProtocol1Stream: unbuilt,
		features.ProxyProtocol2Stream: unbuilt,
		features.BackendTLS:           unbuilt,
		features.ExternalName:         "members are addresses",
		features.HashClient:           unbuilt,
		features.HashRequest:          unbuilt,
		features.StreamBalance:        unbuilt,
		features.UDPListeners:         unbuilt,
		features.SourceRanges:         unbuilt,
		features.IdleTimeouts:         unbuilt,
		features.AnyText:              "they mean something in its configuration",
		features.TrustedProxies:       unbuilt,
		features.AccessLog:            "it keeps its own logs",
		features.LastResortOnFailure:  "it gets them only while no endpoint is ready",
		features.RetryRefused:         "its health checks take the endpoint out, after some seconds",
		features.ServesWhileAllFail:   "it sends nothing to an endpoint that fails",
		features.DecodedPaths:         "it compares them as they are sent",
		features.OneLabelWildcards:    "its wildcard also matches deeper names",
		features.ForwardedHeaders:     "it adds the client to X-Forwarded-For and sets X-Forwarded-Proto, and passes the rest on",
	}
	maps.Copy(lacks, own)
	return Provider{Name: name, Remote: true, Lacks: lacks}.taking(append(taken, features.SeeOther, features.RedirectStatus)...)
}
