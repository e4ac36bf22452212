package manifest

import (
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	kubecontent "k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"
	netutils "k8s.io/utils/net"
)

// admitIngress validates an Ingress. It follows ValidateIngressCreate in Kubernetes' pkg/apis/networking/validation.
func (d *decoder) admitIngress(ingress *networkingv1.Ingress) {
	spec := &ingress.Spec
	if len(spec.Rules) == 0 && spec.DefaultBackend == nil {
		d.refuseField("spec", "has no rules and no defaultBackend", "add one, or check their indentation")
	}
	if class := spec.IngressClassName; class != nil {
		d.checkSubdomain("spec.ingressClassName", *class)
		// An annotation that names another class gives only a notice. Kubernetes allows the mismatch in an update, so an
		// Ingress that was copied from a cluster may have it.
		if annotated, set := ingress.Annotations["kubernetes.io/ingress.class"]; set && annotated != *class {
			d.notice("spec.ingressClassName", quote(*class)+" is used in place of the annotation kubernetes.io/ingress.class, "+
				"but a cluster would refuse to create this Ingress", "remove the annotation")
		}
	}
	if spec.DefaultBackend != nil {
		d.checkIngressBackend("spec.defaultBackend", *spec.DefaultBackend)
	}
	for i, tls := range spec.TLS {
		for j, host := range tls.Hosts {
			d.checkHost(indexPath(indexPath("spec.tls", i)+".hosts", j), host)
		}
		if tls.SecretName != "" {
			d.checkSubdomain(indexPath("spec.tls", i)+".secretName", tls.SecretName)
		}
	}
	for i, rule := range spec.Rules {
		d.checkIngressRule(indexPath("spec.rules", i), rule)
	}
}

func (d *decoder) checkIngressRule(fieldPath string, rule networkingv1.IngressRule) {
	if netutils.ParseIPSloppy(rule.Host) != nil {
		d.refuseValue(fieldPath+".host", rule.Host, "is an address, not a host name", "leave host out to match every request")
	} else if rule.Host != "" {
		d.checkHost(fieldPath+".host", rule.Host)
	}
	if rule.HTTP == nil {
		return
	}
	if len(rule.HTTP.Paths) == 0 {
		d.refuseField(fieldPath+".http.paths", "is empty", "add a path")
	}
	for i, path := range rule.HTTP.Paths {
		d.checkIngressPath(indexPath(fieldPath+".http.paths", i), path)
	}
}

func (d *decoder) checkHost(path, value string) {
	if len(validation.IsDNS1123Subdomain(value)) > 0 && len(validation.IsWildcardDNS1123Subdomain(value)) > 0 {
		d.refuseValue(path, value, "not a host name", hostRemedy)
	}
}

func (d *decoder) checkIngressPath(fieldPath string, path networkingv1.HTTPIngressPath) {
	d.checkIngressBackend(fieldPath+".backend", path.Backend)
	if path.PathType == nil {
		d.refuseField(fieldPath+".pathType", "is required", "add pathType: Prefix, or Exact")
		return
	}
	d.checkOneOf(fieldPath+".pathType", string(*path.PathType), "Exact", "Prefix", "ImplementationSpecific")
	isLiteral := *path.PathType != networkingv1.PathTypeImplementationSpecific
	isInPath := func(part string) bool { return strings.Contains(path.Path, part) }
	hasForbiddenPart := slices.ContainsFunc([]string{"//", "/./", "/../", "%2f", "%2F"}, isInPath)
	endsInDotSegment := strings.HasSuffix(path.Path, "/.") || strings.HasSuffix(path.Path, "/..")
	switch {
	// Only an ImplementationSpecific path may be empty.
	case !strings.HasPrefix(path.Path, "/") && (isLiteral || path.Path != ""):
		d.refuseValue(fieldPath+".path", path.Path, "not an absolute path", "start it with /")
	case isLiteral && (hasForbiddenPart || endsInDotSegment):
		d.refuseValue(fieldPath+".path", path.Path, "has an empty segment, a dot segment or an escaped slash",
			"write the path without //, /./, /../ or %2F")
	}
}

func (d *decoder) checkIngressBackend(fieldPath string, backend networkingv1.IngressBackend) {
	service, resource := backend.Service, backend.Resource
	switch {
	case (service == nil) == (resource == nil): // Exactly one must be set.
		d.refuseField(fieldPath, "needs one Service", "write service: {name: NAME, port: {number: 80}}")
	case resource != nil:
		if resource.APIGroup != nil {
			d.checkSubdomain(fieldPath+".resource.apiGroup", *resource.APIGroup)
		}
		for key, value := range map[string]string{"kind": resource.Kind, "name": resource.Name} {
			if value == "" || len(kubecontent.IsPathSegmentName(value)) > 0 {
				d.refuseValue(fieldPath+".resource."+key, value, "not a valid "+key, "write one with no / or %")
			}
		}
	case service.Name == "":
		d.refuseField(fieldPath+".service.name", "is required", "add it")
	default:
		d.checkDNSLabel(fieldPath+".service.name", service.Name)
		switch port := service.Port; {
		case (port.Name == "") == (port.Number == 0): // Exactly one must be set.
			d.refuseField(fieldPath+".service.port", "needs a name or a number", "set exactly one of name and number")
		case port.Name != "":
			d.checkPortName(fieldPath+".service.port.name", port.Name)
		default:
			d.checkPortNumber(fieldPath+".service.port.number", port.Number)
		}
	}
}
