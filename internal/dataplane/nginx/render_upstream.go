package nginx

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/routing"
)

// placeholderEndpoint is the endpoint of a backend that has none, because nginx waits 10 s after an empty DNS answer.
// Nothing can listen on port 0, so every connection fails.
func placeholderEndpoint() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 0)
}

// upstream declares a backend's upstream and returns its name. The http and stream modules each need their own.
func (r *renderer) upstream(to *lines, module, backendName string, backend routing.Backend, hashKey string) string {
	hashes := backend.Balance == routing.ConsistentHash
	name := "b" + digest(fmt.Sprint(module, hashes, backendName))
	if _, declared := r.upstreams[name]; declared {
		return name
	}
	endpoints := usableEndpoints(backend.Endpoints, !hashes)
	r.upstreams[name] = endpoints
	to.add(fmt.Sprintf("upstream %s {\nzone %s 16m;", name, module))
	if hashes {
		to.add("hash " + hashKey + " consistent;")
	} else if backend.Balance == routing.LeastRequests {
		to.add("least_conn;")
	}
	// max_fails=0 turns ejection off, because nginx fails every request while all endpoints are ejected.
	to.add("server " + name + " service=berth resolve max_fails=0;")
	for _, endpoint := range endpoints {
		if r.seeded[name] && !endpoint.LastResort {
			to.add("server " + endpoint.Address.String() + " max_fails=0;")
		}
	}
	if module == "http" && backend.HTTP2 {
		to.add("keepalive 64 local;") // An upgrade uses HTTP/1.1, and must not reuse an HTTP/2 connection.
	} else if module == "http" {
		to.add("keepalive 64;")
	}
	to.add("}")
	return name
}

// usableEndpoints returns the valid endpoints, sorted. Last-resort endpoints count as ready if no endpoint is ready.
// Otherwise they are included only if backups is set.
func usableEndpoints(all []routing.Endpoint, backups bool) []routing.Endpoint {
	var ready, last []routing.Endpoint
	for _, endpoint := range all {
		address := endpoint.Address
		endpoint.Address = netip.AddrPortFrom(address.Addr().Unmap().WithZone(""), address.Port())
		switch {
		case !address.IsValid() || address.Port() == 0:
		case endpoint.LastResort:
			last = append(last, endpoint)
		default:
			ready = append(ready, endpoint)
		}
	}
	if len(ready) == 0 {
		for _, endpoint := range last {
			ready = append(ready, routing.Endpoint{Address: endpoint.Address})
		}
	} else if backups {
		ready = append(ready, last...)
	}
	slices.SortStableFunc(ready, func(x, y routing.Endpoint) int { return x.Address.Compare(y.Address) })
	return slices.CompactFunc(ready, func(x, y routing.Endpoint) bool { return x.Address == y.Address })
}

// hashKey returns the variable that a backend hashes by. A request that lacks the key is hashed by the client's
// address.
func (r *renderer) hashKey(backend routing.Backend) string {
	name := backend.HashBy.Name
	switch source := backend.HashBy.Source; {
	case backend.Balance != routing.ConsistentHash || len(name) > 256:
	case source == routing.HashPath:
		return "$path"
	case source == routing.HashHeader && name != "" && originalHeader("http_", name) != "":
		header := "$http_" + variableOf(name)
		return bare(r.variable("", "map", header, `"" $client; default `+header+";"))
	case source == routing.HashCookie:
		entry := `"~(?:^|;) *` + pattern(name) + "=(?<" + namePlaceholder + `_value>[^;]+)" $` + namePlaceholder + "_value;"
		return bare(r.variable("", "map", "$http_cookie", entry+" default $client;"))
	}
	return "$client"
}
