package manifest

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubeschema "k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-lb/berth/internal/base/objectref"
)

// This file is the last step of reading an object. To admit an object is to apply its defaults and validate it, as an
// API server does. Each check records a finding about a field, which it names by a path such as metadata.name.

const (
	labelRemedy     = "use at most 63 lower-case letters, digits and dashes, with no dash at either end"
	subdomainRemedy = "use lower-case letters, digits, dashes and dots, starting and ending with a letter or digit"
	hostRemedy      = "write one such as shop.example.com or *.example.com, in lower case and with no port"
)

// admit applies defaults and validation that no CRD describes: those of every object's metadata, and those of
// Kubernetes' own kinds. Berth has its own code for this, because the API server's is in k8s.io/kubernetes, which cannot
// be imported.
func (d *decoder) admit(object metav1.Object) {
	// The file may have used a claim's older spelling (legacyKind), or left the kind out in a list such as IngressList.
	versionAndKind := kubeschema.FromAPIVersionAndKind(d.kind.apiVersion, d.kind.name)
	object.(runtime.Object).GetObjectKind().SetGroupVersionKind(versionAndKind)
	d.admitMetadata(object)
	switch object := object.(type) {
	case *networkingv1.Ingress:
		d.admitIngress(object)
	case *corev1.Service:
		d.admitService(&object.Spec)
	case *discoveryv1.EndpointSlice:
		d.admitEndpointSlice(object)
	case *corev1.Secret:
		admitSecret(object)
	case *corev1.Namespace:
		metav1.SetMetaDataLabel(&object.ObjectMeta, corev1.LabelMetadataName, object.Name)
	}
}

// admitMetadata sets an object's namespace and creation time, and validates its name, labels and annotations.
func (d *decoder) admitMetadata(object metav1.Object) {
	created := object.GetCreationTimestamp().UTC()
	if created.IsZero() {
		// An object with no date counts as newer than every object that has one, as if it had just been applied.
		// All such objects get the same date, so their names decide a conflict and a restart changes nothing.
		created = time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)
	}
	object.SetCreationTimestamp(metav1.NewTime(created))
	object.SetNamespace(d.key.Namespace)
	if d.requireName() {
		if d.kind.name == objectref.Service || d.kind.name == kindNamespace {
			d.checkDNSLabel("metadata.name", d.key.Name)
		} else {
			d.checkSubdomain("metadata.name", d.key.Name)
		}
	}
	if d.kind.namespaced {
		d.checkDNSLabel("metadata.namespace", d.key.Namespace)
	}
	for key, value := range object.GetLabels() {
		if len(validation.IsQualifiedName(key)) > 0 || len(validation.IsValidLabelValue(value)) > 0 {
			d.refuseValue(childPath("metadata.labels", key), key+"="+value, "not a valid label",
				"use at most 63 letters, digits, dashes, dots and underscores")
		}
	}
	for key := range object.GetAnnotations() {
		if len(validation.IsQualifiedName(strings.ToLower(key))) > 0 {
			d.refuseValue(childPath("metadata.annotations", key), key, "not a valid key", "write one such as example.com/name")
		}
	}
	if err := apivalidation.ValidateAnnotationsSize(object.GetAnnotations()); err != nil {
		d.refuseField("metadata.annotations", err.Error(), "shorten or remove some")
	}
}

// requireName reports whether the object has a name that is text, and records a problem if not.
func (d *decoder) requireName() bool {
	if d.key.Name == "" {
		d.refuseField("metadata.name", "is required", "add it")
		return false
	}
	if shapeOf(d.fieldAt("metadata.name").node) != shapeText {
		d.reportWrongType("metadata.name")
		return false
	}
	return true
}

func (d *decoder) checkDNSLabel(path, value string) {
	if len(validation.IsDNS1123Label(value)) > 0 {
		d.refuseValue(path, value, "not a DNS label", labelRemedy)
	}
}

func (d *decoder) checkSubdomain(path, value string) {
	if len(validation.IsDNS1123Subdomain(value)) > 0 {
		d.refuseValue(path, value, "not a valid name", subdomainRemedy)
	}
}

func (d *decoder) checkOneOf(path, value string, allowed ...string) {
	if !slices.Contains(allowed, value) {
		d.reportUnknownValue(path, value, allowed)
	}
}

func (d *decoder) reportUnknownValue(path, value string, allowed []string) {
	d.refuseValue(path, value, "not a known value", "write one of "+strings.Join(allowed, ", "))
}
