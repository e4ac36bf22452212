package filter

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// provideFor checks templates, and has the chain keep what they read.
func (c *Chain) provideFor(path routing.PathMatch, templates []routing.Template) (err error) {
	for _, template := range templates {
		for _, part := range template {
			switch part.Variable {
			case "":
				if !httpguts.ValidHeaderFieldValue(part.Text) {
					return errors.New("the text of a template holds a control character; remove it")
				}
			case routing.VarHeader, routing.VarCookie:
				c.keepsHeader = true
			case routing.VarCapture:
				if len(part.Name) != 1 || part.Name[0] < '0' || part.Name[0] > '9' {
					return fmt.Errorf("capture %.20q is not a digit; write $1 to $9", part.Name)
				}
				if path.Type == routing.PathRegex && c.pattern == nil {
					if c.pattern, err = routing.CompilePath(path.Value); err != nil {
						return err
					}
				}
			case routing.VarScheme, routing.VarHost, routing.VarHTTPHost, routing.VarPort, routing.VarMethod, routing.VarURI,
				routing.VarEscapedURI, routing.VarPath, routing.VarQuery, routing.VarQueryMark, routing.VarClient,
				routing.VarRequestID, routing.VarArgument, routing.VarAuthHeader:
			default:
				return fmt.Errorf("it has variable %.40q, which this release of the proxy does not know", part.Variable)
			}
		}
	}
	return nil
}

// value is a variable before any escaping. A path or a capture is in the form of routing.PathKey.
func (s *Subject) value(part routing.Part) string {
	s.begin()
	switch part.Variable {
	case routing.VarScheme:
		return s.scheme()
	case routing.VarHost:
		return strings.TrimSuffix(strings.ToLower(withoutPort(s.host)), ".")
	case routing.VarHTTPHost:
		return s.host
	case routing.VarPort:
		return s.Port
	case routing.VarMethod:
		return s.Request.Method
	case routing.VarURI:
		return s.path + s.query
	case routing.VarEscapedURI:
		return escapeValue(s.path + s.query)
	case routing.VarPath:
		return s.key(s.Request.Path)
	case routing.VarQuery:
		return strings.TrimPrefix(s.query, "?")
	case routing.VarQueryMark:
		if len(s.query) > 1 {
			return "?"
		}
	case routing.VarClient:
		if s.Client.IsValid() {
			return s.Client.String()
		}
	case routing.VarRequestID:
		if s.ID == "" {
			s.ID = message.NewRequestID()
		}
		return s.ID
	case routing.VarHeader:
		name := dashed(part.Name)
		if message.RoleOf(name) == message.Host {
			return s.host
		} else if strings.EqualFold(name, "Upgrade") {
			return s.Request.Upgrade
		}
		return joined(s.received(), name)
	case routing.VarCookie:
		return s.received().Cookie(part.Name)
	case routing.VarArgument:
		return argument(s.query, part.Name)
	case routing.VarCapture:
		if s.captures == nil && s.pattern != nil {
			s.captures = s.find(s.pattern, s.path)
		}
		return group(s.captures, part.Name)
	case routing.VarAuthHeader:
		if value := joined(s.authReply, dashed(part.Name)); value != "" {
			return value
		}
		return joined(s.authReply, part.Name)
	}
	return ""
}

func (s *Subject) scheme() string {
	if s.Secure {
		return "https"
	}
	return "http"
}

func (s *Subject) received() message.Header {
	if s.header != nil {
		return s.header
	}
	return s.Request.Header
}

func group(captures []string, digit string) string {
	if len(digit) == 1 && int(digit[0]-'0') < len(captures) {
		return captures[digit[0]-'0']
	}
	return ""
}

func withoutPort(host string) string {
	if colon := strings.LastIndexByte(host, ':'); colon > strings.LastIndexByte(host, ']') {
		return host[:colon]
	}
	return host
}

func dashed(name string) string { return strings.ReplaceAll(name, "_", "-") }

// joined is all the values of a header as one.
func joined(header message.Header, name string) string {
	var values []string
	for _, field := range header {
		if field.Is(name) {
			values = append(values, field.Value)
		}
	}
	if strings.EqualFold(name, "Cookie") {
		return strings.Join(values, "; ")
	}
	return strings.Join(values, ", ")
}

// argument is still escaped, as in nginx.
func argument(query, name string) string {
	for pair := range strings.SplitSeq(strings.TrimPrefix(query, "?"), "&") {
		if key, value, found := strings.Cut(pair, "="); found && strings.EqualFold(key, name) {
			return value
		}
	}
	return ""
}

// escapeValue is for a query's value, which decodes to the same text.
func escapeValue(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }
