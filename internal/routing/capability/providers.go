package capability

import (
	"maps"

	"github.com/berth-lb/berth/internal/routing/features"
)

// This file says what each provider lacks. A map names the missing features that have a reason of their own.
// The opt-in features (see features.OptIn) are missing too, except for the ones that are passed to withOptIns.
// An essential feature is one without which a route is closed. Without an optional feature, the route is still served.
//
// The reasons appear in the table in docs/reference/providers.md. After changing a reason, run make generate.

func nginx() Provider {
	const noHealthChecks = "only the commercial edition of nginx has active health checks"
	lacks := map[features.Feature]string{
		features.Passthrough:          "one nginx listener cannot both terminate TLS and pass it through",
		features.ProxyProtocolIn:      "nginx accepts a PROXY header from any peer, and cannot combine it with X-Forwarded-For",
		features.ProxyProtocolToHTTP:  "nginx sends a PROXY header only on TCP streams",
		features.ProxyProtocol2Stream: "nginx sends only version 1 of the PROXY protocol",
		features.ExternalName:         "nginx would connect to any address that the name resolves to, even the node's own",
		features.HealthCheckHTTP:      noHealthChecks,
		features.HealthCheckStream:    noHealthChecks,
		features.LongPaths:            "the regular expression for such a path would be too long for nginx's configuration",
		features.LongHeaders:          "such a header would be too long for nginx's configuration",
		features.Bcrypt:               "nginx depends on the image's C library for bcrypt, and each check blocks a worker",
	}
	return Provider{Name: "nginx", Lacks: lacks}.withOptIns(
		// The essential features of annotations.
		features.BeginsPaths, features.RegexPaths, features.Rewrite, features.Redirect, features.RequestTemplates,
		features.DenyRanges, features.BasicAuth, features.BackendCertificate, features.BackendHandshake,
		// The optional features of annotations.
		features.BodyLimit, features.Timeouts, features.CORS, features.ResponseTemplates, features.ResponseRewrite,
		features.Affinity, features.HashTemplate, features.Canary, features.RateLimit, features.Retries,
		// The features of Gateway API.
		features.AddHeaders, features.ReplacePath, features.RedirectPaths, features.RedirectToHTTP, features.SeeOther,
		features.RedirectStatus, features.RedirectHeaders, features.UDPSourceRanges,
	)
}

func traefik() Provider {
	lacks := map[features.Feature]string{
		features.ProxyProtocolToHTTP: "Traefik sends a PROXY header only on TCP routes",
		features.ExternalName:        "Traefik would connect to any address that the name resolves to, even the node's own",
		features.HashRequest:         "Traefik hashes only the client's address",
		features.StreamBalance:       "Traefik balances TCP and UDP only by round robin",
		features.HealthCheckHTTP:     "Traefik has no check that only connects, and serves nothing while every endpoint fails",
		features.HealthCheckStream:   "Traefik has no HTTP check for a TCP backend, and serves nothing while every endpoint fails",
		features.UDPSourceRanges:     "Traefik has no middleware for UDP",
		features.RedirectKeepsGET:    "Traefik answers a GET with a 301, and only other methods with a 308",
		features.LastResortOnFailure: "Traefik cannot rank endpoints, so it gets the last-resort ones only while no endpoint is ready",
		features.SeeOther:            "Traefik's redirect would make the client repeat a POST",
		features.RedirectStatus:      "Traefik answers a GET with 301 or 302, and other methods with 308 or 307",
	}
	return Provider{Name: "traefik", PicksCertificatesByName: true, Lacks: lacks}.withOptIns(
		// The features of annotations.
		features.BeginsPaths, features.RegexPaths, features.Rewrite, features.DenyRanges, features.BasicAuth, features.Bcrypt,
		features.BackendCertificate, features.Canary,
		// The features of Gateway API.
		features.AddHeaders, features.ReplacePath, features.RedirectPaths, features.RedirectToHTTP, features.RedirectHeaders,
	)
}

func f5() Provider {
	return remoteProvider("f5", map[features.Feature]string{
		features.HTTP2Backends: notImplemented,
		features.ReplacePrefix: "a BIG-IP policy can rewrite a prefix only with a Tcl script",
		features.Weights:       "a BIG-IP policy rule forwards to only one pool",
	}, features.RedirectToHTTP)
}

func gcp() Provider {
	google := remoteProvider("gcp", map[features.Feature]string{
		features.TCPListeners:      "an Application Load Balancer carries only HTTP",
		features.HealthCheckStream: notImplemented,
		features.RedirectPort:      "a URL map cannot keep the host and change the port",
		features.AnyPortInHost:     "a URL map's host rule matches the port too",
	})
	google.PicksCertificatesByName = true
	return google
}

// remoteProvider describes a provider that runs outside the cluster.
// It lacks the features that all remote providers lack, and those in alsoLacks.
// optIns are the opt-in features that it supports beyond the ones that all remote providers do.
func remoteProvider(name string, alsoLacks map[features.Feature]string, optIns ...features.Feature) Provider {
	lacks := map[features.Feature]string{
		features.Passthrough:          notImplemented,
		features.ProxyProtocolIn:      notImplemented,
		features.ProxyProtocolToHTTP:  notImplemented,
		features.ProxyProtocol1Stream: notImplemented,
		features.ProxyProtocol2Stream: notImplemented,
		features.BackendTLS:           notImplemented,
		features.ExternalName:         "endpoints must be IP addresses",
		features.HashClient:           notImplemented,
		features.HashRequest:          notImplemented,
		features.StreamBalance:        notImplemented,
		features.UDPListeners:         notImplemented,
		features.SourceRanges:         notImplemented,
		features.IdleTimeouts:         notImplemented,
		features.UnusualCharacters:    "such characters have a special meaning in the provider's configuration",
		features.TrustedProxies:       notImplemented,
		features.AccessLog:            "the provider keeps its own logs",
		features.LastResortOnFailure:  "the provider gets the last-resort endpoints only while no endpoint is ready",
		features.RetryRefused:         "the provider stops using the endpoint only when its health check fails, after some seconds",
		features.ServesWhileAllFail:   "the provider sends nothing to an endpoint that fails its check",
		features.DecodedPaths:         "the provider compares paths as the client sent them",
		features.OneLabelWildcards:    "the provider's wildcard matches one or more labels",
		features.ForwardedHeaders:     "the provider appends to X-Forwarded-For, sets X-Forwarded-Proto, and leaves the others unchanged",
	}
	maps.Copy(lacks, alsoLacks)
	optIns = append(optIns, features.SeeOther, features.RedirectStatus)
	return Provider{Name: name, Remote: true, Lacks: lacks}.withOptIns(optIns...)
}
