package cost

import (
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
)

// DefaultLimit is the memory that a namespace's routes may take, in bytes, unless an admin sets another limit.
const DefaultLimit = 64 << 20

// The estimated sizes of the parts of a route table.
const (
	// OperatorPerObject and OperatorPerRoute are the bytes that the operator needs for its indexes, its tables and their encoded copy.
	OperatorPerObject = 5 << 10
	OperatorPerRoute  = 2 << 10
	// TextCopies is the number of copies that a proxy has of a name or a path: in the feed's text, in the state file, and decoded.
	TextCopies = 3
	// DataCopies replaces TextCopies for lists and keys, which grow when they are encoded or decoded.
	DataCopies = 4
	// RouteBytes, BackendBytes and EndpointBytes are what a proxy needs for one route, backend or endpoint.
	// Each includes the fixed text of the encoded form.
	RouteBytes    = routing.RouteBytes + 260
	BackendBytes  = routing.BackendBytes + 200
	EndpointBytes = routing.EndpointBytes + 160
	// FilterBytes is what a proxy needs for one filter of one route. It includes the text of a small filter, or of a
	// reference to a shared filter.
	FilterBytes = routing.FilterBytes + 200
)

// ClosedHostBytes returns the size of the route that refuses all requests for a host.
// The argument is the total length of the names in that route.
func ClosedHostBytes(text int) int64 { return RouteBytes + routing.HostBytes + TextCopies*int64(text) }

// SharesFilters reports whether a provider's routes share one copy of a filter. Only the builtin provider's do.
// The configuration of the other providers repeats a filter for each route.
func SharesFilters(p capability.Provider) bool { return p.Name == "builtin" || p.Name == "" }

// Capacity is the memory that a load balancer's routes may take in each of its proxies.
type Capacity struct {
	Bytes int64
	// MemoryLimit is the memory limit of the proxy container, from which Bytes is computed.
	MemoryLimit int64
}

// proxyMemoryModel returns the bytes that a provider's proxy needs with no routes, and the percentage of the remaining
// memory that a route table may take. The percentage is low because the builtin proxy builds a whole new table while it
// serves the old one, and makes garbage meanwhile. nginx and Traefik also keep each table in their own format.
func proxyMemoryModel(p capability.Provider) (baseBytes, percent int64) {
	switch p.Name {
	case "nginx":
		return 11 << 20, 25
	case "traefik":
		return 32 << 20, 10
	}
	return 6 << 20, 40
}

// CapacityOf returns the capacity of a provider's proxy that has this memory limit.
func CapacityOf(p capability.Provider, memoryLimit int64) Capacity {
	const minCapacity = 1 << 20
	baseBytes, percent := proxyMemoryModel(p)
	return Capacity{Bytes: max((memoryLimit-baseBytes)/100*percent, minCapacity), MemoryLimit: memoryLimit}
}

// MemoryLimitFor returns the memory limit that gives a capacity of this many bytes. It is the inverse of CapacityOf.
func MemoryLimitFor(p capability.Provider, bytes int64) int64 {
	baseBytes, percent := proxyMemoryModel(p)
	return baseBytes + (bytes/percent+1)*100
}
