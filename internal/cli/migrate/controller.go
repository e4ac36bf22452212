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

// This file describes the ingress-nginx controller, and reads its pod's arguments and ports. find.go finds the pod.

// These are the names of the controller's arguments that `berth migrate` also takes as flags. A flag overrides the
// argument of the controller's pod.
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

// These are the names in a standard install of ingress-nginx.
const (
	stockController = "k8s.io/ingress-nginx"
	stockClass      = "nginx"
	stockNamespace  = "ingress-nginx"
	stockName       = "ingress-nginx-controller"
)

// Controller describes the ingress-nginx controller that Berth is to replace.
type Controller struct {
	IngressClass string `json:"ingressClass"`
	// Pod and Service are NAMESPACE/NAME, or empty if there is none.
	Pod     string `json:"pod,omitempty"`
	Service string `json:"service,omitempty"`
	// Arguments holds the controller's command-line arguments. The keys have no leading dashes.
	Arguments map[string]string `json:"arguments"`

	// isDefault is true if the IngressClass is the cluster's default.
	isDefault bool
	pod       *corev1.Pod
	service   *corev1.Service
	findings  []Finding
}

// IsController reports whether a pod runs an ingress-nginx controller and has not ended.
func IsController(pod *corev1.Pod) bool {
	return controllerContainer(pod) != nil && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}

// controllerContainer returns the pod's container that runs ingress-nginx, or nil.
func controllerContainer(pod *corev1.Pod) *corev1.Container {
	for i, container := range pod.Spec.Containers {
		if slices.ContainsFunc(slices.Concat(container.Command, container.Args), func(word string) bool {
			isControllerFlag := strings.HasPrefix(word, "--controller-class=") && strings.Contains(word, "nginx")
			return isControllerFlag || path.Base(word) == "nginx-ingress-controller"
		}) {
			return &pod.Spec.Containers[i]
		}
	}
	return nil
}

// argumentsOf returns the controller's command-line arguments by name. It expands $(NAME) as the kubelet would, if
// the variable is a literal or the pod's namespace.
func argumentsOf(pod *corev1.Pod) map[string]string {
	container := controllerContainer(pod)
	arguments := map[string]string{}
	var variables []string
	for _, variable := range container.Env {
		if from := variable.ValueFrom; from == nil {
			variables = append(variables, "$("+variable.Name+")", variable.Value)
		} else if from.FieldRef != nil && from.FieldRef.FieldPath == "metadata.namespace" {
			variables = append(variables, "$("+variable.Name+")", pod.Namespace)
		}
	}
	words := slices.Concat(container.Command, container.Args)
	expander := strings.NewReplacer(variables...)
	for i, word := range words {
		if !strings.HasPrefix(word, "--") {
			continue
		}
		name, value, hasEquals := strings.Cut(word[2:], "=")
		// An argument without "=" takes the next word as its value. If no value follows, the argument is a boolean.
		if !hasEquals {
			value = "true"
			if i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") {
				value = words[i+1]
			}
		}
		arguments[name] = expander.Replace(value)
	}
	return arguments
}

// ParseName parses NAMESPACE/NAME, and reports whether both parts are valid.
func ParseName(text string) (types.NamespacedName, bool) {
	namespace, name, _ := strings.Cut(text, "/")
	valid := len(validation.IsDNS1123Label(namespace)) == 0 && len(validation.IsDNS1123Subdomain(name)) == 0
	return types.NamespacedName{Namespace: namespace, Name: name}, valid
}

// isExposed reports whether clients outside the cluster can reach the Service.
func isExposed(service *corev1.Service) bool {
	spec := service.Spec
	return spec.Type == corev1.ServiceTypeLoadBalancer || spec.Type == corev1.ServiceTypeNodePort || len(spec.ExternalIPs) > 0
}

// usesHostPorts reports whether the controller listens on its node's ports, by hostNetwork or a hostPort.
func (c *Controller) usesHostPorts() bool {
	if c.pod == nil {
		return false
	}
	hasHostPort := func(port corev1.ContainerPort) bool { return port.HostPort != 0 }
	return c.pod.Spec.HostNetwork || slices.ContainsFunc(controllerContainer(c.pod).Ports, hasHostPort)
}

// hostPort returns the node's port that leads to the given port of the controller's pod, or 0 if there is none.
func (c *Controller) hostPort(podPort int32, protocol corev1.Protocol) int32 {
	if c.pod == nil {
		return 0
	}
	if c.pod.Spec.HostNetwork {
		return podPort
	}
	for _, port := range controllerContainer(c.pod).Ports {
		if port.ContainerPort == podPort && cmp.Or(port.Protocol, corev1.ProtocolTCP) == protocol {
			return port.HostPort
		}
	}
	return 0
}

// annotatedClass returns the value of the annotation kubernetes.io/ingress.class that the controller serves. The
// value can differ from the name of the controller's IngressClass.
func (c *Controller) annotatedClass() string {
	if c.pod == nil {
		return c.IngressClass
	}
	return cmp.Or(c.Arguments["ingress-class"], stockClass)
}

// namespace returns the namespace of the controller's Service, pod or ConfigMap, whichever is known first.
func (c *Controller) namespace() string {
	for _, name := range []string{c.Service, c.Pod, c.Arguments[ArgConfigMap]} {
		if parsed, valid := ParseName(name); valid {
			return parsed.Namespace
		}
	}
	return stockNamespace
}

// isEnabled reports whether a boolean argument of the controller is true.
func (c *Controller) isEnabled(argument string) bool { return isTrue(c.Arguments[argument]) }

func isTrue(text string) bool {
	value, _ := strconv.ParseBool(strings.TrimSpace(text))
	return value
}

// ConfigMaps returns the names of the controller's ConfigMaps: its settings, TCP ports and UDP ports. Assess needs
// them.
func (c *Controller) ConfigMaps() []types.NamespacedName {
	var names []types.NamespacedName
	for _, argument := range []string{ArgConfigMap, ArgTCP, ArgUDP} {
		if name, valid := ParseName(c.Arguments[argument]); valid {
			names = append(names, name)
		}
	}
	return names
}
