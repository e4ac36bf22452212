package capability

import (
	"maps"

	"github.com/berth-lb/berth/internal/routing/features"
)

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
