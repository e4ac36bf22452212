package routing

import (
	"net/netip"
	"time"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/base/secret"
)

// Backend is the endpoints behind one port of a Service, and how to speak to them.
type Backend struct {
	Endpoints []Endpoint `json:"endpoints,omitempty"`
	// Service is the port that the backend stands for, whatever the backend's name. It is zero for a URL outside the cluster.
	// FromSlices says that Endpoints were read from that Service's EndpointSlices. Neither crosses the feed.
	Service    ServicePort `json:"-"`
	FromSlices bool        `json:"-"`
	// External is a DNS name whose addresses are the endpoints.
	External *ExternalName `json:"external,omitempty"`
	// HTTP2 speaks HTTP/2 in place of HTTP/1.1, with prior knowledge if there is no TLS.
	HTTP2 bool `json:"http2,omitempty"`
	// TLS encrypts HTTP requests. Streams and passthrough carry the client's bytes as they are.
	TLS *BackendTLS `json:"tls,omitempty"`
	// ProxyProtocol is the version, 1 or 2, of a PROXY header that starts each connection.
	// Such a connection carries one request, so it does not go with HTTP2. UDP ignores it.
	ProxyProtocol uint8   `json:"proxyProtocol,omitempty"`
	Balance       Balance `json:"balance,omitempty"`
	HashBy        HashKey `json:"hashBy,omitzero"`
	// Check, if set, sends traffic to the endpoints that pass it, while any does.
	Check *HealthCheck `json:"check,omitempty"`
}

// HealthCheck is what a proxy asks each endpoint of a backend, whether or not it has traffic.
type HealthCheck struct {
	// Path is fetched with HTTP/1.1, and a status from 200 to 399 passes. With none, a connection passes.
	Path string `json:"path,omitempty"`
	// TLS encrypts the request, whatever the backend's traffic is.
	TLS      *BackendTLS   `json:"tls,omitempty"`
	Interval time.Duration `json:"interval"`
}

// ServicePort is one port of a Service.
type ServicePort struct {
	Namespace, Name string
	Port            uint16
	UDP             bool
}

// Key is the Service's namespace and name.
func (p ServicePort) Key() objectref.Key { return objectref.Key{Namespace: p.Namespace, Name: p.Name} }

// Endpoint is one place that serves a backend.
type Endpoint struct {
	Address netip.AddrPort `json:"address"`
	// LastResort is tried only when no other endpoint answers.
	LastResort bool `json:"lastResort,omitempty"`
}

// ExternalName is resolved by the proxy, in the background.
type ExternalName struct {
	Host string `json:"host"`
	Port uint16 `json:"port"`
	// Caller is the namespace whose grants say where in the cluster the name may lead. The backend of an auth or
	// mirror URL has none: all namespaces that write the URL share the backend, so each filter names its own caller.
	Caller string `json:"caller,omitempty"`
	UDP    bool   `json:"udp,omitempty"`
}

// BackendTLS is how to encrypt the connections to a backend.
type BackendTLS struct {
	// ServerName is sent in the handshake.
	ServerName string `json:"serverName,omitempty"`
	// CA is PEM. With it or PublicRoots the backend must show a certificate for ServerName; otherwise any will do.
	CA []byte `json:"ca,omitempty"`
	// DNSNames and URIs, if there are any, take the place of ServerName as what the certificate must have one of.
	DNSNames []string `json:"dnsNames,omitempty"`
	URIs     []string `json:"uris,omitempty"`
	// NoSNI leaves ServerName out of the handshake. PublicRoots verifies with the system's CAs, where there is no CA.
	NoSNI       bool `json:"noSNI,omitempty"`
	PublicRoots bool `json:"publicRoots,omitempty"`
	// Depth, unless zero, is the most intermediate certificates.
	Depth int `json:"depth,omitempty"`
	// Chain and Key are PEM: the certificate to show the backend.
	Chain []byte       `json:"chain,omitempty"`
	Key   secret.Bytes `json:"key,omitempty"`
	// MinVersion, MaxVersion and Suites are TLS's own numbers. No version below 1.2 is spoken.
	MinVersion uint16   `json:"minVersion,omitempty"`
	MaxVersion uint16   `json:"maxVersion,omitempty"`
	Suites     []uint16 `json:"suites,omitempty"`
}

// Balance is how an endpoint is chosen.
type Balance string

// The ways to balance.
const (
	RoundRobin     Balance = ""
	LeastRequests  Balance = "LeastRequests"
	ConsistentHash Balance = "ConsistentHash"
)

// HashKey is what ConsistentHash keeps on one endpoint. Streams, and requests that lack the key, use the client's address.
type HashKey struct {
	Source HashSource `json:"source,omitempty"`
	// Name is that of the header or cookie.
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

// Forbidden says that no name or URL of a tenant's may lead to an address: it is the node's own, a cloud's metadata service, or no one's.
func Forbidden(address netip.Addr) bool {
	address = address.Unmap()
	reserved := address.Is4() && (address.As4()[0] == 0 || address.As4()[0] == 255)
	return reserved || IsRoutedMetadata(address) || !address.IsGlobalUnicast() || address.Zone() != ""
}

// IsRoutedMetadata is true of the clouds' metadata services that are outside the link-local ranges.
func IsRoutedMetadata(address netip.Addr) bool {
	return address == netip.AddrFrom4([4]byte{100, 100, 100, 200}) ||
		address == netip.AddrFrom16([16]byte{0xfd, 0, 0x0e, 0xc2, 14: 0x02, 15: 0x54}) // fd00:ec2::254
}
