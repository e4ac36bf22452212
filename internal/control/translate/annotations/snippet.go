package annotations

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// A snippet is a piece of nginx configuration. Berth never executes a snippet, but translates one that only changes headers.
// A snippet may hold a secret, so messages give a line number and a directive's name, and never quote an argument.

const (
	maxSnippetBytes = 16 << 10
	// maxHeaders limits the changes that one snippet or ConfigMap makes to a request, and also its changes to a response.
	maxHeaders = 64
)

// readSnippet returns the header changes of a snippet annotation.
// A snippet that cannot be translated closes the routes, since it may hold an access rule.
func (r *reader) readSnippet(name string) routing.TemplatedHeaders {
	text, _ := r.readText(name)
	parser := snippetParser{known: r.headerVariables()}
	if name == "auth-snippet" {
		parser = snippetParser{known: r.ingressVariables(), forAuthRequest: true}
	}
	headers, err := parser.parse(text)
	if err != nil {
		r.reportUnsupported(name, closeRoutes, err.WithRemedy("Berth translates only snippets that set headers, "+
			"so replace other directives with annotations or move them to the backend"))
	}
	return headers
}

// snippetParser collects the header changes of one snippet.
type snippetParser struct {
	// known has the variables that are replaced during parsing. It grows, because auth_request_set defines a variable for
	// later directives.
	known variables
	// forAuthRequest is true for an auth-snippet, which may change only the request to the auth service.
	forAuthRequest bool
	headers        routing.TemplatedHeaders
}

// parse translates the whole snippet. If any directive cannot be translated, it returns no headers at all.
func (p *snippetParser) parse(text string) (routing.TemplatedHeaders, *fault.Fault) {
	if len(text) > maxSnippetBytes {
		return routing.TemplatedHeaders{}, fault.Errorf("it is longer than 16 KiB")
	}
	directives, err := splitDirectives(text)
	if err != nil {
		return routing.TemplatedHeaders{}, err
	}
	for _, d := range directives {
		if err := p.translate(d.words[0], d.words[1:]); err != nil {
			return routing.TemplatedHeaders{}, fault.Errorf("%s %w", d, err)
		}
		if p.forAuthRequest && len(p.headers.Response) > 0 {
			return routing.TemplatedHeaders{}, fault.Errorf("%s changes the response, which an auth-snippet cannot do", d).
				WithRemedy("use only proxy_set_header in an auth-snippet")
		}
	}
	return p.headers, nil
}

// translate adds the header changes of one directive. The text of its error is written to follow the directive's name.
func (p *snippetParser) translate(name string, args []string) error {
	switch name {
	case "proxy_http_version":
		if len(args) == 1 && args[0] == "1.1" {
			return nil // The proxy speaks HTTP/1.1 anyway.
		}
	case "proxy_set_header":
		if len(args) == 2 && isWebSocketHeader(args[0], args[1]) {
			return nil // The proxy forwards upgrades anyway.
		}
		if len(args) == 2 {
			return p.add(&p.headers.Request, routing.TemplatedHeader{Name: args[0]}, args[1])
		}
	case "add_header":
		always := len(args) == 3 && args[2] == "always"
		if len(args) == 2 || always {
			if args[1] == "" {
				return nil // nginx adds no header that has an empty value.
			}
			// As in nginx, add_header skips error responses unless it ends in "always".
			return p.add(&p.headers.Response, routing.TemplatedHeader{Name: args[0], Append: true, OnlySuccess: !always}, args[1])
		}
	case "more_set_headers", "more_clear_headers", "proxy_hide_header":
		if len(args) > 0 {
			return p.addEach(&p.headers.Response, routing.TemplatedHeader{}, args, name == "more_set_headers")
		}
	case "more_set_input_headers", "more_clear_input_headers":
		if len(args) > 0 {
			return p.addEach(&p.headers.Request, routing.TemplatedHeader{Input: true}, args, name == "more_set_input_headers")
		}
	case "auth_request_set":
		if len(args) == 2 && p.defineAuthVariable(args[0], args[1]) {
			return nil
		}
	default:
		return fault.Errorf("is not supported")
	}
	return fault.Errorf("has arguments that Berth cannot translate")
}

