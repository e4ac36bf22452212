package manifest

import (
	"encoding/json"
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

func parsed(t *testing.T, name string, data []byte) string {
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
	want := parsed(t, "clean.yaml", must(os.ReadFile("testdata/clean.yaml")))
	for _, value := range []string{`"127.0.0.1"`, `"memory": "50Mi"`, `"targetPort": 80`, `"tls.key": "YS9i"`} {
		if !strings.Contains(want, value) {
			t.Fatalf("%s is missing from %s", value, want)
		}
	}
	wide := func(order encoding.Endianness, mark encoding.BOMPolicy) func(string) string {
		return func(text string) string {
			return must(encoding.UTF16(order, mark).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n")))
		}
	}
	savers := map[string]func(string) string{
		"as is":           func(text string) string { return text },
		"CRLF":            func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"CR":              func(text string) string { return strings.ReplaceAll(text, "\n", "\r") },
		"BOM":             func(text string) string { return "\ufeff" + text },
		"joined BOMs":     func(text string) string { return strings.ReplaceAll(text, "---\n", "---\n\ufeff") },
		"no last newline": strings.TrimSpace,
		"PowerShell":      wide(encoding.LittleEndian, encoding.UseBOM),
		"UTF-16BE":        wide(encoding.BigEndian, encoding.UseBOM),
		"unmarked UTF-16": wide(encoding.LittleEndian, encoding.IgnoreBOM),
	}
	for _, file := range append(must(filepath.Glob("testdata/forms/*")), "testdata/clean.yaml") {
		for name, save := range savers {
			t.Run(filepath.Base(file)+"/"+name, func(t *testing.T) {
				if diff := cmp.Diff(want, parsed(t, file, []byte(save(string(must(os.ReadFile(file))))))); diff != "" {
					t.Error(diff)
				}
			})
		}
	}
}

const (
	claimHead   = "apiVersion: berth.dev/v1\nkind: LoadBalancerClaim\nmetadata: {name: web}\n"
	ingressHead = "apiVersion: networking.k8s.io/v1\nkind: Ingress\nmetadata: {name: site}\n"
	sliceHead   = "apiVersion: discovery.k8s.io/v1\nkind: EndpointSlice\nmetadata: {name: a, labels: {kubernetes.io/service-name: a}}\n"
)

func TestRefusals(t *testing.T) {
	for _, c := range []struct{ content, want string }{
		{claimHead + "spec:\n  adresses: []\n", "f:5: LoadBalancerClaim default/web: spec.adresses: unknown field; did you mean addresses?"},
		{claimHead + "spec:\nreplicas: 2\n", "f:5: LoadBalancerClaim default/web: replicas: unknown field; check its indentation"},
		{claimHead + "spec:\n  replicas: two\n", `f:5: LoadBalancerClaim default/web: spec.replicas: expected a number, found "two"`},
		{claimHead + "spec:\n  replicas: '2'\n", "remove the quotes"},
		{claimHead + "spec:\n  replicas: 010\n", `"010" starts with 0`},
		{claimHead + "spec:\n  replicas: 4294967298\n", "too large"},
		{claimHead + "spec:\n  addresses: 127.0.0.1\n", `expected a list, found "127.0.0.1"`},
		{claimHead + "spec:\n  addresses:\n  -\n", "f:6: LoadBalancerClaim default/web: spec.addresses[0]: expected text, found nothing"},
		{claimHead + "spec:\n  poolName: no\n", `expected text, found "no"; put it in quotes`},
		{claimHead + "spec:\n  poolName: !env POOL\n", `tag "!env" is not understood`},
		{claimHead + "spec: {resources: {limits: {memory: 50MB}}}\n", `"50MB" is not an amount`},
		{claimHead + "spec: {resources: {limits: {cpu: 0.5}}}\n", `write "0.5" or 500m`},
		{claimHead + "spec: {resources: {limits: {cpu: 1e999999999}}}\n", "is not an amount"},
		{claimHead + "spec:\n  replicas: 1\n  replicas: 2\n", `f:6: key "replicas" is already set on line 5`},
		{"apiVersion: v1\nkind: ConfigMap\n" + claimHead, "f:3: key \"apiVersion\" is already set on line 1; put a line with ---"},
		{claimHead + "---\n" + claimHead, "f:5: LoadBalancerClaim default/web is already defined on line 1"},
		{"apiVersion: extensions/v1beta1\nkind: Ingress\n", "f:1: an Ingress of extensions/v1beta1 has not been served"},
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
		{claimHead + "# caf\xe9\n", "f:4: byte 0xe9 is not UTF-8"},
		{claimHead + "spec: &a {<<: *a}\n", "refer to themselves"},
		{"&a [*a, *a]\n", "refer to themselves"},
		{ingressHead + "spec: {ingressClasName: a}\n", "did you mean ingressClassName?"},
		{ingressHead + "spec: {rules: [{http: {paths: [{path: /, backend: {service: {name: a, port: {number: 80}}}}]}}]}\n", "pathType: is required"},
		{ingressHead + "spec: {defaultBackend: {serviceName: a, servicePort: 80}}\n", "needs one Service"},
		{ingressHead + "spec: {rules: [{host: 'a.example:80'}]}\n", "not a host name"},
		{sliceHead, "addressType: is required"},
		{sliceHead + "addressType: IPv4\nendpoints:\n- addresses: ['127.0.0.1:80']\n", `f:6: EndpointSlice default/a: endpoints[0].addresses[0]: "127.0.0.1:80": not an IPv4`},
	} {
		wantRefusal(t, "f", c.content, c.want)
	}
	wantRefusal(t, "f.json", "{\n\"kind\": \"List\",\n\"items\": [\n", "f.json:3: not valid JSON")
	wantRefusal(t, "f.json", "{\n\"kind\": \"List\",\n\"kind\": \"List\"}", `f.json:3: key "kind" is already set on line 2`)
}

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
	for _, body := range []string{"data: {a: hunter2!}", "data: hunter2", "stringData: {a: [hunter2]}", "data: {a: hunter2"} {
		if got := wantRefusal(t, "f", "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n"+body, "f:4: "); strings.Contains(got, "hunter2") {
			t.Errorf("the value is in %s", got)
		}
	}
}

func TestFieldOfALaterKubernetesIsANotice(t *testing.T) {
	objects, findings, ok := parseFile("f", []byte("apiVersion: v1\nkind: Service\nmetadata: {name: a}\nspec: {teleport: true, ports: [{port: 80}]}\n"))
	if !ok || len(findings) != 1 || !findings[0].Notice || objects[0].Value.(*corev1.Service).Spec.Ports[0].Port != 80 {
		t.Errorf("got %v, %v", objects, findings)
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
		objects, findings, ok := parseFile("f", data)
		if !ok && len(findings) == 0 {
			t.Fatal("refused with no reason")
		}
		for _, finding := range findings {
			if finding.At.Line < 1 || strings.ContainsFunc(finding.Message, unicode.IsControl) {
				t.Fatalf("finding %q has no line, or is not one line", finding)
			}
		}
		// What was accepted is accepted again when it is written out.
		for _, object := range objects {
			again, findings, ok := parseFile("f.json", must(json.Marshal(object.Value)))
			if !ok || len(again) != 1 || again[0].Key != object.Key {
				t.Fatalf("%s does not survive being written: %v", object.Key, findings)
			}
		}
	})
}
