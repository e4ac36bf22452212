package message

import "strings"

// Role says how a proxy treats a header field. Only EndToEnd fields are forwarded.
// The proxy reads the other fields, and writes its own for the next hop.
type Role uint8

// The roles. Most are named after their header. OtherHop is any other hop-by-hop header, such as Keep-Alive.
const (
	EndToEnd Role = iota
	Host
	ContentLength
	TransferEncoding
	Connection
	Upgrade
	Expect
	TE
	OtherHop
)

// RoleOf returns the role of a header name. It runs for every field of every message, so it looks at the length first.
func RoleOf(name string) Role {
	// roleIfNamed returns the given role if the header has the given lower-case name, and otherwise EndToEnd.
	// EndToEnd is zero, so max combines two calls. ORing a letter with 0x20 makes it lower case.
	roleIfNamed := func(lowerName string, role Role) Role {
		if name[0]|0x20 == lowerName[0] && strings.EqualFold(name, lowerName) {
			return role
		}
		return EndToEnd
	}
	switch len(name) {
	case 2:
		return roleIfNamed("te", TE)
	case 4:
		return roleIfNamed("host", Host)
	case 6:
		return roleIfNamed("expect", Expect)
	case 7:
		return roleIfNamed("upgrade", Upgrade)
	case 10:
		return max(roleIfNamed("connection", Connection), roleIfNamed("keep-alive", OtherHop))
	case 14:
		return max(roleIfNamed("content-length", ContentLength), roleIfNamed("http2-settings", OtherHop))
	case 16:
		return roleIfNamed("proxy-connection", OtherHop)
	case 17:
		return roleIfNamed("transfer-encoding", TransferEncoding)
	case 18:
		return roleIfNamed("proxy-authenticate", OtherHop)
	case 19:
		return roleIfNamed("proxy-authorization", OtherHop)
	}
	return EndToEnd
}

// IsForwarding reports whether a header tells the backend who the client is or how it connected, as X-Forwarded-For
// does. An underscore counts as a dash, because CGI-style backends do not tell them apart.
// The header Proxy is included because those backends turn it into the environment variable HTTP_PROXY.
// The name must not be empty.
func IsForwarding(name string) bool {
	// The first letter, in lower case, rules out most names cheaply.
	if first := name[0] | 0x20; first != 'x' && first != 'f' && first != 'p' {
		return false
	}
	const prefix = "X-Forwarded-"
	name = strings.ReplaceAll(name, "_", "-")
	if len(name) >= len(prefix) && strings.EqualFold(name[:len(prefix)], prefix) {
		return true
	}
	field := Field{Name: name}
	return field.Is("Forwarded") || field.Is("X-Forwarded") || field.Is("X-Real-IP") || field.Is("Proxy")
}