// isWebSocketHeader reports whether a proxy_set_header directive is one that nginx's users write to forward WebSockets.
func isWebSocketHeader(name, value string) bool {
	usual := []string{"upgrade $http_upgrade", "connection upgrade", "connection $connection_upgrade", "connection $http_connection"}
	return slices.Contains(usual, strings.ToLower(name+" "+value))
}

// defineAuthVariable handles "auth_request_set $name $upstream_http_header", which names a header of the auth service's reply.
// It reports whether the two arguments have that form.
func (p *snippetParser) defineAuthVariable(variable, source string) bool {
	name, isVariable := strings.CutPrefix(variable, "$")
	header, isHeader := strings.CutPrefix(source, "$upstream_http_")
	validNames := name != "" && header != "" && strings.Trim(name+header, variableNameBytes) == ""
	if !isVariable || !isHeader || !validNames {
		return false
	}
	p.known[name] = routing.Template{{Variable: routing.VarAuthHeader, Name: headerName(header)}}
	return true
}

// addEach adds a change for each argument of the form "Name: value" or "Name". Each change starts as a copy of the given header.
// If setsValues is false, the changes remove their headers.
func (p *snippetParser) addEach(to *[]routing.TemplatedHeader, header routing.TemplatedHeader, args []string, setsValues bool) error {
	for _, arg := range args {
		name, text, _ := strings.Cut(arg, ":")
		if strings.HasPrefix(name, "-") || strings.Contains(name, "*") {
			return fault.Errorf("has an option or a wildcard")
		}
		if !setsValues {
			text = ""
		}
		header.Name = strings.TrimSpace(name)
		if err := p.add(to, header, strings.TrimSpace(text)); err != nil {
			return err
		}
	}
	return nil
}

// add is addHeader with the snippet's variables, and with an error that is worded for translate.
func (p *snippetParser) add(to *[]routing.TemplatedHeader, header routing.TemplatedHeader, text string) error {
	if err := addHeader(to, header, text, p.known); err != nil {
		return fault.Errorf("cannot be translated: %w", err)
	}
	return nil
}

// addHeader parses text as the header's value, and appends the header to a list. An empty value removes the header from a message.
func addHeader(to *[]routing.TemplatedHeader, header routing.TemplatedHeader, text string, known variables) error {
	// A long value, such as a Content-Security-Policy, is often written over several lines.
	if strings.Contains(text, "\n") {
		text = strings.Join(strings.Fields(text), " ")
	}
	switch {
	case routing.CheckHeader(header.Name, "x") != nil:
		// CheckHeader's own error would quote the name, which may be part of a secret value.
		return fault.Errorf("a header's name is malformed, or is one that only the proxy may set, such as Connection").
			WithRemedy("correct or remove that header")
	case strings.EqualFold(header.Name, "Host") && text == "":
		return fault.Errorf("it removes the Host header").WithRemedy("give Host a value, or leave it out")
	case len(*to) == maxHeaders:
		return fault.Errorf("more than %d headers are changed", maxHeaders).WithRemedy("change fewer headers")
	}
	value, err := parseTemplate(text, known)
	if err != nil {
		return err
	}
	header.Value = value
	*to = append(*to, header)
	return nil
}

// directive is one statement of a snippet.
type directive struct {
	// line is the line on which the directive starts, counted from 1.
	line int
	// words are the directive's name and its arguments, without quotes.
	words []string
}

// String gives the directive's line and name for a message. It leaves out a name that is not recognisably nginx's.
// After a misplaced quote or semicolon, the first word may be part of a secret value.
func (d directive) String() string {
	if len(d.words) == 0 || !isNginxDirective(d.words[0]) {
		return fmt.Sprintf("line %d: an unknown directive", d.line)
	}
	return fmt.Sprintf("line %d: directive %s", d.line, d.words[0])
}

