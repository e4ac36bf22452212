package manifest

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxDepth bounds nesting, which an anchor that refers to itself makes endless.
const maxDepth = 200

// shape is what a node holds, in the words of an error message.
type shape string

const (
	shapeNull   shape = "nothing"
	shapeText   shape = "text"
	shapeNumber shape = "a number"
	shapeBool   shape = "true or false"
	shapeList   shape = "a list"
	shapeMap    shape = "a map of keys and values"
)

func shapeOf(node *yaml.Node) shape {
	switch tag := node.ShortTag(); {
	case node.Kind == yaml.MappingNode:
		return shapeMap
	case node.Kind == yaml.SequenceNode:
		return shapeList
	case tag == "!!null":
		return shapeNull
	case tag == "!!int", tag == "!!float":
		return shapeNumber
	case tag == "!!bool":
		return shapeBool
	// kubectl reads YAML 1.1, where an unquoted yes, no, on or off is a boolean.
	case node.Style == 0 && len(node.Value) <= len("yes") && node.Decode(new(bool)) == nil:
		return shapeBool
	}
	return shapeText
}

// expandAliases puts each anchor's node in place of its aliases. It refuses a file that would grow
// beyond its budget, so all later code may walk the nodes as a finite tree.
func (p *parser) expandAliases(node *yaml.Node, depth int) bool {
	const bytesPerNode = 16
	p.budget -= 1 + len(node.Value)/bytesPerNode
	if p.budget < 0 || depth > maxDepth {
		p.refuse(node.Line, "anchors or lists here nest too deeply, or refer to themselves", "write the values out")
		return false
	}
	for i, child := range node.Content {
		if child.Kind == yaml.AliasNode {
			node.Content[i] = child.Alias
		}
		if !p.expandAliases(node.Content[i], depth+1) {
			return false
		}
	}
	return true
}

// checkKeys refuses a map with a key that is repeated or is not text.
func (p *parser) checkKeys(node *yaml.Node) (ok bool) {
	before := len(p.findings)
	lines := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key := pair[0]
		first, repeated := lines[key.Value]
		switch {
		case key.Kind != yaml.ScalarNode:
			p.refuse(key.Line, fmt.Sprintf("a key here is %s", shapeOf(key)), "if this is a template, render it first")
		case strings.HasPrefix(key.Value, "\ufeff"):
			p.refuse(key.Line, fmt.Sprintf("key %s starts with an invisible character", quote(key.Value)), strayMarkRemedy)
		case repeated:
			remedy := "remove one"
			switch key.Value {
			case "apiVersion", "kind":
				remedy = "put a line with --- between two objects"
			case "<<":
				remedy = "merge several maps with one key, as in <<: [*a, *b]"
			}
			p.refuse(key.Line, fmt.Sprintf("key %s is already set on line %d", quote(key.Value), first), remedy)
		default:
			lines[key.Value] = key.Line
		}
	}
	return len(p.findings) == before
}

// lookup returns the value of a key in a map or in the maps that it merges, or nil.
func lookup(node *yaml.Node, key string) *yaml.Node {
	if node == nil || node.Kind != yaml.MappingNode {
		return nil
	}
	var merged []*yaml.Node
	for pair := range slices.Chunk(node.Content, 2) {
		if pair[0].Value == key {
			return pair[1]
		}
		if pair[0].Tag == "!!merge" {
			merged = mergedMaps(pair[1])
		}
	}
	for _, other := range merged {
		if value := lookup(other, key); value != nil {
			return value
		}
	}
	return nil
}

// mergedMaps takes the value of a merge key (<<), which is one map or a list of them.
func mergedMaps(value *yaml.Node) []*yaml.Node {
	if value.Kind == yaml.SequenceNode {
		return value.Content
	}
	return []*yaml.Node{value}
}

func textAt(node *yaml.Node, key string) string {
	if value := lookup(node, key); value != nil && shapeOf(value) != shapeNull {
		return value.Value
	}
	return ""
}
