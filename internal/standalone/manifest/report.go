package manifest

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth-lb/berth/internal/base/objectref"
)

// This file words the findings about an object's fields. A field's path, such as spec.listeners[0].port, leads to its
// line in the file. A node is a value in the YAML parse tree, and its shape is its type in plain words, such as "a
// list".

// fieldAt returns the field at a path. If the file does not set that field, it returns the nearest parent that is set.
func (d *decoder) fieldAt(path string) field {
	for d.fields[path].node == nil {
		path = path[:max(0, strings.LastIndexAny(path, ".["))]
	}
	return d.fields[path]
}

// refuseField records a problem with the field at a path. The message starts with the object's name and the path.
func (d *decoder) refuseField(path, cause, remedy string) {
	if path != "" {
		cause = path + ": " + cause
	}
	object := d.key.String()
	if d.key.Name == "" {
		object = d.key.Kind
	}
	d.refuseLine(d.fieldAt(path).line, object+": "+cause, remedy)
}

// notice is like refuseField, but records a notice.
func (d *decoder) notice(path, cause, remedy string) {
	d.refuseField(path, cause, remedy)
	d.findings[len(d.findings)-1].Notice = true
}

// hasFailed reports whether a problem has been recorded for this object.
func (d *decoder) hasFailed() bool {
	return slices.ContainsFunc(d.findings[d.firstFinding:], isProblem)
}

// refuseValue is like refuseField, but quotes the value before the cause.
func (d *decoder) refuseValue(path, value, cause, remedy string) {
	d.refuseField(path, quote(value)+": "+cause, remedy)
}

// showValue returns a field's value for use in a message. For a list, a map or a Secret's value, it returns only the
// shape, such as "a list" or "text".
func (d *decoder) showValue(path string) string {
	node := d.fieldAt(path).node
	confidential := d.kind.name == objectref.Secret && !strings.HasPrefix(path, "metadata")
	if confidential || node.Kind != yaml.ScalarNode || shapeOf(node) == shapeNull {
		return string(shapeOf(node))
	}
	return quote(node.Value)
}

// reportUnknownField records a field that the kind does not have, and suggests a similar name if there is one. In
// Kubernetes' own kinds, a name that resembles no known field gives only a notice, because a later Kubernetes may have
// added it.
func (d *decoder) reportUnknownField(path string) {
	name := d.fieldAt(path).name
	parentType := typeAt(d.kind.goType, strings.TrimSuffix(path, name))
	names := slices.Sorted(maps.Keys(jsonFields(parentType)))
	intendedName, isNear := nearest(name, names)
	switch {
	case isNear && intendedName == name:
		// The Go type has the field, but the standard CRD does not.
		d.refuseField(path, "is an experimental field of Gateway API, which Berth does not apply", "remove it")
	case isNear:
		d.refuseField(path, "unknown field", "did you mean "+intendedName+"?")
	case d.kind.hasCRD():
		d.refuseField(path, "unknown field", "check its indentation, or use one of "+strings.Join(names, ", "))
	default:
		d.notice(path, "unknown field, which is ignored", "check its spelling and indentation")
	}
}

// reportDecodingError finds and records the fields that caused a JSON decoding error. The JSON library names only the
// first such field, and not its whole path. So this function decodes each field separately.
func (d *decoder) reportDecodingError(failure error) {
	for path, f := range d.fields {
		goType := typeAt(d.kind.goType, path)
		// Skip quantities. Parsing one such as 1e999999999 takes very long, and the CRD's rules may not have refused it yet.
		if goType == nil || goType == reflect.TypeFor[resource.Quantity]() {
			continue
		}
		data, err := toJSON(copyWithKubectlType(f.node))
		if err == nil && json.Unmarshal(data, reflect.New(goType).Interface()) != nil {
			d.reportWrongType(path)
		}
	}
	if !d.hasFailed() {
		d.refuseField("", "cannot be read: "+failure.Error(), "correct that value")
	}
}

