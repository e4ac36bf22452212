package capability

func traefik() Provider {
	return Provider{Name: "traefik", PicksCertificatesByName: true, Lacks: map[Feature]string{
		ProxyProtocolToHTTP: "Traefik sends a PROXY header only on TCP routes",
		ExternalName:        "Traefik would follow a name to any address, the node's own included",
		HashRequest:         "Traefik hashes only the client's address",
		StreamBalance:       "Traefik takes the endpoints of TCP and UDP in turn",
		HealthCheckHTTP:     "Traefik has no check by connection alone, and serves nothing while every endpoint fails",
		HealthCheckStream:   "Traefik has no HTTP check for a stream, and serves nothing while every endpoint fails",
		UDPSourceRanges:     "Traefik has no middleware for UDP",
		RedirectKeepsGET:    "Traefik answers a GET with a 301, and only other methods with a 308",
		LastResortOnFailure: "Traefik has no order of choice, so it gets them only while no endpoint is ready",
		SeeOther:            "Traefik would have the client repeat a POST",
		RedirectStatus:      "Traefik answers a GET with 301 or 302, and other methods with 308 or 307",
	}}.taking(
		BeginsPaths, RegexPaths, Rewrite, DenyRanges, BasicAuth, Bcrypt, BackendCertificate, Canary,
		AddHeaders, ReplacePath, RedirectPaths, RedirectToHTTP, RedirectHeaders,
	)
}
