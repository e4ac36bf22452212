package nginx

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// httpSettings stream every body, so that none is written to a file.
const httpSettings = `
error_log stderr error;
client_body_temp_path tmp;
proxy_temp_path tmp;
fastcgi_temp_path tmp;
uwsgi_temp_path tmp;
scgi_temp_path tmp;
map_hash_bucket_size 512;
map_hash_max_size 16384;
variables_hash_bucket_size 256;
variables_hash_max_size 16384;
proxy_headers_hash_bucket_size 512;
types {}
server_tokens off;
merge_slashes off;
msie_padding off;
http2 on;
client_header_timeout 20s;
large_client_header_buffers 2 32k;
client_max_body_size 0;
keepalive_requests 1000000;
keepalive_time 24h;
proxy_request_buffering off;
proxy_buffering off;
proxy_max_temp_file_size 0;
proxy_redirect off;
proxy_pass_trailers on;
ssl_protocols TLSv1.2 TLSv1.3;
ssl_ciphers ECDHE+AESGCM:ECDHE+CHACHA20;
geo $dollar { default "$"; }
geo $nothing { default ""; }
absolute_redirect off;
limit_req_log_level info;
limit_conn_log_level info;
map $http_upgrade $upgrade { "" ""; "~*h2c" ""; default $http_upgrade; }
map $upgrade $upgrading { "" ""; default upgrade; }
map "$upstream_status:$upstream_http_server" $unnamed_server { "~^\d[^:]*:$" nginx; }
map $http_te $trailers { "~*trailers" trailers; }
map "$upgrading $content_type $http_accept" $manner { "~^upgrade" upgrade; "~*^ application/grpc(?!-web)" grpc; "~*text/event-stream" events; default plain; }
map "$host $http_host" $authority { "~*^(\S+) \1\.?(?::\d*)?$" $http_host; default $host$is_request_port$request_port; }`

// backendSettings hold for the gRPC module too. They keep a backend from steering nginx with X-Accel headers.
const backendSettings = `
proxy_ignore_headers X-Accel-Redirect X-Accel-Expires X-Accel-Limit-Rate X-Accel-Buffering X-Accel-Charset;
proxy_connect_timeout 2s;
proxy_next_upstream error timeout;
proxy_next_upstream_tries 32;
proxy_ssl_protocols TLSv1.2 TLSv1.3;
proxy_ssl_verify_depth 8;`

// forGRPC gives the gRPC module's names to directives of the proxy module, each on a line of its own.
func forGRPC(text string) string { return strings.ReplaceAll("\n"+text, "\nproxy_", "\ngrpc_") }

func (r *renderer) http() {
	keepAlive := r.settings.KeepAliveSeconds
	if r.retiring {
		keepAlive = 0
	}
	r.add("http {\ninclude " + resolverFile + ";")
	r.add(httpSettings + backendSettings + forGRPC(backendSettings))
	// The minimum keeps a reload from closing a connection on which the next request is likely on its way.
	r.add(fmt.Sprintf("keepalive_timeout %ds;\nkeepalive_min_timeout %ds;\nproxy_buffer_size %dk;\nproxy_buffers 4 %[3]dk;\ngrpc_buffer_size %[3]dk;",
		keepAlive, min(keepAlive, 1), r.settings.ProxyBufferKiB))
	r.add("access_log off;\nserver { listen unix:" + statusSocket + "; location / { stub_status; } }")
	if has(r.table, routing.HTTP, routing.HTTPS) {
		r.add(pathVariables())
		r.forwarding()
		r.routing()
		r.join(r.declared)
		for number, text := range r.variables.texts {
			r.addFor(r.variables.routes[number], strings.ReplaceAll(text, unnamed, fmt.Sprint("v", number)))
		}
		r.server()
	}
	r.add("}")
}

// unnamed stands for a variable's own name in its declaration. No quoted text holds it.
const unnamed = "\x00"

// variable declares one, unless its like has been, and returns how to refer to it.
func (r *renderer) variable(route, kind, subject, body string) string {
	return fmt.Sprintf("${v%d}", r.variables.number(fmt.Sprintf("%s %s $%s {\n%s\n}", kind, subject, unnamed, body), route))
}

// bare is a reference for the places that take no braces.
func bare(reference string) string { return strings.NewReplacer("{", "", "}", "").Replace(reference) }

