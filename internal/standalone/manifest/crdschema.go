package manifest

import (
	"embed"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// gatewaySchemas has the limits and defaults of each kind's spec, taken from Gateway API's CRDs (Apache License 2.0).
// TestGatewaySchemasAreCurrent writes them.
//
//go:embed gatewayapi/*.json
var gatewaySchemas embed.FS

// crdSchema is the part of OpenAPI that Gateway API's CRDs use, but for types, which the Go types settle, and CEL.
type crdSchema struct {
	Properties    map[string]*crdSchema `json:"properties,omitempty"`
	Items         *crdSchema            `json:"items,omitempty"`
	Values        *crdSchema            `json:"additionalProperties,omitempty"`
	Required      []string              `json:"required,omitempty"`
	Default       json.RawMessage       `json:"default,omitempty"`
	Enum          []json.RawMessage     `json:"enum,omitempty"`
	Pattern       string                `json:"pattern,omitempty"`
	Minimum       *int64                `json:"minimum,omitempty"`
	Maximum       *int64                `json:"maximum,omitempty"`
	MinLength     int                   `json:"minLength,omitempty"`
	MaxLength     int                   `json:"maxLength,omitempty"`
	MinItems      int                   `json:"minItems,omitempty"`
	MaxItems      int                   `json:"maxItems,omitempty"`
	MaxProperties int                   `json:"maxProperties,omitempty"`
	ListType      string                `json:"x-kubernetes-list-type,omitempty"`
	ListKeys      []string              `json:"x-kubernetes-list-map-keys,omitempty"`
}

// schemaOf reads a kind's schema once per file.
func (p *parser) schemaOf(kind string) (*crdSchema, error) {
	if known := p.schemas[kind]; known != nil {
		return known, nil
	}
	data, err := gatewaySchemas.ReadFile("gatewayapi/" + kind + ".json")
	if err != nil {
		return nil, err
	}
	p.schemas[kind] = &crdSchema{}
	return p.schemas[kind], json.Unmarshal(data, p.schemas[kind])
}

func (p *parser) fits(pattern, text string) bool {
	if p.patterns[pattern] == nil {
		p.patterns[pattern] = regexp.MustCompile(pattern)
	}
	return p.patterns[pattern].MatchString(text)
}

// conform fills in a value's defaults, and refuses what its schema would.
func (d *decoder) conform(path string, s *crdSchema, value reflect.Value) {
	value = reflect.Indirect(value)
	before := len(d.findings)
	switch value.Kind() {
	case reflect.Struct:
		d.conformFields(path, s, value)
	case reflect.Slice:
		d.conformItems(path, s, value)
	case reflect.Map:
		d.size(path, value.Len(), 0, s.MaxProperties, "entries")
		keys := value.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		for _, key := range keys {
			d.conformText(keyed(path, key.String()), s.Values, value.MapIndex(key).String())
		}
	case reflect.String:
		d.conformText(path, s, value.String())
	case reflect.Int, reflect.Int32, reflect.Int64:
		d.conformNumber(path, s, value.Int())
	}
	// The rules may then rely on required fields, and do not repeat a fault in other words.
	if len(d.findings) == before {
		d.gatewayRules(path, value)
	}
}

func (d *decoder) conformFields(path string, s *crdSchema, value reflect.Value) {
	fields := map[string]structField{}
	collectFields(value, fields)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		at, field, property := path+"."+name, fields[name].value, s.Properties[name]
		switch {
		case d.has(at) && property == nil:
			d.fail(at, "is an experimental field of Gateway API, which Berth does not apply; remove it")
		case d.has(at):
			d.conform(at, property, field)
		case property != nil && property.Default != nil:
			if err := json.Unmarshal(property.Default, field.Addr().Interface()); err != nil {
				d.fail(at, fmt.Sprintf("its default cannot be applied (%v); set it", err))
			}
		case slices.Contains(s.Required, name) && !d.onceOptional(at):
			d.fail(at, missing(name))
		}
	}
}

func missing(name string) string {
	if name == "group" {
		return `is required; add it, as group: "" for a Service, a Secret or a ConfigMap`
	}
	return "is required; add it"
}

func (d *decoder) conformItems(path string, s *crdSchema, list reflect.Value) {
	d.size(path, list.Len(), s.MinItems, s.MaxItems, "entries")
	before := len(d.findings)
	var keys []string
	for i := range list.Len() {
		item := list.Index(i)
		d.conform(index(path, i), s.Items, item)
		if s.ListType == "map" {
			fields := map[string]structField{}
			collectFields(item, fields)
			item = fields[s.ListKeys[0]].value
		}
		if s.ListType != "" {
			keys = append(keys, fmt.Sprint(item.Interface()))
		}
	}
	if len(d.findings) == before {
		distinct(d, path, keys)
	}
}

// size takes 0 for no upper limit.
func (d *decoder) size(path string, n, least, most int, unit string) bool {
	switch {
	case n < least:
		d.fail(path, "is empty; fill it in")
	case most > 0 && n > most:
		d.fail(path, fmt.Sprintf("has %d %s; give at most %d", n, unit, most))
	default:
		return true
	}
	return false
}

func (s *crdSchema) allowed() (values []string) {
	for _, value := range s.Enum {
		values = append(values, strings.Trim(string(value), `"`))
	}
	return values
}

func (d *decoder) conformText(path string, s *crdSchema, text string) {
	switch {
	case len(s.Enum) > 0:
		oneOf(d, path, text, s.allowed()...)
	case !d.size(path, len([]rune(text)), s.MinLength, s.MaxLength, "characters"):
	case s.Pattern != "" && !d.fits(s.Pattern, text):
		d.refuseValue(path, text, wordPattern(s.Pattern))
	}
}

func (d *decoder) conformNumber(path string, s *crdSchema, n int64) {
	least, most := int64(math.MinInt32), int64(math.MaxInt32)
	if s.Minimum != nil {
		least = *s.Minimum
	}
	if s.Maximum != nil {
		most = *s.Maximum
	}
	if len(s.Enum) > 0 {
		oneOf(d, path, fmt.Sprint(n), s.allowed()...)
	} else if n < least || n > most {
		d.fail(path, fmt.Sprintf("%d is out of range; write a number from %d to %d", n, least, most))
	}
}

// wordPattern says in words what a pattern asks for.
func wordPattern(pattern string) string {
	const label = `[a-z0-9]([-a-z0-9]*[a-z0-9])?`
	const subdomain = label + `(\.` + label + `)*`
	switch {
	case pattern == `^`+label+`$`:
		return "not a DNS label; " + labelRemedy
	case pattern == `^`+subdomain+`$`:
		return "not a valid name; " + subdomainRemedy
	case pattern == `^(\*\.)?`+subdomain+`$`:
		return notAHost
	case pattern == `^$|^`+subdomain+`$`:
		return `not an API group; write one such as gateway.networking.k8s.io, with no version, or "" for Kubernetes' core`
	case strings.HasPrefix(pattern, `^`+subdomain+`\/`):
		return "not a controller's name; write DOMAIN/PATH, which for Berth is berth.dev/gateway"
	case strings.Contains(pattern, "(h|m|s|ms)"):
		return "not a duration; write whole numbers with units, such as 500ms, 10s or 1m30s"
	case strings.HasPrefix(pattern, "^[A-Za-z0-9!#"):
		return "not a header or parameter name; use letters, digits and dashes, with no space or colon"
	case strings.Contains(pattern, "http(s)?"):
		return "not an origin; write one such as https://shop.example.com, with no path, or *"
	}
	return "not valid here; write a value that matches " + pattern
}
