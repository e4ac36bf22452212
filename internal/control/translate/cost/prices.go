package cost

import (
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
)

// DefaultLimit is the limit of a namespace that no admin has given another.
const DefaultLimit = 64 << 20

// What the parts of a table need, in bytes.
const (
	// OperatorPerObject and OperatorPerRoute are the operator's indexes, tables and encoded copy.
	OperatorPerObject = 5 << 10
	OperatorPerRoute  = 2 << 10
	// TextCopies is how often a proxy has a name or a path: in the feed's text, in the state file, and decoded.
	TextCopies = 3
	// DataCopies is the same for lists and keys, which grow when they are encoded or decoded.
	DataCopies = 4
	// Route, Backend and Endpoint each include their fixed text.
	Route    = routing.RouteBytes + 260
	Backend  = routing.BackendBytes + 200
	Endpoint = routing.EndpointBytes + 160
	// Filter is a route's place for a filter, with the text of a reference or of a small filter.
	Filter = routing.FilterBytes + 200
)

// ClosedHost is the price of the one route that refuses all of a host's requests. Text is the length of the names in that route.
func ClosedHost(text int) int64 { return Route + routing.HostBytes + TextCopies*int64(text) }

// SharesFilters is true of the provider whose routes share one copy of a filter. The others' configuration repeats it for each route.
func SharesFilters(p capability.Provider) bool { return p.Name == "builtin" || p.Name == "" }

// Room is what a load balancer's routes may take of each of its proxies.
type Room struct {
	Bytes int64
	// MemoryLimit is the limit of the proxies' container, from which Bytes follows.
	MemoryLimit int64
}

// proxyNeeds gives what a proxy needs with no routes, and which percentage of the rest a table may take. The builtin proxy builds
// a whole new table while it serves the old one, and needs room for garbage meanwhile.
// nginx and Traefik also hold each table in their own forms.
func proxyNeeds(p capability.Provider) (program, percent int64) {
	switch p.Name {
	case "nginx":
		return 11 << 20, 25
	case "traefik":
		return 32 << 20, 10
	}
	return 6 << 20, 40
}

// RoomIn is the room that a memory limit leaves.
func RoomIn(p capability.Provider, memoryLimit int64) Room {
	const leastRoom = 1 << 20
	program, percent := proxyNeeds(p)
	return Room{Bytes: max((memoryLimit-program)/100*percent, leastRoom), MemoryLimit: memoryLimit}
}

// MemoryLimitFor is the memory limit that leaves a room of this many bytes.
func MemoryLimitFor(p capability.Provider, bytes int64) int64 {
	program, percent := proxyNeeds(p)
	return program + (bytes/percent+1)*100
}
