package routing

import "github.com/berth-lb/berth/internal/base/objectref"

// VirtualHost is one listener of a Gateway: a set of host names on one port, with its own routes.
// A connection or request goes to the virtual host on its port whose Host is the most specific match.
// It never falls through to the routes of another virtual host.
type VirtualHost struct {
	// Port is the port of one of the table's listeners.
	// That listener has the same Protocol, except that a TLS virtual host uses an HTTPS listener.
	Port     uint16   `json:"port"`
	Protocol Protocol `json:"protocol"`
	// Host is an exact name, a wildcard such as "*.example.com", or empty for any host.
	// The star stands for one or more labels. Host is empty for TCP and UDP.
	Host string `json:"host,omitempty"`
	// Certificates are keys of Table.Certificates. A client gets the first certificate that it supports.
	// If none has a usable key pair, handshakes fail.
	Certificates []string `json:"certificates,omitempty"`
	// Passthrough forwards TLS connections without decrypting them.
	Passthrough bool `json:"passthrough,omitempty"`
	// Clients, if set, makes the handshake request a client certificate.
	Clients *ClientValidation `json:"clients,omitempty"`
	// Source is the Gateway or ListenerSet that defines the virtual host, and Section is its listener's name in that object.
	Source  objectref.Ref `json:"source,omitzero"`
	Section string        `json:"section,omitempty"`
}

// TLS is the protocol of a virtual host that forwards whole TLS connections, which it routes by server name.
const TLS Protocol = "TLS"

// ClientValidation fails the handshake of a client that has no certificate signed by CA.
type ClientValidation struct {
	// CA is PEM. If it is empty, no certificate is valid.
	CA []byte `json:"ca,omitempty"`
	// Optional requests a certificate, but admits every client whether or not it sends a valid one.
	Optional bool `json:"optional,omitempty"`
}

// Conditions are what a Gateway route requires of a request in addition to its host and path.
// All conditions must match.
type Conditions struct {
	Method  string       `json:"method,omitempty"`
	Headers []ValueMatch `json:"headers,omitempty"`
	Query   []ValueMatch `json:"query,omitempty"`
}

// ValueMatch is a condition on a header or a query parameter. A header's Name is in lower case.
// If a query parameter is repeated, only its first value is compared.
type ValueMatch struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Regex makes Value an RE2 expression that must match the whole value.
	Regex bool `json:"regex,omitempty"`
}
