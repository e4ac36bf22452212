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

// This file supplies the values of the variables in templates, such as $host. template.go escapes the values and joins
// them. A capture is a variable for a group that a regular expression has matched in the path.

// prepareTemplates validates a filter's templates.
// It also makes the chain keep what their variables need: the original header, or the route's pattern for captures.
func (c *Chain) prepareTemplates(path routing.PathMatch, templates []routing.Template) (err error) {
	for _, template := range templates {
		for _, part := range template {
			switch part.Variable {
			case "":
				if !httpguts.ValidHeaderFieldValue(part.Text) {
					return errors.New("the text of a template contains a control character; remove it")
				}
			case routing.VarHeader, routing.VarCookie:
				c.needsOriginalHeader = true
			case routing.VarCapture:
				if len(part.Name) != 1 || part.Name[0] < '0' || part.Name[0] > '9' {
					return fmt.Errorf("capture %.20q is not a digit; write $1 to $9", part.Name)
				}
				if path.Type == routing.PathRegex && c.pattern == nil {
					c.pattern, err = routing.CompilePath(path.Value)
					if err != nil {
						return err
					}
				}
			case routing.VarScheme, routing.VarHost, routing.VarHTTPHost, routing.VarPort, routing.VarMethod, routing.VarURI,
				routing.VarEscapedURI, routing.VarPath, routing.VarQuery, routing.VarQueryMark, routing.VarClient,
				routing.VarRequestID, routing.VarArgument, routing.VarAuthHeader:
			// These variables need no preparation.
			default:
				return fmt.Errorf("it has variable %.40q, which this release of the proxy does not know; "+
					"upgrade the proxy to the operator's release", part.Variable)
			}
		}
	}
	return nil
}

// variableValue returns a variable's value for this request, before any escaping for a header or URL.
// A path or a capture is in the form that routing.PathKey returns.
func (rc *RequestContext) variableValue(part routing.Part) string {
	rc.saveOriginal()
	switch part.Variable {
	case routing.VarScheme:
		return rc.scheme()
	case routing.VarHost:
		return strings.TrimSuffix(strings.ToLower(withoutPort(rc.originalHost)), ".")
	case routing.VarHTTPHost:
		return rc.originalHost
	case routing.VarPort:
		return rc.Port
	case routing.VarMethod:
		return rc.Request.Method
	case routing.VarURI:
		return rc.originalPath + rc.originalQuery
	case routing.VarEscapedURI:
		return escapeQueryValue(rc.originalPath + rc.originalQuery)
	case routing.VarPath:
		return rc.pathKey(rc.Request.Path)
	case routing.VarQuery:
		return strings.TrimPrefix(rc.originalQuery, "?")
	case routing.VarQueryMark:
		if len(rc.originalQuery) > 1 {
			return "?"
		}
	case routing.VarClient:
		if rc.Client.IsValid() {
			return rc.Client.String()
		}
	case routing.VarRequestID:
		if rc.ID == "" {
			rc.ID = message.NewRequestID()
		}
		return rc.ID
	case routing.VarHeader:
		// message.Request keeps Host and Upgrade apart from the other headers.
		name := withDashes(part.Name)
		if message.RoleOf(name) == message.Host {
			return rc.originalHost
		}
		if strings.EqualFold(name, "Upgrade") {
			return rc.Request.Upgrade
		}
		return joinValues(rc.originalHeader(), name)
	case routing.VarCookie:
		return rc.originalHeader().Cookie(part.Name)
	case routing.VarArgument:
		return queryArgument(rc.originalQuery, part.Name)
	case routing.VarCapture:
		if rc.captures == nil && rc.pattern != nil {
			rc.captures = rc.findCaptures(rc.pattern, rc.originalPath)
		}
		return captureGroup(rc.captures, part.Name)
	case routing.VarAuthHeader:
		if value := joinValues(rc.authReply, withDashes(part.Name)); value != "" {
			return value
		}
		return joinValues(rc.authReply, part.Name)
	}
	return ""
}

func (rc *RequestContext) scheme() string {
	if rc.Secure {
		return "https"
	}
	return "http"
}

// originalHeader returns the request's header from before the filters ran, if that was saved.
// Otherwise it returns the current header.
func (rc *RequestContext) originalHeader() message.Header {
	if rc.savedHeader != nil {
		return rc.savedHeader
	}
	return rc.Request.Header
}

// captureGroup returns the capture with a one-digit number, or "" if there is no such capture.
func captureGroup(captures []string, digit string) string {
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

// withDashes replaces the underscores in a header's name with dashes.
func withDashes(name string) string { return strings.ReplaceAll(name, "_", "-") }

// joinValues returns all the values of a header as one string.
// Cookies are joined with semicolons, and other values with commas.
func joinValues(header message.Header, name string) string {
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

// queryArgument returns the first value of a query argument.
// As in nginx, the name's case is ignored and the value stays escaped.
func queryArgument(query, name string) string {
	for pair := range strings.SplitSeq(strings.TrimPrefix(query, "?"), "&") {
		if key, value, found := strings.Cut(pair, "="); found && strings.EqualFold(key, name) {
			return value
		}
	}
	return ""
}

// escapeQueryValue escapes text for use as the value of a query argument. A space becomes %20 and not "+".
func escapeQueryValue(text string) string {
	return strings.ReplaceAll(url.QueryEscape(text), "+", "%20")
}
