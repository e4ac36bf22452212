// Package status turns plans and observations into the status that users read. It is pure.
package status

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
)

const maxMessage = 1024

// conditions builds the next status of one object from its last.
type conditions struct {
	earlier    []metav1.Condition
	generation int64
	now        time.Time
	list       []metav1.Condition
}

func (c *conditions) set(kind string, isTrue bool, reason, message string) {
	condition := metav1.Condition{
		Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: Clip(message),
		ObservedGeneration: c.generation, LastTransitionTime: metav1.NewTime(c.now.Truncate(time.Second)),
	}
	if isTrue {
		condition.Status = metav1.ConditionTrue
	}
	if earlier := meta.FindStatusCondition(c.earlier, kind); earlier != nil && earlier.Status == condition.Status {
		condition.LastTransitionTime = earlier.LastTransitionTime
	}
	c.list = append(c.list, condition)
}

// sumUp sets Ready, and Stalled if a person must act.
func (c *conditions) sumUp(problem *fault.Fault, readyReason, readyMessage string) {
	if problem == nil {
		c.set(berthv1.ConditionReady, true, readyReason, readyMessage)
		return
	}
	c.set(berthv1.ConditionReady, false, problem.Reason, problem.Message())
	if !problem.Waiting {
		c.set(berthv1.ConditionStalled, true, problem.Reason, problem.Message())
	}
}

func (c *conditions) observed() berthv1.Observed {
	return berthv1.Observed{ObservedGeneration: c.generation, Conditions: slices.Clip(c.list)}
}

// Clip keeps a message within what conditions and events hold.
func Clip(message string) string {
	if len(message) <= maxMessage {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessage-3], "") + "..."
}

// IsReady says whether a status has Ready true for this generation.
func IsReady(status berthv1.Observed, generation int64) bool {
	return status.ObservedGeneration == generation && meta.IsStatusConditionTrue(status.Conditions, berthv1.ConditionReady)
}
