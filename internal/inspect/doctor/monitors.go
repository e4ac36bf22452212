package doctor

import (
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// This file reads the Prometheus Operator's monitors, and works out which ports they scrape. scrapers.go has the check
// that uses them.

// monitor is a ServiceMonitor or PodMonitor of the Prometheus Operator. It has only the fields that the doctor reads.
type monitor struct {
	Kind     string            `json:"kind"`
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Selector          metav1.LabelSelector `json:"selector"`
		NamespaceSelector struct {
			Any        bool     `json:"any"`
			MatchNames []string `json:"matchNames"`
		} `json:"namespaceSelector"`
		// A ServiceMonitor has Endpoints, and a PodMonitor has PodMetricsEndpoints.
		Endpoints           []monitorEndpoint `json:"endpoints"`
		PodMetricsEndpoints []monitorEndpoint `json:"podMetricsEndpoints"`
	} `json:"spec"`
}

// monitorEndpoint is a port that a monitor scrapes, and the credentials that it sends there.
type monitorEndpoint struct {
	// Port names a Service's port in a ServiceMonitor, and a container's port in a PodMonitor.
	Port          string              `json:"port"`
	PortNumber    int32               `json:"portNumber"`
	TargetPort    *intstr.IntOrString `json:"targetPort"`
	Authorization struct {
		Credentials corev1.SecretKeySelector `json:"credentials"`
	} `json:"authorization"`
	BearerTokenSecret corev1.SecretKeySelector `json:"bearerTokenSecret"`
}

// readMonitors lists the ServiceMonitors and PodMonitors of all namespaces. A cluster without the Prometheus Operator has none.
// Whatever cannot be read is reported as not checked.
func readMonitors(ctx context.Context, api client.Reader, report *Report) []monitor {
	var monitors []monitor
	for _, kind := range []string{"ServiceMonitor", "PodMonitor"} {
		var list unstructured.UnstructuredList
		list.SetGroupVersionKind(schema.GroupVersionKind{Group: "monitoring.coreos.com", Version: "v1", Kind: kind + "List"})
		err := api.List(ctx, &list)
		if err != nil && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) {
			report.addNotChecked("%ss: %v", kind, err)
		}
		for _, item := range list.Items {
			var next monitor
			encoded, err := item.MarshalJSON()
			if err == nil {
				err = json.Unmarshal(encoded, &next)
			}
			if err != nil {
				report.addNotChecked("%s %s: %v", kind, keyOf(&item), err)
				continue
			}
			monitors = append(monitors, next)
		}
	}
	return monitors
}

// selects reports whether the monitor's namespace and label selectors match a Service or a pod.
func (m monitor) selects(object metav1.Object) bool {
	namespaces := m.Spec.NamespaceSelector.MatchNames
	if len(namespaces) == 0 {
		namespaces = []string{m.Metadata.Namespace}
	}
	inScope := m.Spec.NamespaceSelector.Any || slices.Contains(namespaces, object.GetNamespace())
	return inScope && selectorMatches(&m.Spec.Selector, object.GetLabels())
}

// scrapesPod reports whether a PodMonitor's endpoint scrapes this port of a pod. An endpoint that names no port scrapes every port.
func (e monitorEndpoint) scrapesPod(port corev1.ContainerPort) bool {
	switch {
	case e.Port != "":
		return e.Port == port.Name
	case e.PortNumber != 0:
		return e.PortNumber == port.ContainerPort
	}
	return e.TargetPort == nil || refersTo(*e.TargetPort, port)
}

// scrapesService reports whether a ServiceMonitor's endpoint scrapes this port of a pod that is behind the Service.
func (e monitorEndpoint) scrapesService(service *corev1.Service, port corev1.ContainerPort) bool {
	if e.Port == "" {
		return e.TargetPort == nil || refersTo(*e.TargetPort, port)
	}
	return slices.ContainsFunc(service.Spec.Ports, func(each corev1.ServicePort) bool {
		return each.Name == e.Port && refersTo(each.TargetPort, port)
	})
}

// refersTo reports whether a reference is a container port's name or number.
func refersTo(reference intstr.IntOrString, port corev1.ContainerPort) bool {
	return reference == intstr.FromString(port.Name) || reference == intstr.FromInt32(port.ContainerPort)
}
