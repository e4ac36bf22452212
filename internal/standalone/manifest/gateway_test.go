package manifest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/yaml"
)

// gatewayModule returns the folder of Gateway API's Go module.
func gatewayModule() string {
	return strings.TrimSpace(string(must(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api").Output())))
}

// publishedSpec returns the schema of a kind's spec in v1, from one channel of Gateway API's CRDs.
func publishedSpec(t *testing.T, module, channel, kind string) apiextensionsv1.JSONSchemaProps {
	t.Helper()
	plural := strings.NewReplacer("policys", "policies", "classs", "classes").Replace(strings.ToLower(kind) + "s")
	var crd apiextensionsv1.CustomResourceDefinition
	data := must(os.ReadFile(filepath.Join(module, "config/crd", channel, gatewayv1.GroupName+"_"+plural+".yaml")))
	if err := yaml.Unmarshal(data, &crd); err != nil || crd.Spec.Versions[0].Name != "v1" {
		t.Fatalf("%s: no v1 comes first: %v", kind, err)
	}
	root := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
	if len(root.XValidations) > 0 {
		t.Fatalf("%s has rules outside its spec, which would be lost", kind)
	}
	return root.Properties["spec"]
}

func withoutDescriptions(s apiextensionsv1.JSONSchemaProps) apiextensionsv1.JSONSchemaProps {
	s.Description = ""
	for name, property := range s.Properties {
		s.Properties[name] = withoutDescriptions(property)
	}
	if s.Items != nil {
		s.Items.Schema = new(withoutDescriptions(*s.Items.Schema))
	}
	if s.AdditionalProperties != nil {
		s.AdditionalProperties.Schema = new(withoutDescriptions(*s.AdditionalProperties.Schema))
	}
	return s
}

// After a new release of Gateway API, run this with BERTH_UPDATE_GOLDEN=1.
func TestGatewaySchemasAreCurrent(t *testing.T) {
	module := gatewayModule()
	for _, k := range kinds() {
		if groupOf(k.apiVersion) != gatewayv1.GroupName {
			continue
		}
		spec := publishedSpec(t, module, "standard", k.name)
		if k.name == "HTTPRoute" {
			experimental := publishedSpec(t, module, "experimental", k.name)
			spec.Properties["rules"].Items.Schema.Properties["retry"] = experimental.Properties["rules"].Items.Schema.Properties["retry"]
		}
		const crd = `{"spec":{"versions":[{"schema":{"openAPIV3Schema":{"type":"object","required":["spec"],"properties":{"spec":%s}}}}]}}` + "\n"
		path := "gatewayapi/" + k.name + ".json"
		want := fmt.Appendf(nil, crd, must(json.Marshal(withoutDescriptions(spec))))
		if os.Getenv("BERTH_UPDATE_GOLDEN") != "" {
			check(t, os.WriteFile(path, want, 0o644))
		}
		if !bytes.Equal(must(os.ReadFile(path)), want) {
			t.Errorf("%s is stale; run this test with BERTH_UPDATE_GOLDEN=1", path)
		}
	}
}

func TestGatewayAPIsOwnFiles(t *testing.T) {
	module := gatewayModule()
	for folder, want := range map[string]struct {
		ok, objects bool
	}{"examples/standard": {true, true}, "hack/invalid-examples/standard": {}, "config/crd/standard": {ok: true}} {
		files, read := 0, 0
		err := filepath.WalkDir(filepath.Join(module, folder), func(path string, _ fs.DirEntry, err error) error {
			if filepath.Ext(path) == ".yaml" {
				objects, findings, ok := parseFile(path, must(os.ReadFile(path)))
				files++
				read += len(objects)
				if ok != want.ok {
					t.Errorf("%s gave ok=%v and %v", path, ok, findings)
				}
			}
			return err
		})
		if err != nil || files < 10 || (read > 0) != want.objects {
			t.Errorf("%s: %d objects in %d files: %v", folder, read, files, err)
		}
	}
}

func gatewayManifest(version, kind, spec string) string {
	return fmt.Sprintf("apiVersion: gateway.networking.k8s.io/%s\nkind: %s\nmetadata: {name: a}\nspec: %s\n", version, kind, spec)
}

// gatewayRefusals maps each invalid manifest to a part of the message that it must get.
func gatewayRefusals() map[string]string {
	v1 := func(kind, spec string) string { return gatewayManifest("v1", kind, spec) }
	listeners := func(text string) string { return v1("Gateway", "{gatewayClassName: a, listeners: ["+text+"]}") }
	gateway := func(text string) string {
		return v1("Gateway", "{gatewayClassName: a, listeners: [{name: a, protocol: HTTP, port: 1}], "+text+"}")
	}
	rule := func(text string) string { return v1("HTTPRoute", "{rules: [{"+text+"}]}") }
	filter := func(text string) string { return rule("filters: [" + text + "]") }
	policy := func(text string) string {
		return v1("BackendTLSPolicy", "{targetRefs: [{group: '', kind: Service, name: a}], validation: {hostname: a, "+text+"}}")
	}
	const rewrite = "{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}}"
	const mirror = "{type: RequestMirror, requestMirror: {backendRef: {name: a, port: 1}, "
	many := "{matches: [" + strings.Repeat("{},", 50) + "]},"
	refusals := map[string]string{}
	for _, c := range [][2]string{
		{v1("Gateway", ""), "f:4: Gateway default/a: spec: is required"},
		{v1("Gatewy", "{}"), "did you mean Gateway?"},
		{v1("WebRoute", "{}"), `has no kind "WebRoute"`},
		{gatewayManifest("v1beta1", "TCPRoute", "{}"), "write apiVersion: gateway.networking.k8s.io/v1 "},
		{listeners(""), "spec.listeners: is empty"},
		{listeners("\n {name: a, protocol: HTTP,\n port: 65536}"), "f:6: Gateway default/a: spec.listeners[0].port: 65536 is out of range"},
		{listeners("{name: a, protocol: HTTP}"), "port: is required"},
		{listeners("{name: a, protocol: HTTP, port: 1, secure: true}"), "secure: unknown field"},
		{listeners("{name: a, protocol: HTTP, port: 1, hostname: 'a:80'}"), "not a host name"},
		{listeners("{name: a, protocol: HTTP, port: 1}, {name: a, protocol: HTTP, port: 2}"), "listed twice"},
		{listeners("{name: a, protocol: HTTP, port: 1}, {name: b, protocol: HTTP, port: 1}"), "must be unique for each listener"},
		{listeners("{name: a, protocol: TLS, port: 1}"), "tls mode must be set for protocol TLS"},
		{listeners("{name: a, protocol: HTTPS, port: 1, tls: {}}"), "must be specified when mode is Terminate"},
		{listeners("{name: a, protocol: HTTPS, port: 1, tls: {mode: Passthrough}}"), "must be Terminate for protocol HTTPS"},
		{v1("ListenerSet", "{parentRef: {name: a}, listeners: [{name: a, protocol: TCP, port: 1, hostname: a}]}"),
			"hostname must not be specified for protocols"},
		{gateway("addresses: [{value: 10.0.0.1/8}]"), "write only the IP address"},
		{gateway("addresses: [{value: 10.0.0.1}, {value: 10.0.0.1}]"), "IPAddress values must be unique"},
		{gateway("infrastructure: {labels: {'a b': c}}"), "Label keys must be in the form"},
		{v1("GatewayClass", "{controllerName: berth}"), "berth.dev/gateway"},
		{v1("HTTPRoute", "{parentRefs: [{name: a}, {name: a, kind: Gateway, sectionName: b}]}"), "sectionName must be specified"},
		{v1("HTTPRoute", "{rules: ["+many+many+many+"]}"), "must be less than 128"},
		{rule("sessionPersistence: {}"), "experimental field"},
		{rule("matches: [{path: {type: Prefix}}]"), "one of Exact, PathPrefix, RegularExpression"},
		{rule("matches: [{path: {value: a}}]"), "must be an absolute path"},
		{rule("matches: [{path: {value: /a/..}}]"), `path: {"value":"/a/.."}: must not end with '/..'`},
		{rule("matches: [{path: {value: '/a?b'}}]"), "must only contain valid characters"},
		{rule("timeouts: {request: 1.5s}"), "not a duration"},
		{rule("timeouts: {request: 1s, backendRequest: 2s}"), "cannot be longer than request timeout"},
		{rule("matches: [{path: {type: Exact}}], filters: [" + rewrite + "]"), "exactly one PathPrefix match"},
		{filter("{type: ExternalAuth}"), "not a known value"},
		{filter("{type: RequestRedirect, requestRedirect: {statusCode: 200}}"), "one of 301, 302"},
		{filter("{type: RequestRedirect, requestRedirect: {}}, " + rewrite), "httpRouteFilterRequestRewrite, but not both"},
		{filter("{type: URLRewrite, urlRewrite: {path: {type: ReplaceFullPath}}}"), "replaceFullPath must be specified"},
		{filter("{type: CORS, cors: {allowOrigins: ['*', 'https://a']}}"), "alongside other origins"},
		{filter(mirror + "percent: 1, fraction: {numerator: 1}}}"), "Only one of percent or fraction"},
		{filter(mirror + "fraction: {numerator: 101}}}"), "less than or equal to denominator"},
		{v1("GRPCRoute", "{rules: [{matches: [{method: {}}]}]}"), "One or both of 'service' or 'method'"},
		{v1("GRPCRoute", "{rules: [{matches: [{method: {service: a/b}}]}]}"), "service must only contain valid characters"},
		{v1("TCPRoute", "{rules: [{backendRefs: [{name: a}]}]}"), "Must have port for Service reference"},
		{v1("TLSRoute", "{hostnames: [10.0.0.1], rules: [{backendRefs: [{name: a, port: 1}]}]}"), "cannot contain an IP"},
		{v1("ReferenceGrant", "{from: [{group: a, kind: A, namespace: a}], to: [{kind: Service}]}"), `as group: ""`},
		{policy(""), "either CACertificateRefs or WellKnownCACertificates"},
		{policy("wellKnownCACertificates: System, subjectAltNames: [{type: URI, hostname: a}]"), "must not contain Hostname"},
	} {
		refusals[c[0]] = c[1]
	}
	return refusals
}

func TestWhatGatewayAPIRefusesIsRefused(t *testing.T) {
	for content, want := range gatewayRefusals() {
		wantRefusal(t, "f", content, want)
	}
}

func TestOlderVersionsReadAsV1(t *testing.T) {
	const stream = "rules: [{backendRefs: [{name: a, port: 1}]}]}"
	for _, c := range [][3]string{
		{"v1beta1", "HTTPRoute", "{rules: [{retry: {attempts: 2, codes: [503]}}]}"},
		{"v1beta1", "ReferenceGrant", "{from: [{group: a, kind: A, namespace: a}], to: [{group: '', kind: Service}]}"},
		{"v1alpha2", "TCPRoute", "{" + stream},
		{"v1alpha2", "UDPRoute", "{" + stream},
		{"v1alpha3", "TLSRoute", "{hostnames: [a], " + stream},
	} {
		got := parseToJSON(t, "f", []byte(gatewayManifest(c[0], c[1], c[2])))
		want := parseToJSON(t, "f", []byte(gatewayManifest("v1", c[1], c[2])))
		if strings.Replace(got, c[0], "v1", 1) != want || !strings.Contains(got, "9999-01-01") {
			t.Errorf("%s gave %s, want %s", c, got, want)
		}
	}
	if got := parseToJSON(t, "f", []byte(gatewayManifest("v1alpha2", "TLSRoute", "{"+stream))); !strings.Contains(got, `"weight": 1`) {
		t.Errorf("no default in %s", got)
	}
	if got := parseToJSON(t, "f", []byte("{apiVersion: networking.istio.io/v1, kind: Gateway, spec: {servers: []}}")); got != "" {
		t.Errorf("another project's Gateway was read as %s", got)
	}
}
