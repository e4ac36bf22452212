package nginx

import (
	"fmt"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// This file renders the http block and its one server block. nginx's maps choose the route and backend for a request
// (see render_route.go), and the server block then jumps to the location that serves that backend.

// httpSettings are the fixed directives of the http block. They stream every body, so that none is written to a file.
// They also declare these variables:
//   - $dollar is a dollar sign, for which nginx has no escape. $nothing is empty, for places that need some variable.
//   - $upgrade is the Upgrade header for the backend, and $upgrading is the matching Connection header. An upgrade to
//     h2c is dropped, because nginx would tunnel the later HTTP/2 requests past the routes and their access rules.
//   - $unnamed_server is "nginx" if a backend answered without a Server header. responseHeaders adds it as that header.
//   - $trailers is the TE header for the backend. Only the value "trailers" is passed on.
//   - $manner is the kind of request: upgrade, grpc (but not gRPC-Web), events (server-sent events) or plain. Each kind
//     has its own location, since the kinds differ in timeouts and protocol.
//   - $authority is the Host header for the backend. It is the client's own header if that names $host, give or take
//     case, a final dot and a port. Otherwise it is built from $host, so the backend sees the host that chose the
//     route.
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
map "$upgrading $content_type $http_accept" $manner { "~^upgrade" upgrade; "~*^ application/grpc(?!-web)" grpc; ` +
	`"~*text/event-stream" events; default plain; }
map "$host $http_host" $authority { "~*^(\S+) \1\.?(?::\d*)?$" $http_host; default $host$is_request_port$request_port; }`

// backendSettings are the fixed directives for backends, and are repeated for the gRPC module. They stop a backend from
// controlling nginx with X-Accel headers.
const backendSettings = `
proxy_ignore_headers X-Accel-Redirect X-Accel-Expires X-Accel-Limit-Rate X-Accel-Buffering X-Accel-Charset;
proxy_connect_timeout 2s;
proxy_next_upstream error timeout;
proxy_next_upstream_tries 32;
proxy_ssl_protocols TLSv1.2 TLSv1.3;
proxy_ssl_verify_depth 8;`

// forGRPC renames directives of the proxy module to those of the gRPC module. Each directive must start its own line.
func forGRPC(text string) string { return strings.ReplaceAll("\n"+text, "\nproxy_", "\ngrpc_") }

// addHTTPBlock adds the http block, which serves the HTTP and HTTPS listeners and the status page.
func (r *renderer) addHTTPBlock() {
	keepAlive := r.settings.KeepAliveSeconds
	if r.retiring { // A drain is coming, so close each connection after its next response.
		keepAlive = 0
	}
	r.add("http {\ninclude " + resolverFile + ";")
	r.add(httpSettings + backendSettings + forGRPC(backendSettings))
	// keepalive_min_timeout stops a reload from closing a connection whose next request is probably on its way.
	r.add(fmt.Sprintf("keepalive_timeout %ds;\nkeepalive_min_timeout %ds;\n"+
		"proxy_buffer_size %dk;\nproxy_buffers 4 %[3]dk;\ngrpc_buffer_size %[3]dk;",
		keepAlive, min(keepAlive, 1), r.settings.ProxyBufferKiB))
	r.add("access_log off;\nserver { listen unix:" + statusSocket + "; location / { stub_status; } }")
	if hasListener(r.table, routing.HTTP, routing.HTTPS) {
		r.add(pathVariables())
		r.declareForwarding()
		r.declareRouting()
		r.add(requestFormat)
		r.join(r.declared)
		for number, text := range r.variables.texts {
			r.addFor(r.variables.routes[number], strings.ReplaceAll(text, namePlaceholder, fmt.Sprint("v", number)))
		}
		r.addServer()
	}
	r.add("}")
}

// namePlaceholder marks where a variable's name or a location's number goes, until that is known. The function quote
// strips this byte from a tenant's text, so the text cannot be mistaken for the placeholder.
const namePlaceholder = "\x00"

// variable declares an nginx variable and returns a reference to it, such as ${v3}. kind is map, geo or split_clients,
// subject is the block's input, and body holds its entries. Identical declarations share one variable. If nginx rejects
// the declaration, the named route is closed. The name is empty for a variable that belongs to no single route.
func (r *renderer) variable(route, kind, subject, body string) string {
	return fmt.Sprintf("${v%d}", r.variables.number(fmt.Sprintf("%s %s $%s {\n%s\n}", kind, subject, namePlaceholder, body), route))
}

// bare removes the braces from a variable reference, for directives that allow none.
func bare(reference string) string { return strings.NewReplacer("{", "", "}", "").Replace(reference) }

// addServer adds the one server block for all HTTP and HTTPS listeners.
func (r *renderer) addServer() {
	if hasListener(r.table, routing.HTTPS) {
		r.declareCertificates()
	}
	r.add("server {")
	for _, listener := range r.table.Listeners {
		switch listener.Protocol {
		case routing.HTTP:
			r.addListen(listener, "")
		case routing.HTTPS:
			r.addListen(listener, " ssl")
		}
	}
	if hasListener(r.table, routing.HTTPS) {
		// With valid=0s, nginx checks a cached key pair against its file once in each second, because it measures the
		// age of a cache entry in whole seconds.
		r.add("ssl_certificate $certificate;\nssl_certificate_key $certificate;\nssl_certificate_cache max=128 inactive=10m valid=0s;")
	}
	r.add(logTo(requestPipe))
	if r.table.AccessLog {
		r.add("access_log /dev/stdout berth;")
	}
	if len(r.zones) > 0 {
		// The rate limit zones are keyed by $limited, and nginx refuses a variable that nothing sets. The routes that
		// would set it may all be closed, so set it here too.
		r.add(`set $limited "";`)
	}
	// Refuse a malformed path, and a path that could bypass an access rule. Then jump to the location for the chosen
	// backend ($place) and the kind of request ($manner). With no route, $place is "none", which gets the 404.
	//
	// A backend with no endpoints has only the placeholder endpoint, to which every connection fails. @failed turns
	// that 502 into a 503.
	r.add(fmt.Sprintf(`
error_page 502 = @failed;
if ($malformed) { return 400; }
if ($refused) { return 403; }
rewrite ^ /$place/$manner last;
location / { return 404; }
location @failed { if ($upstream_addr = %s) { return 503; } return 502; }`, placeholderEndpoint()))
	for number, text := range r.locations.texts {
		r.addFor(r.locations.routes[number], strings.ReplaceAll(text, namePlaceholder, fmt.Sprint(number)))
	}
	r.add("}")
}
