// Package annotations reads ingress-nginx's annotations into the route table's filters. It is pure, and executes nothing.
package annotations

import (
	_ "embed" // for the catalogue
	"slices"
	"strings"
)

// The prefixes of the annotations. Where both are set, Prefix wins.
const (
	Prefix    = "nginx.ingress.kubernetes.io/"
	OldPrefix = "ingress.kubernetes.io/"
)

// Status is what Berth does with an annotation.
type Status string

// The statuses.
const (
	Supported Status = "supported"
	NoEffect  Status = "no effect needed"
	Refused   Status = "refused"
)

// Annotation is an entry of the catalogue. Name has no prefix.
type Annotation struct {
	Name   string
	Status Status
	Note   string
	// guards closes the routes on a fault, private keeps the value out of messages, and own takes no default.
	guards, private, own bool
}

// Each line is a name, flags and a note. The flags are S, N or R for the status, then g, p and o as in Annotation.
//
//go:embed catalogue.txt
var catalogue string

// Catalogue lists ingress-nginx's annotations, by name.
func Catalogue() []Annotation {
	var all []Annotation
	for line := range strings.Lines(catalogue) {
		all = append(all, parseEntry(line))
	}
	return all
}

func parseEntry(line string) Annotation {
	name, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
	flags, note, _ := strings.Cut(rest, " ")
	a := Annotation{Name: name, Status: Supported, Note: note,
		guards: strings.Contains(flags, "g"), private: strings.Contains(flags, "p"), own: strings.Contains(flags, "o")}
	switch flags[0] {
	case 'N':
		a.Status = NoEffect
	case 'R':
		a.Status = Refused
	}
	return a
}

func lookup(name string) (Annotation, bool) {
	for line := range strings.Lines(catalogue) {
		if len(line) > len(name) && line[len(name)] == ' ' && strings.HasPrefix(line, name) {
			a := parseEntry(line)
			return a, a.Name == name
		}
	}
	return Annotation{}, false
}

// TakesDefault says whether key may be in a claim's annotationDefaults.
func TakesDefault(key string) bool {
	a, known := lookup(key)
	return known && a.Status != Refused && !a.own || slices.Contains([]string{"hsts", "hsts-max-age", "hsts-include-subdomains", "hsts-preload"}, key)
}

// mightGuard says whether a name guards access, or looks like a slip for one that does.
func mightGuard(name string) bool {
	if a, known := lookup(name); known {
		return a.guards
	}
	name = strings.ReplaceAll(strings.ToLower(name), "_", "-")
	words := []string{"auth", "whitelist", "allowlist", "denylist", "blacklist", "blocklist", "source-range", "snippet", "modsec"}
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(name, word) }) ||
		slices.ContainsFunc(Catalogue(), func(a Annotation) bool { return a.guards && Near(name, a.Name) })
}

// mightGuardHost says whether a name is, or looks like, one of the guards that hold for a whole host.
func mightGuardHost(name string) bool {
	name = strings.ReplaceAll(strings.ToLower(name), "_", "-")
	return strings.HasPrefix(name, "auth-tls") ||
		slices.ContainsFunc([]string{"auth-tls-secret", "auth-tls-verify-client", "auth-tls-match-cn", "server-snippet"},
			func(guard string) bool { return Near(name, guard) })
}

// Near says that at most two edits turn a into b.
func Near(a, b string) bool { return within(a, b, 2) }

func within(a, b string, edits int) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if a == "" || b == "" {
		return len(a)+len(b) <= edits
	}
	return edits > 0 && (within(a[1:], b, edits-1) || within(a, b[1:], edits-1) || within(a[1:], b[1:], edits-1))
}
