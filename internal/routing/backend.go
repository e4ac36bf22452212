package routing

import (
	"net/netip"
	"time"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/base/secret"
)

// Backend is where a route sends traffic, usually one port of a Service.
// It has the endpoints and says how to connect to them.
type Backend struct {
	Endpoints []Endpoint `json:"endpoints,omitempty"`
	// Service is the Service port behind the backend. Backends with different settings may share one Service port.
	// Service is zero for a URL outside the cluster, and is not sent in the feed.
	Service ServicePort `json:"-"`
	// FromSlices is true if Endpoints were read from that Service's EndpointSlices. It is not sent in the feed.
	FromSlices bool `json:"-"`
	// External is a DNS name whose addresses are the endpoints.
	External *ExternalName `json:"external,omitempty"`
	// HTTP2 makes the proxy speak HTTP/2 instead of HTTP/1.1. Without TLS, that is h2c with prior knowledge.
	HTTP2 bool `json:"http2,omitempty"`
	// TLS encrypts HTTP requests to the backend. It does not apply to TCP, UDP or TLS passthrough, which forward the
	// client's bytes unchanged.
	TLS *BackendTLS `json:"tls,omitempty"`
	// ProxyProtocol is 1 or 2 to start each connection with a PROXY header of that version.
	// Such a connection carries only one request, so this cannot be combined with HTTP2. It does not apply to UDP.
	ProxyProtocol uint8   `json:"proxyProtocol,omitempty"`
	Balance       Balance `json:"balance,omitempty"`
	HashBy        HashKey `json:"hashBy,omitzero"`
	// Check, if set, limits traffic to the endpoints that pass the health check.
	// If all endpoints fail, all get traffic.
	Check *HealthCheck `json:"check,omitempty"`
}

// HealthCheck is an active check that a proxy makes on each endpoint of a backend, whether or not the backend has traffic.
type HealthCheck struct {
	// Path is fetched with HTTP/1.1, and a status from 200 to 399 passes.
	// If Path is empty, the check only opens a connection.
	Path string `json:"path,omitempty"`
	// TLS encrypts the check's request. It is independent of Backend.TLS.
	TLS      *BackendTLS   `json:"tls,omitempty"`
	Interval time.Duration `json:"interval"`
}

// ServicePort is one port of a Service.
type ServicePort struct {
	Namespace, Name string
	Port            uint16
	UDP             bool
}

// Key returns the Service's namespace and name.
func (p ServicePort) Key() objectref.Key { return objectref.Key{Namespace: p.Namespace, Name: p.Name} }

// Endpoint is one IP address and port of a backend.
type Endpoint struct {
	Address netip.AddrPort `json:"address"`
	// LastResort marks an endpoint that is tried only when no other endpoint answers.
	LastResort bool `json:"lastResort,omitempty"`
}

// ExternalName is a backend's DNS name. The proxy resolves it in the background.
type ExternalName struct {
	Host string `json:"host"`
	Port uint16 `json:"port"`
	// Caller is the namespace on whose behalf the proxy connects. If Host resolves to an endpoint inside the cluster,
	// Table.Cluster must grant that endpoint to this namespace.
	// Caller is empty for the backend of an auth or mirror URL. All namespaces that use the same URL share that
	// backend, so each filter names its own caller.
	Caller string `json:"caller,omitempty"`
	UDP    bool   `json:"udp,omitempty"`
}

// BackendTLS is how to encrypt the connections to a backend.
type BackendTLS struct {
	// ServerName is sent in the handshake as SNI.
	ServerName string `json:"serverName,omitempty"`
	// CA is PEM. If CA or PublicRoots is set, the backend's certificate must be valid for ServerName.
	// Otherwise the certificate is not verified.
	CA []byte `json:"ca,omitempty"`
	// DNSNames and URIs are subject alternative names.
	// If any are set, the certificate must have one of them, and need not be valid for ServerName.
	DNSNames []string `json:"dnsNames,omitempty"`
	URIs     []string `json:"uris,omitempty"`
	// NoSNI leaves ServerName out of the handshake.
	NoSNI bool `json:"noSNI,omitempty"`
	// PublicRoots verifies the certificate against the system's CAs if CA is empty.
	PublicRoots bool `json:"publicRoots,omitempty"`
	// Depth is the largest allowed number of intermediate certificates. Zero means no limit.
	Depth int `json:"depth,omitempty"`
	// Chain and Key are the client certificate that the proxy presents to the backend, as PEM.
	Chain []byte       `json:"chain,omitempty"`
	Key   secret.Bytes `json:"key,omitempty"`
	// MinVersion, MaxVersion and Suites use the numbers of the TLS protocol. Versions below 1.2 are never used.
	MinVersion uint16   `json:"minVersion,omitempty"`
	MaxVersion uint16   `json:"maxVersion,omitempty"`
	Suites     []uint16 `json:"suites,omitempty"`
}

// Balance is how an endpoint is chosen.
type Balance string

// The load-balancing algorithms.
const (
	RoundRobin     Balance = ""
	LeastRequests  Balance = "LeastRequests"
	ConsistentHash Balance = "ConsistentHash"
)

// HashKey says what ConsistentHash hashes. Requests with the same key go to the same endpoint.
// TCP and UDP traffic, and requests that lack the key, are hashed by the client's address.
type HashKey struct {
	Source HashSource `json:"source,omitempty"`
	// Name is the name of the header or cookie.
	Name string `json:"name,omitempty"`
}

// HashSource is the part of a request that is hashed.
type HashSource string

// The sources of a hash key.
const (
	HashClient HashSource = ""
	HashPath   HashSource = "Path"
	HashHeader HashSource = "Header"
	HashCookie HashSource = "Cookie"
)

// IsForbiddenAddress reports whether an address is one that a tenant must never reach through a DNS name or URL.
// Loopback, link-local, multicast and reserved addresses are forbidden, and so are the clouds' metadata services.
func IsForbiddenAddress(address netip.Addr) bool {
	address = address.Unmap()
	// IsGlobalUnicast accepts most of 0.0.0.0/8 and 255.0.0.0/8, though both ranges are reserved.
	reserved := address.Is4() && (address.As4()[0] == 0 || address.As4()[0] == 255)
	return reserved || IsRoutedMetadata(address) || !address.IsGlobalUnicast() || address.Zone() != ""
}

// IsRoutedMetadata reports whether an address is that of a cloud metadata service outside the link-local ranges.
func IsRoutedMetadata(address netip.Addr) bool {
	// The first address is Alibaba Cloud's, and the second is that of AWS over IPv6.
	return address == netip.AddrFrom4([4]byte{100, 100, 100, 200}) ||
		address == netip.AddrFrom16([16]byte{0xfd, 0, 0x0e, 0xc2, 14: 0x02, 15: 0x54}) // fd00:ec2::254
}
