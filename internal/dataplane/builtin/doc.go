// Package builtin is Berth's own HTTP, TCP and UDP proxy. It serves one route table at a time, and replaces the table
// without dropping a connection. Packages pod (for berth-proxy) and standalone (for berth run) call it.
//
// Start in proxy.go for the life of a Proxy, and in exchange.go for the life of a request.
//
// A request passes through these files, in this order:
//   - listener.go accepts the connection. client.go and handshake.go read its PROXY header and do its TLS handshake.
//   - serve_http1.go or serve_http2.go reads the request. http2_conn.go and http2_server.go connect HTTP/2 to net/http.
//   - exchange.go asks package dispatch for the route and runs the filters. subrequest.go calls external auth.
//   - delivery.go prepares the request, with bodies.go, mirror.go and affinity.go. Package upstream sends it to a
//     backend.
//   - exchange.go relays the response. responses.go and errorpages.go make the proxy's own responses.
//
// The other files are:
//   - serve_tcp.go and serve_udp.go: traffic that is not HTTP.
//   - table.go, certificates.go and keypair.go: the compiled route table.
//   - memory.go and shedding.go: what work costs, and what happens when memory runs out.
//   - limits.go: timeouts and other limits.
//   - stats.go, traffic.go, metrics.go, metrics_writer.go and accesslog.go: traffic reports, metrics and logs.
//   - retire.go: preparing to stop. shared.go: the state that all connections use.
//
// Terms:
//   - An exchange is one request and its response. A call (package upstream) is the part of it that goes to a backend.
//   - A head is a message's first line and header fields. A piece is the part of a body that one read returns.
//   - A responder sends a response in the client's version of HTTP. A sink receives the pieces of a body.
//   - A route's delivery settings say how a request gets to its backend: timeouts, retries, body limits and mirrors.
//   - A subrequest is a request that the proxy makes itself, for external auth or an error page.
//   - A tunnel copies bytes both ways after a 101, as for a WebSocket. A stream route forwards TCP, TLS or UDP.
//   - A session is the datagrams between one UDP client and one endpoint.
//   - A delta is the difference between one route table and the next. A pair is a certificate with its key.
//   - The budget (package budget) is the memory that connections and requests may reserve. A cost is an estimate in
//     bytes.
//   - Each connection or request has a watch (package timeout), which ends it if it makes no progress. One monitor
//     checks all watches.
//   - When memory runs out, the proxy evicts clients that have long been idle, and sheds (refuses or ends) other work.
//     A route's account is what its memory is counted under, to decide whose requests are shed.
//   - A retiring proxy is about to stop. It still accepts connections, but closes each one after its next response.
//
// The code for a request is the hot path. Tests check its allocations and the size of its stack.
package builtin
