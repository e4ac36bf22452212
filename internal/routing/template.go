package routing

import "strings"

// Template is text with variables that are filled in from a request.
// It is already parsed, so neither its text nor a variable's value is ever searched for more variables.
type Template []Part

// Part is one piece of a template: either literal Text or a Variable.
type Part struct {
	Text     string   `json:"text,omitempty"`
	Variable Variable `json:"variable,omitempty"`
	// Name selects the header, cookie, query argument or capture, for the variables that need one.
	Name string `json:"name,omitempty"`
}

// Variable names a value of the request. The names are those of nginx's variables.
type Variable string

// The variables. VarPath is the path after the rewrites that have run so far.
// The other parts of the URL are as the client sent them, before any rewrite.
const (
	VarScheme Variable = "scheme"
	// VarHost is the host in lower case, without a port.
	VarHost Variable = "host"
	// VarHTTPHost is the Host header as the client sent it.
	VarHTTPHost Variable = "http_host"
	VarPort     Variable = "server_port"
	VarMethod   Variable = "request_method"
	// VarURI is the path and the query.
	VarURI Variable = "request_uri"
	// VarEscapedURI is VarURI, escaped for use as the value of a query argument.
	VarEscapedURI Variable = "escaped_request_uri"
	VarPath       Variable = "uri"
	// VarQuery is the query without its question mark.
	VarQuery Variable = "args"
	// VarQueryMark is "?" if the request has a query, and otherwise empty.
	VarQueryMark Variable = "is_args"
	VarClient    Variable = "remote_addr"
	VarRequestID Variable = "request_id"

	// The remaining variables need Part.Name.

	VarHeader   Variable = "http_"
	VarCookie   Variable = "cookie_"
	VarArgument Variable = "arg_"
	// VarCapture is a group of the route's PathRegex or of a Rewrite's pattern. Its name is the group's digit.
	VarCapture Variable = "capture_"
	// VarAuthHeader is a header of the reply from the route's external auth service.
	VarAuthHeader Variable = "auth_http_"
)

// Literal returns a template that is only text.
func Literal(text string) Template { return Template{{Text: text}} }

// Text returns the template's text and true if the template has no variables. Otherwise it returns "" and false.
func (t Template) Text() (text string, literal bool) {
	for _, part := range t {
		if part.Variable != "" {
			return "", false
		}
		text += part.Text
	}
	return text, true
}

func (t Template) String() string {
	var text strings.Builder
	for _, part := range t {
		text.WriteString(part.Text)
		if part.Variable != "" {
			text.WriteString("${" + string(part.Variable) + part.Name + "}")
		}
	}
	return text.String()
}
