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

// fieldAt returns the field at a path or, if that is not written, the nearest one around it.
func (d *decoder) fieldAt(path string) field {
	for d.fields[path].node == nil {
		path = path[:max(0, strings.LastIndexAny(path, ".["))]
	}
	return d.fields[path]
}

func (d *decoder) fail(path, cause, remedy string) {
	if path != "" {
		cause = path + ": " + cause
	}
	object := d.key.String()
	if d.key.Name == "" {
		object = d.key.Kind
	}
	d.refuse(d.fieldAt(path).line, object+": "+cause, remedy)
}

func (d *decoder) notice(path, cause, remedy string) {
	d.fail(path, cause, remedy)
	d.findings[len(d.findings)-1].Notice = true
}

func (d *decoder) failed() bool {
	return slices.ContainsFunc(d.findings[d.firstFinding:], func(f Finding) bool { return !f.Notice })
}

func (d *decoder) refuseValue(path, value, cause, remedy string) {
	d.fail(path, quote(value)+": "+cause, remedy)
}

// shown is a field's value for a message. A Secret's values are never shown.
func (d *decoder) shown(path string) string {
	node := d.fieldAt(path).node
	confidential := d.kind.name == objectref.Secret && !strings.HasPrefix(path, "metadata")
	if confidential || node.Kind != yaml.ScalarNode || shapeOf(node) == shapeNull {
		return string(shapeOf(node))
	}
	return quote(node.Value)
}

// unknownField refuses a field, unless a later Kubernetes may have added it to one of its own kinds.
func (d *decoder) unknownField(path string) {
	name := d.fieldAt(path).name
	names := slices.Sorted(maps.Keys(jsonFields(typeAt(d.kind.goType, strings.TrimSuffix(path, name)))))
	meant, near := nearest(name, names)
	switch {
	case meant == name && near:
		d.fail(path, "is an experimental field of Gateway API, which Berth does not apply", "remove it")
	case near:
		d.fail(path, "unknown field", "did you mean "+meant+"?")
	case d.kind.hasCRD():
		d.fail(path, "unknown field", "check its indentation, or use one of "+strings.Join(names, ", "))
	default:
		d.notice(path, "unknown field, which is ignored", "check its spelling and indentation")
	}
}

// explainDecoding decodes each field alone, since the JSON library names only the first fault, and not its whole path.
func (d *decoder) explainDecoding(failure error) {
	for path, f := range d.fields {
		goType := typeAt(d.kind.goType, path)
		// Parsing an amount such as 1e999999999 takes very long, and the CRDs' rules may not have refused it yet.
		if goType == nil || goType == reflect.TypeFor[resource.Quantity]() {
			continue
		}
		data, err := toJSON(shallowCopy(f.node))
		if err == nil && json.Unmarshal(data, reflect.New(goType).Interface()) != nil {
			d.wrongType(path)
		}
	}
	if !d.failed() {
		d.fail("", "cannot be read: "+failure.Error(), "correct that value")
	}
}

// wrongType refuses a value that its field cannot hold, with the likeliest remedy.
func (d *decoder) wrongType(path string) {
	node, goType := d.fieldAt(path).node, typeAt(d.kind.goType, path)
	got, want := shapeOf(node), shapeFor(goType)
	cause, remedy := fmt.Sprintf("expected %s, found %s", want, d.shown(path)), "write "+string(want)
	switch {
	case got == shapeNull:
		remedy = "fill it in or remove it"
	case goType == reflect.TypeFor[metav1.Time]():
		cause, remedy = d.shown(path)+" is not a time", "write one such as 2024-05-01T12:00:00Z"
	case got == shapeText && goType == reflect.TypeFor[[]byte]():
		cause, remedy = "the value is not base64", "encode it with no spaces, or move it to stringData"
	case got == shapeNumber && want == shapeNumber:
		cause, remedy = d.shown(path)+" is a fraction or too large", "write a whole number"
	case want == shapeText && node.Kind == yaml.ScalarNode:
		remedy = "put it in quotes"
	case shapeOf(&yaml.Node{Kind: node.Kind, Value: node.Value}) == want:
		remedy = "remove the quotes"
	case want == shapeList:
		remedy = "start each item with a dash, or put them in [ ]"
	case want == shapeMap:
		remedy = "write indented key: value lines under it"
	}
	d.fail(path, cause, remedy)
}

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

// steps splits spec.ports[0] into "spec", "ports" and "0]".
func steps(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == '.' || r == '[' })
}

// typeAt returns the Go type of the field at a path, or nil if there is no such field.
func typeAt(goType reflect.Type, path string) reflect.Type {
	for _, step := range steps(path) {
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

// jsonFields has a struct's fields by their names in JSON. It is empty for any other type.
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

// mostShown is how many bytes of a value a message shows.
const mostShown = 80

// quote shows a value in a message, cut short if it is long.
func quote(text string) string {
	if len(text) > mostShown {
		return strconv.Quote(text[:mostShown]) + "..."
	}
	return strconv.Quote(text)
}

// printable keeps a name or key from breaking a line of output or driving the terminal.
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