func (r *renderer) server() {
	if has(r.table, routing.HTTPS) {
		r.certificateNames()
	}
	r.add("server {")
	for _, listener := range r.table.Listeners {
		switch listener.Protocol {
		case routing.HTTP:
			r.listen(listener, "")
		case routing.HTTPS:
			r.listen(listener, " ssl")
		}
	}
	if has(r.table, routing.HTTPS) {
		// With no validity, a cached pair is checked against its file in each new second.
		r.add("ssl_certificate $certificate;\nssl_certificate_key $certificate;\nssl_certificate_cache max=128 inactive=10m valid=0s;")
	}
	if r.table.AccessLog {
		r.add("access_log /dev/stdout berth;")
	}
	if len(r.zones) > 0 {
		r.add(`set $limited "";`) // The routes that would set it may all be closed.
	}
	r.add(fmt.Sprintf(`
error_page 502 = @failed;
if ($malformed) { return 400; }
if ($refused) { return 403; }
rewrite ^ /$place/$manner last;
location / { return 404; }
location @failed { if ($upstream_addr = %s) { return 503; } return 502; }`, nowhere()))
	for number, text := range r.places.texts {
		r.addFor(r.places.routes[number], strings.ReplaceAll(text, unnamed, fmt.Sprint(number)))
	}
	r.add("}")
}

// certificateNames gives every known host a file of its own, so that which pair it gets can change without a reload.
func (r *renderer) certificateNames() {
	var pairs routing.Hosts[routing.Certificate]
	hosts := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(r.table.Certificates)) {
		pair := r.table.Certificates[name]
		for _, host := range pair.Hosts {
			pairs.Set(host, &pair)
			hosts[host] = true
		}
	}
	for _, route := range r.table.Routes {
		hosts[route.Host] = true
	}
	var fallback routing.Certificate
	for _, name := range r.table.DefaultCertificates {
		fallback = r.table.Certificates[name]
	}
	r.certificates["host-default"] = fallback
	r.add(`map "=$ssl_server_name" $certificate {` + "\ndefault host-default;")
	for _, host := range slices.Sorted(maps.Keys(hosts)) {
		if !validHost(host) {
			continue
		}
		file := "host-" + digest(host)
		switch exact, wildcard := pairs.Find(host); {
		case exact != nil:
			r.certificates[file] = *exact
		case wildcard != nil:
			r.certificates[file] = *wildcard
		default:
			r.certificates[file] = fallback
		}
		r.add(hostKey(host) + " " + file + ";")
	}
	r.add("}")
}

// forwarding settles who the client is, and what the backend and the log are told of it.
func (r *renderer) forwarding() {
	r.add(unmapped("remote_addr", "client") + "\n" + unmapped("realip_remote_addr", "peer"))
	r.add("geo $peer $trusted {\n" + networks(r.table.TrustedProxies) + "\n}")
	for _, network := range r.table.TrustedProxies {
		if nameable(network) {
			r.add("set_real_ip_from " + network.Masked().String() + ";")
		}
	}
	r.add(`
real_ip_header X-Forwarded-For;
real_ip_recursive on;
map $sent_proto $secure { "~*^https$" 1; }
map $secure $client_scheme { 1 https; default http; }`)
	believe := func(name, said, value, otherwise string) {
		r.add(fmt.Sprintf(`map "$trusted:$http_%s" $%s { "~^1:." "%s"; default "%s"; }`, said, name, value, otherwise))
	}
	believe("sent_for", "x_forwarded_for", "$http_x_forwarded_for, $peer", "$peer")
	believe("sent_host", "x_forwarded_host", "$http_x_forwarded_host", "$authority")
	believe("sent_port", "x_forwarded_port", "$http_x_forwarded_port", "$server_port")
	believe("sent_proto", "x_forwarded_proto", "$http_x_forwarded_proto", "$scheme")
	for _, name := range vouchedHeaders() {
		believe("vouched_"+variableOf(name), variableOf(name), "$http_"+variableOf(name), "")
	}
	if r.table.AccessLog {
		r.add(`
map "$trusted:$http_x_request_id" $id { "~^1:.{1,128}$" $http_x_request_id; default $request_id; }
map $status $status_number { "~^0|^499$" 0; default $status; }
log_format berth escape=json '{"time":"$time_iso8601","level":"INFO","msg":"request","id":"$id","client":"$client","listener":"$listener",'
'"protocol":"$server_protocol","method":"$request_method","host":"$authority","path":"$path","userAgent":"$http_user_agent",'
'"status":$status_number,"bytesSent":$body_bytes_sent,"seconds":$request_time,"route":"$route_key","source":"$route_source","endpoint":"$upstream_addr"}';`)
		r.listenerNames(routing.HTTP, routing.HTTPS)
	}
	headers := r.requestHeaders(nil, nil) + "\n" + r.responseHeaders(nil, nil)
	r.add(headers)
	for line := range strings.Lines(headers) {
		if strings.HasPrefix(line, "proxy_") {
			r.add(forGRPC(line))
		}
	}
}

