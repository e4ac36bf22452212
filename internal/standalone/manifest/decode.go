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

// This file turns one object's YAML nodes into its Go type. A node is a value in the YAML library's parse tree. A
// field's path, such as spec.listeners[0].port, names the field in findings and leads to its line in the file.

// decoder reads one object in the same steps as kubectl and an API server. It converts the YAML to JSON, validates the
// JSON against the kind's CRD if there is one, and decodes the JSON into the kind's Go type.
type decoder struct {
	*parser
	kind *kind
	key  objectref.Ref
	// fields has every field that the file sets, by a path such as spec.listeners[0].port. The path of the whole object
	// is empty.
	fields map[string]field
	// firstFinding is the index of this object's first finding among the parser's findings.
	firstFinding int
}

// field is a value as it is written in the file.
type field struct {
	// name is the value's key. It is empty for an item of a list.
	name string
	line int
	node *yaml.Node
}

// decode returns the object in a YAML node, with its defaults. The caller must check hasFailed before it uses the result.
// decode stops after the first step that fails, because later steps would repeat the same problems in other words.
func (d *decoder) decode(node *yaml.Node) metav1.Object {
	prepared := d.prepareField("", field{line: node.Line, node: node})
	if d.hasFailed() {
		return nil
	}
	data, err := toJSON(prepared)
	if err == nil && d.kind.hasCRD() {
		data, err = d.admitCustomResource(data)
	}
	if err != nil {
		d.refuseField("", "cannot be read: "+err.Error(), "use only text, finite numbers, true or false, lists and maps")
	}
	if d.hasFailed() {
		return nil
	}
	object := reflect.New(d.kind.goType).Interface().(metav1.Object)
	unknownFields, err := kubejson.UnmarshalStrict(data, object, kubejson.DisallowUnknownFields)
	if err != nil {
		d.reportDecodingError(err)
	}
	for _, err := range unknownFields {
		if fieldError, ok := errors.AsType[kubejson.FieldError](err); ok {
			d.reportUnknownField(fieldError.FieldPath())
		}
	}
	if d.hasFailed() {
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

// prepareField records a field and all fields under it in d.fields, and refuses YAML that different tools read
// differently. It returns a copy of the field's node for the YAML library to decode. The copy has the types that
// kubectl would give its values, and omits the fields that a cluster writes.
func (d *decoder) prepareField(path string, f field) *yaml.Node {
	// A map's own keys are recorded first, so they win over the keys of a map that it merges with <<.
	if _, known := d.fields[path]; !known {
		d.fields[path] = f
	}
	// Only YAML's standard tags, which start with !!, are allowed. The tag !!binary is allowed only in the fields that
	// hold base64 anyway.
	isSecretData := d.kind.name == objectref.Secret && strings.HasPrefix(path, "data.")
	holdsBase64 := isSecretData || strings.HasPrefix(path, "binaryData.")
	tag := f.node.ShortTag()
	isNonstandardTag := !strings.HasPrefix(tag, "!!")
	if isNonstandardTag || (tag == "!!binary" && !holdsBase64) {
		d.refuseField(path, fmt.Sprintf("the YAML tag %s is not understood", quote(tag)), "write the plain value")
	}
	// YAML parsers disagree on a number such as 010. Some read it as octal, and others as decimal.
	digits := strings.TrimLeft(f.node.Value, "+-")
	hasLeadingZero := len(digits) > 1 && digits[0] == '0' && unicode.IsDigit(rune(digits[1]))
	if hasLeadingZero && shapeOf(f.node) == shapeNumber {
		d.refuseField(path, d.showValue(path)+" has a leading zero, so some YAML parsers read it as an octal number",
			"remove the zero, or quote the value if it is text")
	}
	prepared := copyWithKubectlType(f.node)
	switch f.node.Kind {
	case yaml.SequenceNode:
		for i, item := range f.node.Content {
			prepared.Content = append(prepared.Content, d.prepareField(indexPath(path, i), field{line: item.Line, node: item}))
			if item.ShortTag() == "!!null" {
				d.refuseField(indexPath(path, i), "this list item is empty", "fill it in or remove it")
			}
		}
	case yaml.MappingNode:
		if d.checkKeys(f.node) {
			prepared.Content = d.prepareMap(path, f.node)
		}
	}
	return prepared
}

// prepareMap calls prepareField for each value of a map, and returns the keys and values for the map's copy.
// A merge key (<<), which adds the keys of other maps, is handled last.
func (d *decoder) prepareMap(path string, node *yaml.Node) (content []*yaml.Node) {
	var mergeKey, merged *yaml.Node
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], pair[1]
		valuePath := childPath(path, key.Value)
		if key.Tag == "!!merge" {
			mergeKey, merged = key, value
		} else if !d.isWrittenByCluster(valuePath) {
			// JSON has only text keys, so a key such as 80 becomes text.
			name := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: key.Value}
			content = append(content, name, d.prepareField(valuePath, field{key.Value, key.Line, value}))
		}
	}
	if merged == nil {
		return content
	}
	preparedMaps := &yaml.Node{Kind: yaml.SequenceNode}
	for _, mergedMap := range mergedMaps(merged) {
		if mergedMap.Kind != yaml.MappingNode {
			d.refuseLine(mergeKey.Line, "the value of the merge key << is not a map", "refer to a map's anchor, as in <<: *common")
		}
		preparedMaps.Content = append(preparedMaps.Content, d.prepareField(path, field{node: mergedMap}))
	}
	return append(content, mergeKey, preparedMaps)
}

// copyWithKubectlType returns a copy of a node, without its children and with the type that kubectl would give it. A
// date becomes text, and an unquoted yes, no, on or off becomes a boolean.
func copyWithKubectlType(node *yaml.Node) *yaml.Node {
	copied := &yaml.Node{Kind: node.Kind, Tag: node.ShortTag(), Value: node.Value}
	var value bool
	if shapeOf(node) == shapeText {
		copied.Tag = "!!str"
	} else if shapeOf(node) == shapeBool && node.Decode(&value) == nil {
		copied.Tag = "!!bool"
		copied.Value = fmt.Sprint(value)
	}
	return copied
}

// isWrittenByCluster reports whether a field is one that a cluster adds to an object. Such fields are ignored, so that
// the output of `kubectl get` can be served.
func (d *decoder) isWrittenByCluster(path string) bool {
	// Berth reads a Node only for status.addresses, so that part of the status is kept.
	if d.kind.name == kindNode && (path == "status" || strings.HasPrefix(path, "status.")) {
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

func indexPath(path string, i int) string { return fmt.Sprintf("%s[%d]", path, i) }

func childPath(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}
