package manifest

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// decoder fills one object from its nodes. It does so itself, rather than by
// way of JSON, to know the line of every field.
type decoder struct {
	*parser
	kind *kind
	key  Key
	// fields holds the line of every field that is set, by a path such as spec.listeners[0].port.
	fields map[string]int
	failed bool
}

// reads makes the read function of a kind from the function that defaults and checks it.
func reads[T any, P interface {
	*T
	metav1.Object
}](admit func(*decoder, P)) func(*decoder, []entry) metav1.Object {
	return func(d *decoder, entries []entry) metav1.Object {
		object := P(new(T))
		target := reflect.ValueOf(object).Elem()
		d.structure("", entries, target)
		target.FieldByName("TypeMeta").Set(reflect.ValueOf(metav1.TypeMeta{APIVersion: d.kind.apiVersion, Kind: d.kind.name}))
		// Checking a half-read object would only repeat its faults in other words.
		if !d.failed {
			admitMetadata(d, object)
			admit(d, object)
		}
		return object
	}
}

func (d *decoder) has(path string) bool {
	_, set := d.fields[path]
	return set
}

// finding is at the field's line, or for a missing field at that of the nearest one around it.
func (d *decoder) finding(path, message string) Finding {
	at := path
	for !d.has(at) {
		at = at[:max(0, strings.LastIndexAny(at, ".["))]
	}
	return Finding{At: Position{d.file, d.fields[at]}, Message: printable(fmt.Sprintf("%s: %s: %s", d.key, path, message))}
}

func (d *decoder) fail(path, message string) {
	d.failed = true
	d.findings = append(d.findings, d.finding(path, message))
}

func (d *decoder) notice(path, message string) {
	finding := d.finding(path, message)
	finding.Notice = true
	d.findings = append(d.findings, finding)
}

func (d *decoder) value(path string, node *yaml.Node, target reflect.Value) {
	if !d.spend(node, 0) {
		d.failed = true
		return
	}
	if target.Kind() == reflect.Pointer {
		target.Set(reflect.New(target.Type().Elem()))
		target = target.Elem()
	}
	if d.scalar(path, node, target) {
		return
	}
	switch target.Kind() {
	case reflect.Struct:
		if d.expect(path, node, shapeMap) {
			d.structure(path+".", d.entries(node, 0), target)
		}
	case reflect.Map:
		if d.expect(path, node, shapeMap) {
			d.dictionary(path, node, target)
		}
	case reflect.Slice:
		if d.expect(path, node, shapeList) {
			target.Set(reflect.MakeSlice(target.Type(), len(node.Content), len(node.Content)))
			for i, item := range node.Content {
				d.fields[index(path, i)] = item.Line
				d.value(index(path, i), resolve(item), target.Index(i))
			}
		}
	default:
		d.fail(path, "Berth cannot read this field; remove it")
	}
}

func index(path string, i int) string { return fmt.Sprintf("%s[%d]", path, i) }

func keyed(path, key string) string { return path + "[" + key + "]" }

func (d *decoder) dictionary(path string, node *yaml.Node, target reflect.Value) {
	target.Set(reflect.MakeMap(target.Type()))
	for _, e := range d.entries(node, 0) {
		d.fields[keyed(path, e.key)] = e.line
		element := reflect.New(target.Type().Elem()).Elem()
		if shapeOf(e.value) != shapeNull {
			d.value(keyed(path, e.key), e.value, element)
		} else if d.custom() && !strings.HasPrefix(path, "metadata.") {
			continue // A CRD's schema prunes a null.
		}
		target.SetMapIndex(reflect.ValueOf(e.key).Convert(target.Type().Key()), element)
	}
}

func (d *decoder) ours() bool { return d.kind.apiVersion == berthv1.APIVersion }

// custom is true of a kind that a CRD defines.
func (d *decoder) custom() bool { return d.ours() || groupOf(d.kind.apiVersion) == gatewayv1.GroupName }

func (d *decoder) structure(prefix string, entries []entry, target reflect.Value) {
	fields := map[string]structField{}
	collectFields(target, fields)
	names := slices.Sorted(maps.Keys(fields))
	misspelt := false
	for _, e := range entries {
		path := prefix + e.key
		field, known := fields[e.key]
		switch {
		case d.writtenByCluster(path):
		case !known:
			d.fields[path] = e.line
			d.unknown(path, e.key, names)
			misspelt = true
		case shapeOf(e.value) != shapeNull:
			d.fields[path] = e.line
			d.value(path, e.value, field.value)
		}
	}
	for _, name := range names {
		if d.ours() && !misspelt && fields[name].required && !d.has(prefix+name) {
			d.fail(prefix+name, "is required; add it")
		}
	}
}

// unknown refuses a field, unless a later Kubernetes may have added it to one of its own kinds.
func (d *decoder) unknown(path, name string, names []string) {
	meant, near := nearest(name, names)
	switch {
	case near:
		d.fail(path, fmt.Sprintf("unknown field; did you mean %s?", meant))
	case d.custom():
		d.fail(path, "unknown field; check its indentation, or use one of "+strings.Join(names, ", "))
	default:
		d.notice(path, "unknown field, which is ignored; check its spelling and indentation")
	}
}

// writtenByCluster lists what `kubectl get` prints and `kubectl create` would not keep.
func (d *decoder) writtenByCluster(path string) bool {
	// A Node is read for its addresses alone.
	if d.kind.name == kindNode && strings.HasPrefix(path, "status") {
		return path != "status" && !strings.HasPrefix(path, "status.addresses")
	}
	switch path {
	case "status", "metadata.managedFields", "metadata.finalizers", "metadata.ownerReferences", "metadata.uid",
		"metadata.resourceVersion", "metadata.generation", "metadata.selfLink", "metadata.clusterName",
		"metadata.deletionTimestamp", "metadata.deletionGracePeriodSeconds":
		return true
	}
	return false
}

type structField struct {
	value    reflect.Value
	required bool
}

// collectFields finds a struct's fields by JSON name. As in the CRDs, one that cannot be omitted is required.
func collectFields(target reflect.Value, fields map[string]structField) {
	for field, value := range target.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" && field.Anonymous {
			collectFields(value, fields)
		} else if name != "" && name != "-" {
			fields[name] = structField{value, !strings.Contains(options, "omit")}
		}
	}
}
