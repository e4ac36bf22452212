package nginx

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/routing"
)

// This file renders upstreams. An upstream is nginx's list of one backend's endpoints. nginx.conf normally lists no
// endpoints: nginx looks the upstream's name up in Berth's resolver, so that endpoints can change without a reload.

// placeholderEndpoint stands in for the endpoints of a backend that has none. After an empty DNS answer, nginx would
// wait 10 s before it asked again. Nothing can listen on port 0, so every connection to the placeholder fails.
func placeholderEndpoint() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 0)
}

// upstream adds a backend's upstream to out, and returns the upstream's name. module is "http" or "stream", each of
// which needs its own upstreams. Calls with the same module, upstreamID and balancing share one upstream.
func (r *renderer) upstream(out *lines, module, upstreamID string, backend routing.Backend, hashKey string) string {
	hashes := backend.Balance == routing.ConsistentHash
	name := "b" + digest(fmt.Sprint(module, hashes, upstreamID))
	if _, declared := r.upstreams[name]; declared {
		return name
	}
	// nginx's hash balancing allows no backup servers.
	endpoints := usableEndpoints(backend.Endpoints, !hashes)
	r.upstreams[name] = endpoints
	out.add(fmt.Sprintf("upstream %s {\nzone %s 16m;", name, module))
	if hashes {
		out.add("hash " + hashKey + " consistent;")
	} else if backend.Balance == routing.LeastRequests {
		out.add("least_conn;")
	}
	// max_fails=0 turns ejection off, because nginx fails every request while all endpoints are ejected.
	out.add("server " + name + " service=berth resolve max_fails=0;")
	for _, endpoint := range endpoints {
		if r.seeded[name] && !endpoint.LastResort {
			out.add("server " + endpoint.Address.String() + " max_fails=0;")
		}
	}
	if module == "http" && backend.HTTP2 {
		out.add("keepalive 64 local;") // An upgrade uses HTTP/1.1, and must not reuse an HTTP/2 connection.
	} else if module == "http" {
		out.add("keepalive 64;")
	}
	out.add("}")
	return name
}

// usableEndpoints returns the valid endpoints, sorted. A last-resort endpoint is one to try only when no other answers.
// If no endpoint is ready, the last resorts count as ready. Otherwise they are included only if withBackups is set.
func usableEndpoints(all []routing.Endpoint, withBackups bool) []routing.Endpoint {
	var ready, lastResorts []routing.Endpoint
	for _, endpoint := range all {
		address := endpoint.Address
		endpoint.Address = netip.AddrPortFrom(address.Addr().Unmap().WithZone(""), address.Port())
		switch {
		case !address.IsValid() || address.Port() == 0: // Skip the endpoint.
		case endpoint.LastResort:
			lastResorts = append(lastResorts, endpoint)
		default:
			ready = append(ready, endpoint)
		}
	}
	if len(ready) == 0 {
		for _, endpoint := range lastResorts {
			ready = append(ready, routing.Endpoint{Address: endpoint.Address})
		}
	} else if withBackups {
		ready = append(ready, lastResorts...)
	}
	slices.SortStableFunc(ready, func(x, y routing.Endpoint) int { return x.Address.Compare(y.Address) })
	return slices.CompactFunc(ready, func(x, y routing.Endpoint) bool { return x.Address == y.Address })
}

// hashKey returns the variable that a backend hashes by. A request that lacks the key is hashed by the client's
// address.
func (r *renderer) hashKey(backend routing.Backend) string {
	name := backend.HashBy.Name
	switch source := backend.HashBy.Source; {
	case backend.Balance != routing.ConsistentHash || len(name) > 256: // Use the client's address.
	case source == routing.HashPath:
		return "$path"
	case source == routing.HashHeader && name != "" && originalHeader("http_", name) != "":
		header := "$http_" + variableOf(name)
		return bare(r.variable("", "map", header, `"" $client; default `+header+";"))
	case source == routing.HashCookie:
		entry := `"~(?:^|;) *` + escapeRegex(name) + "=(?<" + namePlaceholder + `_value>[^;]+)" $` + namePlaceholder + "_value;"
		return bare(r.variable("", "map", "$http_cookie", entry+" default $client;"))
	}
	return "$client"
}
