package children

import (
	"net/netip"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/base/fault"
)

// The reasons why a proxy cannot run.
const (
	ReasonUnschedulable = "Unschedulable"
	ReasonImage         = "ImageUnavailable"
	ReasonProxyFailing  = "ProxyFailing"
)

// Proxy is a proxy pod, and whether it takes requests.
type Proxy struct {
	*corev1.Pod
	Serving bool
	// Failure is why it cannot serve its first route table, in its own words.
	Failure string
}

// Serves says whether a pod takes requests. It goes by the proxy's own word or
// its kubelet's, never by the Ready condition, which Kubernetes clears on every
// pod of a node that it merely cannot hear.
func Serves(pod *corev1.Pod, acknowledged bool) bool {
	started := slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool { return status.Ready })
	return !Ended(pod) && len(IPs(pod)) > 0 && (acknowledged || started)
}

// Ended says that a pod has stopped for good, so its address may be another's by now.
func Ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
}

// IPs are a pod's addresses.
func IPs(pod *corev1.Pod) []netip.Addr {
	var ips []netip.Addr
	for _, each := range pod.Status.PodIPs {
		if ip, err := netip.ParseAddr(each.IP); err == nil {
			ips = append(ips, ip)
		}
	}
	return ips
}

// WithIPs is a pod that has the IPs, unless its kubelet has said what it has.
func WithIPs(pod *corev1.Pod, ips []netip.Addr) *corev1.Pod {
	if len(ips) == 0 || len(pod.Status.PodIPs) > 0 {
		return pod
	}
	early := *pod
	early.Status.PodIPs = nil
	for _, ip := range ips {
		// Any other would have the API server refuse the whole EndpointSlice.
		if ip.IsGlobalUnicast() && ip.Zone() == "" && !ip.Is4In6() && len(early.Status.PodIPs) < 2 {
			early.Status.PodIPs = append(early.Status.PodIPs, corev1.PodIP{IP: ip.String()})
		}
	}
	return &early
}

// RollingOut says that proxies of earlier settings have yet to be replaced.
func RollingOut(deployment *appsv1.Deployment) bool {
	return deployment != nil && deployment.Status.UpdatedReplicas < deployment.Status.Replicas
}

// Diagnose says why a proxy cannot run, where waiting will not help. A tenant
// cannot read these pods, so the claim must carry the explanation.
func Diagnose(deployment *appsv1.Deployment, proxies []Proxy) *fault.Fault {
	for _, proxy := range proxies {
		if proxy.DeletionTimestamp != nil || proxy.Serving {
			continue
		}
		if problem := diagnosePod(proxy.Pod); problem != nil {
			return problem
		}
		if proxy.Failure != "" {
			return fault.New(ReasonProxyFailing, "proxy %s on node %s cannot start", proxy.Name, proxy.Spec.NodeName).
				WithRemedy("ask an admin to check the class's image and settings: %s", proxy.Failure)
		}
	}
	if deployment != nil {
		for _, condition := range deployment.Status.Conditions {
			if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
				return fault.New(ReasonProxyFailing, "Kubernetes refuses to create a proxy").
					WithRemedy("ask an admin to check namespace %s: %s", deployment.Namespace, condition.Message)
			}
		}
	}
	return nil
}

// schedulersMessage says why no node takes a pod.
func schedulersMessage(pod *corev1.Pod) (message string, unschedulable bool) {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable {
			// The scheduler's account of preemption is long, and never helps.
			cause, _, _ := strings.Cut(condition.Message, " preemption:")
			return cause, true
		}
	}
	return "", false
}

func diagnosePod(pod *corev1.Pod) *fault.Fault {
	if cause, unschedulable := schedulersMessage(pod); unschedulable {
		return fault.New(ReasonUnschedulable, "no node can take a proxy").
			WithRemedy("change nodeSelector, tolerations or resources, or add a node: %s", cause)
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting, last := status.State.Waiting, status.LastTerminationState.Terminated
		switch {
		case waiting == nil:
		case slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}, waiting.Reason):
			return fault.New(ReasonImage, "node %s cannot get image %s", pod.Spec.NodeName, status.Image).
				WithRemedy("ask an admin to import it there, or to check the install's registry and pull secrets")
		case waiting.Reason == "CrashLoopBackOff" && last != nil && last.Reason == "OOMKilled":
			return fault.New(ReasonProxyFailing, "proxy %s runs out of memory at %s", pod.Name, pod.Spec.Containers[0].Resources.Limits.Memory()).
				WithRemedy("raise resources.limits.memory")
		case waiting.Reason == "CrashLoopBackOff" || waiting.Reason == "CreateContainerConfigError" || waiting.Reason == "CreateContainerError":
			return fault.New(ReasonProxyFailing, "proxy %s on node %s does not start (%s)", pod.Name, pod.Spec.NodeName, waiting.Reason).
				WithRemedy("ask an admin to run: kubectl -n %s describe pod %s", pod.Namespace, pod.Name)
		}
	}
	return nil
}
