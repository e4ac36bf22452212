package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/berth-lb/berth/internal/base/objectref"
)

// This file finds the objects among one file's YAML nodes, which are the values in the YAML library's parse tree. It
// hands each object to a decoder (decode.go). A finding is a problem, for which the whole file is refused, or a notice.

// parser collects the objects and the findings of one file.
type parser struct {
	file     string
	schemas  schemas
	objects  []Object
	findings []Finding
	// objectLines has the first line of each object. It is used to find an object that is defined twice.
	objectLines map[objectref.Ref]int
	// nodeBudget is the number of YAML nodes that expandAliases may still visit.
	// Without a limit, a small file whose aliases refer to each other could expand to fill the memory.
	nodeBudget int
}

// parseFile returns the objects in one file's content, and its findings sorted by line. A file is accepted whole or not
// at all: if any finding is a problem, ok is false and no objects are returned.
func (s schemas) parseFile(file string, data []byte) (objects []Object, findings []Finding, ok bool) {
	p := &parser{
		file:        file,
		schemas:     s,
		objectLines: map[objectref.Ref]int{},
		nodeBudget:  100_000 + 10*len(data),
	}
	for _, node := range p.parseDocuments(data) {
		if !p.expandAliases(node, 0) {
			break
		}
		p.readDocument(node, header{})
	}
	slices.SortFunc(p.findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.At.Line, b.At.Line), cmp.Compare(a.Message(), b.Message()))
	})
	findings = slices.Compact(p.findings)
	if slices.ContainsFunc(findings, isProblem) {
		return nil, findings, false
	}
	return p.objects, findings, true
}

// refuseLine records a problem at a line of the file.
func (p *parser) refuseLine(line int, cause, remedy string) {
	p.findings = append(p.findings, Finding{At: Position{p.file, line}, Cause: printable(cause), Remedy: printable(remedy)})
}

// header is an object's apiVersion and kind.
type header struct{ apiVersion, kind string }

// readDocument reads a node that is one object or a list of objects. An object with no apiVersion or kind gets them
// from the implied header. That is for the items of a typed list such as IngressList.
func (p *parser) readDocument(node *yaml.Node, implied header) {
	switch shapeOf(node) {
	case shapeNull:
	case shapeList:
		for _, item := range node.Content {
			p.readDocument(item, implied)
		}
	case shapeMap:
		if len(node.Content) > 0 && p.checkKeys(node) {
			p.readMapping(node, implied)
		}
	default:
		p.refuseLine(node.Line, fmt.Sprintf("this is %s, not a Kubernetes object", shapeOf(node)),
			"start an object with apiVersion and kind, and a comment with #")
	}
}

// readMapping reads a map that is one object, or a Kubernetes list with its objects under items. It skips an object
// whose kind Berth does not read.
func (p *parser) readMapping(node *yaml.Node, implied header) {
	h := header{
		apiVersion: cmp.Or(textAt(node, "apiVersion"), implied.apiVersion),
		kind:       cmp.Or(textAt(node, "kind"), implied.kind),
	}
	items := lookup(node, "items")
	switch {
	case h.kind == "":
		p.refuseLine(node.Line, "this document has no kind", "give it apiVersion and kind, or move the file away if it is not a manifest")
	case strings.HasSuffix(h.kind, "List") && items != nil:
		p.readList(items, h)
	// This is a List that has no items, or whose kind is in the wrong case.
	case h.kind == "List" || (items != nil && strings.EqualFold(h.kind, "List")):
		p.refuseLine(node.Line, "this is not a valid list", "write kind: List, with its objects under items")
	case h.apiVersion == "":
		p.refuseLine(node.Line, fmt.Sprintf("kind %s has no apiVersion", quote(h.kind)), "add it")
	default:
		k, mistake := findKind(h.apiVersion, h.kind)
		if mistake != nil {
			p.refuseLine(node.Line, mistake.Cause, mistake.Remedy)
		} else if k != nil {
			p.readObject(k, node)
		}
	}
}

// readList reads the items of a List, or of a typed list such as IngressList. It skips a typed list of a kind that Berth
// does not read.
func (p *parser) readList(items *yaml.Node, list header) {
	if s := shapeOf(items); s != shapeList && s != shapeNull {
		p.refuseLine(items.Line, fmt.Sprintf("items is %s", s), "start each item with a dash")
		return
	}
	itemKind := strings.TrimSuffix(list.kind, "List")
	if itemKind == "" {
		p.readDocument(items, header{})
		return
	}
	// If the kind is misspelt, reading the items reports the mistake.
	if k, mistake := findKind(list.apiVersion, itemKind); k != nil || mistake != nil {
		p.readDocument(items, header{list.apiVersion, itemKind})
	}
}

// readObject decodes and validates one object, and adds it to the file's objects.
func (p *parser) readObject(k *kind, node *yaml.Node) {
	key := objectref.Ref{Kind: k.name, Name: textAt(lookup(node, "metadata"), "name")}
	namespace := textAt(lookup(node, "metadata"), "namespace")
	if k.namespaced {
		key.Namespace = cmp.Or(namespace, "default")
	}
	d := &decoder{parser: p, kind: k, key: key, fields: map[string]field{}, firstFinding: len(p.findings)}
	value := d.decode(node)
	firstLine, isRepeated := p.objectLines[key]
	switch {
	case isIncidental(k.name) && (d.hasFailed() || isRepeated):
		// Omit only this object, and turn its problems into notices so that the file is still served.
		for i := d.firstFinding; i < len(p.findings); i++ {
			p.findings[i].Notice = true
		}
	case isRepeated && key.Name != "":
		p.refuseLine(node.Line, fmt.Sprintf("%s is already defined on line %d", key, firstLine), "remove or rename one")
	default:
		p.objectLines[key] = node.Line
		at := Position{p.file, node.Line}
		p.objects = append(p.objects, Object{Key: key, At: at, Value: value, OmitsNamespace: k.namespaced && namespace == ""})
	}
}
