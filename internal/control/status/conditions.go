// Package status builds the status that users read on claims, LoadBalancers, Services, Ingresses, pools and classes.
// The operator calls it after it has observed a load balancer's pods and speakers, and writes the result. The package does no I/O.
//
// The package uses these terms:
//
//   - A load balancer's children are the objects that run its proxies, such as its Deployment.
//   - A candidate is a node that the load balancer selects for its proxies. An off-network node is not connected to the
//     load balancer's network, and an idle node is a candidate that does not serve.
//   - An obstacle is why a node cannot run a proxy or serve an address.
//   - A node is silent to a speaker that misses the node's heartbeats.
//   - The placement is the part of a status that says where a load balancer runs: its holders, proxies and nodes.
//   - A fault with Waiting set should clear by itself. Any other fault makes its object stalled.
//
// Start with Evaluate in health.go, which turns an Observation into a Health. Then read OfClaim in objects.go,
// which turns the plan and the Health into conditions. The other files cover:
//
//   - serving.go: whether an address is answered at all
//   - holders.go and standbys.go: what the speakers report about an address
//   - direct.go: the exposures that have no address from a pool
//   - services.go, gateways.go, remote.go and certificate.go: Services, Gateways, remote providers and default certificates
//   - conditions.go: helpers that build conditions and their messages
package status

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

const (
	// maxMessage is the longest message of a condition or an event, in bytes.
	maxMessage = 1024
	// maxListed is how many names or addresses a message lists.
	maxListed = 10
)

// conditions builds the next list of conditions of one object.
type conditions struct {
	// earlier is the list that is stored in the object's status.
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

// put appends a condition. The condition keeps its earlier transition time unless its status has changed.
func (c *conditions) put(conditionType string, status metav1.ConditionStatus, reason, message string) {
	condition := metav1.Condition{
		Type:               conditionType,
		Status:             status,
		Reason:             reason,
		Message:            Truncate(message),
		ObservedGeneration: c.generation,
		LastTransitionTime: metav1.NewTime(c.now.Truncate(time.Second)),
	}
	if earlier := meta.FindStatusCondition(c.earlier, conditionType); earlier != nil && earlier.Status == condition.Status {
		condition.LastTransitionTime = earlier.LastTransitionTime
	}
	c.list = append(c.list, condition)
}

// setReady sets Ready to true if there is no problem, and otherwise to false.
// It also sets Stalled if the problem needs a person to act.
func (c *conditions) setReady(problem *fault.Fault, readyReason, readyMessage string) {
	if problem == nil {
		c.set(berthv1.ConditionReady, true, readyReason, readyMessage)
		return
	}
	c.set(berthv1.ConditionReady, false, problem.Reason, problem.Message())
	if !problem.Waiting {
		c.set(berthv1.ConditionStalled, true, problem.Reason, problem.Message())
	}
}

// observed returns the conditions that have been set, with the generation that they describe.
func (c *conditions) observed() berthv1.CommonStatus {
	return berthv1.CommonStatus{ObservedGeneration: c.generation, Conditions: slices.Clip(c.list)}
}

// Truncate shortens a message to fit in a condition or an event.
func Truncate(message string) string {
	if len(message) <= maxMessage {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessage-3], "") + "..."
}

// joinFirst joins at most limit items for a message, and ends with a count of the others.
func joinFirst(items []string, limit int, separator string) string {
	if len(items) > limit {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:limit], separator), len(items)-limit)
	}
	return strings.Join(items, separator)
}

// IsReady reports whether a status is for this generation and has Ready set to true.
func IsReady(status berthv1.CommonStatus, generation int64) bool {
	return status.ObservedGeneration == generation && meta.IsStatusConditionTrue(status.Conditions, berthv1.ConditionReady)
}
