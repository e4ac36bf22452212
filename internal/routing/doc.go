// Package routing defines the route table: the listeners, routes, backends and certificates of one load balancer.
// The translators in control/translate build tables, the feed carries them, and each provider serves them.
// The package does no I/O and imports nothing from Kubernetes.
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
