package annotations

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

const maxSnippetBytes, maxHeaders = 16 << 10, 64

type directive struct {
	line  int
	words []string
}

// scan splits nginx's text into directives. It has no blocks.
func scan(text string) ([]directive, error) {
	var all []directive
	var words []string
	line := 1
	for text != "" {
		switch c := text[0]; c {
		case '\n':
			line++
			text = text[1:]
		case ' ', '\t', '\r':
			text = text[1:]
		case '#':
			text = text[strings.IndexByte(text+"\n", '\n'):]
		case ';':
			if len(words) == 0 {
				return nil, fmt.Errorf("line %d has a stray semicolon", line)
			}
			all, words, text = append(all, directive{line, words}), nil, text[1:]
		case '{', '}':
			return nil, fmt.Errorf("line %d has a block", line)
		default:
			word, rest, ok := scanWord(text)
			if !ok {
				return nil, fmt.Errorf("line %d has a block, or a quote out of place", line)
			}
			line += strings.Count(text[:len(text)-len(rest)], "\n")
			words, text = append(words, word), rest
		}
	}
	if len(words) > 0 {
		return nil, errors.New("the last directive has no semicolon")
	}
	return all, nil
}

func scanWord(text string) (word, rest string, ok bool) {
	const ends = " \t\r\n;"
	var quote byte
	if text[0] == '"' || text[0] == '\'' {
		quote, text = text[0], text[1:]
	}
	var out []byte
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && i+1 < len(text):
			i++
			if at := strings.IndexByte(`"'\trn`, text[i]); at >= 0 {
				out = append(out, "\"'\\\t\r\n"[at])
			} else {
				out = append(out, c, text[i])
			}
		case quote != 0 && c == quote:
			return string(out), text[i+1:], i+1 == len(text) || strings.IndexByte(ends, text[i+1]) >= 0
		case quote == 0 && strings.IndexByte(ends, c) >= 0:
			return string(out), text[i:], true
		case quote == 0 && c == '{' && (i == 0 || text[i-1] != '$'):
			return "", "", false
		default:
			out = append(out, c)
		}
	}
	return string(out), "", quote == 0
}

// snippet is the header changes of nginx's text.
type snippet struct {
	routing.TemplatedHeaders
	known map[string]routing.Template
}

// parseSnippet takes all of the text or none. Its errors give only a line's number, since any word may be a secret.
func parseSnippet(text string, known map[string]routing.Template) (routing.TemplatedHeaders, error) {
	const remedy = "%w; Berth executes no snippet, and translates only those that set headers, so use annotations or move the rest to the backend"
	if len(text) > maxSnippetBytes {
		return routing.TemplatedHeaders{}, fmt.Errorf(remedy, errors.New("it is longer than 16 KiB"))
	}
	directives, err := scan(text)
	if err != nil {
		return routing.TemplatedHeaders{}, fmt.Errorf(remedy, err)
	}
	s := &snippet{known: known}
	for _, d := range directives {
		if err := s.add(d.words[0], d.words[1:]); err != nil {
			return routing.TemplatedHeaders{}, fmt.Errorf(remedy, fmt.Errorf("line %d: %w", d.line, err))
		}
	}
	return s.TemplatedHeaders, nil
}

func (s *snippet) add(name string, args []string) error {
	switch n := len(args); {
	case name == "proxy_http_version" && n == 1 && args[0] == "1.1", name == "proxy_set_header" && n == 2 && upgrades(args[0], args[1]):
		return nil // The proxy does so by itself.
	case name == "proxy_set_header" && n == 2:
		return s.set(&s.Request, routing.TemplatedHeader{Name: args[0]}, args[1])
	case name == "add_header" && (n == 2 || n == 3 && args[2] == "always"):
		if args[1] == "" {
			return nil
		}
		return s.set(&s.Response, routing.TemplatedHeader{Name: args[0], Append: true, OnlySuccess: n == 2}, args[1])
	case n > 0 && (name == "more_set_headers" || name == "more_clear_headers" || name == "proxy_hide_header"):
		return s.setEach(&s.Response, routing.TemplatedHeader{}, args, name == "more_set_headers")
	case n > 0 && (name == "more_set_input_headers" || name == "more_clear_input_headers"):
		return s.setEach(&s.Request, routing.TemplatedHeader{Input: true}, args, name == "more_set_input_headers")
	case name == "auth_request_set" && n == 2:
		own, isVariable := strings.CutPrefix(args[0], "$")
		header, isHeader := strings.CutPrefix(args[1], "$upstream_http_")
		if isVariable && isHeader && own != "" && header != "" && strings.Trim(own+header, nameBytes) == "" {
			s.known[own] = routing.Template{{Variable: routing.VarAuthHeader, Name: headerName(header)}}
			return nil
		}
	}
	return errors.New("the directive does more than set a header")
}

func upgrades(name, value string) bool {
	return slices.Contains([]string{"upgrade $http_upgrade", "connection upgrade", "connection $connection_upgrade", "connection $http_connection"}, strings.ToLower(name+" "+value))
}

func (s *snippet) setEach(to *[]routing.TemplatedHeader, header routing.TemplatedHeader, fields []string, values bool) error {
	for _, field := range fields {
		name, text, _ := strings.Cut(field, ":")
		if strings.HasPrefix(name, "-") || strings.Contains(name, "*") {
			return errors.New("it has an option or a wildcard")
		}
		if !values {
			text = ""
		}
		header.Name = strings.TrimSpace(name)
		if err := s.set(to, header, strings.TrimSpace(text)); err != nil {
			return err
		}
	}
	return nil
}

func (s *snippet) set(to *[]routing.TemplatedHeader, header routing.TemplatedHeader, text string) (err error) {
	// A policy is often written over several lines.
	if strings.Contains(text, "\n") {
		text = strings.Join(strings.Fields(text), " ")
	}
	if routing.CheckHeader(header.Name, "x") != nil || strings.EqualFold(header.Name, "Host") && text == "" || len(*to) == maxHeaders {
		return errors.New("a header's name is malformed or is the proxy's own, such as Connection, or there are over 64")
	}
	if header.Value, err = parseTemplate(text, s.known); err == nil {
		*to = append(*to, header)
	}
	return err
}

func (r *reader) snippet(name string) routing.TemplatedHeaders {
	text, _ := r.get(name)
	known := r.headerConstants()
	if name == "auth-snippet" {
		known = r.constants()
	}
	headers, err := parseSnippet(text, known)
	if err != nil {
		r.refuse(name, true, err)
	}
	return headers
}
