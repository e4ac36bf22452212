package manifest

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

type schemaCase struct{ kind, name, spec, want string }

func (c schemaCase) manifest() string {
	return fmt.Sprintf("apiVersion: berth.dev/v1\nkind: %s\nmetadata: {name: %s}\nspec: %s\n", c.kind, c.name, c.spec)
}

// schemaCases returns an invalid object for each CEL rule of Berth's CRDs.
func schemaCases() []schemaCase {
	const claim, class, pool = "LoadBalancerClaim", "LoadBalancerClass", "AddressPool"
	return []schemaCase{
		{claim, "a.b", "{}", "must be a DNS label"},
		{claim, "a", "{addresses: [10.0.0.1/24]}", "not an IP address"},
		{claim, "a", "{addresses: ['::ffff:10.0.0.1']}", "not an IP address"},
		{claim, "a", "{addresses: [10.0.0.1, 10.0.0.2]}", "two addresses of one family"},
		{claim, "a", "{resources: {limits: {gpu: 1}}}", "only cpu and memory"},
		{claim, "a", "{resources: {limits: {cpu: '1e999999999'}}}", "such as 500m or 64Mi"},
		{claim, "a", "{listeners: [{name: a, protocol: HTTP, port: 9254}]}", "admin port"},
		{claim, "a", "{listeners: [{name: a, protocol: HTTP, port: 1}, {name: b, protocol: HTTPS, port: 1}]}", "same port"},
		{claim, "a", "{listeners: [{name: a, protocol: HTTP, port: 1}, {name: a, protocol: HTTP, port: 2}]}", "listed twice"},
		{claim, "a", "{listeners: [{name: a, protocol: TCP, port: 1}]}", "needs a backend"},
		{claim, "a", "{defaultBackend: {service: {name: a, port: {}}}}", "exactly one of name and number"},
		{claim, "a", "{listeners: [{name: a, protocol: UDP, port: 1, proxyProtocol: true, backend: {service: {name: a, port: {number: 1}}}}]}",
			"cannot take the PROXY protocol"},
		{claim, "a", "{trustedProxies: [10.0.0.1]}", "not the CIDR of a network"},
		{claim, "a", "{trustedProxies: [10.0.0.1/8]}", "not the CIDR of a network"},
		{claim, "a", "{drainTimeout: 61m}", "not a time from 0s to 1h"},
		{claim, "a", "{drainTimeout: ''}", "not a time from 0s to 1h"},
		{class, "a", "{defaults: {drainTimeout: -1s}}", "not a time from 0s to 1h"},
		{class, "a", "{ingressClassGrants: [{claimRef: {namespace: a, name: b}}]}", "grants nothing"},
		{class, "a", "{network: {}}", "exactly one of interface and cidrs"},
		{class, "a", "{network: {cidrs: [10.0.0.1]}}", "not a CIDR"},
		{pool, "a", "{addresses: [10.0.0.1], keepReleasedFor: 721h}", "not a time from 0s to 720h"},
		{pool, "a", "{addresses: [10.0.0.1], keepReleasedFor: 1d}", "not a time from 0s to 720h"},
		{pool, "a", "{addresses: [lan]}", "not an address, CIDR or range"},
	}
}

// schema is the part of OpenAPI that the CRDs use.
type schema struct {
	Type             string
	Properties       map[string]schema
	Items            *schema
	Required, Enum   []string
	Pattern          string
	Minimum, Maximum *int
	MinLength        *int   `yaml:"minLength"`
	MaxLength        *int   `yaml:"maxLength"`
	MinItems         *int   `yaml:"minItems"`
	MaxItems         *int   `yaml:"maxItems"`
	MaxProperties    *int   `yaml:"maxProperties"`
	ListType         string `yaml:"x-kubernetes-list-type"`
	Rules            []rule `yaml:"x-kubernetes-validations"`
}

type rule struct {
	Rule, Message     string
	MessageExpression string `yaml:"messageExpression"`
}

// messageText returns a rule's message without the value, because the decoder quotes the value in its own way.
func (r rule) messageText() string {
	return strings.TrimPrefix(r.Message, "a value here") + strings.Trim(strings.TrimPrefix(r.MessageExpression, "self + ' is "), "'")
}

