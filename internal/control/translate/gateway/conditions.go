package gateway

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"

	"github.com/berth-lb/berth/internal/base/fault"
)

// The types of conditions. Gateway API has each under several names, one for each kind.
const (
	accepted         = "Accepted"
	programmed       = "Programmed"
	resolvedRefs     = "ResolvedRefs"
	conflicted       = "Conflicted"
	overlapping      = "OverlappingTLSConfig"
	insecureFrontend = "InsecureFrontendValidationMode"
	partiallyInvalid = "PartiallyInvalid"

	maxMessage    = 1024
	maxConditions = 8
)

// conditions builds the next list of an object, or of a part of it, from the last.
type conditions struct {
	earlier    []metav1.Condition
	generation int64
	now        time.Time
	list       []metav1.Condition
}

func (c *conditions) set(kind string, isTrue bool, reason, message string) {
	status := metav1.ConditionFalse
	if isTrue {
		status = metav1.ConditionTrue
	}
	c.put(kind, status, reason, message)
}

func (c *conditions) put(kind string, status metav1.ConditionStatus, reason, message string) {
	if len(message) > maxMessage {
		message = message[:maxMessage-3] + "..."
	}
	condition := metav1.Condition{
		Type: kind, Status: status, Reason: reason, Message: strings.ToValidUTF8(message, ""),
		ObservedGeneration: c.generation, LastTransitionTime: metav1.NewTime(c.now.Truncate(time.Second)),
	}
	if earlier := meta.FindStatusCondition(c.earlier, kind); earlier != nil && earlier.Status == condition.Status {
		condition.LastTransitionTime = earlier.LastTransitionTime
	}
	c.list = append(c.list, condition)
}

// unless sets a condition that is true, with its type for its reason, unless there is a refusal.
func (c *conditions) unless(kind string, refusal *fault.Fault, message string) {
	if refusal == nil {
		c.set(kind, true, kind, message)
	} else {
		c.set(kind, false, refusal.Reason, refusal.Message())
	}
}

// onlyIf sets a condition that is present only while it is true.
func (c *conditions) onlyIf(kind string, cause *fault.Fault) {
	if cause != nil {
		c.set(kind, true, cause.Reason, cause.Message())
	}
}

// done keeps the conditions that others have added, as far as there is room.
func (c *conditions) done() []metav1.Condition {
	own := []string{accepted, programmed, resolvedRefs, conflicted, overlapping, insecureFrontend, partiallyInvalid}
	for _, earlier := range c.earlier {
		if !slices.Contains(own, earlier.Type) && !isBerths(earlier) && len(c.list) < maxConditions {
			c.list = append(c.list, earlier)
		}
	}
	return c.list[:min(len(c.list), maxConditions)]
}

func isBerths(condition metav1.Condition) bool {
	return strings.HasPrefix(condition.Type, berthv1.AnnotationPrefix)
}
