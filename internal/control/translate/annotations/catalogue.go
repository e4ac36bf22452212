package annotations

import (
	_ "embed" // for the catalogue
	"fmt"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
)

// The catalogue lists every ingress-nginx annotation, and what Berth does with it. Both the reader and the manual's table
// come from it. This file also checks the keys of a claim's annotationDefaults, which give an annotation a value for
// every Ingress that lacks it.

// The prefixes of ingress-nginx's annotations. If an Ingress sets one name under both, the value under Prefix wins.
const (
	Prefix    = "nginx.ingress.kubernetes.io/"
	OldPrefix = "ingress.kubernetes.io/"
)

// Status is what Berth does with an annotation.
type Status string

// The statuses. Their values appear in the manual's table.
const (
	Supported Status = "supported"
	NoEffect  Status = "safely ignored"
	Refused   Status = "refused"
)

// Annotation is an entry of the catalogue.
type Annotation struct {
	// Name has no prefix.
	Name   string
	Status Status
	// Note describes the annotation in the manual.
	// The note of a refused annotation has the form "cause; remedy", because it is also the fault's message.
	Note string
	// closesOnFault is true if a bad value must close the Ingress's routes, as it must for an access rule.
	closesOnFault bool
	// private is true if the value may hold a secret, so that no message may quote it.
	private bool
	// ingressOnly is true if a claim cannot give the annotation a default.
	ingressOnly bool
}

// catalogue has a line for each annotation, with its name, its flags and its note.
// The first flag is the status: S for Supported, N for NoEffect or R for Refused.
// Any of c for closesOnFault, p for private and i for ingressOnly may follow.
//
//go:embed catalogue.txt
var catalogue string

// Catalogue lists all of ingress-nginx's annotations, sorted by name.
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
	entry := Annotation{
		Name:          name,
		Status:        Supported,
		Note:          note,
		closesOnFault: strings.Contains(flags, "c"),
		private:       strings.Contains(flags, "p"),
		ingressOnly:   strings.Contains(flags, "i"),
	}
	switch flags[0] {
	case 'N':
		entry.Status = NoEffect
	case 'R':
		entry.Status = Refused
	}
	return entry
}

// lookup finds the catalogue's entry for a name that has no prefix.
func lookup(name string) (entry Annotation, known bool) {
	for line := range strings.Lines(catalogue) {
		if len(line) > len(name) && line[len(name)] == ' ' && strings.HasPrefix(line, name) {
			entry = parseEntry(line)
			// A name that contains a space could match a line's name and flags together. Such a name is not known.
			return entry, entry.Name == name
		}
	}
	return Annotation{}, false
}

// splitNote returns the two parts of a refused annotation's note.
func (a Annotation) splitNote() (cause, remedy string) {
	cause, remedy, _ = strings.Cut(a.Note, "; ")
	return cause, remedy
}

// hstsKeys returns the keys of annotationDefaults that are not annotations. ingress-nginx has them only in its ConfigMap.
func hstsKeys() []string {
	return []string{"hsts", "hsts-max-age", "hsts-include-subdomains", "hsts-preload"}
}

// TakesDefault reports whether a claim's annotationDefaults may have the key.
func TakesDefault(key string) bool {
	if entry, known := lookup(key); known {
		return entry.Status != Refused && !entry.ingressOnly
	}
	return slices.Contains(hstsKeys(), key)
}

// CheckDefault returns the reason why a claim's annotationDefaults may not have the key, or nil if they may.
func CheckDefault(key string) error {
	if TakesDefault(key) {
		return nil
	}
	name, hasPrefix := NameOf(key)
	if !hasPrefix {
		name = key
	}
	entry, known := lookup(name)
	switch {
	case TakesDefault(name):
		// The key itself was refused above, but would be accepted without its prefix.
		return fault.Errorf("the key has a prefix").WithRemedy("write %s, with no prefix", name)
	case !known:
		return unknownNameError(name, hstsKeys()...)
	case entry.Status == Refused:
		cause, remedy := entry.splitNote()
		return fault.Errorf("%s", cause).WithRemedy("remove the key, and %s", remedy)
	default:
		return fault.Errorf("%s cannot have a default", name).
			WithRemedy("remove the key, and set the annotation on each Ingress that needs it")
	}
}

// unknownNameError is the error for a name that the catalogue lacks.
// Its remedy suggests a similar name, from the catalogue or from otherNames, if there is one.
func unknownNameError(name string, otherNames ...string) error {
	var candidates []string
	for _, entry := range Catalogue() {
		candidates = append(candidates, entry.Name)
	}
	remedy := "correct or remove it"
	for _, candidate := range append(candidates, otherNames...) {
		if IsSimilar(name, candidate) {
			remedy += fmt.Sprintf(" (did you mean %s?)", candidate)
			break
		}
	}
	return fault.Errorf("ingress-nginx has no annotation of that name").WithRemedy("%s", remedy)
}
