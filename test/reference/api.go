package main

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

type (
	kind   = extensionsv1.CustomResourceDefinitionSpec
	schema = extensionsv1.JSONSchemaProps
)

func readKinds(folder string) (kinds []kind, err error) {
	files, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		text, err := os.ReadFile(filepath.Join(folder, file.Name()))
		if err != nil {
			return nil, err
		}
		var crd extensionsv1.CustomResourceDefinition
		if err := yaml.Unmarshal(text, &crd); err != nil {
			return nil, fmt.Errorf("%s: %w", file.Name(), err)
		}
		if len(crd.Spec.Versions) != 1 {
			return nil, fmt.Errorf("%s has %d versions, and the page has room for one", file.Name(), len(crd.Spec.Versions))
		}
		kinds = append(kinds, crd.Spec)
	}
	return kinds, nil
}

// apiWriter remembers the objects that it has listed, since the kinds share many.
type apiWriter struct {
	page
	listed []listedObject
}

type listedObject struct {
	kind, path string
	fields     map[string]schema
}

func apiPage(kinds []kind) string {
	var w apiWriter
	w.block("# API reference")
	w.block("The kinds of `berth.dev/v1`. `kubectl explain` prints the same, and `kubectl get berth` lists objects of all of them.\n" +
		"[Claims](claims.md) and [Pools and classes](pools-and-classes.md) say how to use them.")
	w.table("Kind", "Short name", "Scope")
	for _, each := range kinds {
		w.row(link(each.Names.Kind), codes(each.Names.ShortNames...), string(each.Scope))
	}
	for _, each := range kinds {
		root := each.Versions[0].Schema.OpenAPIV3Schema
		w.block("## " + each.Names.Kind)
		w.block(prose(root.Description))
		for _, part := range []string{"spec", "status"} {
			w.block(prose(root.Properties[part].Description))
			w.table("Under `"+part+"`", "Type", "Description")
			w.fields(each.Names.Kind, part, root.Properties[part])
		}
	}
	return w.String()
}

func link(kind string) string { return fmt.Sprintf("[%s](#%s)", kind, strings.ToLower(kind)) }

func (w *apiWriter) fields(kind, path string, object schema) {
	w.listed = append(w.listed, listedObject{kind, path, object.Properties})
	for _, name := range slices.Sorted(maps.Keys(object.Properties)) {
		field, fieldPath := object.Properties[name], path+"."+name
		inner, innerPath := element(field, fieldPath)
		terms, description := []string{cmp.Or(kubernetesType(name, field), typeName(field))}, prose(field.Description)
		if slices.Contains(object.Required, name) {
			terms = append(terms, "required")
		}
		own := len(inner.Properties) > 0 && kubernetesType(name, field) == ""
		earlier := ""
		if own {
			earlier = w.listedBefore(inner)
		}
		_, shown, _ := strings.Cut(fieldPath, ".")
		w.row(codes(shown), strings.Join(append(terms, bounds(field)...), "; "), description+earlier)
		if own && earlier == "" {
			w.fields(kind, innerPath, inner)
		}
	}
}

// element is what a list or a map holds, or else the field itself.
func element(field schema, path string) (schema, string) {
	switch {
	case field.Items != nil:
		return *field.Items.Schema, path + "[]"
	case field.AdditionalProperties != nil:
		return *field.AdditionalProperties.Schema, path + ".KEY"
	}
	return field, path
}

// listedBefore points to an earlier object that has all of this one's fields, or is empty.
func (w *apiWriter) listedBefore(object schema) string {
	for _, earlier := range w.listed {
		others := maps.Clone(earlier.fields)
		maps.DeleteFunc(others, func(name string, field schema) bool { return reflect.DeepEqual(field, object.Properties[name]) })
		if len(earlier.fields)-len(others) != len(object.Properties) || len(others) >= len(object.Properties) {
			continue
		}
		text := fmt.Sprintf(" It has the fields of `%s` in %s", earlier.path, link(earlier.kind))
		if len(others) > 0 {
			text += ", but for " + codes(slices.Sorted(maps.Keys(others))...)
		}
		return text + "."
	}
	return ""
}

// kubernetesType names a type whose fields are left to Kubernetes' own reference.
func kubernetesType(name string, field schema) string {
	if _, selects := field.Properties["matchLabels"]; selects {
		return "LabelSelector"
	}
	return map[string]string{"nodeAffinity": "NodeAffinity", "tolerations": "list of Toleration", "conditions": "list of Condition"}[name]
}

func typeName(field schema) string {
	switch inner, _ := element(field, ""); {
	case field.Items != nil:
		return "list of " + typeName(inner)
	case field.AdditionalProperties != nil:
		return "map of " + typeName(inner)
	case field.XIntOrString:
		return "quantity"
	case len(field.Enum) > 0:
		var values []string
		for _, value := range field.Enum {
			values = append(values, strings.Trim(string(value.Raw), `"`))
		}
		return codes(values...)
	}
	return field.Type
}

func bounds(field schema) (terms []string) {
	switch {
	case field.Minimum != nil && field.Maximum != nil:
		terms = append(terms, fmt.Sprintf("%.0f to %.0f", *field.Minimum, *field.Maximum))
	case field.Minimum != nil:
		terms = append(terms, fmt.Sprintf("at least %.0f", *field.Minimum))
	}
	if most := cmp.Or(field.MaxItems, field.MaxProperties); most != nil {
		terms = append(terms, fmt.Sprintf("at most %d", *most))
	}
	return terms
}
