package nginx

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
)

// addStreamBlock adds the stream block, which serves the TCP and UDP listeners.
func (r *renderer) addStreamBlock() {
	r.add("stream {\nerror_log stderr error;\ninclude " + resolverFile + ";\nproxy_connect_timeout 2s;\nproxy_next_upstream_tries 32;")
	r.add(unmapIPv4("remote_addr", "client"))
	r.add(`geo $dollar { default "$"; }`)
	if hasListener(r.table, routing.TCP) {
		r.add(connectionFormat)
	}
	if r.table.AccessLog {
		r.add(`log_format berth escape=json '$pid{"time":"$time_iso8601","level":"INFO","msg":"stream","client":"$client",` +
			`"listener":"$listener","bytesSent":$bytes_sent,"seconds":$session_time,` +
			`"route":"$route_key","source":"$route_source","endpoint":"$upstream_addr"}$pid';`)
		r.declareListenerNames(routing.TCP, routing.UDP)
	}
	for _, listener := range r.table.Listeners {
		options := ""
		timeout := "proxy_timeout 1h; proxy_half_close on; proxy_socket_keepalive on;"
		if listener.Protocol == routing.UDP {
			options = " udp"
			timeout = "proxy_timeout 60s;"
		} else if listener.Protocol != routing.TCP {
			continue
		}
		backend, found := r.table.Backends[listener.Backend]
		if listener.Protocol == routing.UDP { // The PROXY protocol does not apply to UDP.
			backend.ProxyProtocol = 0
		}
		// Deny every client if the backend is missing, or if the table asks for a use of the PROXY protocol that nginx
		// lacks. nginx cannot limit incoming PROXY headers to trusted proxies, and it sends only version 1. The
		// listener's ProxyProtocol is a flag, and the backend's is a version number.
		action := `deny all; return "";`
		isOpen := found && !listener.ProxyProtocol && backend.ProxyProtocol < 2
		if isOpen {
			action = r.streamAccessRules(listener)
			action += "proxy_pass " + r.upstream(&r.lines, "stream", listener.Backend, backend, "$client") + "; " + timeout
			if backend.ProxyProtocol == 1 {
				action += " proxy_protocol on;"
			}
		}
		r.add("server {")
		r.addListen(listener, options)
		r.addStreamLogs(listener, isOpen)
		r.add(action + "\n}")
	}
	r.add("}")
}

// addStreamLogs adds the logs of a TCP or UDP listener. They name the Gateway's route for the port, or else the listener.
func (r *renderer) addStreamLogs(listener routing.Listener, isOpen bool) {
	id, source := trafficapi.IDOfListener(listener.Name), ""
	name, isRouted := r.router.StreamOf(listener)
	if isRouted {
		id, source = trafficapi.IDOfRoute(name, r.table.Routes[name].Source), r.table.Routes[name].Source.String()
	} else {
		name = "listener " + listener.Name
	}
	if listener.Protocol == routing.TCP {
		r.add(fmt.Sprintf("set $route_id %d;\nset $is_open %t;\n%s", id, isOpen, logTo(connectionPipe)))
	}
	if r.table.AccessLog {
		r.add("set $route_key " + literal(clip(name)) + ";\nset $route_source " + literal(clip(source)) + ";\naccess_log /dev/stdout berth;")
	}
}

// streamAccessRules returns directives that admit only the clients within all source ranges of a listener's route. Any
// other kind of access rule denies every client.
func (r *renderer) streamAccessRules(listener routing.Listener) string {
	name, _ := r.router.StreamOf(listener)
	filters := r.table.Routes[name].Filters
	if !slices.ContainsFunc(filters, routing.Filter.IsAccessRule) {
		return ""
	}
	admitted := []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
	for _, each := range filters {
		if each.SourceRanges != nil {
			admitted = intersection(admitted, each.SourceRanges.Allow)
		} else if each.IsAccessRule() {
			admitted = nil
		}
	}
	var text strings.Builder
	for _, network := range admitted {
		if isUsableNetwork(network) {
			text.WriteString("allow " + network.Masked().String() + ";\n")
		}
	}
	return text.String() + "deny all;\n"
}

// intersection returns the networks that both lists cover. When two networks overlap, one always lies within the other.
func intersection(first, second []netip.Prefix) (both []netip.Prefix) {
	// Keep each network of the first list that lies within a network of the second list, and then the other way round.
	for _, lists := range [][2][]netip.Prefix{{first, second}, {second, first}} {
		for _, inner := range lists[0] {
			if slices.ContainsFunc(lists[1], func(outer netip.Prefix) bool { return outer.Bits() <= inner.Bits() && outer.Overlaps(inner) }) {
				both = append(both, inner)
			}
		}
	}
	slices.SortFunc(both, netip.Prefix.Compare)
	return slices.Compact(both)
}
