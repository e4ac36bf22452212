package manifest

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// This file has helpers for YAML nodes, which are the values in the YAML library's parse tree. A map's node lists its
// keys and values alternately in Content.

// maxDepth limits the nesting of nodes. An anchor that refers to itself would nest without end.
const maxDepth = 200

// shape is the type of a YAML value, worded for use in a message.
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
	tag := node.ShortTag()
	switch {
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
	// kubectl reads YAML 1.1, where an unquoted yes, no, on or off is a boolean. Style 0 means unquoted.
	case node.Style == 0 && len(node.Value) <= len("yes") && node.Decode(new(bool)) == nil:
		return shapeBool
	}
	return shapeText
}

// expandAliases replaces each alias under a node with the node of its anchor, and reports whether it succeeded.
// It refuses a file that expands beyond p.nodeBudget or beyond maxDepth, so later code can walk a finite tree.
func (p *parser) expandAliases(node *yaml.Node, depth int) bool {
	// A long text counts as several nodes.
	const bytesPerNode = 16
	p.nodeBudget -= 1 + len(node.Value)/bytesPerNode
	if p.nodeBudget < 0 {
		p.refuseLine(node.Line, "the YAML aliases here expand to too much data", "write the values out")
		return false
	}
	if depth > maxDepth {
		p.refuseLine(node.Line, "anchors or lists here nest too deeply, or refer to themselves", "write the values out")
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

// checkKeys reports whether a map's keys are valid. It records a problem for each key that is repeated, is a list or a
// map, or starts with a byte order mark.
func (p *parser) checkKeys(node *yaml.Node) (ok bool) {
	before := len(p.findings)
	lines := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key := pair[0]
		firstLine, isRepeated := lines[key.Value]
		switch {
		case key.Kind != yaml.ScalarNode:
			p.refuseLine(key.Line, fmt.Sprintf("a key here is %s", shapeOf(key)), "if this is a template, render it first")
		case strings.HasPrefix(key.Value, "\ufeff"):
			p.refuseLine(key.Line, fmt.Sprintf("key %s starts with an invisible character", quote(key.Value)), byteOrderMarkRemedy)
		case isRepeated:
			remedy := "remove one"
			switch key.Value {
			case "apiVersion", "kind":
				remedy = "put a line with --- between two objects"
			case "<<":
				remedy = "merge several maps with one key, as in <<: [*a, *b]"
			}
			p.refuseLine(key.Line, fmt.Sprintf("key %s is already set on line %d", quote(key.Value), firstLine), remedy)
		default:
			lines[key.Value] = key.Line
		}
	}
	return len(p.findings) == before
}

// lookup returns the value of a key in a map. If the map lacks the key, lookup searches the maps that it merges with <<.
// It returns nil if the key is not found or the node is not a map.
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

// mergedMaps returns the maps in the value of a merge key (<<). That value is one map or a list of maps.
func mergedMaps(value *yaml.Node) []*yaml.Node {
	if value.Kind == yaml.SequenceNode {
		return value.Content
	}
	return []*yaml.Node{value}
}

// textAt returns the value of a key in a map as text. The text is empty if the key is missing or null.
func textAt(node *yaml.Node, key string) string {
	if value := lookup(node, key); value != nil && shapeOf(value) != shapeNull {
		return value.Value
	}
	return ""
}
