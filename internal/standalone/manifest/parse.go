package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/berth-lb/berth/internal/base/objectref"
)

// parser reads one file.
type parser struct {
	file     string
	schemas  schemas
	objects  []Object
	findings []Finding
	// lines has the line of each object, to find one that is defined twice.
	lines map[objectref.Ref]int
	// budget is the number of nodes that the file's aliases may still expand to.
	budget int
}

// parseFile reads the objects in one file's content. A file is taken whole or not
// at all: if any finding is more than a notice, ok is false and there are no objects.
func (s schemas) parseFile(file string, data []byte) (objects []Object, findings []Finding, ok bool) {
	p := &parser{file: file, schemas: s, lines: map[objectref.Ref]int{}, budget: 100_000 + 10*len(data)}
	for _, node := range p.documents(data) {
		if !p.expandAliases(node, 0) {
			break
		}
		p.document(node, header{})
	}
	slices.SortFunc(p.findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.At.Line, b.At.Line), cmp.Compare(a.Message(), b.Message()))
	})
	findings = slices.Compact(p.findings)
	if slices.ContainsFunc(findings, func(f Finding) bool { return !f.Notice }) {
		return nil, findings, false
	}
	return p.objects, findings, true
}

func (p *parser) refuse(line int, cause, remedy string) {
	p.findings = append(p.findings, Finding{At: Position{p.file, line}, Cause: printable(cause), Remedy: printable(remedy)})
}

// header says what an object is.
type header struct{ apiVersion, kind string }

// document reads an object or a list. The items of a typed list may leave out their header, which is then implied.
func (p *parser) document(node *yaml.Node, implied header) {
	switch shapeOf(node) {
	case shapeNull:
	case shapeList:
		for _, item := range node.Content {
			p.document(item, implied)
		}
	case shapeMap:
		if len(node.Content) > 0 && p.checkKeys(node) {
			p.mapping(node, implied)
		}
	default:
		p.refuse(node.Line, fmt.Sprintf("this is %s, not a Kubernetes object", shapeOf(node)),
			"start an object with apiVersion and kind, and a comment with #")
	}
}

func (p *parser) mapping(node *yaml.Node, implied header) {
	h := header{cmp.Or(textAt(node, "apiVersion"), implied.apiVersion), cmp.Or(textAt(node, "kind"), implied.kind)}
	items := lookup(node, "items")
	switch {
	case h.kind == "":
		p.refuse(node.Line, "this document has no kind", "give it apiVersion and kind, or move the file away if it is not a manifest")
	case strings.HasSuffix(h.kind, "List") && items != nil:
		p.list(items, h)
	case h.kind == "List" || items != nil && strings.EqualFold(h.kind, "List"):
		p.refuse(node.Line, "this is not a valid list", "write kind: List, with its objects under items")
	case h.apiVersion == "":
		p.refuse(node.Line, fmt.Sprintf("kind %s has no apiVersion", quote(h.kind)), "add it")
	default:
		k, slip := findKind(h.apiVersion, h.kind)
		if slip != nil {
			p.refuse(node.Line, slip.Cause, slip.Remedy)
		} else if k != nil {
			p.object(k, node)
		}
	}
}

func (p *parser) list(items *yaml.Node, list header) {
	itemKind := strings.TrimSuffix(list.kind, "List")
	if s := shapeOf(items); s != shapeList && s != shapeNull {
		p.refuse(items.Line, fmt.Sprintf("items is %s", s), "start each item with a dash")
	} else if itemKind == "" {
		p.document(items, header{})
	} else if k, slip := findKind(list.apiVersion, itemKind); k != nil || slip != nil {
		p.document(items, header{list.apiVersion, itemKind})
	}
}

func (p *parser) object(k *kind, node *yaml.Node) {
	key := objectref.Ref{Kind: k.name, Name: textAt(lookup(node, "metadata"), "name")}
	if k.namespaced {
		key.Namespace = cmp.Or(textAt(lookup(node, "metadata"), "namespace"), "default")
	}
	d := &decoder{parser: p, kind: k, key: key, fields: map[string]field{}, firstFinding: len(p.findings)}
	value := d.read(node)
	first, repeated := p.lines[key]
	switch {
	case isIncidental(k.name) && (d.failed() || repeated):
		for i := d.firstFinding; i < len(p.findings); i++ {
			p.findings[i].Notice = true
		}
	case repeated && key.Name != "":
		p.refuse(node.Line, fmt.Sprintf("%s is already defined on line %d", key, first), "remove or rename one")
	default:
		p.lines[key] = node.Line
		p.objects = append(p.objects, Object{Key: key, At: Position{p.file, node.Line}, Value: value})
	}
}
