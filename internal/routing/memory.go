package routing

// What the builtin proxy keeps for each part of a compiled table, in bytes, beside the table's text.
// The proxy takes these out of its budget, and the operator uses them to keep a table within the proxy's memory limit.
const (
	RouteBytes    = 1100
	HostBytes     = 400
	FilterBytes   = 600
	BackendBytes  = 550
	EndpointBytes = 350
	// PairBytes is beside the certificates' own bytes.
	PairBytes = 500
)

// CompiledBytes is what the builtin proxy keeps for a route, but for the large filters that routes share.
func (r *Route) CompiledBytes() int64 {
	bytes := int64(RouteBytes + FilterBytes*len(r.Filters))
	for _, share := range r.Backends {
		bytes += int64(FilterBytes * len(share.Filters))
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
			bytes += 2 * PatternBytes(filter.Rewrite.Pattern) // The path is compiled once more, for its captures.
		case filter.Canary != nil && filter.Canary.HeaderPattern != "":
			bytes += PatternBytes(filter.Canary.HeaderPattern)
		}
	}
	return bytes
}
