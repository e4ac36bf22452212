package migrate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// This file finds the ingress-nginx controller among the objects: first its IngressClass, then its pod, and then its
// Service. The constants that begin with "stock" are the names in a standard install.

// Find looks for the IngressClass, pod and Service of the controller. A missing pod or Service is not an error:
// Find goes on with defaults, and the report has a finding about it.
func Find(in Input, options Options) (*Controller, error) {
	c := &Controller{IngressClass: options.IngressClass, Arguments: map[string]string{}}
	class, err := c.findClass(in)
	if err != nil {
		return nil, err
	}
	if err := c.findPod(in.Pods, class, options); err != nil {
		return nil, err
	}
	maps.Copy(c.Arguments, options.Arguments)
	for _, argument := range []string{ArgConfigMap, ArgTCP, ArgUDP, ArgCertificate, ArgDefaultBackend, ArgService} {
		if _, valid := ParseName(c.Arguments[argument]); !valid && c.Arguments[argument] != "" {
			return nil, fmt.Errorf("the controller's --%s is %q, which names no object; give it here as --%[1]s NAMESPACE/NAME",
				argument, c.Arguments[argument])
		}
	}
	if err := c.findService(in.Routes.Services, options); err != nil {
		return nil, err
	}
	if c.pod == nil {
		c.guessConfigMaps(in)
	}
	return c, nil
}

// findClass chooses the IngressClass if the user named none. It returns the spec.controller of that class, or ""
// if only Ingresses name the class.
func (c *Controller) findClass(in Input) (string, error) {
	var names []string
	for _, class := range in.Plan.IngressClasses {
		if strings.HasPrefix(class.Spec.Controller, stockController) {
			names = append(names, class.Name)
		}
	}
	slices.Sort(names)
	if c.IngressClass == "" {
		c.IngressClass = stockClass
		if len(names) == 1 {
			c.IngressClass = names[0]
		} else if len(names) > 1 && !slices.Contains(names, stockClass) {
			return "", fmt.Errorf("ingress-nginx has the IngressClasses %s; choose one with --ingress-class", joinNames(names))
		}
	}
	if others := slices.DeleteFunc(names, func(name string) bool { return name == c.IngressClass }); len(others) > 0 {
		c.findings = append(c.findings, findingf(Same, "OtherClass",
			"ingress-nginx also has IngressClass %s, which is not taken over; run this again with --ingress-class",
			joinNames(others)))
	}
	for _, class := range in.Plan.IngressClasses {
		if class.Name != c.IngressClass {
			continue
		}
		c.isDefault = class.Annotations[networkingv1.AnnotationIsDefaultIngressClass] == "true"
		if !strings.HasPrefix(class.Spec.Controller, stockController) {
			c.findings = append(c.findings, findingf(Same, "OtherController",
				"IngressClass %s is of controller %s; this report holds only if that is ingress-nginx",
				class.Name, class.Spec.Controller))
		}
		return class.Spec.Controller, nil
	}
	if !slices.ContainsFunc(in.Routes.Ingresses, func(each *networkingv1.Ingress) bool {
		return cmp.Or(ingress.ClassOf(each), stockClass) == c.IngressClass
	}) {
		return "", fmt.Errorf(
			"there is no IngressClass %q, and no Ingress names it; give the controller's class with --ingress-class",
			c.IngressClass)
	}
	return "", nil
}

