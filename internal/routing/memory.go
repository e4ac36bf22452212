package routing

// These estimate the memory, in bytes, that the builtin proxy uses for each part of a compiled table.
// They do not include the table's encoded text. The proxy subtracts them from its memory budget, and the operator uses
// them to keep a table within the proxy's memory limit.
const (
	RouteBytes    = 1100
	HostBytes     = 400
	FilterBytes   = 600
	BackendBytes  = 550
	EndpointBytes = 350
	// PairBytes is the overhead of a key pair, in addition to the bytes of its certificates.
	PairBytes = 500
)

// CompiledBytes estimates the memory that the builtin proxy uses for a route.
//
// A filter counts as FilterBytes, however large its settings are. The feed sends a filter with 200 bytes of JSON or more
// only once, and all routes share one decoded copy. That copy is counted once for the table, in Delta.EncodedBytes.
func (r *Route) CompiledBytes() int64 {
	bytes := int64(RouteBytes + FilterBytes*len(r.Filters))
	for _, backend := range r.Backends {
		bytes += int64(FilterBytes * len(backend.Filters))
	}
	if r.Path.Type == PathRegex || r.Path.Type == PathWholeRegex {
		bytes += PatternBytes(r.Path.Value)
	}
	for _, matches := range [...][]ValueMatch{r.When.Headers, r.When.Query} {
		for _, match := range matches {
			if match.Regex {
				bytes += PatternBytes(match.Value)
			}
		}
	}
	for _, filter := range r.Filters {
		switch {
		case filter.Rewrite != nil && filter.Rewrite.Pattern != "":
			// A Rewrite's pattern is the route's own PathRegex. Besides the router's copy, which is counted above, the
			// filters compile that expression twice: for the Rewrite, and for the captures of templates.
			bytes += 2 * PatternBytes(filter.Rewrite.Pattern)
		case filter.Canary != nil && filter.Canary.HeaderPattern != "":
			bytes += PatternBytes(filter.Canary.HeaderPattern)
		}
	}
	return bytes
}
