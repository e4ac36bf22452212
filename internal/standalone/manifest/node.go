package manifest

import (
	"fmt"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// maxDepth bounds merges of merges and lists of lists, which an anchor can make endless.
const maxDepth = 32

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

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode && node.Alias != nil {
		return node.Alias
	}
	return node
}

func shapeOf(node *yaml.Node) shape {
	switch node.Kind {
	case yaml.MappingNode:
		return shapeMap
	case yaml.SequenceNode:
		return shapeList
	}
	switch node.ShortTag() {
	case "!!null":
		return shapeNull
	case "!!int", "!!float":
		return shapeNumber
	case "!!bool":
		return shapeBool
	}
	if _, ok := boolean(node.Value); ok && node.Style == 0 {
		return shapeBool
	}
	return shapeText
}

// boolean reads the spellings of YAML 1.1, as kubectl does.
func boolean(text string) (value, ok bool) {
	switch text {
	case "true", "True", "TRUE", "yes", "Yes", "YES", "y", "Y", "on", "On", "ON":
		return true, true
	case "false", "False", "FALSE", "no", "No", "NO", "n", "N", "off", "Off", "OFF":
		return false, true
	}
	return false, false
}

// quote shows a value in a message, cut short if it is long.
func quote(text string) string {
	const most = 80
	if len(text) > most {
		return strconv.Quote(text[:most]) + "..."
	}
	return strconv.Quote(text)
}

// entry is one key of a map.
type entry struct {
	key   string
	line  int
	value *yaml.Node
}

// entries lists a map's keys, those of its merge keys (<<) last.
func (p *parser) entries(node *yaml.Node, depth int) []entry {
	if !p.spend(node, depth) {
		return nil
	}
	var own, merged []entry
	lines := map[string]int{}
	for i := 0; i+1 < len(node.Content); i += 2 {
		key, line, value := resolve(node.Content[i]), node.Content[i].Line, resolve(node.Content[i+1])
		switch first, repeated := lines[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			p.refuse(line, fmt.Sprintf("a key here is %s; if this is a template, render it first", shapeOf(key)))
		case key.ShortTag() == "!!merge":
			merged = append(merged, p.merge(value, depth+1)...)
		case repeated:
			remedy := "remove one"
			if key.Value == "apiVersion" || key.Value == "kind" {
				remedy = "put a line with --- between two objects"
			}
			p.refuse(line, fmt.Sprintf("key %s is already set on line %d; %s", quote(key.Value), first, remedy))
		default:
			lines[key.Value] = line
			own = append(own, entry{key.Value, line, value})
		}
	}
	for _, e := range merged {
		if _, set := lines[e.key]; !set {
			lines[e.key] = e.line
			own = append(own, e)
		}
	}
	return own
}

func (p *parser) merge(node *yaml.Node, depth int) []entry {
	if node.Kind == yaml.MappingNode {
		return p.entries(node, depth)
	}
	if node.Kind != yaml.SequenceNode {
		p.refuse(node.Line, "<< merges maps only; give it an anchor of one, as in <<: *common")
		return nil
	}
	var merged []entry
	if p.spend(node, depth) {
		for _, item := range node.Content {
			merged = append(merged, p.merge(resolve(item), depth+1)...)
		}
	}
	return merged
}

// spend bounds the work that a file's anchors can cause.
func (p *parser) spend(node *yaml.Node, depth int) bool {
	if p.budget < 0 {
		return false
	}
	p.budget -= 1 + len(node.Content)
	if p.budget < 0 || depth > maxDepth {
		p.budget = -1
		p.refuse(node.Line, "anchors or lists here nest too deeply, or refer to themselves; write the values out")
	}
	return p.budget >= 0
}
