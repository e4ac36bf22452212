package ingress

import (
	"slices"
	"strings"

	berthv1 "github.com/berth-lb/berth/api/v1"

	"github.com/berth-lb/berth/internal/base/fault"
)

// annotationReader reads one object's annotations, and collects what is wrong with them.
type annotationReader struct {
	values   map[string]string
	problems []*fault.Fault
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
func (a *annotationReader) ignore(key string, why error) {
	a.problems = append(a.problems, fault.New(ReasonInvalidAnnotation, "annotation %s (%.100q) is ignored: %w", key, a.values[key], why))
}

// close reports a value without which no traffic may pass.
func (a *annotationReader) close(reason, key string, why error) {
	a.closed = true
	a.problems = append(a.problems, fault.New(reason, "annotation %s (%.100q) cannot be applied, so no traffic is let through: %w",
		key, a.values[key], why).Closing())
}

func (a *annotationReader) isTrue(key string) bool {
	value, set := a.get(key)
	if set && value != "true" && value != "false" {
		a.ignore(key, fault.Remedyf(`write "true" or "false"`))
	}
	return value == "true"
}

// reportUnknown leaves out the values, since a misspelt key may hold a secret header.
func (a *annotationReader) reportUnknown(kind string, known ...string) {
	for key := range a.values {
		if strings.HasPrefix(key, berthv1.AnnotationPrefix) && !slices.Contains(known, key) {
			a.problems = append(a.problems, fault.New(ReasonUnknownAnnotation, "annotation %.100q means nothing on %s, and is ignored", key, kind).
				WithRemedy("remove it, or write one of %s{%s}",
					berthv1.AnnotationPrefix, strings.ReplaceAll(strings.Join(known, ", "), berthv1.AnnotationPrefix, "")))
		}
	}
}
