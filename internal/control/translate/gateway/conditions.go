package gateway

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"

	"github.com/berth-lb/berth/internal/base/fault"
)

// The types of conditions. Gateway API declares a separate constant for each kind of object, but the strings are the same.
const (
	accepted         = "Accepted"
	programmed       = "Programmed"
	resolvedRefs     = "ResolvedRefs"
	conflicted       = "Conflicted"
	overlapping      = "OverlappingTLSConfig"
	insecureFrontend = "InsecureFrontendValidationMode"
	partiallyInvalid = "PartiallyInvalid"
)

const (
	// maxMessage is the longest message of a condition, in bytes.
	maxMessage = 1024
	// maxConditions is the most conditions that the CRDs allow in one list.
	maxConditions = 8
)

// conditions builds the next list of conditions of an object, a listener or a route's parent.
type conditions struct {
	// earlier is the stored list. It supplies the transition times, and the conditions of other controllers.
	earlier    []metav1.Condition
	generation int64
	now        time.Time
	list       []metav1.Condition
}

// set appends a condition that is true or false.
func (c *conditions) set(conditionType string, isTrue bool, reason, message string) {
	status := metav1.ConditionFalse
	if isTrue {
		status = metav1.ConditionTrue
	}
	c.put(conditionType, status, reason, message)
}

// put appends a condition with any status. The condition keeps its earlier transition time unless its status has changed.
func (c *conditions) put(conditionType string, status metav1.ConditionStatus, reason, message string) {
	if len(message) > maxMessage {
		message = message[:maxMessage-3] + "..."
	}
	condition := metav1.Condition{
		Type:               conditionType,
		Status:             status,
		Reason:             reason,
		Message:            strings.ToValidUTF8(message, ""),
		ObservedGeneration: c.generation,
		LastTransitionTime: metav1.NewTime(c.now.Truncate(time.Second)),
	}
	if earlier := meta.FindStatusCondition(c.earlier, conditionType); earlier != nil && earlier.Status == condition.Status {
		condition.LastTransitionTime = earlier.LastTransitionTime
	}
	c.list = append(c.list, condition)
}

// setTrueUnless sets a condition to false if there is a refusal. Otherwise it sets the condition to true, with the given
// message and with its type as its reason.
func (c *conditions) setTrueUnless(conditionType string, refusal *fault.Fault, message string) {
	if refusal == nil {
		c.set(conditionType, true, conditionType, message)
	} else {
		c.set(conditionType, false, refusal.Reason, refusal.Message())
	}
}

// setIfPresent sets a condition to true if there is a cause, and otherwise omits the condition.
func (c *conditions) setIfPresent(conditionType string, cause *fault.Fault) {
	if cause != nil {
		c.set(conditionType, true, cause.Reason, cause.Message())
	}
}

// finish returns the list. It first appends the stored conditions of other controllers, as far as maxConditions allows.
func (c *conditions) finish() []metav1.Condition {
	own := []string{accepted, programmed, resolvedRefs, conflicted, overlapping, insecureFrontend, partiallyInvalid}
	for _, earlier := range c.earlier {
		if !slices.Contains(own, earlier.Type) && !isBerthCondition(earlier) && len(c.list) < maxConditions {
			c.list = append(c.list, earlier)
		}
	}
	return c.list[:min(len(c.list), maxConditions)]
}

// isBerthCondition reports whether a condition's type is one of Berth's own, such as berth.dev/Ready.
func isBerthCondition(condition metav1.Condition) bool {
	return strings.HasPrefix(condition.Type, berthv1.AnnotationPrefix)
}

// firstFew shortens a list for a message. If it drops items, it also returns a suffix such as " and 5 more".
func firstFew[T any](items []T) (kept []T, suffix string) {
	const maxListed = 10
	if len(items) > maxListed {
		return items[:maxListed], fmt.Sprintf(" and %d more", len(items)-maxListed)
	}
	return items, ""
}
