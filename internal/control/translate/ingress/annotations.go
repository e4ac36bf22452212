package ingress

import (
	"slices"
	"strings"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// annotationReader reads one object's annotations, and collects what is wrong with them.
type annotationReader struct {
	values   map[string]string
	problems []*problem
	// closed says that going on without a bad value would be unsafe.
	closed bool
}

func (a *annotationReader) get(key string) (value string, set bool) {
	value, set = a.values[key]
	return strings.TrimSpace(value), set
}

func (a *annotationReader) has(key string) bool {
	_, set := a.values[key]
	return set
}

// ignore reports a value that is left unused. why has the cause and the remedy.
func (a *annotationReader) ignore(key, why string) {
	a.problems = append(a.problems, problemf(ReasonInvalidAnnotation, "annotation %s (%.100q) is ignored: %s", key, a.values[key], why))
}

// close reports a value without which no traffic may pass.
func (a *annotationReader) close(reason, key, why string) {
	a.closed = true
	a.problems = append(a.problems, closing(problemf(reason, "annotation %s (%.100q) cannot be applied, so no traffic is let through: %s", key, a.values[key], why)))
}

func (a *annotationReader) isTrue(key string) bool {
	value, set := a.get(key)
	if set && value != "true" && value != "false" {
		a.ignore(key, `write "true" or "false"`)
	}
	return value == "true"
}

// reportUnknown leaves out the values, since a misspelt key may hold a secret header.
func (a *annotationReader) reportUnknown(kind string, known ...string) {
	for key := range a.values {
		if strings.HasPrefix(key, berthv1.AnnotationPrefix) && !slices.Contains(known, key) {
			a.problems = append(a.problems, problemf(ReasonUnknownAnnotation, "annotation %.100q means nothing on %s, and is ignored; remove it, or write one of %s{%s}",
				key, kind, berthv1.AnnotationPrefix, strings.ReplaceAll(strings.Join(known, ", "), berthv1.AnnotationPrefix, "")))
		}
	}
}
