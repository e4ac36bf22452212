package routing

import "github.com/berth-lb/berth/internal/base/objectref"

// VirtualHost is a Gateway's listener: the names on one port that have routes of their own.
// A connection or request belongs to the one on its port whose Host fits most closely, and meets no other's routes.
type VirtualHost struct {
	// Port is that of a Listener: one of the same Protocol, or an HTTPS one for TLS.
	Port     uint16   `json:"port"`
	Protocol Protocol `json:"protocol"`
	// Host is exact, or "*.example.com" for one label or more, or empty for any. TCP and UDP have none.
	Host string `json:"host,omitempty"`
	// Certificates name entries of Table.Certificates. A client gets the first that it can use. With no good pair, handshakes fail.
	Certificates []string `json:"certificates,omitempty"`
	// Passthrough leaves a TLS connection encrypted.
	Passthrough bool `json:"passthrough,omitempty"`
	// Clients, if set, asks for a certificate in the handshake.
	Clients *ClientValidation `json:"clients,omitempty"`
	// Source is the Gateway or ListenerSet that asked for it, and Section is its name there.
	Source  objectref.Ref `json:"source,omitzero"`
	Section string        `json:"section,omitempty"`
}

// TLS is the protocol of a virtual host that carries streams, which it tells apart by server name.
const TLS Protocol = "TLS"

// ClientValidation fails the handshake of a client with no certificate from the CA.
type ClientValidation struct {
	// CA is PEM. If it is empty no certificate is good.
	CA []byte `json:"ca,omitempty"`
	// Optional asks for one, and admits any client.
	Optional bool `json:"optional,omitempty"`
}

// Conditions are what a route of a virtual host asks of a request, beside its host and path. All must hold.
type Conditions struct {
	Method  string       `json:"method,omitempty"`
	Headers []ValueMatch `json:"headers,omitempty"`
	Query   []ValueMatch `json:"query,omitempty"`
}

// ValueMatch compares a header, whose name is in lower case, or the first query parameter of a name.
type ValueMatch struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Regex takes Value for an RE2 expression that must match the whole value.
	Regex bool `json:"regex,omitempty"`
}