// reportWrongType records a value that does not fit its field's type, with the most likely remedy.
func (d *decoder) reportWrongType(path string) {
	node := d.fieldAt(path).node
	goType := typeAt(d.kind.goType, path)
	got, want := shapeOf(node), shapeFor(goType)
	cause := fmt.Sprintf("expected %s, found %s", want, d.showValue(path))
	remedy := "write " + string(want)
	switch {
	case got == shapeNull:
		remedy = "fill it in or remove it"
	case goType == reflect.TypeFor[metav1.Time]():
		cause = d.showValue(path) + " is not a time"
		remedy = "write one such as 2024-05-01T12:00:00Z"
	case got == shapeText && goType == reflect.TypeFor[[]byte]():
		cause = "the value is not base64"
		remedy = "encode it with no spaces, or move it to stringData"
	case got == shapeNumber && want == shapeNumber:
		cause = d.showValue(path) + " is a fraction or too large"
		remedy = "write a whole number"
	case want == shapeText && node.Kind == yaml.ScalarNode:
		remedy = "put it in quotes"
	case shapeOf(&yaml.Node{Kind: node.Kind, Value: node.Value}) == want: // The value would fit if it had no quotes.
		remedy = "remove the quotes"
	case want == shapeList:
		remedy = "start each item with a dash, or put them in [ ]"
	case want == shapeMap:
		remedy = "write indented key: value lines under it"
	}
	d.refuseField(path, cause, remedy)
}

// shapeFor returns the shape of YAML value that a field of this Go type needs.
func shapeFor(goType reflect.Type) shape {
	switch goType {
	case nil, reflect.TypeFor[[]byte](), reflect.TypeFor[resource.Quantity]():
		return shapeText
	case reflect.TypeFor[intstr.IntOrString]():
		return shapeNumber
	}
	switch goType.Kind() {
	case reflect.Struct, reflect.Map:
		return shapeMap
	case reflect.Slice:
		return shapeList
	case reflect.Bool:
		return shapeBool
	case reflect.String:
		return shapeText
	}
	return shapeNumber
}

// splitPath splits a path such as spec.ports[0] into "spec", "ports" and "0]". The bracket marks the index of a list.
func splitPath(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == '.' || r == '[' })
}

// typeAt returns the Go type of the field at a path, or nil if there is no such field.
func typeAt(goType reflect.Type, path string) reflect.Type {
	for _, step := range splitPath(path) {
		switch {
		case goType.Kind() == reflect.Map:
			return goType.Elem() // The rest of the path is a key, which may have dots.
		case goType.Kind() == reflect.Slice && strings.HasSuffix(step, "]"):
			goType = goType.Elem()
		default:
			goType = jsonFields(goType)[step]
		}
		if goType == nil {
			return nil
		}
		if goType.Kind() == reflect.Pointer {
			goType = goType.Elem()
		}
	}
	return goType
}

// jsonFields maps the JSON name of each field of a struct to the field's type. It includes the fields of embedded
// structs. The map is empty for any other type.
func jsonFields(goType reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	if goType == nil || goType.Kind() != reflect.Struct {
		return fields
	}
	for f := range goType.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name == "" && f.Anonymous {
			maps.Copy(fields, jsonFields(f.Type))
		} else if name != "" && name != "-" {
			fields[name] = f.Type
		}
	}
	return fields
}

// maxShownBytes limits the length of a value in a message.
const maxShownBytes = 80

// quote returns a value in quotes for use in a message. It cuts a long value short.
func quote(text string) string {
	if len(text) > maxShownBytes {
		return strconv.Quote(text[:maxShownBytes]) + "..."
	}
	return strconv.Quote(text)
}

// printable escapes the characters that cannot be printed. A name or a key in a file could otherwise add a line to the
// output, or send commands to the terminal.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
