package provider

func f5() Provider {
	return Provider{Name: "f5", Remote: true, Lacks: map[Feature]string{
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
		HTTP2Backends:        unbuilt,
		ReplacePrefix:        "a policy rewrites only with Tcl",
		Weights:              "a rule forwards to one pool",
	}}.taking()
}
