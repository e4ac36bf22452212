package message

import (
	"iter"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Field is one header line.
type Field struct{ Name, Value string }

// Is reports whether the field has the given name, ignoring case.
func (f Field) Is(name string) bool {
	return len(f.Name) == len(name) && strings.EqualFold(f.Name, name)
}

// Header is the end-to-end fields of a message, in their original order and spelling.
// It is a slice because, for a dozen fields, a slice is faster than a map and can be reused.
type Header []Field

// Get returns the first value of a header, or "".
func (h Header) Get(name string) string {
	for _, field := range h {
		if field.Is(name) {
			return field.Value
		}
	}
	return ""
}

// Lookup returns all the values of a header joined with commas, and reports whether the header is present.
// It allocates only if there are several values.
func (h *Header) Lookup(name string) (value string, found bool) {
	var joined []byte
	for _, field := range *h {
		switch {
		case !field.Is(name):
		case !found:
			value, found = field.Value, true
		case joined == nil:
			joined = append(append([]byte(value), ','), field.Value...)
		default:
			joined = append(append(joined, ','), field.Value...)
		}
	}
	if joined != nil {
		return string(joined), true
	}
	return value, found
}

// Only returns a copy of the fields that have the given name.
func (h Header) Only(name string) (fields Header) {
	for _, field := range h {
		if field.Is(name) {
			fields = append(fields, field)
		}
	}
	return fields
}

// Add appends a field.
func (h *Header) Add(name, value string) { *h = append(*h, Field{name, value}) }

// Remove removes every field that has the given name.
func (h *Header) Remove(name string) {
	*h = slices.DeleteFunc(*h, func(field Field) bool { return field.Is(name) })
}

// Set replaces all the fields that have the given name with one field.
func (h *Header) Set(name, value string) {
	h.Remove(name)
	h.Add(name, value)
}

// Emptied returns an empty header that reuses h's array.
// It clears the fields, so that their strings can be garbage collected.
func (h Header) Emptied() Header {
	clear(h)
	return h[:0]
}

// Cookie returns the first value of a cookie, or "".
func (h Header) Cookie(name string) string {
	for _, field := range h {
		if !field.Is("Cookie") {
			continue
		}
		for pair := range strings.SplitSeq(field.Value, ";") {
			if key, value, _ := strings.Cut(TrimSpace(pair), "="); key == name {
				return value
			}
		}
	}
	return ""
}

// AddMap appends the end-to-end fields of a net/http header.
func (h *Header) AddMap(fields http.Header) {
	for name, values := range fields {
		if RoleOf(name) != EndToEnd {
			continue
		}
		for _, value := range values {
			h.Add(name, TrimSpace(value))
		}
	}
}

// CopyTo adds the fields to a net/http header.
func (h Header) CopyTo(fields http.Header) {
	values := make([]string, len(h)) // One allocation serves every field that has a single value.
	for i, field := range h {
		name := http.CanonicalHeaderKey(field.Name)
		if earlier := fields[name]; earlier != nil {
			fields[name] = append(earlier, field.Value)
			continue
		}
		values[i] = field.Value
		fields[name] = values[i : i+1 : i+1]
	}
}

// AsTrailer removes the fields that are not safe in a trailer, and returns the rest.
// Some receivers merge trailers into the header, where a hop-by-hop or forwarded field would mislead them.
// It changes h in place.
func (h Header) AsTrailer() Header {
	return slices.DeleteFunc(h, func(field Field) bool {
		return RoleOf(field.Name) != EndToEnd || IsForwarding(field.Name) || !httpguts.ValidTrailerHeader(field.Name)
	})
}

// Tokens yields the non-empty items of a comma-separated value, without surrounding spaces.
func Tokens(value string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for value != "" {
			var token string
			token, value, _ = strings.Cut(value, ",")
			token = TrimSpace(token)
			if token != "" && !yield(token) {
				return
			}
		}
	}
}

// TrimSpace removes leading and trailing spaces and tabs.
// Unlike strings.TrimSpace, it keeps all other white space, as HTTP requires.
func TrimSpace(text string) string {
	for text != "" && (text[0] == ' ' || text[0] == '\t') {
		text = text[1:]
	}
	for text != "" && (text[len(text)-1] == ' ' || text[len(text)-1] == '\t') {
		text = text[:len(text)-1]
	}
	return text
}
