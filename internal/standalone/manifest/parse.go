package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// parser reads one file.
type parser struct {
	file     string
	objects  []Object
	findings []Finding
	lines    map[Key]int
	// budget is the number of nodes that may still be visited.
	budget   int
	schemas  map[string]*crdSchema
	patterns map[string]*regexp.Regexp
}

// parseFile reads the objects in one file's content. A file is taken whole or not
// at all: if any finding is more than a notice, ok is false and there are no objects.
func parseFile(file string, data []byte) (objects []Object, findings []Finding, ok bool) {
	p := &parser{file: file, lines: map[Key]int{}, budget: 100_000 + 20*len(data), schemas: map[string]*crdSchema{}, patterns: map[string]*regexp.Regexp{}}
	nodes, err := documents(file, data)
	if syntax, is := errors.AsType[*syntaxError](err); is {
		p.refuse(syntax.line, syntax.message)
	} else if err != nil {
		p.refuse(1, err.Error())
	}
	for _, node := range nodes {
		p.document(node, header{}, 0)
	}
	slices.SortStableFunc(p.findings, func(a, b Finding) int { return cmp.Compare(a.At.Line, b.At.Line) })
	findings = slices.Compact(p.findings)
	if slices.ContainsFunc(findings, func(f Finding) bool { return !f.Notice }) {
		return nil, findings, false
	}
	return p.objects, findings, true
}

func (p *parser) refuse(line int, message string) {
	p.findings = append(p.findings, Finding{At: Position{p.file, line}, Message: printable(message)})
}

// header says what an object is.
type header struct{ apiVersion, kind string }

// document reads an object or a list. The items of a typed list may leave out their header, which is then implied.
func (p *parser) document(node *yaml.Node, implied header, depth int) {
	node = resolve(node)
	if !p.spend(node, depth) {
		return
	}
	switch shapeOf(node) {
	case shapeNull:
	case shapeList:
		for _, item := range node.Content {
			p.document(item, implied, depth+1)
		}
	case shapeMap:
		p.mapping(node, implied, depth)
	default:
		p.refuse(node.Line, fmt.Sprintf("this is %s, not a Kubernetes object; start an object with apiVersion and kind, and a comment with #", shapeOf(node)))
	}
}

func (p *parser) mapping(node *yaml.Node, implied header, depth int) {
	if len(node.Content) == 0 {
		return
	}
	entries := p.entries(node, 0)
	h := header{cmp.Or(textAt(entries, "apiVersion"), implied.apiVersion), cmp.Or(textAt(entries, "kind"), implied.kind)}
	items, hasItems := lookup(entries, "items")
	itemKind, isList := strings.CutSuffix(h.kind, "List")
	switch {
	case h.kind == "":
		p.refuse(node.Line, "this document has no kind; give it apiVersion and kind, or move the file away if it is not a manifest")
	case isList && hasItems:
		p.list(items, h, itemKind, depth)
	case h.kind == "List" || hasItems && strings.EqualFold(h.kind, "List"):
		p.refuse(node.Line, "a list is written as kind: List, with its objects under items")
	case h.apiVersion == "":
		p.refuse(node.Line, fmt.Sprintf("kind %s has no apiVersion; add it", quote(h.kind)))
	default:
		if k, err := findKind(h.apiVersion, h.kind); err != nil {
			p.refuse(node.Line, err.Error())
		} else if k != nil {
			p.object(k, node.Line, entries)
		}
	}
}

func (p *parser) list(items entry, list header, itemKind string, depth int) {
	if s := shapeOf(items.value); s != shapeList && s != shapeNull {
		p.refuse(items.line, fmt.Sprintf("items is %s; start each item with a dash", s))
		return
	}
	if itemKind == "" {
		p.document(items.value, header{}, depth+1)
	} else if k, err := findKind(list.apiVersion, itemKind); k != nil || err != nil {
		p.document(items.value, header{list.apiVersion, itemKind}, depth+1)
	}
}

func (p *parser) object(k *kind, line int, entries []entry) {
	d := &decoder{parser: p, kind: k, key: Key{Kind: k.name}, fields: map[string]int{"": line}}
	if metadata, ok := lookup(entries, "metadata"); ok && metadata.value.Kind == yaml.MappingNode {
		fields := p.entries(metadata.value, 0)
		d.key.Name = textAt(fields, "name")
		if k.namespaced {
			d.key.Namespace = cmp.Or(textAt(fields, "namespace"), "default")
		}
	}
	before := len(p.findings)
	value := k.read(d, entries)
	if _, repeated := p.lines[d.key]; isIncidental(k.name) && (d.failed || repeated) && p.budget > 0 {
		for i := before; i < len(p.findings); i++ {
			p.findings[i].Notice = true
		}
		return
	}
	if first, repeated := p.lines[d.key]; repeated && d.key.Name != "" {
		p.refuse(line, fmt.Sprintf("%s is already defined on line %d; remove or rename one", d.key, first))
		return
	}
	p.lines[d.key] = line
	p.objects = append(p.objects, Object{Key: d.key, At: Position{p.file, line}, Value: value})
}

func lookup(entries []entry, key string) (entry, bool) {
	for _, e := range entries {
		if e.key == key {
			return e, true
		}
	}
	return entry{}, false
}

func textAt(entries []entry, key string) string {
	if e, ok := lookup(entries, key); ok && shapeOf(e.value) != shapeNull {
		return e.value.Value
	}
	return ""
}
