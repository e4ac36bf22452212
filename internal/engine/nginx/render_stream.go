package nginx

import "github.com/berth-lb/berth/internal/routing"

func (r *renderer) stream() {
	r.add("stream {\nerror_log stderr error;\ninclude " + resolverFile + ";\nproxy_connect_timeout 2s;\nproxy_next_upstream_tries 32;")
	r.add(unmapped("remote_addr", "client"))
	r.add(`geo $dollar { default "$"; }`)
	if r.table.AccessLog {
		r.add(`log_format berth escape=json '{"time":"$time_iso8601","level":"INFO","msg":"stream","client":"$client","listener":"$listener",` +
			`"bytesSent":$bytes_sent,"seconds":$session_time,"endpoint":"$upstream_addr"}';` + "\naccess_log /dev/stdout berth;")
		r.listenerNames(routing.TCP, routing.UDP)
	}
	for _, listener := range r.table.Listeners {
		options, timeout := "", "proxy_timeout 1h; proxy_half_close on; proxy_socket_keepalive on;"
		if listener.Protocol == routing.UDP {
			options, timeout = " udp", "proxy_timeout 60s;"
		} else if listener.Protocol != routing.TCP {
			continue
		}
		backend, found := r.table.Backends[listener.Backend]
		if listener.Protocol == routing.UDP {
			backend.ProxyProtocol = 0
		}
		action := `deny all; return "";`
		if found && !listener.ProxyProtocol && backend.ProxyProtocol < 2 {
			action = "proxy_pass " + r.upstream(&r.lines, "stream", listener.Backend, backend, "$client") + "; " + timeout
			if backend.ProxyProtocol == 1 {
				action += " proxy_protocol on;"
			}
		}
		r.add("server {")
		r.listen(listener, options)
		r.add(action + "\n}")
	}
	r.add("}")
}
