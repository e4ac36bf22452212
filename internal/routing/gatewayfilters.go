package routing

import (
	"slices"
	"strconv"
	"strings"
	"time"
)

// These filters have Gateway API's meaning, where ingress-nginx's like-named ones differ.

// Relocate answers with a redirect to the request's own URL, with these parts replaced. The query stays.
type Relocate struct {
	Status int `json:"status"`
	// Scheme and Port are always set. The scheme's usual port is left out of the URL.
	Scheme string `json:"scheme"`
	Port   uint16 `json:"port"`
	Host   string `json:"host,omitempty"`
	// At most one of these is set.
	Path   *ReplacePath   `json:"path,omitempty"`
	Prefix *ReplacePrefix `json:"prefix,omitempty"`
}

// Sound says that its status, scheme and host are such as Gateway API allows, and so can go into an engine's configuration.
func (r Relocate) Sound() bool {
	return slices.Contains([]int{301, 302, 303, 307, 308}, r.Status) && (r.Scheme == "http" || r.Scheme == "https") &&
		strings.Trim(r.Host, "abcdefghijklmnopqrstuvwxyz0123456789-.") == ""
}

// Origin is the new URL up to its path.
func (r Relocate) Origin(host string) string {
	if r.Scheme == "http" && r.Port == 80 || r.Scheme == "https" && r.Port == 443 {
		return r.Scheme + "://" + host
	}
	return r.Scheme + "://" + host + ":" + strconv.Itoa(int(r.Port))
}

// ReplacePath puts a path, escaped and absolute, in place of the whole of the request's.
type ReplacePath struct {
	With string `json:"with"`
}

// CORSPolicy answers preflight requests itself, and adds its headers to each response for an allowed origin.
type CORSPolicy struct {
	// Each list may hold "*". An origin's host may start with "*", for one label or more.
	Origins     []string      `json:"origins,omitempty"`
	Methods     []string      `json:"methods,omitempty"`
	Headers     []string      `json:"headers,omitempty"`
	Expose      []string      `json:"expose,omitempty"`
	Credentials bool          `json:"credentials,omitempty"`
	MaxAge      time.Duration `json:"maxAge,omitempty"`
}

// Deadlines bound a whole exchange, and each try of a backend, up to the end of the response. Past one the answer
// is 504, or the response is cut. Nil is the proxy's own bound on silence, and zero is none at all.
type Deadlines struct {
	Request *time.Duration `json:"request,omitempty"`
	Backend *time.Duration `json:"backend,omitempty"`
}

// Fraction is a share of requests. The denominator is above zero.
type Fraction struct {
	Numerator   uint32 `json:"numerator"`
	Denominator uint32 `json:"denominator"`
}
