package manifest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

const (
	labelRemedy     = "use at most 63 lower-case letters, digits and dashes, with no dash at either end"
	subdomainRemedy = "use lower-case letters, digits, dashes and dots, starting and ending with a letter or digit"
	notAHost        = "not a host name; write one such as shop.example.com or *.example.com, in lower case and with no port"
)

// admitMetadata dates an undated object after every other, as if it had just
// been applied. All get the same date, so that names settle a tie and a restart changes nothing.
func admitMetadata(d *decoder, object metav1.Object) {
	object.SetNamespace(d.key.Namespace)
	if object.GetCreationTimestamp().Time.IsZero() {
		object.SetCreationTimestamp(metav1.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC))
	}
	switch name := object.GetName(); {
	case name == "":
		d.fail("metadata.name", "is required; add it")
	case d.kind.name == "Service" || d.kind.name == KindNamespace:
		d.label("metadata.name", name)
	case len(validation.IsDNS1123Subdomain(name)) > 0:
		d.refuseValue("metadata.name", name, "not a valid name; "+subdomainRemedy)
	case d.kind.name == berthv1.KindLoadBalancerClaim && len(validation.IsDNS1123Label(name)) > 0:
		d.refuseValue("metadata.name", name, "a claim's name must be a DNS label, since it becomes part of the IngressClass name NAMESPACE.NAME; use at most 63 characters and no dots")
	}
	if d.kind.namespaced && d.has("metadata.namespace") {
		d.label("metadata.namespace", d.key.Namespace)
	}
	labels := object.GetLabels()
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(labels[key])) > 0 {
			d.refuseValue(keyed("metadata.labels", key), key+"="+labels[key], "not a valid label; use at most 63 letters, digits, dashes, dots and underscores")
		}
	}
	for _, key := range slices.Sorted(maps.Keys(object.GetAnnotations())) {
		if len(validation.IsQualifiedName(strings.ToLower(key))) > 0 {
			d.refuseValue(keyed("metadata.annotations", key), key, "not a valid key; write one such as example.com/name")
		}
	}
}

func (d *decoder) refuseValue(path, value, message string) {
	d.fail(path, quote(value)+": "+message)
}

func (d *decoder) label(path, value string) {
	if len(validation.IsDNS1123Label(value)) > 0 {
		d.refuseValue(path, value, "not a DNS label; "+labelRemedy)
	}
}

// host checks a DNS name, which may start with "*.".
func (d *decoder) host(path, value string) {
	if len(value) > validation.DNS1123SubdomainMaxLength || len(validation.IsDNS1123Subdomain(strings.TrimPrefix(value, "*."))) > 0 {
		d.refuseValue(path, value, notAHost)
	}
}

// The checks below pass a field that is not set.

func (d *decoder) length(path, value string, least, most int) {
	if n := len([]rune(value)); d.has(path) && (n < least || n > most) {
		d.refuseValue(path, value, fmt.Sprintf("has %d characters; use %d to %d", n, least, most))
	}
}

func (d *decoder) count(path string, n, least, most int) {
	if d.has(path) && (n < least || n > most) {
		d.fail(path, fmt.Sprintf("has %d entries; give %d to %d", n, least, most))
	}
}

func (d *decoder) between(path string, value *int32, least, most int32) {
	if d.has(path) && (*value < least || *value > most) {
		d.fail(path, fmt.Sprintf("%d is out of range; write a number from %d to %d", *value, least, most))
	}
}

func (d *decoder) port(path string, value *int32) { d.between(path, value, 1, 65535) }

func oneOf[T ~string](d *decoder, path string, value T, allowed ...string) {
	if d.has(path) && !slices.Contains(allowed, string(value)) {
		d.refuseValue(path, string(value), "not a known value; write one of "+strings.Join(allowed, ", "))
	}
}

func distinct[T ~string](d *decoder, path string, values []T) {
	seen := map[T]bool{}
	for i, value := range values {
		if seen[value] {
			d.refuseValue(index(path, i), string(value), "is listed twice; remove or rename one")
		}
		seen[value] = true
	}
}

func (d *decoder) require(path string) bool {
	if !d.has(path) {
		d.fail(path, "is required; add it")
	}
	return d.has(path)
}

func (d *decoder) exactlyOne(path, first, second string) {
	if d.has(path+"."+first) == d.has(path+"."+second) {
		d.fail(path, "set exactly one of "+first+" and "+second)
	}
}
