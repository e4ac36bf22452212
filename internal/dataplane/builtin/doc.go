// Package builtin is Berth's own HTTP, TCP and UDP proxy. It serves one route table at a time,
// and replaces the table without dropping a connection. Packages pod (for berth-proxy) and standalone (for berth run) call it.
//
// Start in proxy.go for the life of a Proxy, and in exchange.go for the life of a request.
//
// A request passes through these files, in this order:
//   - listener.go accepts the connection, and client.go and handshake.go read its PROXY header and do its TLS handshake.
//   - serve_http1.go or serve_http2.go reads the request. http2_conn.go and http2_server.go connect the latter to net/http.
//   - exchange.go asks package dispatch for the route and runs the filters. subrequest.go calls external auth.
//   - delivery.go prepares the request, with bodies.go, mirror.go and affinity.go. Package upstream sends it to a backend.
//   - exchange.go relays the response. responses.go and errorpages.go make the proxy's own responses.
//
// The other files are:
//   - serve_tcp.go and serve_udp.go: traffic that is not HTTP.
//   - table.go, certificates.go and keypair.go: the compiled route table.
//   - memory.go and shedding.go: what work costs, and what happens when memory runs out. limits.go: timeouts and other limits.
//   - stats.go, metrics.go, metrics_writer.go and accesslog.go: metrics and logs.
//   - retire.go: preparing to stop. shared.go: the state that all connections use.
//
// The code for a request is the hot path. Tests check its allocations and the size of its stack.
package builtin
