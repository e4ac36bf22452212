package routing

import (
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/berth-lb/berth/internal/base/fault"
)

// Filter has exactly one field set. A proxy that sees none has met a filter
// of a later release, which may guard access, and so closes the route.
type Filter struct {
	SourceRanges    *SourceRanges  `json:"sourceRanges,omitempty"`
	HTTPSRedirect   *HTTPSRedirect `json:"httpsRedirect,omitempty"`
	ReplacePrefix   *ReplacePrefix `json:"replacePrefix,omitempty"`
	RequestHeaders  *HeaderChanges `json:"requestHeaders,omitempty"`
	ResponseHeaders *HeaderChanges `json:"responseHeaders,omitempty"`

	DenyRanges        *DenyRanges        `json:"denyRanges,omitempty"`
	Authentication    *Authentication    `json:"authentication,omitempty"`
	ClientCertificate *ClientCertificate `json:"clientCertificate,omitempty"`
	Ciphers           *Ciphers           `json:"ciphers,omitempty"`
	RateLimit         *RateLimit         `json:"rateLimit,omitempty"`
	Redirect          *Redirect          `json:"redirect,omitempty"`
	Rewrite           *Rewrite           `json:"rewrite,omitempty"`
	TemplatedHeaders  *TemplatedHeaders  `json:"templatedHeaders,omitempty"`
	CORS              *CORS              `json:"cors,omitempty"`
	ResponseRewrite   *ResponseRewrite   `json:"responseRewrite,omitempty"`
	BodyLimit         *BodyLimit         `json:"bodyLimit,omitempty"`
	BufferRequest     *BufferRequest     `json:"bufferRequest,omitempty"`
	Throttle          *Throttle          `json:"throttle,omitempty"`
	Timeouts          *Timeouts          `json:"timeouts,omitempty"`
	Retries           *Retries           `json:"retries,omitempty"`
	Affinity          *Affinity          `json:"affinity,omitempty"`
	HashBy            *HashBy            `json:"hashBy,omitempty"`
	Canary            *Canary            `json:"canary,omitempty"`
	Mirror            *Mirror            `json:"mirror,omitempty"`
	ErrorPages        *ErrorPages        `json:"errorPages,omitempty"`
	Dialect           *Dialect           `json:"dialect,omitempty"`
	AccessLog         *AccessLog         `json:"accessLog,omitempty"`

	Relocate    *Relocate    `json:"relocate,omitempty"`
	ReplacePath *ReplacePath `json:"replacePath,omitempty"`
	CORSPolicy  *CORSPolicy  `json:"corsPolicy,omitempty"`
	Deadlines   *Deadlines   `json:"deadlines,omitempty"`
}

// SourceRanges refuses every client outside them.
type SourceRanges struct {
	Allow []netip.Prefix `json:"allow"`
}

// ParseNetwork reads a CIDR that grants access or trust. It refuses one with
// host bits, such as 10.0.0.7/8, which could mean one address or the whole network.
func ParseNetwork(cidr string) (netip.Prefix, error) {
	network, err := netip.ParsePrefix(cidr)
	if err != nil || network.Addr().Is4In6() || network != network.Masked() {
		return netip.Prefix{}, fault.Errorf("not the CIDR of a network").WithRemedy("write one such as 10.20.0.0/24, or 10.20.0.7/32 for one address")
	}
	return network, nil
}

// HTTPSRedirect answers plain requests with a 308 to the same URL on an HTTPS port.
type HTTPSRedirect struct {
	Port uint16 `json:"port"`
	// StripSlash drops a final slash from the path, and SpareSolver lets requests below SolverPaths go on.
	StripSlash  bool `json:"stripSlash,omitempty"`
	SpareSolver bool `json:"spareSolver,omitempty"`
}

// ReplacePrefix puts a path, escaped and absolute, in place of the part that the route matched.
type ReplacePrefix struct {
	With string `json:"with"`
}

// HeaderChanges removes headers, then sets others, then adds values to others. Each must pass CheckHeader.
type HeaderChanges struct {
	Remove []string `json:"remove,omitempty"`
	Set    []Header `json:"set,omitempty"`
	Add    []Header `json:"add,omitempty"`
}

// Header is a name and a value.
type Header struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// CheckHeader says why a filter may not set or remove a header.
func CheckHeader(name, value string) error {
	framing := []string{"connection", "content-length", "expect", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"}
	switch lower := strings.ToLower(name); {
	case !httpguts.ValidHeaderFieldName(name):
		return fault.Errorf("%.64q is not a header name", name).WithRemedy("use letters, digits and dashes")
	case slices.Contains(framing, lower):
		return fault.Errorf("header %s belongs to the connection, and the proxy writes it", name).WithRemedy("leave it out")
	case !httpguts.ValidHeaderFieldValue(value):
		return fault.Errorf("the value of header %s holds a control character", name).WithRemedy("remove it")
	case lower == "host" && !httpguts.ValidHostHeader(value):
		return fault.Errorf("%.64q is not a host", value).WithRemedy("write one such as shop.example.com")
	}
	return nil
}

// Guards says that the filter keeps some clients out, so a route that cannot have it must be closed.
func (f Filter) Guards() bool {
	return f.SourceRanges != nil || f.DenyRanges != nil || f.Authentication != nil || f.ClientCertificate != nil || f == Filter{}
}

// Backend names the entry of Table.Backends that the filter sends to, if any.
func (f Filter) Backend() string {
	switch {
	case f.Authentication != nil && f.Authentication.External != nil:
		return f.Authentication.External.Backend
	case f.Canary != nil:
		return f.Canary.Backend
	case f.Mirror != nil:
		return f.Mirror.Backend
	case f.ErrorPages != nil:
		return f.ErrorPages.Backend
	}
	return ""
}
