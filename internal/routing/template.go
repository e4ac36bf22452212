package routing

import "strings"

// Template is text with parts of the request in it. It is data: nothing in it is parsed again.
type Template []Part

// Part is Text, or else a Variable.
type Part struct {
	Text     string   `json:"text,omitempty"`
	Variable Variable `json:"variable,omitempty"`
	// Name says which header, cookie, argument or capture.
	Name string `json:"name,omitempty"`
}

// Variable is a part of the request. Its value is nginx's name for it.
type Variable string

// The variables. All but VarPath are of the request as it came, before any rewrite.
const (
	VarScheme Variable = "scheme"
	// VarHost is in lower case, with no port. VarHTTPHost is as it was sent.
	VarHost     Variable = "host"
	VarHTTPHost Variable = "http_host"
	VarPort     Variable = "server_port"
	VarMethod   Variable = "request_method"
	// VarURI is the path and the query, and VarEscapedURI the same made fit for a query's value.
	VarURI        Variable = "request_uri"
	VarEscapedURI Variable = "escaped_request_uri"
	VarPath       Variable = "uri"
	// VarQuery has no question mark. VarQueryMark is one if there is a query.
	VarQuery     Variable = "args"
	VarQueryMark Variable = "is_args"
	VarClient    Variable = "remote_addr"
	VarRequestID Variable = "request_id"
	// These take a Name. That of VarCapture is a digit, for a group of the route's PathRegex or of a Rewrite's pattern.
	VarHeader   Variable = "http_"
	VarCookie   Variable = "cookie_"
	VarArgument Variable = "arg_"
	VarCapture  Variable = "capture_"
	// VarAuthHeader is a header of the reply of the route's ExternalAuth.
	VarAuthHeader Variable = "auth_http_"
)

// Literal is a template with no variable.
func Literal(text string) Template { return Template{{Text: text}} }

// Text is all of it, and whether it has no variable.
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
		if text.WriteString(part.Text); part.Variable != "" {
			text.WriteString("${" + string(part.Variable) + part.Name + "}")
		}
	}
	return text.String()
}