// vouchedHeaders pass only from a trusted proxy. nginx cannot drop headers by a prefix, so these are the ones in common use.
func vouchedHeaders() []string {
	names := []string{"Forwarded"}
	for suffix := range strings.FieldsSeq("Scheme Ssl Protocol Server Prefix Path Uri Url Method By User Email Groups Preferred-Username Access-Token Client-Cert Tls-Client-Cert") {
		names = append(names, "X-Forwarded-"+suffix)
	}
	return names
}

func variableOf(header string) string { return strings.ToLower(strings.ReplaceAll(header, "-", "_")) }

// changed applies filters to headers whose values are already words of the file. One that is removed stays, with no value.
func changed(headers []routing.Header, all []*routing.HeaderChanges) []routing.Header {
	set := func(name, value string) {
		headers = slices.DeleteFunc(headers, func(h routing.Header) bool { return strings.EqualFold(h.Name, name) })
		headers = append(headers, routing.Header{Name: name, Value: literal(value)})
	}
	for _, changes := range all {
		for _, name := range changes.Remove {
			set(name, "")
		}
		for _, header := range changes.Set {
			set(header.Name, header.Value)
		}
	}
	return headers
}

// requestHeaders is the whole list, since a location that sets one header inherits none.
func (r *renderer) requestHeaders(changes []*routing.HeaderChanges, settings []setting) string {
	var headers []routing.Header
	add := func(name, value string) { headers = append(headers, routing.Header{Name: name, Value: value}) }
	add("Host", "$authority")
	add("Connection", "$upgrading")
	add("Upgrade", "$upgrade")
	add("TE", "$trailers")
	add("Proxy", `""`)
	add("Proxy-Connection", `""`)
	add("HTTP2-Settings", `""`)
	add("X-Real-IP", "$client")
	for _, suffix := range []string{"For", "Host", "Port", "Proto"} {
		add("X-Forwarded-"+suffix, "$sent_"+variableOf(suffix))
	}
	for _, name := range vouchedHeaders() {
		if len(r.table.TrustedProxies) > 0 {
			add(name, "$vouched_"+variableOf(name))
		} else {
			add(name, `""`)
		}
	}
	if r.table.AccessLog {
		add("X-Request-ID", "$id")
	}
	var text []string
	for _, header := range r.settled(changed(headers, changes), settings, "http_") {
		if strings.EqualFold(header.Name, "Host") && header.Value == `""` {
			header.Value = "$authority"
		}
		text = append(text, "proxy_set_header "+quote(header.Name)+" "+header.Value+";")
	}
	return strings.Join(text, "\n")
}

func (r *renderer) responseHeaders(changes []*routing.HeaderChanges, settings []setting) string {
	var headers []routing.Header
	if r.table.AccessLog {
		headers = append(headers, routing.Header{Name: "X-Request-ID", Value: "$id"})
	}
	var text []string
	passed := []string{"Server", "Date", "X-Accel-Buffering"}
	var replacing []setting
	for i, each := range settings {
		replaced := slices.ContainsFunc(settings[i:], func(later setting) bool { return !later.appends && strings.EqualFold(later.name, each.name) })
		if replaced {
			replacing = append(replacing, each)
		} else { // A field of its own, since those of Set-Cookie cannot be joined.
			text = append(text, "add_header "+quote(each.name)+" "+r.when(each.conditions, quote(each.value), `""`)+" always;")
		}
	}
	for _, header := range r.settled(changed(headers, changes), replacing, "upstream_http_") {
		passed = slices.DeleteFunc(passed, func(name string) bool { return strings.EqualFold(name, header.Name) })
		text = append(text, "proxy_hide_header "+quote(header.Name)+";", "add_header "+quote(header.Name)+" "+header.Value+" always;")
	}
	if slices.Contains(passed, "Server") {
		text = append(text, "add_header Server $unnamed_server;")
	}
	// A location that passes none would inherit them all.
	for _, name := range append(passed, "X-Pad") {
		text = append(text, "proxy_pass_header "+name+";")
	}
	return strings.Join(text, "\n")
}
