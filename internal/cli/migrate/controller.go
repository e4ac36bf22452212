package migrate

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

// The controller's arguments that a user may give in place of its pods'.
const (
	ArgConfigMap      = "configmap"
	ArgTCP            = "tcp-services-configmap"
	ArgUDP            = "udp-services-configmap"
	ArgCertificate    = "default-ssl-certificate"
	ArgDefaultBackend = "default-backend-service"
	ArgService        = "publish-service"
	ArgWithoutClass   = "watch-ingress-without-class"
	ArgPassthrough    = "enable-ssl-passthrough"
	ArgPrefix         = "annotations-prefix"
)

const stockController, stockClass, stockNamespace, stockName = "k8s.io/ingress-nginx", "nginx", "ingress-nginx", "ingress-nginx-controller"

// Controller is what is known of the old one.
type Controller struct {
	IngressClass string `json:"ingressClass"`
	// Pod and Service are NAMESPACE/NAME, or empty if there is none.
	Pod     string `json:"pod,omitempty"`
	Service string `json:"service,omitempty"`
	// Arguments are by name, with no dashes.
	Arguments map[string]string `json:"arguments"`

	isDefault bool
	pod       *corev1.Pod
	service   *corev1.Service
	findings  []Finding
}

// IsController says whether a pod runs some ingress-nginx.
func IsController(pod *corev1.Pod) bool {
	return containerOf(pod) != nil && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}

func containerOf(pod *corev1.Pod) *corev1.Container {
	for i, container := range pod.Spec.Containers {
		if slices.ContainsFunc(slices.Concat(container.Command, container.Args), func(word string) bool {
			return path.Base(word) == "nginx-ingress-controller" || strings.HasPrefix(word, "--controller-class=") && strings.Contains(word, "nginx")
		}) {
			return &pod.Spec.Containers[i]
		}
	}
	return nil
}

// argumentsOf expands $(NAME) as the kubelet would, where the pod alone tells the value.
func argumentsOf(pod *corev1.Pod) map[string]string {
	container, arguments := containerOf(pod), map[string]string{}
	var variables []string
	for _, variable := range container.Env {
		if from := variable.ValueFrom; from == nil {
			variables = append(variables, "$("+variable.Name+")", variable.Value)
		} else if from.FieldRef != nil && from.FieldRef.FieldPath == "metadata.namespace" {
			variables = append(variables, "$("+variable.Name+")", pod.Namespace)
		}
	}
	words, expander := slices.Concat(container.Command, container.Args), strings.NewReplacer(variables...)
	for i, word := range words {
		if !strings.HasPrefix(word, "--") {
			continue
		}
		name, value, joined := strings.Cut(word[2:], "=")
		if !joined {
			if value = "true"; i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") {
				value = words[i+1]
			}
		}
		arguments[name] = expander.Replace(value)
	}
	return arguments
}

// ParseName reads NAMESPACE/NAME.
func ParseName(text string) (types.NamespacedName, bool) {
	namespace, name, _ := strings.Cut(text, "/")
	return types.NamespacedName{Namespace: namespace, Name: name}, len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) == 0
}

func isExposed(service *corev1.Service) bool {
	spec := service.Spec
	return spec.Type == corev1.ServiceTypeLoadBalancer || spec.Type == corev1.ServiceTypeNodePort || len(spec.ExternalIPs) > 0
}

func (c *Controller) hasNodePorts() bool {
	return c.pod != nil && (c.pod.Spec.HostNetwork || slices.ContainsFunc(containerOf(c.pod).Ports, func(port corev1.ContainerPort) bool { return port.HostPort != 0 }))
}

// nodePort is the node's own port that leads to one of the controller's, or 0.
func (c *Controller) nodePort(inPod int32, protocol corev1.Protocol) int32 {
	if c.pod == nil {
		return 0
	}
	if c.pod.Spec.HostNetwork {
		return inPod
	}
	for _, port := range containerOf(c.pod).Ports {
		if port.ContainerPort == inPod && cmp.Or(port.Protocol, corev1.ProtocolTCP) == protocol {
			return port.HostPort
		}
	}
	return 0
}

// annotatedClass is the value of the old class annotation that the controller serves, whatever its IngressClass is called.
func (c *Controller) annotatedClass() string {
	if c.pod == nil {
		return c.IngressClass
	}
	return cmp.Or(c.Arguments["ingress-class"], stockClass)
}

func (c *Controller) namespace() string {
	for _, name := range []string{c.Service, c.Pod, c.Arguments[ArgConfigMap]} {
		if parsed, valid := ParseName(name); valid {
			return parsed.Namespace
		}
	}
	return stockNamespace
}

func (c *Controller) has(argument string) bool { return isTrue(c.Arguments[argument]) }

func isTrue(text string) bool {
	value, _ := strconv.ParseBool(strings.TrimSpace(text))
	return value
}

// ConfigMaps are those that Assess needs.
func (c *Controller) ConfigMaps() []types.NamespacedName {
	var names []types.NamespacedName
	for _, argument := range []string{ArgConfigMap, ArgTCP, ArgUDP} {
		if name, valid := ParseName(c.Arguments[argument]); valid {
			names = append(names, name)
		}
	}
	return names
}
