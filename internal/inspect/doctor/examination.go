package doctor

import (
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/nodes"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/inspect/overview"
)

const (
	// propagationTime is how long kube-proxy, the CNI and the feed may take to catch up with a change. The doctor does
	// not judge an object that changed more recently, because it would report a fault that is about to pass.
	propagationTime = 10 * time.Second
	// startupTime is how long a pod, a node or a load balancer may take to come up.
	startupTime = time.Minute
)

// examination is everything that one run of the doctor has read and probed. The checks only read it.
type examination struct {
	*snapshot.Snapshot
	// Resolution has the plan and the route tables, which the doctor computes with the operator's own code.
	resolve.Resolution
	now time.Time
	// namespace is the namespace that Berth is installed in.
	namespace string
	// isCluster is false when the objects come from manifest files, which have no status and no pods.
	isCluster bool
	// isInstalled is false for a cluster that does not have Berth yet.
	isInstalled bool

	// nodeRecords has what each node's speaker has reported about the node's network, by node name.
	nodeRecords map[string]nodes.Record
	// nodeAnnotations has each node's annotations, which the snapshot drops, by node name.
	nodeAnnotations map[string]map[string]string
	// allPods has the pods of every namespace. The snapshot's Pods has only those of Berth's namespace.
	allPods  []*corev1.Pod
	policies []networkingv1.NetworkPolicy
	// monitors are the Prometheus Operator's ServiceMonitors and PodMonitors.
	monitors  []monitor
	kubeProxy kubeProxyConfig
	// plannedPools are the ranges given with --pool.
	plannedPools []AddressRange
	backends     []backend

	// The remaining fields are the results of the probes.

	// kubeletErrors has an error for each kubelet that the API server did not reach, by node name.
	kubeletErrors map[string]error
	unreachedPods []unreachedPod
	// outcomes has the result of each proxy's connection to each endpoint, by the proxy's name.
	outcomes   map[string]map[netip.AddrPort]reachapi.Outcome
	dnsAnswers map[string]dnsAnswer
	// traffic has what each claim's proxies have seen.
	traffic map[types.NamespacedName]trafficapi.Evidence
}

// unreachedPod is a pod that the API server did not reach.
type unreachedPod struct {
	pod *corev1.Pod
	err error
}

// dnsAnswer is the result of looking up a host. For a name that does not exist, it has no addresses and no error.
type dnsAnswer struct {
	addresses []netip.Addr
	err       error
}

// kubeProxyConfig is the part of kube-proxy's configuration file that the doctor reads.
type kubeProxyConfig struct {
	Mode        string `yaml:"mode"`
	ClusterCIDR string `yaml:"clusterCIDR"`
	IPVS        struct {
		StrictARP bool `yaml:"strictARP"`
	} `yaml:"ipvs"`
}

// ExamineObjects runs only the checks that need no cluster. It is for objects that come from manifest files.
func ExamineObjects(objects *snapshot.Snapshot, resolution resolve.Resolution, live overview.Live) []Finding {
	e := &examination{Snapshot: objects, Resolution: resolution, now: live.Now, traffic: live.Traffic, isInstalled: true}
	e.backends = e.findBackends()
	report := &Report{}
	e.runChecks(report)
	return report.finalize(nil).Findings
}

// isRecent reports whether a timestamp is set, and its age is less than the given period.
func (e *examination) isRecent(timestamp metav1.Time, period time.Duration) bool {
	return !timestamp.IsZero() && e.now.Sub(timestamp.Time) < period
}

// isStablyReady reports whether a pod has been ready for at least propagationTime, and is not terminating.
func (e *examination) isStablyReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		isReady := condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
		return isReady && !e.isRecent(condition.LastTransitionTime, propagationTime)
	})
}

func isNodeReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
		return condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
	})
}

// isJoiningOrLeaving reports whether a node is being deleted, or is so new that it may not work yet.
func (e *examination) isJoiningOrLeaving(node *corev1.Node) bool {
	isStarting := e.isRecent(node.CreationTimestamp, startupTime) && !isNodeReady(node)
	return node.DeletionTimestamp != nil || isStarting || e.isRecent(node.CreationTimestamp, propagationTime)
}

// proxiesOf lists a claim's proxy pods that are not terminating.
func (e *examination) proxiesOf(claim types.NamespacedName) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(e.Pods), func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || claimOf(pod) != claim
	})
}

// claimOf returns the claim that a proxy pod belongs to. It is zero for any other pod.
func claimOf(proxy *corev1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: proxy.Labels[berthv1.LabelClaimNamespace], Name: proxy.Labels[berthv1.LabelClaimName]}
}

func keyOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}
