package message

import "strings"

// Role is what a field means to a proxy. Only EndToEnd fields are passed on; the proxy writes the others itself.
type Role uint8

// The roles.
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

// RoleOf classifies a field by its name.
func RoleOf(name string) Role {
	when := func(known string, role Role) Role {
		if name[0]|0x20 == known[0] && strings.EqualFold(name, known) {
			return role
		}
		return EndToEnd
	}
	switch len(name) {
	case 2:
		return when("te", TE)
	case 4:
		return when("host", Host)
	case 6:
		return when("expect", Expect)
	case 7:
		return when("upgrade", Upgrade)
	case 10:
		return max(when("connection", Connection), when("keep-alive", OtherHop))
	case 14:
		return max(when("content-length", ContentLength), when("http2-settings", OtherHop))
	case 16:
		return when("proxy-connection", OtherHop)
	case 17:
		return when("transfer-encoding", TransferEncoding)
	case 18:
		return when("proxy-authenticate", OtherHop)
	case 19:
		return when("proxy-authorization", OtherHop)
	}
	return EndToEnd
}

// IsForwarding reports whether a field says who the client is, or how it came. It takes an
// underscore for a dash, as CGI and its heirs do. They also turn Proxy into the variable HTTP_PROXY.
func IsForwarding(name string) bool {
	if first := name[0] | 0x20; first != 'x' && first != 'f' && first != 'p' {
		return false
	}
	const family = "X-Forwarded-"
	name = strings.ReplaceAll(name, "_", "-")
	if len(name) >= len(family) && strings.EqualFold(name[:len(family)], family) {
		return true
	}
	field := Field{Name: name}
	return field.Is("Forwarded") || field.Is("X-Forwarded") || field.Is("X-Real-IP") || field.Is("Proxy")
}
