package annotations

import (
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// These stand in a header until its route's backend is known.
const varService, varServicePort routing.Variable = "service_name", "service_port"

const maxTemplateBytes = 8 << 10

func (r *reader) constants() map[string]routing.Template {
	return map[string]routing.Template{"namespace": routing.Literal(r.Namespace), "ingress_name": routing.Literal(r.Name)}
}

func (r *reader) headerConstants() map[string]routing.Template {
	known := r.constants()
	known[string(varService)], known[string(varServicePort)] = routing.Template{{Variable: varService}}, routing.Template{{Variable: varServicePort}}
	return known
}

// parseTemplate reads text with nginx's variables. Its errors repeat none of it, since it may be a secret.
func parseTemplate(text string, known map[string]routing.Template) (routing.Template, error) {
	if len(text) > maxTemplateBytes || strings.ContainsFunc(text, func(c rune) bool { return c < ' ' && c != '\t' || c == 0x7f }) {
		return nil, fault.Errorf("it is too long or holds a control character").WithRemedy("write one line of at most 8 KiB")
	}
	var t routing.Template
	for text != "" {
		before, after, found := strings.Cut(text, "$")
		if before != "" {
			t = join(t, routing.Literal(before))
		}
		if !found {
			break
		}
		var name string
		name, text = cutName(after)
		if constant, is := known[name]; is {
			t = join(t, constant)
		} else if part, is := variable(name); is {
			t = append(t, part)
		} else {
			return nil, fault.Errorf("it has a variable that Berth lacks").WithRemedy("use those in docs/reference/ingress-nginx.md, such as $host or $request_uri")
		}
	}
	return t, nil
}

// join makes one part of neighbouring texts.
func join(templates ...routing.Template) (joined routing.Template) {
	for _, part := range slices.Concat(templates...) {
		if last := len(joined) - 1; last >= 0 && joined[last].Variable == "" && part.Variable == "" {
			joined[last].Text += part.Text
		} else {
			joined = append(joined, part)
		}
	}
	return joined
}

const nameBytes = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

func cutName(text string) (name, rest string) {
	if inner, braced := strings.CutPrefix(text, "{"); braced {
		if name, rest, closed := strings.Cut(inner, "}"); closed && strings.Trim(name, nameBytes) == "" {
			return name, rest
		}
		return "", text
	}
	if text != "" && text[0] >= '0' && text[0] <= '9' {
		return text[:1], text[1:]
	}
	rest = strings.TrimLeft(text, nameBytes)
	return text[:len(text)-len(rest)], rest
}

func variable(name string) (routing.Part, bool) {
	switch v := routing.Variable(strings.ToLower(name)); v {
	case routing.VarScheme, routing.VarHost, routing.VarHTTPHost, routing.VarPort, routing.VarMethod, routing.VarURI, routing.VarEscapedURI,
		routing.VarPath, routing.VarQuery, routing.VarQueryMark, routing.VarClient, routing.VarRequestID:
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
	for _, v := range []routing.Variable{routing.VarHeader, routing.VarCookie, routing.VarArgument} {
		if rest, has := strings.CutPrefix(name, string(v)); has && rest != "" {
			if v == routing.VarHeader {
				rest = headerName(rest)
			}
			return routing.Part{Variable: v, Name: rest}, true
		}
	}
	return routing.Part{}, false
}

func headerName(variable string) string {
	return strings.ReplaceAll(strings.ToLower(variable), "_", "-")
}

func captures(t routing.Template) bool {
	return slices.ContainsFunc(t, func(p routing.Part) bool { return p.Variable == routing.VarCapture })
}

// UsesCaptures says that some annotation may refer to a group of a path's expression, as $1 does.
func (s *Settings) UsesCaptures() bool {
	for _, each := range s.values {
		for _, after := range strings.Split(each.text, "$")[1:] {
			after = strings.TrimPrefix(after, "{")
			if after != "" && after[0] >= '0' && after[0] <= '9' {
				return true
			}
		}
	}
	return false
}

func begins(t routing.Template, prefixes ...string) bool {
	return len(t) > 0 && slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(t[0].Text, prefix) })
}

func isURL(t routing.Template) bool {
	return begins(t, "http://", "https://") || len(t) > 1 && t[0].Variable == routing.VarScheme && begins(t[1:], "://")
}

func (r *reader) location(name string) routing.Template {
	t := r.template(name)
	if t != nil && !isURL(t) && !begins(t, "/") {
		r.bad(name, fault.Remedyf("write a URL that begins with http:// or https://, or a path"))
		return nil
	}
	return t
}
