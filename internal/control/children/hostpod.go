package children

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
)

// This file builds the Deployment of one node, for exposure HostNetwork. hosts.go decides which nodes get one. "Host"
// here means the node, and not a DNS name.

const (
	// labelHost marks the Deployment and the pod for one node. Its value is a hash, because a node's name may be too long for a label.
	labelHost = berthv1.AnnotationPrefix + "host"
	// annotationRevision has a hash of the pod's spec, which tells whether a running proxy has the current settings.
	annotationRevision = berthv1.AnnotationPrefix + "revision"
	// hostProgram is a copy of berth-proxy with the file capability to listen on ports below 1024.
	// It is a separate file because a pod that drops the capability cannot start a file that has it.
	hostProgram = "/usr/bin/berth-proxy-host"
)

// hostDeployment returns the Deployment that runs one proxy on one node's own network. A DaemonSet could not give each
// node its own address to listen on, and one node with a taken port would block its rollouts.
func hostDeployment(options Options, meta metav1.ObjectMeta, serving *plan.Serving, node Candidate) *appsv1.Deployment {
	spec := hostPodSpec(options, serving, node)
	encoded, _ := json.Marshal(spec) // API types always encode.
	nodeHash := shortHash([]byte(node.Name))
	pods := selector(meta.Name)
	pods.MatchLabels[labelHost] = nodeHash
	meta.Name += "-" + nodeHash
	meta.Labels = maps.Clone(meta.Labels)
	meta.Labels[labelHost] = nodeHash
	return &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(1)),
		Selector: pods,
		// The old pod must stop first, because two pods cannot listen on one port. Sharing the port is not safe,
		// since any pod that runs as the same user could then take requests.
		Strategy:             appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType},
		RevisionHistoryLimit: new(int32(0)),
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: meta.Labels, Annotations: map[string]string{annotationRevision: shortHash(encoded)}},
			Spec:       spec,
		},
	}}
}

// hostPodSpec adapts podSpec to the host network of one node.
func hostPodSpec(options Options, serving *plan.Serving, node Candidate) corev1.PodSpec {
	spec := podSpec(options, serving, serving.Direct.AdminPort)
	spec.HostNetwork = true
	spec.DNSPolicy = corev1.DNSClusterFirstWithHostNet
	// Kubernetes refuses network sysctls in a pod on the host network. hostProgram opens the low ports instead.
	spec.SecurityContext.Sysctls = nil
	// The pod is pinned to its node by name. It has none of the claim's selectors, which the operator has already applied.
	// So a change of selectors replaces no proxy on a node that is still selected.
	spec.NodeSelector = nil
	spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchFields: []corev1.NodeSelectorRequirement{requirement(metav1.ObjectNameField, corev1.NodeSelectorOpIn, node.Name)},
		}}},
	}}
	// The pod is not evicted from a node that is unreachable or not ready. It cannot run elsewhere, and it may still be serving.
	spec.Tolerations = slices.Concat(spec.Tolerations, []corev1.Toleration{
		{Key: corev1.TaintNodeNotReady, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute},
		{Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute},
	})

	proxy := &spec.Containers[0]
	proxy.Command = []string{hostProgram}
	proxy.SecurityContext.Capabilities.Add = []corev1.Capability{"NET_BIND_SERVICE"}
	// By default the kubelet would probe the IP that the node had when the pod was created, which may have changed.
	proxy.StartupProbe.HTTPGet.Host = "127.0.0.1"
	proxy.LivenessProbe.HTTPGet.Host = "127.0.0.1"
	proxy.Env = append(proxy.Env, envFromField("NODE_IP", "status.hostIP"))
	proxy.Args = append(proxy.Args, fmt.Sprintf("-admin-port=%d", serving.Direct.AdminPort), "-admin-addresses=127.0.0.1,$(NODE_IP)")
	proxy.Ports[0].HostPort = serving.Direct.AdminPort
	addresses := []string{""} // An empty hostIP means every address of the node.
	if serving.Direct.ParsedNetwork.IsExplicit() {
		addresses = node.Addresses
		proxy.Args = append(proxy.Args, "-addresses="+strings.Join(addresses, ","))
	}
	// The listeners' ports are declared, so that the scheduler can see a conflict with another pod.
	var ports []string
	for _, listener := range serving.Settings.Listeners {
		protocol := plan.Transport(listener)
		ports = append(ports, portName(listener.Port, protocol))
		for _, address := range addresses {
			proxy.Ports = append(proxy.Ports, corev1.ContainerPort{
				ContainerPort: listener.Port,
				HostPort:      listener.Port,
				Protocol:      protocol,
				HostIP:        address,
			})
		}
	}
	proxy.Args = append(proxy.Args, "-host-ports="+strings.Join(ports, ","))
	useEngineImage(&spec, options, serving.Engine)
	return spec
}

func portName(port int32, protocol corev1.Protocol) string {
	return fmt.Sprintf("%d/%s", port, protocol)
}

func shortHash(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:5])
}

// IsOnHost reports whether a Deployment or pod is one node's proxy for exposure HostNetwork.
func IsOnHost(child metav1.Object) bool { return child.GetLabels()[labelHost] != "" }
