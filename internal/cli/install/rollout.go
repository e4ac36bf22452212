package install

import (
	"context"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/control/children"
)

// checkRollout looks at the operator first, since speakers cannot start before it.
func (s *Session) checkRollout(ctx context.Context) error {
	var operator appsv1.Deployment
	var speakers appsv1.DaemonSet
	for name, object := range map[string]client.Object{operatorName: &operator, speakerName: &speakers} {
		if err := s.api.Get(ctx, client.ObjectKey{Namespace: Namespace, Name: name}, object); apierrors.IsNotFound(err) {
			return Pending(name + " to be created")
		} else if err != nil {
			return err
		}
	}
	want, has := *operator.Spec.Replicas, operator.Status
	if has.ObservedGeneration < operator.Generation || has.UpdatedReplicas < want || has.Replicas > has.UpdatedReplicas || has.AvailableReplicas < want {
		for _, condition := range has.Conditions {
			if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
				return Pending("the operator: " + condition.Message)
			}
		}
		return s.heldUp(ctx, &operator, "operator", min(has.UpdatedReplicas, has.AvailableReplicas), want)
	}
	nodes := speakers.Status
	if ready := min(nodes.UpdatedNumberScheduled, nodes.NumberAvailable); nodes.ObservedGeneration < speakers.Generation || ready < max(nodes.DesiredNumberScheduled, 1) {
		return s.heldUp(ctx, &speakers, "speaker", ready, nodes.DesiredNumberScheduled)
	}
	s.Report("The operator and the speakers are running")
	return nil
}

func (s *Session) heldUp(ctx context.Context, owner client.Object, component string, ready, want int32) error {
	var running corev1.PodList
	if err := s.api.List(ctx, &running, client.InNamespace(Namespace), client.MatchingLabels{children.LabelComponent: component}); err != nil {
		return err
	}
	state := fmt.Sprintf("%s (%d of %d ready)", owner.GetName(), ready, want)
	for _, pod := range running.Items {
		if obstacle := obstacleOf(&pod); obstacle != "" && pod.DeletionTimestamp == nil && !children.Ended(&pod) {
			return Pending(state + ": " + obstacle)
		}
	}
	// A pod that is never created has only its owner's events to say why.
	var events corev1.EventList
	if err := s.api.List(ctx, &events, client.InNamespace(Namespace), client.MatchingFields{"involvedObject.uid": string(owner.GetUID()), "reason": "FailedCreate"}); err != nil {
		return err
	}
	if len(running.Items) == 0 && len(events.Items) > 0 {
		state += ": " + events.Items[len(events.Items)-1].Message
	}
	return Pending(state)
}

// obstacleOf is empty for a pod that runs, or is merely starting.
func obstacleOf(pod *corev1.Pod) string {
	for _, container := range pod.Status.ContainerStatuses {
		switch waiting := container.State.Waiting; {
		case waiting == nil || waiting.Reason == "ContainerCreating":
		case strings.Contains(waiting.Reason, "Image"):
			return fmt.Sprintf("node %s cannot pull image %s; import it there, or check --registry", pod.Spec.NodeName, container.Image)
		default:
			return fmt.Sprintf("pod %s is in %s; see kubectl -n %s describe pod %[1]s", pod.Name, waiting.Reason, Namespace)
		}
	}
	for _, condition := range pod.Status.Conditions {
		switch {
		case condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse:
			return fmt.Sprintf("no node takes pod %s: %s", pod.Name, condition.Message)
		case condition.Type == corev1.PodReady && condition.Status != corev1.ConditionTrue && pod.Status.Phase == corev1.PodRunning:
			return fmt.Sprintf("pod %s on node %s is not ready", pod.Name, pod.Spec.NodeName)
		}
	}
	return ""
}
