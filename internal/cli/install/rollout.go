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

// checkRollout returns Pending until the operator and the speakers are up to date and available. It checks the
// operator first, because speakers cannot start before the operator.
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
	want := *operator.Spec.Replicas
	status := operator.Status
	// The rollout is done when the controller has seen the new spec, has made enough new pods, and has no old pod left.
	isUpdated := status.ObservedGeneration >= operator.Generation &&
		status.UpdatedReplicas >= want && status.Replicas <= status.UpdatedReplicas
	if !isUpdated || status.AvailableReplicas < want {
		for _, condition := range status.Conditions {
			if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
				return Pending("the operator: " + condition.Message)
			}
		}
		return s.pendingRollout(ctx, &operator, "operator", min(status.UpdatedReplicas, status.AvailableReplicas), want)
	}
	speakerStatus := speakers.Status
	ready := min(speakerStatus.UpdatedNumberScheduled, speakerStatus.NumberAvailable)
	// At least one speaker must run, even if the DaemonSet wants none yet.
	if speakerStatus.ObservedGeneration < speakers.Generation || ready < max(speakerStatus.DesiredNumberScheduled, 1) {
		return s.pendingRollout(ctx, &speakers, "speaker", ready, speakerStatus.DesiredNumberScheduled)
	}
	s.Report("The operator and the speakers are running")
	return nil
}

// pendingRollout returns a Pending error that says how many of a component's pods are ready. If it can, it adds why one
// of the other pods is not ready.
func (s *Session) pendingRollout(ctx context.Context, owner client.Object, component string, ready, want int32) error {
	var running corev1.PodList
	ofComponent := client.MatchingLabels{children.LabelComponent: component}
	if err := s.api.List(ctx, &running, client.InNamespace(Namespace), ofComponent); err != nil {
		return err
	}
	state := fmt.Sprintf("%s (%d of %d ready)", owner.GetName(), ready, want)
	for _, pod := range running.Items {
		if obstacle := obstacleOf(&pod); obstacle != "" && pod.DeletionTimestamp == nil && !children.HasEnded(&pod) {
			return Pending(state + ": " + obstacle)
		}
	}
	// If no pod was created, the reason is only in the events of the Deployment or DaemonSet.
	var events corev1.EventList
	failedCreates := client.MatchingFields{"involvedObject.uid": string(owner.GetUID()), "reason": "FailedCreate"}
	if err := s.api.List(ctx, &events, client.InNamespace(Namespace), failedCreates); err != nil {
		return err
	}
	if len(running.Items) == 0 && len(events.Items) > 0 {
		state += ": " + events.Items[len(events.Items)-1].Message
	}
	return Pending(state)
}

// obstacleOf says why a pod is not ready. It returns "" for a pod that is ready or is still starting.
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
			return fmt.Sprintf("no node can run pod %s: %s", pod.Name, condition.Message)
		case condition.Type == corev1.PodReady && condition.Status != corev1.ConditionTrue && pod.Status.Phase == corev1.PodRunning:
			return fmt.Sprintf("pod %s on node %s is not ready", pod.Name, pod.Spec.NodeName)
		}
	}
	return ""
}