// isNginxDirective reports whether a word has the form of a directive's name, and starts as the names of nginx's directives do.
func isNginxDirective(word string) bool {
	// These are the directives of nginx and ingress-nginx's modules that snippets use, up to the first underscore.
	const firstWords = "absolute access add alias allow auth autoindex body break brotli charset chunked client content default deny " +
		"disable error etag expires fastcgi geo grpc gunzip gzip header http2 if ignore include index internal keepalive large limit " +
		"lingering listen location log lua map merge mirror modsecurity more opentelemetry opentracing port proxy real recursive " +
		"reset resolver return rewrite root satisfy send sendfile server set slice ssi ssl sub tcp try types underscores uwsgi valid"
	firstWord, _, _ := strings.Cut(word, "_")
	hasForm := len(word) <= 64 && strings.Trim(word, variableNameBytes) == "" && word == strings.ToLower(word)
	return hasForm && slices.Contains(strings.Fields(firstWords), firstWord)
}

// splitDirectives splits nginx configuration into directives, and skips comments. It refuses blocks, such as "if" and "location".
func splitDirectives(text string) ([]directive, *fault.Fault) {
	var all []directive
	line := 1
	var current directive
	for text != "" {
		if len(current.words) == 0 {
			current.line = line
		}
		switch text[0] {
		case '\n':
			line++
			text = text[1:]
		case ' ', '\t', '\r':
			text = text[1:]
		case '#':
			text = text[strings.IndexByte(text+"\n", '\n'):]
		case ';':
			if len(current.words) == 0 {
				return nil, fault.Errorf("line %d has a stray semicolon", line)
			}
			all = append(all, current)
			current = directive{}
			text = text[1:]
		case '{', '}':
			return nil, fault.Errorf("%s has a block", current)
		default:
			word, rest, ok := cutWord(text)
			if !ok {
				if len(current.words) == 0 {
					// The brace may directly follow the directive's name, as in "if($a){".
					current.words = []string{text[:len(text)-len(strings.TrimLeft(text, variableNameBytes))]}
				}
				return nil, fault.Errorf("%s has a block, or a quote out of place", current)
			}
			line += strings.Count(text[:len(text)-len(rest)], "\n")
			current.words = append(current.words, word)
			text = rest
		}
	}
	if len(current.words) > 0 {
		return nil, fault.Errorf("%s does not end with a semicolon", current)
	}
	return all, nil
}

// cutWord splits the first word off the text. It removes the word's quotes, and resolves backslash escapes as nginx does.
// ok is false if a quote is not closed, if more text directly follows the closing quote, or if an unquoted word opens a block.
func cutWord(text string) (word, rest string, ok bool) {
	const separators = " \t\r\n;"
	// A backslash before a byte of escapeCodes stands for the byte at the same index of escapedBytes.
	const escapeCodes, escapedBytes = `"'\trn`, "\"'\\\t\r\n"
	var quote byte // 0 for a word without quotes
	if text[0] == '"' || text[0] == '\'' {
		quote = text[0]
		text = text[1:]
	}
	var out []byte
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && i+1 < len(text):
			i++
			if at := strings.IndexByte(escapeCodes, text[i]); at >= 0 {
				out = append(out, escapedBytes[at])
			} else {
				out = append(out, c, text[i])
			}
		case quote != 0 && c == quote:
			rest = text[i+1:]
			return string(out), rest, rest == "" || strings.IndexByte(separators, rest[0]) >= 0
		case quote == 0 && strings.IndexByte(separators, c) >= 0:
			return string(out), text[i:], true
		case quote == 0 && c == '{' && (i == 0 || text[i-1] != '$'): // "${" starts a variable, and not a block.
			return "", "", false
		default:
			out = append(out, c)
		}
	}
	return string(out), "", quote == 0
}
