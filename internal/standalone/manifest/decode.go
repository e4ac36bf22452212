package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubejson "sigs.k8s.io/json"

	"github.com/berth-lb/berth/internal/base/objectref"
)

// decoder reads one object as kubectl and an API server do: from YAML to JSON, through its CRD if it has one, into its Go type.
type decoder struct {
	*parser
	kind *kind
	key  objectref.Ref
	// fields has every field that is written, by a path such as spec.listeners[0].port.
	fields map[string]field
	// firstFinding is where this object's findings start among the file's.
	firstFinding int
}

// field is a value as it is written in the file. name is its key, if it is in a map.
type field struct {
	name string
	line int
	node *yaml.Node
}

// read stops at the first step that fails, since later steps would only repeat its faults in other words.
func (d *decoder) read(node *yaml.Node) metav1.Object {
	plain := d.prepare("", field{line: node.Line, node: node})
	if d.failed() {
		return nil
	}
	data, err := toJSON(plain)
	if err == nil && d.kind.hasCRD() {
		data, err = d.admitCustom(data)
	}
	if err != nil {
		d.fail("", "cannot be read: "+err.Error(), "write plain values")
	}
	if d.failed() {
		return nil
	}
	object := reflect.New(d.kind.goType).Interface().(metav1.Object)
	unknown, err := kubejson.UnmarshalStrict(data, object, kubejson.DisallowUnknownFields)
	if err != nil {
		d.explainDecoding(err)
	}
	for _, each := range unknown {
		if field, named := errors.AsType[kubejson.FieldError](each); named {
			d.unknownField(field.FieldPath())
		}
	}
	if d.failed() {
		return nil
	}
	d.admit(object)
	return object
}

func toJSON(node *yaml.Node) ([]byte, error) {
	var value any
	if err := node.Decode(&value); err != nil {
		return nil, err
	}
	return json.Marshal(value)
}

// prepare records the line of a field and of all under it. It returns a copy for the
// YAML library to decode, with values tagged as kubectl reads them and without what a cluster writes.
func (d *decoder) prepare(path string, f field) *yaml.Node {
	// A map's own key comes first, and wins over one that it merges.
	if _, known := d.fields[path]; !known {
		d.fields[path] = f
	}
	// A Secret's data is base64 with or without the tag.
	isData := strings.HasPrefix(path, "data.") && d.kind.name == objectref.Secret || strings.HasPrefix(path, "binaryData.")
	if tag := f.node.ShortTag(); !strings.HasPrefix(tag, "!!") || tag == "!!binary" && !isData {
		d.fail(path, fmt.Sprintf("the YAML tag %s is not understood", quote(tag)), "write the plain value")
	}
	digits := strings.TrimLeft(f.node.Value, "+-")
	if shapeOf(f.node) == shapeNumber && len(digits) > 1 && digits[0] == '0' && unicode.IsDigit(rune(digits[1])) {
		d.fail(path, d.shown(path)+" starts with 0, which makes it octal to some readers", "remove the zero, or put text in quotes")
	}
	plain := shallowCopy(f.node)
	switch f.node.Kind {
	case yaml.SequenceNode:
		for i, item := range f.node.Content {
			plain.Content = append(plain.Content, d.prepare(index(path, i), field{line: item.Line, node: item}))
			if item.ShortTag() == "!!null" {
				d.fail(index(path, i), "found nothing", "fill it in or remove it")
			}
		}
	case yaml.MappingNode:
		if d.checkKeys(f.node) {
			plain.Content = d.prepareMap(path, f.node)
		}
	}
	return plain
}

func (d *decoder) prepareMap(path string, node *yaml.Node) (content []*yaml.Node) {
	var mergeKey, merged *yaml.Node
	for pair := range slices.Chunk(node.Content, 2) {
		key, value, at := pair[0], pair[1], child(path, pair[0].Value)
		if key.Tag == "!!merge" {
			mergeKey, merged = key, value
		} else if !d.writtenByCluster(at) {
			name := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: key.Value}
			content = append(content, name, d.prepare(at, field{key.Value, key.Line, value}))
		}
	}
	if merged == nil {
		return content
	}
	others := &yaml.Node{Kind: yaml.SequenceNode}
	for _, other := range mergedMaps(merged) {
		if other.Kind != yaml.MappingNode {
			d.refuse(mergeKey.Line, "<< merges maps only", "give it an anchor of one, as in <<: *common")
		}
		others.Content = append(others.Content, d.prepare(path, field{node: other}))
	}
	return append(content, mergeKey, others)
}

// shallowCopy leaves out a node's children. A date becomes text and a yes becomes true, as they do for kubectl.
func shallowCopy(node *yaml.Node) *yaml.Node {
	plain := &yaml.Node{Kind: node.Kind, Tag: node.ShortTag(), Value: node.Value}
	var truth bool
	if shapeOf(node) == shapeText {
		plain.Tag = "!!str"
	} else if shapeOf(node) == shapeBool && node.Decode(&truth) == nil {
		plain.Tag, plain.Value = "!!bool", fmt.Sprint(truth)
	}
	return plain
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

func index(path string, i int) string { return fmt.Sprintf("%s[%d]", path, i) }

func child(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}
