package routing

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing/features"
)

// HeaderChanges removes headers, then sets others, then adds values to others. Each must pass CheckHeader.
type HeaderChanges struct {
	Remove []string `json:"remove,omitempty"`
	Set    []Header `json:"set,omitempty"`
	Add    []Header `json:"add,omitempty"`
}

type requestHeaders struct{ *HeaderChanges }

func (h requestHeaders) String() string { return "requestHeaders" + h.names() }

type responseHeaders struct{ *HeaderChanges }

func (h responseHeaders) String() string { return "responseHeaders" + h.names() }

func (c *HeaderChanges) names() string {
	var names []string
	for _, name := range c.Remove {
		names = append(names, "-"+name)
	}
	for _, header := range c.Set {
		names = append(names, "+"+header.Name)
	}
	for _, header := range c.Add {
		names = append(names, "++"+header.Name)
	}
	return fmt.Sprint(names)
}

func (c *HeaderChanges) needs() (needs features.Set) {
	needs.Add(features.AddHeaders, len(c.Add) > 0)
	headers := slices.Concat(c.Set, c.Add)
	for _, name := range c.Remove {
		headers = append(headers, Header{Name: name})
	}
	for _, header := range headers {
		isTcl := strings.HasPrefix(strings.ToLower(strings.TrimSpace(header.Value)), "tcl:") // A BIG-IP runs such a value.
		needs.Add(features.LongHeaders, len(header.Name) > longName || len(header.Value) > longValue)
		needs.Add(features.AnyText, !IsPlain(header.Name, inNames) || !IsPlain(header.Value, inValues) || isTcl)
	}
	return needs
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

// TemplatedHeaders are changes that HeaderChanges cannot make. Each name must pass CheckHeader.
type TemplatedHeaders struct {
	Request  []TemplatedHeader `json:"request,omitempty"`
	Response []TemplatedHeader `json:"response,omitempty"`
}

func (h *TemplatedHeaders) String() string {
	var names []string
	for _, header := range h.Request {
		names = append(names, ">"+header.Name)
	}
	for _, header := range h.Response {
		names = append(names, "<"+header.Name)
	}
	return fmt.Sprint("headers", names)
}

func (h *TemplatedHeaders) needs() (needs features.Set) {
	needs.Add(features.RequestTemplates, len(h.Request) > 0)
	needs.Add(features.ResponseTemplates, len(h.Response) > 0)
	for _, header := range slices.Concat(h.Request, h.Response) {
		needs.Add(features.RareVariables, hasRare(header.Value))
		needs.Add(features.LongHeaders, len(header.Name) > longName || len(header.Value.String()) > longValue)
	}
	return needs
}

func (h *TemplatedHeaders) references() references {
	return references{templates: valuesOf(slices.Concat(h.Request, h.Response))}
}

func valuesOf(headers []TemplatedHeader) (values []Template) {
	for _, header := range headers {
		values = append(values, header.Value)
	}
	return values
}

// TemplatedHeader replaces the fields of its name. A value that comes out empty removes them.
type TemplatedHeader struct {
	Name  string   `json:"name"`
	Value Template `json:"value,omitempty"`
	// Append keeps the others.
	Append bool `json:"append,omitempty"`
	// OnlySuccess leaves a response alone unless it is 200, 201, 204, 206 or a redirect.
	OnlySuccess bool `json:"onlySuccess,omitempty"`
	// OnlySecure leaves plain HTTP alone, and IfAbsent a message that has the header.
	OnlySecure bool `json:"onlySecure,omitempty"`
	IfAbsent   bool `json:"ifAbsent,omitempty"`
	// Input changes the request as if the client had sent it so: the variables of later filters see the new value.
	Input bool `json:"input,omitempty"`
}

// CORS answers preflight requests itself, and adds its headers to each response for an allowed origin.
type CORS struct {
	// Each list may hold "*". An origin's host may start with "*", for one label or more.
	Origins     []string      `json:"origins,omitempty"`
	Methods     []string      `json:"methods,omitempty"`
	Headers     []string      `json:"headers,omitempty"`
	Expose      []string      `json:"expose,omitempty"`
	Credentials bool          `json:"credentials,omitempty"`
	MaxAge      time.Duration `json:"maxAge,omitempty"`
	// IngressNginx takes that controller's rules in place of Gateway API's. Any OPTIONS from an allowed origin is a preflight request.
	// Every response gets all the headers, "*" is sent as it is, and a wildcard in a host stands for one label.
	IngressNginx bool `json:"ingressNginx,omitempty"`
}

func (c *CORS) String() string {
	if c.IngressNginx {
		return fmt.Sprintf("cors%q", c.Origins)
	}
	return fmt.Sprintf("corsPolicy%q", c.Origins)
}
