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
// It leaves out the settings of large filters. Routes share one copy of those, which Delta.EncodedBytes accounts for.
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
			bytes += 2 * PatternBytes(filter.Rewrite.Pattern) // The route's path is compiled a second time, for captures.
		case filter.Canary != nil && filter.Canary.HeaderPattern != "":
			bytes += PatternBytes(filter.Canary.HeaderPattern)
		}
	}
	return bytes
}
