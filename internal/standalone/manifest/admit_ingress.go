package manifest

import (
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	kubecontent "k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"
	netutils "k8s.io/utils/net"
)

// admitIngress refuses what ValidateIngressCreate in Kubernetes' pkg/apis/networking/validation refuses.
func (d *decoder) admitIngress(ingress *networkingv1.Ingress) {
	spec := &ingress.Spec
	if len(spec.Rules) == 0 && spec.DefaultBackend == nil {
		d.fail("spec", "has no rules and no defaultBackend", "add one, or check their indentation")
	}
	if class := spec.IngressClassName; class != nil {
		d.subdomain("spec.ingressClassName", *class)
		// Kubernetes allows this in an update, so an Ingress copied from a cluster may have it.
		if annotated, set := ingress.Annotations["kubernetes.io/ingress.class"]; set && annotated != *class {
			d.notice("spec.ingressClassName", quote(*class)+" is used in place of the annotation kubernetes.io/ingress.class, "+
				"but a cluster would refuse to create this Ingress", "remove the annotation")
		}
	}
	if spec.DefaultBackend != nil {
		d.ingressBackend("spec.defaultBackend", *spec.DefaultBackend)
	}
	for i, tls := range spec.TLS {
		for j, host := range tls.Hosts {
			d.host(index(index("spec.tls", i)+".hosts", j), host)
		}
		if tls.SecretName != "" {
			d.subdomain(index("spec.tls", i)+".secretName", tls.SecretName)
		}
	}
	for i, rule := range spec.Rules {
		d.ingressRule(index("spec.rules", i), rule)
	}
}

func (d *decoder) ingressRule(at string, rule networkingv1.IngressRule) {
	if netutils.ParseIPSloppy(rule.Host) != nil {
		d.refuseValue(at+".host", rule.Host, "is an address, not a host name", "leave host out to match every request")
	} else if rule.Host != "" {
		d.host(at+".host", rule.Host)
	}
	if rule.HTTP == nil {
		return
	}
	if len(rule.HTTP.Paths) == 0 {
		d.fail(at+".http.paths", "is empty", "add a path")
	}
	for i, path := range rule.HTTP.Paths {
		d.ingressPath(index(at+".http.paths", i), path)
	}
}

func (d *decoder) host(path, value string) {
	if len(validation.IsDNS1123Subdomain(value)) > 0 && len(validation.IsWildcardDNS1123Subdomain(value)) > 0 {
		d.refuseValue(path, value, "not a host name", hostRemedy)
	}
}

func (d *decoder) ingressPath(at string, path networkingv1.HTTPIngressPath) {
	d.ingressBackend(at+".backend", path.Backend)
	if path.PathType == nil {
		d.fail(at+".pathType", "is required", "add pathType: Prefix, or Exact")
		return
	}
	d.oneOf(at+".pathType", string(*path.PathType), "Exact", "Prefix", "ImplementationSpecific")
	literal := *path.PathType != networkingv1.PathTypeImplementationSpecific
	has := func(part string) bool { return strings.Contains(path.Path, part) }
	dotAtEnd := strings.HasSuffix(path.Path, "/.") || strings.HasSuffix(path.Path, "/..")
	switch {
	case !strings.HasPrefix(path.Path, "/") && (literal || path.Path != ""):
		d.refuseValue(at+".path", path.Path, "not an absolute path", "start it with /")
	case literal && (dotAtEnd || slices.ContainsFunc([]string{"//", "/./", "/../", "%2f", "%2F"}, has)):
		d.refuseValue(at+".path", path.Path, "has an empty segment, a dot segment or an escaped slash", "write the plain path")
	}
}

func (d *decoder) ingressBackend(at string, backend networkingv1.IngressBackend) {
	switch service, resource := backend.Service, backend.Resource; {
	case (service == nil) == (resource == nil):
		d.fail(at, "needs one Service", "write service: {name: NAME, port: {number: 80}}")
	case resource != nil:
		if resource.APIGroup != nil {
			d.subdomain(at+".resource.apiGroup", *resource.APIGroup)
		}
		for key, value := range map[string]string{"kind": resource.Kind, "name": resource.Name} {
			if value == "" || len(kubecontent.IsPathSegmentName(value)) > 0 {
				d.refuseValue(at+".resource."+key, value, "not a valid "+key, "write one with no / or %")
			}
		}
	case service.Name == "":
		d.fail(at+".service.name", "is required", "add it")
	default:
		d.label(at+".service.name", service.Name)
		switch port := service.Port; {
		case (port.Name == "") == (port.Number == 0):
			d.fail(at+".service.port", "needs a name or a number", "set exactly one of name and number")
		case port.Name != "":
			d.portName(at+".service.port.name", port.Name)
		default:
			d.portNumber(at+".service.port.number", port.Number)
		}
	}
}
