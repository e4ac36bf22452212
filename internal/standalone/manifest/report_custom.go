package manifest

import (
	"fmt"
	"math"
	"strings"

	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	kubefield "k8s.io/apimachinery/pkg/util/validation/field"
	openapi "k8s.io/kube-openapi/pkg/validation/errors"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
)

// This file words the findings about custom resources, whose CRDs admit_custom.go has checked. It turns the errors of
// the API server's validators into a plain cause and a remedy, at the field's line.

// reportRuleError records a CEL rule of the CRD that the object breaks, with the rule's own message.
// The messages of Berth's rules have a remedy. Those of Gateway API only state the rule, so a remedy is added.
func (d *decoder) reportRuleError(rule *kubefield.Error) {
	// The path of a rule about the whole object is the text of a nil Path.
	path := strings.TrimPrefix(rule.Field, (*kubefield.Path)(nil).String())
	message := fault.FromCondition("", rule.Detail)
	if message.Remedy == "" && d.kind.apiVersion != berthv1.APIVersion {
		message.Remedy = "change it to meet this rule of Gateway API"
	}
	cause := strings.TrimSuffix(message.Cause, ".")
	// Many rules are about a whole list or map, so the value is shown only if it is short.
	node := d.fieldAt(path).node
	if value, err := toJSON(node); err == nil && path != "" && len(value) <= maxShownBytes {
		// Some of Berth's messages start with the value too, which must not appear twice.
		cause = string(value) + ": " + strings.TrimPrefix(cause, node.Value+" is ")
	}
	d.refuseField(path, cause, message.Remedy)
}

// reportSchemaError records a value that the CRD's OpenAPI schema refuses. It replaces the validator's message with a
// plain cause and a remedy.
func (d *decoder) reportSchemaError(root *structural.Structural, invalid *openapi.Validation) {
	path := strings.TrimPrefix(invalid.Name, ".")
	node := d.fieldAt(path).node
	limits := limitsAt(root, path)
	switch invalid.Code() {
	case openapi.RequiredFailCode:
		// Every version is checked against the schema of v1, but a TLSRoute of v1alpha2 needs no hostnames.
		isOptionalInThisVersion := path == "spec.hostnames" && strings.HasSuffix(d.kind.apiVersion, "/v1alpha2")
		if strings.HasSuffix(path, ".group") {
			d.refuseField(path, "is required", `add it, as group: "" for a Service, a Secret or a ConfigMap`)
		} else if !isOptionalInThisVersion {
			d.refuseField(path, "is required", "add it")
		}
	case openapi.InvalidTypeCode:
		if shapeOf(node) == shapeText && shapeFor(typeAt(d.kind.goType, path)) == shapeText {
			// The type is right, so the text has the wrong format. The schemas use formats only for IP addresses.
			d.refuseValue(path, node.Value, "not an IP address", "write only the IP address, with no port or prefix length")
		} else {
			d.reportWrongType(path)
		}
	case openapi.EnumFailCode:
		var allowed []string
		for _, value := range invalid.Values {
			allowed = append(allowed, fmt.Sprint(value))
		}
		d.reportUnknownValue(path, node.Value, allowed)
	case openapi.PatternFailCode:
		cause, remedy := explainPattern(limits.Pattern)
		d.refuseValue(path, node.Value, cause, remedy)
	case openapi.MinFailCode, openapi.MaxFailCode:
		minimum := ptr.Deref(limits.Minimum, math.MinInt32)
		maximum := ptr.Deref(limits.Maximum, math.MaxInt32)
		d.refuseField(path, node.Value+" is out of range", fmt.Sprintf("write a number from %.0f to %.0f", minimum, maximum))
	case openapi.TooLongFailCode:
		d.refuseValue(path, node.Value, "is too long", fmt.Sprintf("use at most %v characters", invalid.Valid))
	case openapi.MaxItemsFailCode, openapi.TooManyPropertiesCode:
		d.refuseField(path, fmt.Sprintf("has %v entries", invalid.Value), fmt.Sprintf("give at most %v", invalid.Valid))
	case openapi.TooShortFailCode, openapi.MinItemsFailCode, openapi.TooFewPropertiesCode:
		d.refuseField(path, "is empty", "fill it in") // No schema asks for a length above 1.
	default:
		d.refuseField(path, invalid.Error(), "correct it")
	}
}

// limitsAt returns the schema's limits for the field at a path, such as its pattern, minimum and maximum.
func limitsAt(s *structural.Structural, path string) structural.ValueValidation {
	for _, step := range splitPath(path) {
		property, known := s.Properties[step]
		switch {
		case known:
			s = &property
		case s.Items != nil:
			s = s.Items
		case s.AdditionalProperties != nil:
			s = s.AdditionalProperties.Structural
		}
	}
	return ptr.Deref(s.ValueValidation, structural.ValueValidation{})
}

// explainPattern returns the cause and the remedy for a value that does not match a regular expression of a CRD. It
// recognises each expression by a distinctive part.
func explainPattern(pattern string) (cause, remedy string) {
	const label = `[a-z0-9]([-a-z0-9]*[a-z0-9])?`
	const subdomain = label + `(\.` + label + `)*`
	switch {
	case pattern == `^`+label+`$`:
		return "not a DNS label", labelRemedy
	case pattern == `^`+subdomain+`$`:
		return "not a valid name", subdomainRemedy
	case strings.Contains(pattern, `(\*\.)?`+subdomain):
		return "not a host name", hostRemedy
	case strings.Contains(pattern, `\{namespace\}`):
		return "not a name or a pattern",
			"write one such as shop.example.com, *.example.com or *.{namespace}.example.com, in lower case"
	case pattern == `^$|^`+subdomain+`$`:
		return "not an API group", `write one such as gateway.networking.k8s.io, with no version, or "" for Kubernetes' core`
	case strings.HasPrefix(pattern, `^`+subdomain+`\/`):
		return "not a controller's name", "write DOMAIN/PATH, which for Berth is berth.dev/gateway"
	case strings.Contains(pattern, ":/@]"):
		return "not an image's name", "write one such as nginx:1.31"
	case strings.HasPrefix(pattern, "^[a-z][-a-z0-9.:]"):
		return "not a project's ID", "write one such as shop-prod-123"
	case strings.Contains(pattern, "[KMGTPE]i"):
		return "not an amount", "write one such as 500m or 64Mi"
	case strings.Contains(pattern, "(h|m|s|ms)"):
		return "not a duration", "write whole numbers with units, such as 500ms, 10s or 1m30s"
	case strings.HasPrefix(pattern, "^[A-Za-z0-9!#"):
		return "not a header or parameter name", "use letters, digits and dashes, with no space or colon"
	case strings.Contains(pattern, "http(s)?"):
		return "not an origin", "write one such as https://shop.example.com, with no path, or *"
	}
	return "not valid here", "write a value that matches " + pattern
}
