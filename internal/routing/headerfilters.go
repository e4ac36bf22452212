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

// This file has the settings of the filters that change headers. Package filter applies them. A method named needs
// returns the features that a provider must have for the settings, and a method named references returns the templates
// in the settings; see kinds.go. The text form is what Table.String prints.

// HeaderChanges changes the headers of a request or a response. Remove is applied first, then Set, then Add.
// Every header must pass CheckHeader.
type HeaderChanges struct {
	Remove []string `json:"remove,omitempty"`
	Set    []Header `json:"set,omitempty"`
	Add    []Header `json:"add,omitempty"`
}

// requestHeaders and responseHeaders give the two uses of HeaderChanges different text forms.
type requestHeaders struct{ *HeaderChanges }

func (h requestHeaders) String() string { return "requestHeaders" + h.names() }

type responseHeaders struct{ *HeaderChanges }

func (h responseHeaders) String() string { return "responseHeaders" + h.names() }

// names lists the changed headers for the text form, with "-" for Remove, "+" for Set and "++" for Add.
// It leaves out the values, which may be secret.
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
		// An F5 BIG-IP would run a value that starts with "tcl:" as a script.
		isTcl := strings.HasPrefix(strings.ToLower(strings.TrimSpace(header.Value)), "tcl:")
		isPlain := IsPlain(header.Name, headerNamePunctuation) && IsPlain(header.Value, headerValuePunctuation)
		needs.Add(features.LongHeaders, len(header.Name) > longHeaderName || len(header.Value) > longHeaderValue)
		needs.Add(features.UnusualCharacters, !isPlain || isTcl)
	}
	return needs
}

// Header is a name and a value.
type Header struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// CheckHeader returns an error if a filter may not set a header to a value. To check a removal, pass an empty value.
func CheckHeader(name, value string) error {
	connectionHeaders := []string{
		"connection", "content-length", "expect", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade",
	}
	lower := strings.ToLower(name)
	switch {
	case !httpguts.ValidHeaderFieldName(name):
		return fault.Errorf("%.64q is not a header name", name).WithRemedy("use letters, digits and dashes")
	case slices.Contains(connectionHeaders, lower):
		return fault.Errorf("header %s controls the connection, so only the proxy may set it", name).
			WithRemedy("remove the change to that header")
	case !httpguts.ValidHeaderFieldValue(value):
		return fault.Errorf("the value of header %s contains a control character", name).WithRemedy("remove the character")
	case lower == "host" && !httpguts.ValidHostHeader(value):
		return fault.Errorf("%.64q is not a host", value).WithRemedy("write one such as shop.example.com")
	}
	return nil
}

// TemplatedHeaders sets headers whose values have variables, or that apply only under a condition.
// HeaderChanges can do neither. Every name must pass CheckHeader.
type TemplatedHeaders struct {
	Request  []TemplatedHeader `json:"request,omitempty"`
	Response []TemplatedHeader `json:"response,omitempty"`
}

// String lists the names of the headers, with ">" before those of the request and "<" before those of the response.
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
		needs.Add(features.RareVariables, hasRareVariable(header.Value))
		needs.Add(features.LongHeaders, len(header.Name) > longHeaderName || len(header.Value.String()) > longHeaderValue)
	}
	return needs
}

func (h *TemplatedHeaders) references() references {
	return references{templates: headerValues(slices.Concat(h.Request, h.Response))}
}

func headerValues(headers []TemplatedHeader) (values []Template) {
	for _, header := range headers {
		values = append(values, header.Value)
	}
	return values
}

// TemplatedHeader sets one header, and replaces any values that the header had.
// If Value expands to nothing, the header is removed.
type TemplatedHeader struct {
	Name  string   `json:"name"`
	Value Template `json:"value,omitempty"`
	// Append keeps the values that the header had.
	Append bool `json:"append,omitempty"`
	// OnlySuccess sets the header only on a response with status 200, 201, 204, 206, 301 to 304, 307 or 308.
	OnlySuccess bool `json:"onlySuccess,omitempty"`
	// OnlySecure sets the header only if the client used HTTPS.
	OnlySecure bool `json:"onlySecure,omitempty"`
	// IfAbsent sets the header only if the message does not have it yet.
	IfAbsent bool `json:"ifAbsent,omitempty"`
	// Input, if true, treats the new value as if the client had sent it, so the variables of later filters see the new
	// value.
	Input bool `json:"input,omitempty"`
}

// CORS answers preflight requests without asking the backend.
// It also adds CORS headers to each response for an allowed origin.
type CORS struct {
	// Each of the four lists may contain "*". An origin's host may start with "*", which stands for one or more labels.
	Origins     []string      `json:"origins,omitempty"`
	Methods     []string      `json:"methods,omitempty"`
	Headers     []string      `json:"headers,omitempty"`
	Expose      []string      `json:"expose,omitempty"`
	Credentials bool          `json:"credentials,omitempty"`
	MaxAge      time.Duration `json:"maxAge,omitempty"`
	// IngressNginx follows ingress-nginx's rules instead of Gateway API's. Every OPTIONS request from an allowed origin
	// then counts as a preflight request, and every response gets all the CORS headers.
	// A "*" is sent literally, and a wildcard in a host stands for exactly one label.
	IngressNginx bool `json:"ingressNginx,omitempty"`
}

func (c *CORS) String() string {
	if c.IngressNginx {
		return fmt.Sprintf("cors%q", c.Origins)
	}
	return fmt.Sprintf("corsPolicy%q", c.Origins)
}
