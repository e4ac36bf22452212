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

const (
	// labelHost has a hash of the node's name, which may be too long for a label.
	labelHost = berthv1.AnnotationPrefix + "host"
	// annotationRevision has a hash of the pod's spec.
	annotationRevision = berthv1.AnnotationPrefix + "revision"
	// hostProgram is berth-proxy with a file capability, which a pod that lacks the capability could not start.
	hostProgram = "/usr/bin/berth-proxy-host"
)

// hostDeployment runs one proxy on one node's own network. A DaemonSet could not give each
// node its own address to listen on, and one node with a taken port would block its rollouts.
func hostDeployment(options Options, meta metav1.ObjectMeta, serving *plan.Serving, site Site) *appsv1.Deployment {
	spec, host := hostPodSpec(options, serving, site), shortHash([]byte(site.Name))
	encoded, _ := json.Marshal(spec) // API types always encode
	pods := selector(meta.Name)
	meta.Name, meta.Labels = meta.Name+"-"+host, maps.Clone(meta.Labels)
	meta.Labels[labelHost], pods.MatchLabels[labelHost] = host, host
	return &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(1)),
		Selector: pods,
		// Two cannot have the ports at once, and sharing them would let any pod of the same user take requests.
		Strategy:             appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType},
		RevisionHistoryLimit: new(int32(0)),
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: meta.Labels, Annotations: map[string]string{annotationRevision: shortHash(encoded)}},
			Spec:       spec,
		},
	}}
}

func hostPodSpec(options Options, serving *plan.Serving, site Site) corev1.PodSpec {
	spec := podSpec(options, serving, serving.Direct.AdminPort)
	spec.HostNetwork, spec.DNSPolicy, spec.SecurityContext.Sysctls = true, corev1.DNSClusterFirstWithHostNet, nil
	// The operator has applied the selectors, so a change of them replaces no proxy that stays.
	spec.NodeSelector, spec.Affinity = nil, &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{site.Name}}},
		}}},
	}}
	// It has nowhere else to go, and may be serving still.
	spec.Tolerations = slices.Concat(spec.Tolerations, []corev1.Toleration{
		{Key: corev1.TaintNodeNotReady, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute},
		{Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute},
	})

	proxy := &spec.Containers[0]
	proxy.Command = []string{hostProgram}
	proxy.SecurityContext.Capabilities.Add = []corev1.Capability{"NET_BIND_SERVICE"}
	// The kubelet would probe the address that the node had when the pod was made.
	proxy.StartupProbe.HTTPGet.Host, proxy.LivenessProbe.HTTPGet.Host = "127.0.0.1", "127.0.0.1"
	proxy.Env = append(proxy.Env, corev1.EnvVar{Name: "NODE_IP", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "status.hostIP"}}})
	proxy.Args = append(proxy.Args, fmt.Sprintf("-admin-port=%d", serving.Direct.AdminPort), "-admin-addresses=127.0.0.1,$(NODE_IP)")
	proxy.Ports[0].HostPort = serving.Direct.AdminPort
	addresses := []string{""}
	if serving.Direct.On.Named() {
		addresses = site.Addresses
		proxy.Args = append(proxy.Args, "-addresses="+strings.Join(addresses, ","))
	}
	var ports []string
	for _, listener := range serving.Settings.Listeners {
		protocol := plan.Transport(listener)
		ports = append(ports, portName(listener.Port, protocol))
		for _, address := range addresses {
			proxy.Ports = append(proxy.Ports, corev1.ContainerPort{ContainerPort: listener.Port, HostPort: listener.Port, Protocol: protocol, HostIP: address})
		}
	}
	proxy.Args = append(proxy.Args, "-host-ports="+strings.Join(ports, ","))
	runStock(&spec, options, serving.Stock)
	return spec
}

func portName(port int32, protocol corev1.Protocol) string {
	return fmt.Sprintf("%d/%s", port, protocol)
}

func shortHash(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:5])
}

// OnHost says that a Deployment or pod is one node's proxy on the host network.
func OnHost(child metav1.Object) bool { return child.GetLabels()[labelHost] != "" }
