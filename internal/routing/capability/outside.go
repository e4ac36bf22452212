package capability

import "maps"

func f5() Provider {
	return outside("f5", map[Feature]string{
		HTTP2Backends: unbuilt,
		ReplacePrefix: "a policy rewrites only with Tcl",
		Weights:       "a rule forwards to one pool",
	}, RedirectToHTTP)
}

func gcp() Provider {
	google := outside("gcp", map[Feature]string{
		TCPListeners:      "an Application Load Balancer carries only HTTP",
		HealthCheckStream: unbuilt,
		RedirectPort:      "a URL map cannot keep the host and change the port",
		AnyPortInHost:     "a host rule names its port",
	})
	google.PicksCertificatesByName = true
	return google
}

// outside is a provider outside the cluster, which lacks its own features beside those that all of them do.
func outside(name string, own map[Feature]string, taken ...Feature) Provider {
	lacks := map[Feature]string{
		Passthrough:          unbuilt,
		ProxyProtocolIn:      unbuilt,
		ProxyProtocolToHTTP:  unbuilt,
		ProxyProtocol1Stream: unbuilt,
		ProxyProtocol2Stream: unbuilt,
		BackendTLS:           unbuilt,
		ExternalName:         "members are addresses",
		HashClient:           unbuilt,
		HashRequest:          unbuilt,
		StreamBalance:        unbuilt,
		UDPListeners:         unbuilt,
		SourceRanges:         unbuilt,
		IdleTimeouts:         unbuilt,
		AnyText:              "they mean something in its configuration",
		TrustedProxies:       unbuilt,
		AccessLog:            "it keeps its own logs",
		LastResortOnFailure:  "it gets them only while no endpoint is ready",
		RetryRefused:         "its health checks take the endpoint out, after some seconds",
		ServesWhileAllFail:   "it sends nothing to an endpoint that fails",
		DecodedPaths:         "it compares them as they are sent",
		OneLabelWildcards:    "its wildcard also matches deeper names",
		ForwardedHeaders:     "it adds the client to X-Forwarded-For and sets X-Forwarded-Proto, and passes the rest on",
	}
	maps.Copy(lacks, own)
	return Provider{Name: name, Remote: true, Lacks: lacks}.taking(append(taken, SeeOther, RedirectStatus)...)
}
