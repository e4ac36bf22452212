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

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/yaml"
)

func gatewayModule() string {
	return strings.TrimSpace(string(must(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api").Output())))
}

func publishedSchema(t *testing.T, module, channel, kind string) *crdSchema {
	t.Helper()
	plural := strings.NewReplacer("policys", "policies", "classs", "classes").Replace(strings.ToLower(kind) + "s")
	var crd struct {
		Spec struct {
			Versions []struct {
				Name   string
				Schema struct{ OpenAPIV3Schema crdSchema }
			}
		}
	}
	data := must(os.ReadFile(filepath.Join(module, "config/crd", channel, gatewayv1.GroupName+"_"+plural+".yaml")))
	if err := json.Unmarshal(must(yaml.YAMLToJSON(data)), &crd); err != nil || crd.Spec.Versions[0].Name != "v1" {
		t.Fatalf("%s: no v1 comes first: %v", kind, err)
	}
	return crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"]
}

func (s *crdSchema) trim(t *testing.T) {
	if s == nil {
		return
	}
	if s.ListType == "atomic" {
		s.ListType = ""
	}
	if len(s.ListKeys) > 1 || s.MinItems > 1 || s.MinLength > 1 {
		t.Errorf("conform cannot check %+v", s)
	}
	s.Items.trim(t)
	for _, property := range s.Properties {
		property.trim(t)
	}
}

// After a new release of Gateway API, run this with BERTH_UPDATE_GOLDEN=1, and compare its CEL rules with gatewayRules.
func TestGatewaySchemasAreCurrent(t *testing.T) {
	module := gatewayModule()
	for _, k := range gatewayKinds() {
		s := publishedSchema(t, module, "standard", k.name)
		if k.name == "HTTPRoute" {
			s.Properties["rules"].Items.Properties["retry"] = publishedSchema(t, module, "experimental", k.name).Properties["rules"].Items.Properties["retry"]
		}
		s.trim(t)
		path, want := "gatewayapi/"+k.name+".json", append(must(json.Marshal(s)), '\n')
		if os.Getenv("BERTH_UPDATE_GOLDEN") != "" {
			if err := os.WriteFile(path, want, 0o644); err != nil {
				t.Fatal(err)
			}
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
				if files, read = files+1, read+len(objects); ok != want.ok {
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

// gatewayRefusals maps a manifest to part of what is said of it.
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
		{v1("Gateway", ""), "f:1: Gateway default/a: spec: is required"},
		{v1("Gatewy", "{}"), "did you mean Gateway?"},
		{v1("WebRoute", "{}"), `has no kind "WebRoute"`},
		{gatewayManifest("v1beta1", "TCPRoute", "{}"), "write apiVersion: gateway.networking.k8s.io/v1 "},
		{listeners(""), "spec.listeners: is empty"},
		{listeners("\n {name: a, protocol: HTTP,\n port: 65536}"), "f:6: Gateway default/a: spec.listeners[0].port: 65536 is out of range"},
		{listeners("{name: a, protocol: HTTP}"), "port: is required"},
		{listeners("{name: a, protocol: HTTP, port: 1, secure: true}"), "secure: unknown field"},
		{listeners("{name: a, protocol: HTTP, port: 1, hostname: 'a:80'}"), "not a host name"},
		{listeners("{name: a, protocol: HTTP, port: 1}, {name: a, protocol: HTTP, port: 2}"), "listed twice"},
		{listeners("{name: a, protocol: HTTP, port: 1}, {name: b, protocol: HTTP, port: 1}"), "hostname of listener a"},
		{listeners("{name: a, protocol: TLS, port: 1}"), "required for protocol TLS"},
		{listeners("{name: a, protocol: HTTPS, port: 1, tls: {}}"), "required for mode Terminate"},
		{listeners("{name: a, protocol: HTTPS, port: 1, tls: {mode: Passthrough}}"), "cannot pass TLS through"},
		{v1("ListenerSet", "{parentRef: {name: a}, listeners: [{name: a, protocol: TCP, port: 1, hostname: a}]}"), "carries no host name"},
		{gateway("addresses: [{value: 10.0.0.1/8}]"), "not an IP address"},
		{gateway("addresses: [{value: 10.0.0.1}, {value: 10.0.0.1}]"), "listed twice"},
		{gateway("infrastructure: {labels: {'a b': c}}"), "not a valid key"},
		{v1("GatewayClass", "{controllerName: berth}"), "berth.dev/gateway"},
		{v1("HTTPRoute", "{parentRefs: [{name: a}, {name: a, kind: Gateway, sectionName: b}]}"), "a sectionName of its own"},
		{v1("HTTPRoute", "{rules: ["+many+many+many+"]}"), "150 matches in all"},
		{rule("sessionPersistence: {}"), "experimental field"},
		{rule("matches: [{path: {type: Prefix}}]"), "one of Exact, PathPrefix, RegularExpression"},
		{rule("matches: [{path: {value: a}}]"), "not an absolute path"},
		{rule("matches: [{path: {value: /a/..}}]"), "a dot segment"},
		{rule("matches: [{path: {value: '/a?b'}}]"), "under queryParams"},
		{rule("timeouts: {request: 1.5s}"), "not a duration"},
		{rule("timeouts: {request: 1s, backendRequest: 2s}"), "longer than the request's"},
		{rule("matches: [{path: {type: Exact}}], filters: [" + rewrite + "]"), "exactly one match"},
		{filter("{type: ExternalAuth}"), "not a known value"},
		{filter("{type: RequestRedirect, requestRedirect: {statusCode: 200}}"), "one of 301, 302"},
		{filter("{type: RequestRedirect, requestRedirect: {}}, " + rewrite), "both RequestRedirect and URLRewrite"},
		{filter("{type: URLRewrite, urlRewrite: {path: {type: ReplaceFullPath}}}"), "required for type ReplaceFullPath"},
		{filter("{type: CORS, cors: {allowOrigins: ['*', 'https://a']}}"), "beside other entries"},
		{filter(mirror + "percent: 1, fraction: {numerator: 1}}}"), "both percent and fraction"},
		{filter(mirror + "fraction: {numerator: 101}}}"), "at most 100"},
		{v1("GRPCRoute", "{rules: [{matches: [{method: {}}]}]}"), "names nothing"},
		{v1("GRPCRoute", "{rules: [{matches: [{method: {service: a/b}}]}]}"), "not a gRPC service"},
		{v1("TCPRoute", "{rules: [{backendRefs: [{name: a}]}]}"), "port: is required for a Service"},
		{v1("TLSRoute", "{hostnames: [10.0.0.1], rules: [{backendRefs: [{name: a, port: 1}]}]}"), "is an address"},
		{v1("ReferenceGrant", "{from: [{group: a, kind: A, namespace: a}], to: [{kind: Service}]}"), `as group: ""`},
		{policy(""), "exactly one of caCertificateRefs"},
		{policy("wellKnownCACertificates: System, subjectAltNames: [{type: URI, hostname: a}]"), "belongs to type Hostname"},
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
		got, want := parsed(t, "f", []byte(gatewayManifest(c[0], c[1], c[2]))), parsed(t, "f", []byte(gatewayManifest("v1", c[1], c[2])))
		if strings.Replace(got, c[0], "v1", 1) != want || !strings.Contains(got, "9999-01-01") {
			t.Errorf("%s gave %s, want %s", c, got, want)
		}
	}
	if got := parsed(t, "f", []byte(gatewayManifest("v1alpha2", "TLSRoute", "{"+stream))); !strings.Contains(got, `"weight": 1`) {
		t.Errorf("no default in %s", got)
	}
	if got := parsed(t, "f", []byte("{apiVersion: networking.istio.io/v1, kind: Gateway, spec: {servers: []}}")); got != "" {
		t.Errorf("another project's Gateway was read as %s", got)
	}
}