// findPod chooses the controller's pod and reads the pod's arguments. It prefers a pod whose --publish-service is the
// Service that the user named, or whose --ingress-class is the chosen class. Otherwise it takes a pod whose
// --controller-class equals controllerClass, the spec.controller of the IngressClass. That is "" if no IngressClass
// exists.
func (c *Controller) findPod(pods []*corev1.Pod, controllerClass string, options Options) error {
	service, named := ParseName(options.Arguments[ArgService])
	var matching, sameController []*corev1.Pod
	for _, pod := range pods {
		if !IsController(pod) || named && pod.Namespace != service.Namespace {
			continue
		}
		arguments := argumentsOf(pod)
		hasController := cmp.Or(arguments["controller-class"], stockController) == controllerClass
		hasClassName := cmp.Or(arguments["ingress-class"], stockClass) == c.IngressClass
		servesClass := hasClassName && (hasController || controllerClass == "")
		publishesNamed := named && arguments[ArgService] == service.String()
		publishesOther := named && arguments[ArgService] != "" && !publishesNamed
		if publishesNamed || servesClass && !publishesOther {
			matching = append(matching, pod)
		} else if hasController {
			sameController = append(sameController, pod)
		}
	}
	if len(matching) == 0 {
		matching = sameController
	}
	if len(matching) == 0 {
		return nil
	}
	// During a rollout, the newest pod has the intended arguments.
	c.pod = slices.MaxFunc(matching, func(a, b *corev1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	c.Pod = c.pod.Namespace + "/" + c.pod.Name
	c.Arguments = argumentsOf(c.pod)
	for _, pod := range matching {
		if pod.Namespace != c.pod.Namespace {
			return fmt.Errorf("pods %s and %s/%s both serve IngressClass %s; choose one with --%s NAMESPACE/NAME",
				c.Pod, pod.Namespace, pod.Name, c.IngressClass, ArgService)
		}
	}
	return nil
}

// findService chooses the Service through which clients reach the controller. That is the Service named by
// --publish-service, or else the only exposed Service that selects the controller.
func (c *Controller) findService(services []*corev1.Service, options Options) error {
	var found []string
	byName := map[string]*corev1.Service{}
	for _, service := range services {
		name := service.Namespace + "/" + service.Name
		byName[name] = service
		if c.isInFront(service) {
			found = append(found, name)
		}
	}
	slices.Sort(found)
	switch named := c.Arguments[ArgService]; {
	case byName[named] != nil:
		c.Service = named
	case options.Arguments[ArgService] != "":
		return fmt.Errorf("there is no Service %s; name the controller's Service with --%s", named, ArgService)
	case len(found) > 1:
		return fmt.Errorf("the controller may be behind any of the Services %s; choose one with --%s", joinNames(found), ArgService)
	case len(found) == 1:
		c.Service = found[0]
	}
	c.service = byName[c.Service]
	for _, other := range found {
		if other != c.Service && c.pod != nil {
			c.findings = append(c.findings, findingf(Different, "OtherService",
				"Service %s also leads to the controller, and is not taken over; move its clients to the claim's address",
				other))
		}
	}
	return nil
}

// isInFront reports whether the Service brings outside clients to the controller. The Services of the webhook and
// the metrics do not, because they are not exposed. If no pod was found, the standard names decide.
func (c *Controller) isInFront(service *corev1.Service) bool {
	spec := service.Spec
	if !isExposed(service) {
		return false
	}
	if c.pod == nil {
		// The chart's application name is the same word as its usual namespace.
		return service.Name == stockName || spec.Selector["app.kubernetes.io/name"] == stockNamespace
	}
	selectsPod := len(spec.Selector) > 0 && labels.SelectorFromSet(spec.Selector).Matches(labels.Set(c.pod.Labels))
	return service.Namespace == c.pod.Namespace && selectsPod
}

// guessConfigMaps is for a controller whose pod was not found. It looks for ConfigMaps with the names that
// ingress-nginx's chart and documentation use.
func (c *Controller) guessConfigMaps(in Input) {
	c.findings = append(c.findings, findingf(Same, "NoController",
		"no controller pod was read, so its arguments are unknown; pass the controller's arguments to this command, such as --%s and --%s",
		ArgConfigMap, ArgPassthrough))
	namespace, name := c.namespace(), stockName
	if c.service != nil {
		name = c.service.Name
	}
	release := strings.TrimSuffix(name, "-controller")
	usualNames := map[string][]string{
		ArgConfigMap: {name, "nginx-configuration"},
		ArgTCP:       {release + "-tcp", "tcp-services"},
		ArgUDP:       {release + "-udp", "udp-services"},
	}
	for argument, names := range usualNames {
		for _, name := range names {
			_, given := c.Arguments[argument]
			hasName := func(each *corev1.ConfigMap) bool { return each.Namespace == namespace && each.Name == name }
			if !given && slices.ContainsFunc(in.Routes.ConfigMaps, hasName) {
				c.Arguments[argument] = namespace + "/" + name
			}
		}
	}
}
