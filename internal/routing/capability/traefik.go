package capability

import "github.com/berth-lb/berth/internal/routing/features"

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
