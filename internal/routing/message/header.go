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

// Is compares the field's name, ignoring case.
func (f Field) Is(name string) bool {
	return len(f.Name) == len(name) && strings.EqualFold(f.Name, name)
}

// Header is end-to-end fields, in the order and spelling that they came in. For a
// dozen fields a slice is faster than a map, and it can be reused.
type Header []Field

// Get returns the first value under a name, or "".
func (h Header) Get(name string) string {
	for _, field := range h {
		if field.Is(name) {
			return field.Value
		}
	}
	return ""
}

// Lookup returns all the values under a name, joined by commas.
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

// Only returns a copy of the fields of a name.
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

// Remove drops every field of a name.
func (h *Header) Remove(name string) {
	*h = slices.DeleteFunc(*h, func(field Field) bool { return field.Is(name) })
}

// Set replaces every field of a name with one.
func (h *Header) Set(name, value string) {
	h.Remove(name)
	h.Add(name, value)
}

// Emptied returns the header's storage, holding on to no text.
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

// AddMap appends the end-to-end fields of one of net/http's headers.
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

// CopyTo adds the fields to one of net/http's headers.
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

// AsTrailer drops the fields that a receiver, merging trailers into the header, could be misled by.
func (h Header) AsTrailer() Header {
	return slices.DeleteFunc(h, func(field Field) bool {
		return RoleOf(field.Name) != EndToEnd || IsForwarding(field.Name) || !httpguts.ValidTrailerHeader(field.Name)
	})
}

// Tokens yields the members of a comma-separated value.
func Tokens(value string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for value != "" {
			var token string
			token, value, _ = strings.Cut(value, ",")
			if token = TrimSpace(token); token != "" && !yield(token) {
				return
			}
		}
	}
}

// TrimSpace removes spaces and tabs, and none of Unicode's other spaces.
func TrimSpace(text string) string {
	for text != "" && (text[0] == ' ' || text[0] == '\t') {
		text = text[1:]
	}
	for text != "" && (text[len(text)-1] == ' ' || text[len(text)-1] == '\t') {
		text = text[:len(text)-1]
	}
	return text
}
