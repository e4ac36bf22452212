//go:build linux

package onlab

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/berth-lb/berth/test/echo/reply"
)

// EchoPod returns a template for a pod that runs test/echo. The argument is the value of its "app" label.
func EchoPod(app string) corev1.PodTemplateSpec {
	fromField := func(name, path string) corev1.EnvVar {
		return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}}
	}
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": app}},
		Spec: corev1.PodSpec{
			TerminationGracePeriodSeconds: ptr.To[int64](1),
			AutomountServiceAccountToken:  ptr.To(false),
			Containers: []corev1.Container{{
				Name:  "echo",
				Image: "lab.test/echo:1",
				Env:   []corev1.EnvVar{fromField("POD_NAME", "metadata.name"), fromField("POD_NAMESPACE", "metadata.namespace")},
				StartupProbe: &corev1.Probe{
					ProbeHandler:  corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt(reply.FirstPort)}},
					PeriodSeconds: 1, FailureThreshold: 300,
				},
			}},
		},
	}
}

// NodeIsReady reports whether the node's Ready condition is true.
func NodeIsReady(node corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// CheckRunning returns an error unless the pod is ready and its container started at or after since. A pod's status
// stays ready after a power cut, so only the start time shows that the pod is running again.
func CheckRunning(pod corev1.Pod, since time.Time) error {
	ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	if !ready || pod.DeletionTimestamp != nil {
		return fmt.Errorf("pod %s on %s is not ready, or is being deleted", pod.Name, pod.Spec.NodeName)
	}
	if running := pod.Status.ContainerStatuses[0].State.Running; running == nil || running.StartedAt.Time.Before(since.Truncate(time.Second)) {
		return fmt.Errorf("pod %s on %s has not started again", pod.Name, pod.Spec.NodeName)
	}
	return nil
}
