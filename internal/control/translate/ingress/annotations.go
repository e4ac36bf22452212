package ingress

import (
	"slices"
	"strings"

	berthv1 "github.com/berth-lb/berth/api/v1"

	"github.com/berth-lb/berth/internal/base/fault"
)

// annotationReader reads the berth.dev annotations of one object, and collects their faults.
type annotationReader struct {
	values   map[string]string
	problems []*fault.Fault
	// closed is true if an annotation cannot be applied, and serving traffic without it would be unsafe.
	closed bool
}

// get returns an annotation's value without the white space around it. An empty value counts as set.
func (a *annotationReader) get(key string) (value string, set bool) {
	value, set = a.values[key]
	return strings.TrimSpace(value), set
}

func (a *annotationReader) has(key string) bool {
	_, set := a.values[key]
	return set
}

// readBool reports whether an annotation is "true". A value other than "true" or "false" is a fault, and counts as false.
func (a *annotationReader) readBool(key string) bool {
	value, set := a.get(key)
	if set && value != "true" && value != "false" {
		a.reportIgnored(key, fault.Remedyf(`write "true" or "false"`))
	}
	return value == "true"
}

func (a *annotationReader) report(problem *fault.Fault) {
	a.problems = append(a.problems, problem)
}

// reportIgnored records a fault for an annotation that traffic can be served without. The error has the cause and the remedy.
func (a *annotationReader) reportIgnored(key string, why error) {
	a.report(fault.New(ReasonInvalidAnnotation, "annotation %s (%.100q) is ignored: %w", key, a.values[key], why))
}

// reportClosed records a fault for an annotation that traffic must not be served without, and sets a.closed.
func (a *annotationReader) reportClosed(reason, key string, why error) {
	a.closed = true
	a.report(fault.New(reason, "annotation %s (%.100q) cannot be applied, so no traffic is let through: %w",
		key, a.values[key], why).Closing())
}

// reportUnknown records a fault for each berth.dev annotation that is not among the known keys. kind is the object's kind, such as
// "a Service". The faults do not quote values, since a misspelt request-headers annotation may hold a secret.
func (a *annotationReader) reportUnknown(kind string, known ...string) {
	for key := range a.values {
		if strings.HasPrefix(key, berthv1.AnnotationPrefix) && !slices.Contains(known, key) {
			knownNames := strings.ReplaceAll(strings.Join(known, ", "), berthv1.AnnotationPrefix, "")
			a.report(fault.New(ReasonUnknownAnnotation, "annotation %.100q means nothing on %s, and is ignored", key, kind).
				WithRemedy("remove it, or write one of %s{%s}", berthv1.AnnotationPrefix, knownNames))
		}
	}
}
