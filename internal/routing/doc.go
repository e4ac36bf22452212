// Package routing defines the route table: the listeners, routes, backends and certificates of one load balancer.
// The translators in control/translate build tables, the feed carries them, and each provider serves them.
// The package does no I/O and imports nothing from Kubernetes.
//
// Terms:
//
//   - A virtual host is one listener of a Gateway: a set of host names on one port, with its own routes. Ingress routes
//     belong to no virtual host.
//   - The frontend is the part of a table that applies to the whole load balancer, such as its listeners.
//   - A stream is traffic that is forwarded without being read as HTTP: a TCP or TLS connection, or UDP datagrams.
//   - A feature is something that a table can ask for and that some provider lacks. A filter's needs are the features
//     that a provider must have to apply the filter.
//   - A login is an access rule that checks a password, a client certificate or the reply of an auth service.
//   - A template is text with variables, such as $host, that are filled in from a request.
//   - A path key is a path in the normalised form in which routes and requests are compared; see [PathKey].
//   - A caller is the namespace on whose behalf a proxy connects to a DNS name; see [Cluster].
//   - A delta is the difference between one table and the next.
//   - The text form of a table, route or filter is what its String method prints for people and tests.
//
// Read table.go first. The other files are:
//
//   - backend.go, virtualhost.go, cluster.go: the other parts of a table.
//   - kinds.go: the Filter type and the list of all kinds of filter.
//   - access.go, urlfilters.go, headerfilters.go, delivery.go, template.go: the settings of each kind of filter.
//   - host.go, path.go, ambiguous.go: how hosts and paths are normalised and compared.
//   - pattern.go, patterncheck.go: limits on tenants' regular expressions.
//   - plaintext.go: which paths, headers and templates every provider can handle.
//   - delta.go, edits.go, sharedfilters.go: updating a large table cheaply.
//   - memory.go: estimates of a compiled table's memory.
//   - text.go: the text form of a table.
//
// The subpackages act on a table. Package match finds a request's route, filter runs the route's filters,
// and dispatch combines the two. Package capability reduces a table to what one provider supports.
package routing
