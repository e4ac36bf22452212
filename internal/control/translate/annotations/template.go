package annotations

import (
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// A template is text with nginx variables, such as "https://$host$request_uri". This file parses the text into literal
// parts and variables. A few variables are replaced at once, and the proxy fills in the rest for each request.

// The proxy does not know these two variables. RouteContext.finishHeaders replaces them, once the route's backend is known.
const (
	varService     routing.Variable = "service_name"
	varServicePort routing.Variable = "service_port"
)

const maxTemplateBytes = 8 << 10

// variableNameBytes are the bytes that may appear in the name of an nginx variable.
const variableNameBytes = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

// variables has, by name, the variables that are replaced while a template is parsed. The proxy fills in all others for each request.
type variables map[string]routing.Template

// ingressVariables returns $namespace and $ingress_name.
func (r *reader) ingressVariables() variables {
	return variables{"namespace": routing.Literal(r.Namespace), "ingress_name": routing.Literal(r.Name)}
}

// headerVariables returns the ingressVariables, and also $service_name and $service_port, which only headers may use.
func (r *reader) headerVariables() variables {
	known := r.ingressVariables()
	known[string(varService)] = routing.Template{{Variable: varService}}
	known[string(varServicePort)] = routing.Template{{Variable: varServicePort}}
	return known
}

// readTemplate reads an annotation that may contain nginx variables. It returns nil if the annotation is missing or invalid.
func (r *reader) readTemplate(name string) routing.Template {
	return readValue(r, name, func(text string) (routing.Template, error) {
		return parseTemplate(text, r.ingressVariables())
	})
}

// readLocation is readTemplate for the target of a redirect, which must be a URL or an absolute path.
func (r *reader) readLocation(name string) routing.Template {
	location := r.readTemplate(name)
	if location != nil && !isURL(location) && !startsWith(location, "/") {
		r.reportInvalid(name, fault.Remedyf("write a URL that begins with http:// or https://, or a path"))
		return nil
	}
	return location
}

// parseTemplate splits text into literal parts and nginx variables. Its errors never quote the text, since the text may be a secret.
func parseTemplate(text string, known variables) (routing.Template, error) {
	isControl := func(c rune) bool { return c < ' ' && c != '\t' || c == 0x7f }
	if len(text) > maxTemplateBytes || strings.ContainsFunc(text, isControl) {
		return nil, fault.Errorf("it is too long or holds a control character").WithRemedy("write one line of at most 8 KiB")
	}
	var template routing.Template
	for text != "" {
		literal, afterDollar, found := strings.Cut(text, "$")
		if literal != "" {
			template = concatTemplates(template, routing.Literal(literal))
		}
		if !found {
			break
		}
		var name string
		name, text = cutVariableName(afterDollar)
		if replacement, isKnown := known[name]; isKnown {
			template = concatTemplates(template, replacement)
		} else if part, isSupported := requestVariable(name); isSupported {
			template = append(template, part)
		} else {
			return nil, fault.Errorf("it has a variable that Berth does not support").
				WithRemedy("use the variables listed in docs/reference/ingress-nginx.md, such as $host or $request_uri")
		}
	}
	return template, nil
}

// concatTemplates joins templates into a new one, and merges literal parts that are next to each other.
func concatTemplates(templates ...routing.Template) (joined routing.Template) {
	for _, part := range slices.Concat(templates...) {
		last := len(joined) - 1
		if last >= 0 && joined[last].Variable == "" && part.Variable == "" {
			joined[last].Text += part.Text
		} else {
			joined = append(joined, part)
		}
	}
	return joined
}

// cutVariableName splits the text after a $ into the variable's name and the rest.
// It accepts name, {name}, and the single digit of a capture group. The name is empty if the text has none of these forms.
func cutVariableName(text string) (name, rest string) {
	if inner, braced := strings.CutPrefix(text, "{"); braced {
		name, rest, closed := strings.Cut(inner, "}")
		if closed && strings.Trim(name, variableNameBytes) == "" {
			return name, rest
		}
		return "", text
	}
	if startsWithDigit(text) {
		return text[:1], text[1:]
	}
	rest = strings.TrimLeft(text, variableNameBytes)
	return text[:len(text)-len(rest)], rest
}

func startsWithDigit(text string) bool {
	return text != "" && text[0] >= '0' && text[0] <= '9'
}

// requestVariable returns the template part for an nginx variable that the proxy fills in from each request.
// nginx and ingress-nginx have several names for some values, and all of those names give the same part.
func requestVariable(name string) (part routing.Part, supported bool) {
	switch v := routing.Variable(strings.ToLower(name)); v {
	case routing.VarScheme, routing.VarHost, routing.VarHTTPHost, routing.VarPort, routing.VarMethod,
		routing.VarURI, routing.VarEscapedURI, routing.VarPath, routing.VarQuery, routing.VarQueryMark,
		routing.VarClient, routing.VarRequestID:
		return routing.Part{Variable: v}, true
	case "pass_access_scheme":
		return routing.Part{Variable: routing.VarScheme}, true
	case "best_http_host":
		return routing.Part{Variable: routing.VarHTTPHost}, true
	case "server_name":
		return routing.Part{Variable: routing.VarHost}, true
	case "pass_port", "pass_server_port":
		return routing.Part{Variable: routing.VarPort}, true
	case "query_string":
		return routing.Part{Variable: routing.VarQuery}, true
	case "document_uri":
		return routing.Part{Variable: routing.VarPath}, true
	case "binary_remote_addr", "the_real_ip":
		return routing.Part{Variable: routing.VarClient}, true
	case "req_id":
		return routing.Part{Variable: routing.VarRequestID}, true
	}
	if len(name) == 1 && name >= "1" && name <= "9" {
		return routing.Part{Variable: routing.VarCapture, Name: name}, true
	}
	// These variables are prefixes: $http_NAME, $cookie_NAME and $arg_NAME.
	for _, prefix := range []routing.Variable{routing.VarHeader, routing.VarCookie, routing.VarArgument} {
		if field, found := strings.CutPrefix(name, string(prefix)); found && field != "" {
			if prefix == routing.VarHeader {
				field = headerName(field)
			}
			return routing.Part{Variable: prefix, Name: field}, true
		}
	}
	return routing.Part{}, false
}

// headerName turns the end of a variable such as $http_x_user into the header's name, x-user.
func headerName(variableSuffix string) string {
	return strings.ReplaceAll(strings.ToLower(variableSuffix), "_", "-")
}

// hasCapture reports whether a template refers to a capture group of the path's regular expression.
func hasCapture(template routing.Template) bool {
	return slices.ContainsFunc(template, func(part routing.Part) bool { return part.Variable == routing.VarCapture })
}

// UsesCaptures reports whether any annotation may refer to a capture group of a path's regular expression, as $1 does.
func (s *Settings) UsesCaptures() bool {
	for _, v := range s.values {
		for _, afterDollar := range strings.Split(v.text, "$")[1:] {
			if startsWithDigit(strings.TrimPrefix(afterDollar, "{")) {
				return true
			}
		}
	}
	return false
}

// startsWith reports whether a template starts with literal text that has the prefix.
func startsWith(template routing.Template, prefix string) bool {
	return len(template) > 0 && strings.HasPrefix(template[0].Text, prefix)
}

// isURL reports whether a template starts with http://, https:// or $scheme://.
func isURL(template routing.Template) bool {
	if startsWith(template, "http://") || startsWith(template, "https://") {
		return true
	}
	return len(template) > 1 && template[0].Variable == routing.VarScheme && startsWith(template[1:], "://")
}