// shippedSchemas returns the schemas in deploy/crds.yaml, by kind.
func shippedSchemas(t *testing.T) map[string]schema {
	t.Helper()
	schemas := map[string]schema{}
	for _, node := range must(yamlDocuments(string(must(os.ReadFile("../../../deploy/crds.yaml"))))) {
		var crd struct {
			Spec struct {
				Names    struct{ Kind string }
				Versions []struct {
					Schema struct {
						Root schema `yaml:"openAPIV3Schema"`
					}
				}
			}
		}
		if err := node.Decode(&crd); err != nil {
			t.Fatal(err)
		}
		for _, version := range crd.Spec.Versions {
			schemas[crd.Spec.Names.Kind] = version.Schema.Root
		}
	}
	if len(schemas) != 4 {
		t.Fatalf("found %d CRDs", len(schemas))
	}
	return schemas
}

// walk calls visit for s and for every schema under it. wrap turns a value for the field at path into a whole spec.
func (s schema) walk(path string, wrap func(string) string, visit func(string, func(string) string, schema)) {
	visit(path, wrap, s)
	if s.Items != nil {
		s.Items.walk(path+"[0]", func(value string) string { return wrap("[" + value + "]") }, visit)
	}
	for name, property := range s.Properties {
		others := slices.DeleteFunc(slices.Clone(s.Required), func(other string) bool { return other == name })
		property.walk(path+"."+name, func(value string) string { return wrap("{" + s.fields(others) + name + ": " + value + "}") }, visit)
	}
}

// sample returns a value of the right type. The value may break other rules of the schema.
func (s schema) sample() string {
	switch {
	case len(s.Enum) > 0:
		return s.Enum[0]
	case s.Type == "object":
		return "{" + s.fields(s.Required) + "}"
	case s.Type == "array":
		return "[" + s.Items.sample() + "]"
	case s.Type == "integer":
		return "1"
	}
	return "a"
}

func (s schema) fields(names []string) string {
	var text string
	for _, name := range names {
		text += name + ": " + s.Properties[name].sample() + ", "
	}
	return text
}

// violations returns values that s refuses. Each value maps to the path of the field at fault, relative to s.
func (s schema) violations() map[string]string {
	bad := map[string]string{}
	if len(s.Enum) > 0 {
		bad["Other"], bad["''"] = "", ""
	}
	if s.Pattern != "" {
		bad["'Not Valid'"] = ""
	}
	if s.Minimum != nil {
		bad[fmt.Sprint(*s.Minimum-1)] = ""
	}
	if s.Maximum != nil {
		bad[fmt.Sprint(*s.Maximum+1)] = ""
	}
	if s.MinLength != nil {
		bad["''"] = ""
	}
	if s.MaxLength != nil {
		bad[strings.Repeat("a", *s.MaxLength+1)] = ""
	}
	if s.MinItems != nil {
		bad["[]"] = ""
	}
	if s.MaxItems != nil {
		bad["["+strings.Repeat(s.Items.sample()+",", *s.MaxItems+1)+"]"] = ""
		if s.ListType == "set" && len(s.Items.Enum) > 0 {
			bad["["+strings.Repeat(s.Items.sample()+",", *s.MaxItems+1)+"]"] = "[1]"
		}
	}
	if s.ListType == "set" {
		bad["["+strings.Repeat(s.Items.sample()+",", 2)+"]"] = "[1]"
	}
	if s.MaxProperties != nil && len(s.Rules) == 0 {
		var pairs string
		for i := range *s.MaxProperties + 1 {
			pairs += fmt.Sprintf("k%d: a, ", i)
		}
		bad["{"+pairs+"}"] = ""
	}
	for i, name := range s.Required {
		bad["{"+s.fields(slices.Delete(slices.Clone(s.Required), i, i+1))+"}"] = "." + name
	}
	return bad
}

func TestWhatTheCRDsRefuseIsRefused(t *testing.T) {
	var messages string
	for _, c := range schemaCases() {
		messages += wantRefusal(t, "f", c.manifest(), c.want)
	}
	tried := 0
	for kind, root := range shippedSchemas(t) {
		rules := root.Rules
		root.Properties["spec"].walk("spec", func(value string) string { return value }, func(path string, wrap func(string) string, s schema) {
			rules = append(rules, s.Rules...)
			bad := s.violations()
			for _, value := range slices.Sorted(maps.Keys(bad)) {
				wantRefusal(t, "f", schemaCase{kind: kind, name: "a", spec: wrap(value)}.manifest(), ": "+path+bad[value]+": ")
				tried++
			}
		})
		for _, rule := range rules {
			// A rule about an update has no counterpart in a file that is read whole.
			if !strings.Contains(rule.Rule, "oldSelf") && !strings.Contains(messages, rule.messageText()) {
				t.Errorf("%s: no case is refused with %q; add a case to schemaCases", kind, rule.messageText())
			}
		}
	}
	if tried < 100 {
		t.Errorf("only %d violations were made from the schemas", tried)
	}
}
