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
)

const (
	// settling is how long kube-proxy, the CNI and the feed may take to catch up with a change.
	settling = 10 * time.Second
	// starting is how long a pod, a node or a load balancer may take to come up.
	starting = time.Minute
)

// evidence is all that checks go by. They only read it.
type evidence struct {
	*snapshot.World
	resolve.Resolution
	now       time.Time
	namespace string
	// live is false for files, which have no status and no pods.
	live, installed bool

	records map[string]nodes.Record
	// annotations are the nodes', which the world leaves out.
	annotations map[string]map[string]string
	allPods     []*corev1.Pod
	policies    []networkingv1.NetworkPolicy
	monitors    []monitor
	kubeProxy   kubeProxyConfig
	planned     []Span
	backends    []backend

	// kubelets has the error of each that the API server did not reach, by node.
	kubelets map[string]error
	podHops  []podHop
	// outcomes are those of each proxy's connections, by its name.
	outcomes map[string]map[netip.AddrPort]reachapi.Outcome
	answers  map[string]answer
}

// podHop is a pod that the API server did not reach.
type podHop struct {
	pod *corev1.Pod
	err error
}

// answer is what DNS said of a host. It has no addresses for a name that does not exist.
type answer struct {
	addresses []netip.Addr
	err       error
}

type kubeProxyConfig struct {
	Mode        string `yaml:"mode"`
	ClusterCIDR string `yaml:"clusterCIDR"`
	IPVS        struct {
		StrictARP bool `yaml:"strictARP"`
	} `yaml:"ipvs"`
}

// FromObjects runs the checks that need no cluster, as for files.
func FromObjects(world *snapshot.World, resolution resolve.Resolution, now time.Time) []Finding {
	e, report := &evidence{World: world, Resolution: resolution, now: now, installed: true}, &Report{}
	e.backends = e.findBackends()
	e.judge(report)
	return report.finished(nil).Findings
}

func (e *evidence) within(period time.Duration, then metav1.Time) bool {
	return !then.IsZero() && e.now.Sub(then.Time) < period
}

// steady says that a pod is ready, has been for a moment, and is not on its way out.
func (e *evidence) steady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue && !e.within(settling, condition.LastTransitionTime)
	})
}

func nodeReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
		return condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
	})
}

// inTransit says that a node is joining or leaving.
func (e *evidence) inTransit(node *corev1.Node) bool {
	return node.DeletionTimestamp != nil || e.within(settling, node.CreationTimestamp) || e.within(starting, node.CreationTimestamp) && !nodeReady(node)
}

func (e *evidence) proxiesOf(claim types.NamespacedName) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(e.Pods), func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || claimOf(pod) != claim
	})
}

func claimOf(proxy *corev1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: proxy.Labels[berthv1.LabelClaimNamespace], Name: proxy.Labels[berthv1.LabelClaimName]}
}

func keyOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}
