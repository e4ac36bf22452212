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

// Proxy is a proxy pod with what the operator knows about it.
type Proxy struct {
	*corev1.Pod
	// Serving is true if the proxy takes requests.
	Serving bool
	// Failure is the error that the proxy reports if it cannot apply its first route table.
	Failure string
}

// Serves reports whether a proxy pod takes requests. It is enough that the proxy has acknowledged a route table, or that
// the kubelet reports a container as ready. Serves ignores the pod's Ready condition, because Kubernetes clears that
// on every pod of an unreachable node, even while the pod still serves.
func Serves(pod *corev1.Pod, acknowledged bool) bool {
	started := slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool { return status.Ready })
	return !HasEnded(pod) && len(IPs(pod)) > 0 && (acknowledged || started)
}

// HasEnded reports whether a pod has stopped for good. Another pod may have its IP by now.
func HasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
}

// IPs returns the valid IPs in a pod's status.
func IPs(pod *corev1.Pod) []netip.Addr {
	var ips []netip.Addr
	for _, each := range pod.Status.PodIPs {
		if ip, err := netip.ParseAddr(each.IP); err == nil {
			ips = append(ips, ip)
		}
	}
	return ips
}

// WithIPs returns a copy of a pod whose status has the given IPs, which the proxy has reported itself.
// If the kubelet has already reported the pod's IPs, WithIPs returns the pod unchanged.
func WithIPs(pod *corev1.Pod, ips []netip.Addr) *corev1.Pod {
	if len(ips) == 0 || len(pod.Status.PodIPs) > 0 {
		return pod
	}
	copied := *pod
	copied.Status.PodIPs = nil
	for _, ip := range ips {
		// The API server refuses a whole EndpointSlice if one of its IPs is invalid.
		// A pod has at most two IPs, one of each family.
		valid := ip.IsGlobalUnicast() && ip.Zone() == "" && !ip.Is4In6()
		if valid && len(copied.Status.PodIPs) < 2 {
			copied.Status.PodIPs = append(copied.Status.PodIPs, corev1.PodIP{IP: ip.String()})
		}
	}
	return &copied
}

// IsRollingOut reports whether a Deployment still has pods of an earlier revision. The Deployment may be nil.
func IsRollingOut(deployment *appsv1.Deployment) bool {
	return deployment != nil && deployment.Status.UpdatedReplicas < deployment.Status.Replicas
}

// Diagnose is DiagnoseOnNodes for a caller that has no list of nodes. Its fault names no taint.
func Diagnose(deployment *appsv1.Deployment, proxies []Proxy) *fault.Fault {
	return DiagnoseOnNodes(deployment, proxies, nil)
}

// DiagnoseOnNodes returns why a proxy cannot run, or nil if every proxy runs or may still start with no help.
// A tenant cannot read the proxies' pods, so the fault must carry the whole explanation. The Deployment may be nil.
func DiagnoseOnNodes(deployment *appsv1.Deployment, proxies []Proxy, candidates []Candidate) *fault.Fault {
	for _, proxy := range proxies {
		if proxy.DeletionTimestamp != nil || proxy.Serving {
			continue
		}
		if problem := diagnosePod(proxy.Pod, candidates); problem != nil {
			return problem
		}
		if proxy.Failure != "" {
			return fault.New(ReasonProxyFailing, "proxy %s on node %s %s", proxy.Name, proxy.Spec.NodeName,
				withDetail("cannot start", proxy.Failure)).
				WithRemedy("ask an admin to check the class's image and settings")
		}
	}
	if deployment == nil {
		return nil
	}
	for _, condition := range deployment.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			return fault.New(ReasonProxyFailing, "%s", withDetail("Kubernetes refuses to create a proxy", condition.Message)).
				WithRemedy("ask an admin to check namespace %s", deployment.Namespace)
		}
	}
	return nil
}

// withDetail appends another program's message to a fault's cause. It replaces "; " in that message, because "; " is
// what separates a cause from its remedy. It shortens a very long message, so that the remedy still fits in a
// condition.
func withDetail(cause, detail string) string {
	const maxDetail = 750
	if detail == "" {
		return cause
	}
	if len(detail) > maxDetail {
		detail = strings.ToValidUTF8(detail[:maxDetail], "") + "..."
	}
	return cause + ": " + strings.ReplaceAll(detail, "; ", ", ")
}

// diagnosePod returns what a pod's status shows to be keeping it from running, or nil.
func diagnosePod(pod *corev1.Pod, candidates []Candidate) *fault.Fault {
	if reasons, unschedulable := schedulerMessage(pod); unschedulable {
		return unschedulableFault(pod, reasons, candidates)
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting := status.State.Waiting
		if waiting == nil {
			continue
		}
		lastExit := status.LastTerminationState.Terminated
		if waiting.Reason == "CrashLoopBackOff" && lastExit != nil && lastExit.Reason == "OOMKilled" {
			limit := pod.Spec.Containers[0].Resources.Limits.Memory()
			return fault.New(ReasonProxyFailing, "proxy %s runs out of memory at its limit of %s", pod.Name, limit).
				WithRemedy("raise resources.limits.memory")
		}
		switch waiting.Reason {
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName":
			return fault.New(ReasonImage, "node %s cannot get image %s", pod.Spec.NodeName, status.Image).
				WithRemedy("ask an admin to import the image on that node, or to check the install's registry and pull secrets")
		case "CrashLoopBackOff", "CreateContainerConfigError", "CreateContainerError":
			return fault.New(ReasonProxyFailing, "proxy %s on node %s does not start (%s)", pod.Name, pod.Spec.NodeName, waiting.Reason).
				WithRemedy("ask an admin to run: kubectl -n %s describe pod %s", pod.Namespace, pod.Name)
		}
	}
	return nil
}
