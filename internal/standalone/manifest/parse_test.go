package manifest

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	encoding "golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// sharedSchemas saves compiling the CRDs for each case. Tests that use it do not run in parallel.
var sharedSchemas = schemas{} //nolint:gochecknoglobals // It is only a cache.

func parseFile(name string, data []byte) ([]Object, []Finding, bool) {
	return sharedSchemas.parseFile(name, data)
}

// parseToJSON parses a file that must have no findings, and returns its objects as JSON.
func parseToJSON(t *testing.T, name string, data []byte) string {
	t.Helper()
	objects, findings, ok := parseFile(name, data)
	if !ok || len(findings) > 0 {
		t.Fatalf("%s: %v", name, findings)
	}
	var text strings.Builder
	for _, object := range objects {
		text.Write(must(json.MarshalIndent(object.Value, "", " ")))
	}
	return text.String()
}

func TestEveryFormGivesTheCleanResult(t *testing.T) {
	want := parseToJSON(t, "clean.yaml", must(os.ReadFile("testdata/clean.yaml")))
	for _, value := range []string{`"127.0.0.1"`, `"memory": "50Mi"`, `"targetPort": 80`, `"tls.key": "YS9i"`} {
		if !strings.Contains(want, value) {
			t.Fatalf("%s is missing from %s", value, want)
		}
	}
	wide := func(order encoding.Endianness) func(string) string {
		return func(text string) string {
			return must(encoding.UTF16(order, encoding.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n")))
		}
	}
	savers := map[string]func(string) string{
		"as is":           func(text string) string { return text },
		"CRLF":            func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"CR":              func(text string) string { return strings.ReplaceAll(text, "\n", "\r") },
		"BOM":             func(text string) string { return "\ufeff" + text },
		"no last newline": strings.TrimSpace,
		"PowerShell":      wide(encoding.LittleEndian),
		"UTF-16BE":        wide(encoding.BigEndian),
	}
	for _, file := range append(must(filepath.Glob("testdata/forms/*")), "testdata/clean.yaml") {
		for name, save := range savers {
			t.Run(filepath.Base(file)+"/"+name, func(t *testing.T) {
				if diff := cmp.Diff(want, parseToJSON(t, file, []byte(save(string(must(os.ReadFile(file))))))); diff != "" {
					t.Error(diff)
				}
			})
		}
	}
}

const (
	claimHead   = "apiVersion: berth.dev/v1\nkind: LoadBalancerClaim\nmetadata: {name: web}\n"
	ingressHead = "apiVersion: networking.k8s.io/v1\nkind: Ingress\nmetadata: {name: site}\n"
	serviceHead = "apiVersion: v1\nkind: Service\nmetadata: {name: a}\n"
	classHead   = "apiVersion: berth.dev/v1\nkind: LoadBalancerClass\nmetadata: {name: a}\n"
	sliceHead   = "apiVersion: discovery.k8s.io/v1\nkind: EndpointSlice\nmetadata: {name: a, labels: {kubernetes.io/service-name: a}}\n"
)

func TestRefusals(t *testing.T) {
	for _, c := range []struct{ content, want string }{
		{claimHead + "spec:\n  adresses: []\n", "f:5: LoadBalancerClaim default/web: spec.adresses: unknown field; did you mean addresses?"},
		{claimHead + "spec:\nreplicas: 2\n", "f:5: LoadBalancerClaim default/web: replicas: unknown field; check its indentation"},
		{claimHead + "spec:\n  replicas: two\n", `f:5: LoadBalancerClaim default/web: spec.replicas: expected a number, found "two"`},
		{claimHead + "spec:\n  replicas: '2'\n", "remove the quotes"},
		{claimHead + "spec:\n  replicas: 010\n", `"010" has a leading zero`},
		{claimHead + "spec:\n  replicas: 4294967298\n", "4294967298 is out of range; write a number from 1 to 1000"},
		{claimHead + "spec:\n  addresses: 127.0.0.1\n", `expected a list, found "127.0.0.1"`},
		{claimHead + "spec:\n  addresses:\n  -\n",
			"f:6: LoadBalancerClaim default/web: spec.addresses[0]: this list item is empty; fill it in or remove it"},
		{"apiVersion: networking.k8s.io/v1\nkind: Ingress\nmetadata: {name: a}\nspec:\n  rules:\n  -\n",
			"f:6: Ingress default/a: spec.rules[0]: this list item is empty"},
		{claimHead + "spec:\n  poolName: no\n", `expected text, found "no"; put it in quotes`},
		{claimHead + "spec:\n  poolName: !env POOL\n", `tag "!env" is not understood`},
		{claimHead + "spec: {resources: {limits: {memory: 50MB}}}\n", `"50MB": not an amount`},
		{claimHead + "spec: {resources: {limits: {cpu: 0.5}}}\n", `found "0.5"; put it in quotes`},
		{claimHead + "spec: {resources: {limits: {cpu: 1e999999999}}}\n", "is not an amount"},
		{claimHead + "spec:\n  replicas: 1\n  replicas: 2\n", `f:6: key "replicas" is already set on line 5`},
		{"apiVersion: v1\nkind: ConfigMap\n" + claimHead, "f:3: key \"apiVersion\" is already set on line 1; put a line with ---"},
		{claimHead + "---\n" + claimHead, "f:5: LoadBalancerClaim default/web is already defined on line 1"},
		{"apiVersion: extensions/v1beta1\nkind: Ingress\n", "f:1: apiVersion extensions/v1beta1 of Ingress was removed"},
		{"apiVersion: networking.k8s.io/v1beta1\nkind: Ingress\n", "write apiVersion: networking.k8s.io/v1"},
		{"apiVersion: v1\nkind: Ingress\n", "write apiVersion: networking.k8s.io/v1"},
		{"apiVersion: berth.dev/v1\nkind: LoadbalancerClam\n", "did you mean LoadBalancerClaim?"},
		{"apiVersion: berth.dev/v1\nkind: Claim\n", `berth.dev has no kind "Claim"; write one of LoadBalancerClaim,`},
		{"apiVersion: berth.dev/v2\nkind: AddressPool\n", "write apiVersion: berth.dev/v1"},
		{"apiVersion: berth.io/v1\nkind: LoadBalancerClaim\n", "write apiVersion: berth.dev/v1"},
		{"apiVersion: v1\nkind: service\n", "did you mean Service?"},
		{"apiVersion: v1\nkind: Ｓｅｒｖｉｃｅ\n", "not ASCII"},
		{"```yaml\n" + claimHead, "f:1: not valid YAML: found character that cannot start any token; remove the Markdown fence"},
		{"apiVersion:\u00a0v1\nkind: Service\n", "replace the no-break space"},
		{"// ours\n{\n\"kind\": \"List\"}", "remove the // comment"},
		{"kind: Service\n", "has no apiVersion"},
		{"replicas: 3\n", "has no kind"},
		{"apiVers", "not a Kubernetes object"},
		{"kind: List\nItems: []\n", "under items"},
		{"apiVersion: v1\nkind: Service\n", "metadata.name: is required"},
		{"apiVersion: v1\nkind: Service\nmetadata: {name: a, namespace: My_Shop}\n", `"My_Shop": not a DNS label`},
		{"apiVersion: v1\nkind: Service\nmetadata: {name: a}\nspec: {ports: [{port: 1}, {port: 2}]}\n", "several ports"},
		{claimHead + "spec:\n  replicas: 1\n  poolName: a\n className: b\n# end\n", "f:7: not valid YAML"},
		{claimHead + "spec:\n\treplicas: 1\n", "f:5: not valid YAML: found character that cannot start any token; indent with spaces"},
		{claimHead + "spec:\n  addresses: [127.0.0.1\n  replicas: 1\n", "f:5: not valid YAML"},
		{claimHead + "spec: *missing\n# end\n", "f:4: not valid YAML: unknown anchor"},
		{claimHead + "# caf\xe9\n", "f:4: this line is not UTF-8"},
		{claimHead + "spec: &a {<<: *a}\n", "refer to themselves"},
		{"&a [*a, *a]\n", "refer to themselves"},
		{ingressHead + "spec: {ingressClasName: a}\n", "did you mean ingressClassName?"},
		{ingressHead + "spec: {rules: [{http: {paths: [{path: /, backend: {service: {name: a, port: {number: 80}}}}]}}]}\n",
			"pathType: is required"},
		{ingressHead + "spec: {defaultBackend: {serviceName: a, servicePort: 80}}\n", "needs one Service"},
		{ingressHead + "spec: {rules: [{host: 'a.example:80'}]}\n", "not a host name"},
		{ingressHead + "spec: {rules: [{http: {paths: [{path: /a//b, pathType: Prefix}]}}]}\n", `paths[0].path: "/a//b": has an empty segment`},
		{serviceHead + "spec:\n  ports:\n  - port: 80\n  - port: '81'\n",
			`f:7: Service default/a: spec.ports[1].port: expected a number, found "81"; remove the quotes`},
		{serviceHead + "spec:\n  type: 1\n  ports: {port: 80}\n", "f:6: Service default/a: spec.ports: expected a list, found a map"},
		{serviceHead + "spec: {ports: [{port: 4294967298}]}\n", "is a fraction or too large"},
		{classHead + "spec:\n  limits: {replicas: 4294967298, resources: {cpu: 1e999999999}}\n",
			`f:5: LoadBalancerClass a: spec.limits.replicas: "4294967298" is a`},
		{strings.Replace(claimHead, "web", "404", 1), `metadata.name: expected text, found "404"; put it in quotes`},
		{classHead + "spec: {nginx: {image: A}}\n", "not an image's name"},
		{classHead + "spec: {gcp: {project: A}}\n", "not a project's ID"},
		{serviceHead + "spec: {ports: [{port: .inf}]}\n", "f:1: Service default/a: cannot be read"},
		{serviceHead + "spec:\n  selector:\n    app.example/on: off\n",
			`f:6: Service default/a: spec.selector.app.example/on: expected text, found "off"`},
		{serviceHead + "spec:\n  <<: {type: NodePort}\n  type: Port\n", `f:6: Service default/a: spec.type: "Port": not a known value`},
		{serviceHead + "spec: {<<: text}\n", "f:4: the value of the merge key << is not a map"},
		{serviceHead + "spec: {<<: {}, <<: {}}\n", "as in <<: [*a, *b]"},
		{serviceHead + "---\n\ufeff" + claimHead,
			"f:5: key \"\\ufeffapiVersion\" starts with an invisible character; remove this byte order mark"},
		{"a\x00p\x00i\x00", "f:1: not valid YAML: control characters are not allowed; save the file as UTF-8"},
		{"%YAML 1.2\n---\n" + claimHead, "f:1: not valid YAML: found incompatible YAML document; remove the %YAML line"},
		{"{}\n{}\n", "put it in a file whose name ends in .json"},
		{sliceHead, "addressType: is required"},
		{sliceHead + "addressType: IPv4\nendpoints:\n- addresses: ['127.0.0.1:80']\n",
			`f:6: EndpointSlice default/a: endpoints[0].addresses[0]: "127.0.0.1:80": not an IPv4`},
	} {
		wantRefusal(t, "f", c.content, c.want)
	}
	wantRefusal(t, "f.json", "{\n\"kind\": \"List\",\n\"items\": [\n", "f.json:3: not valid JSON")
	wantRefusal(t, "f.json", "{\n\"kind\": \"List\",\n\"kind\": \"List\"}", `f.json:3: key "kind" is already set on line 2`)
	wantRefusal(t, "f.json", "{}\n{}\n{\n\"kind\": \"List\",\n}\n{}\n", "f.json:5: not valid JSON")
	wantRefusal(t, "f.json", "{}\n{\"apiVersion\": \"v1\", \"kind\": \"Service\",\n\t\"spec\": 1}", "f.json:3: Service: spec: expected a map")
}

// wantRefusal checks that a file is refused with a message that contains want. It returns all the messages.
func wantRefusal(t *testing.T, name, content, want string) string {
	t.Helper()
	objects, findings, ok := parseFile(name, []byte(content))
	var got string
	for _, finding := range findings {
		got += finding.String() + "\n"
	}
	if ok || len(objects) > 0 || !strings.Contains(got, want) {
		t.Errorf("%s\ngave ok=%v and\n%swant %s", content, ok, got, want)
	}
	return got
}

func TestSecretValuesAreNotShown(t *testing.T) {
	for _, body := range []string{
		"data: {a: hunter2!}", "data: hunter2", "stringData: {a: [hunter2]}", "data: {a: hunter2", "data: {a: !x hunter2}",
	} {
		if got := wantRefusal(t, "f", "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n"+body, "f:4: "); strings.Contains(got, "hunter2") {
			t.Errorf("the value is in %s", got)
		}
	}
}

func TestFieldOfALaterKubernetesIsANotice(t *testing.T) {
	objects, findings, ok := parseFile("f", []byte(serviceHead+"spec: {teleport: true, ports: [{port: 80}]}\n"))
	if !ok || len(findings) != 1 || !findings[0].Notice || objects[0].Value.(*corev1.Service).Spec.Ports[0].Port != 80 {
		t.Errorf("got %v, %v", objects, findings)
	}
}

func TestAMisspeltStatusOfANodeIsReported(t *testing.T) {
	const node = "apiVersion: v1\nkind: Node\nmetadata: {name: a}\n"
	for content, want := range map[string]string{
		"statuss: {}":              "statuss: unknown field; did you mean status?",
		"status: {addressesx: []}": "status.addressesx: unknown field; did you mean addresses?",
	} {
		_, findings, ok := parseFile("f", []byte(node+content))
		if !ok || len(findings) != 1 || !strings.Contains(findings[0].Message(), want) {
			t.Errorf("%s: got %v, want a notice with %q", content, findings, want)
		}
	}
	parseToJSON(t, "f", []byte(node+"status: {phase: Running, fieldOfALaterKubernetes: 1}"))
}

func TestValuesAreReadAsKubectlReadsThem(t *testing.T) {
	const head = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, `
	for name, c := range map[string]struct{ content, want string }{
		"boolean.yaml": {head + "immutable: yes}", `"immutable": true`},
		"quoted.yaml":  {head + "data: {a: 'yes'}}", `"a": "yes"`},
		"date.yaml":    {head + "data: {a: 2024-05-01}}", `"a": "2024-05-01"`},
		"key.yaml":     {head + "data: {80: a}}", `"80": "a"`},
		"merge.yaml":   {head + "data: {<<: [{a: first}, {a: second}]}}", `"a": "first"`},
		"escapes.json": {head + `"data": {"a": "\ud83d\ude00\/\\/\"\t"}}`, `"a": "😀/\\/\"\t"`},
	} {
		if got := parseToJSON(t, name, []byte(c.content)); !strings.Contains(got, c.want) {
			t.Errorf("%s gave %s, want %s", name, got, c.want)
		}
	}
}

func TestOtherKindsAreNotChecked(t *testing.T) {
	const deployment = "{apiVersion: apps/v1, kind: Deployment, spec: {defaultMode: 0644, a: !env A, a: 2}}\n---\n"
	if got := parseToJSON(t, "f", []byte(deployment+claimHead)); !strings.Contains(got, `"web"`) {
		t.Errorf("the claim is missing from %s", got)
	}
}

func TestAliasesCannotExpandWithoutBound(t *testing.T) {
	nodes := serviceHead + "a0: &a0 [a]\n"
	for i := range 40 {
		nodes += fmt.Sprintf("a%d: &a%d [*a%d, *a%d]\n", i+1, i+1, i, i)
	}
	wantRefusal(t, "f", nodes, "write the values out")
	text := serviceHead + "a: &a " + strings.Repeat("a", 1<<20) + "\nb: [" + strings.Repeat("*a,", 10_000) + "]\n"
	_, findings, _ := parseFile("f", []byte(text))
	if len(findings) != 1 || findings[0].Message() != "the YAML aliases here expand to too much data; write the values out" {
		t.Errorf("10 GiB of text gave %v", findings)
	}
}

func TestAReaderCompilesOnlyTheCRDsThatItNeedsAndEachOnce(t *testing.T) {
	c := newClockedReader(t, ".", map[string]string{"a.yaml": service("a"), "b.yaml": claimHead})
	first := c.reader.schemas["LoadBalancerClaim"]
	write(t, "b.yaml", claimHead+"spec: {}\n")
	c.expectAfter(settleTime, "a@a.yaml web@b.yaml")
	if len(c.reader.schemas) != 1 || first == nil || c.reader.schemas["LoadBalancerClaim"] != first {
		t.Errorf("the reader has %v, want only %p", c.reader.schemas, first)
	}
}

func FuzzParse(f *testing.F) {
	for _, file := range append(must(filepath.Glob("testdata/forms/*")), must(filepath.Glob("../../../examples/standalone/*.yaml"))...) {
		f.Add(must(os.ReadFile(file)))
	}
	for _, c := range schemaCases() {
		f.Add([]byte(c.manifest()))
	}
	for content := range gatewayRefusals() {
		f.Add([]byte(content))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		checkParse(t, "f.yaml", data)
		checkParse(t, "f.json", data)
	})
}

func checkParse(t *testing.T, name string, data []byte) {
	objects, findings, ok := parseFile(name, data)
	if !ok && len(findings) == 0 {
		t.Fatal("refused with no reason")
	}
	for _, finding := range findings {
		if finding.At.Line < 1 || strings.ContainsFunc(finding.Message(), unicode.IsControl) {
			t.Fatalf("finding %q has no line, or is not one line", finding)
		}
	}
	// An accepted object must be accepted again after it is written out as JSON.
	for _, object := range objects {
		again, findings, ok := parseFile("f.json", must(json.Marshal(object.Value)))
		if !ok || len(again) != 1 || again[0].Key != object.Key {
			t.Fatalf("%s does not survive being written: %v", object.Key, findings)
		}
	}
}
