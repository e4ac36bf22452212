package preview

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/base/objectref"
)

func TestAQueryHasNoSecretsContent(t *testing.T) {
	query, err := Encode(Files{Objects: parse(t, `
kind: Secret
metadata: {namespace: blog, name: tls, annotations: {copy: hunter2}}
stringData: {tls.key: hunter2}
data: {tls.crt: aHVudGVyMg==}
---
{kind: ConfigMap, metadata: {namespace: blog, name: headers}, data: {Authorization: hunter2}}`+
		ingressOf("other/a", "a.test", "/", ""))}, "blog")
	if want := `[{"ref":"ConfigMap blog/headers"},{"ref":"Secret blog/tls"}]`; string(query) != want || err != nil {
		t.Errorf("got %s, %v; want %s", query, err, want)
	}
}

func TestBadQueriesAreRefused(t *testing.T) {
	item := func(kind, spec string) string {
		return fmt.Sprintf(`[{"ref":"%s blog/a","object":{"metadata":{"namespace":"blog","name":"a"},"spec":%s}}]`, kind, spec)
	}
	for query, want := range map[string]string{
		`{`:                          "cannot read",
		`[null]`:                     "not in namespace blog",
		`[{"ref":"Secret shop/a"}]`:  "not in namespace blog",
		`[{"ref":"Secret blog/A!"}]`: "not valid",
		`[{"ref":"Pod blog/a"}]`:     "does not check",
		`[{"ref":"Secret blog/a"},{"ref":"Secret blog/a"}]`:                                "twice",
		`[{"ref":"Ingress blog/a","object":null}]`:                                         "another name",
		`[{"ref":"Ingress blog/a","object":{"metadata":{"namespace":"shop","name":"a"}}}]`: "another name",
		item("Ingress", `{"rules":[`+strings.Repeat("{},", maxValues)+`{}]}`):              "at most",
		item("Ingress", `{"ingressClassName":"`+strings.Repeat("a", MaxQueryBytes)+`"}`):   "at most",
		item("HTTPRoute", `{"parentRefs":[`+strings.Repeat("{},", 32)+`{}]}`):              "parentRefs has more than 32",
		item("HTTPRoute", `{"hostnames":["`+strings.Repeat("a", 5000)+`"]}`):               "more than 4096 bytes",
	} {
		if _, err := Decode([]byte(query), "blog"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.100s: got %v, want %q", query, err, want)
		}
	}
}

// everyField has an object of each kind, with the fields that the translators dereference.
const everyField = `
kind: HTTPRoute
metadata: {namespace: blog, name: a}
spec:
  parentRefs: [{group: gateway.networking.k8s.io, kind: Gateway, namespace: edge, name: gw, port: 80}, {kind: ListenerSet, name: a}]
  hostnames: [a.test]
  rules:
  - matches:
    - path: {type: PathPrefix, value: /a}
      method: GET
      headers: [{type: RegularExpression, name: a, value: b}]
      queryParams: [{type: Exact, name: a, value: b}]
    timeouts: {request: 1s, backendRequest: 1s}
    retry: {codes: [500], attempts: 2, backoff: 1s}
    sessionPersistence: {type: Cookie, sessionName: a, absoluteTimeout: 1h, cookieConfig: {lifetimeType: Permanent}}
    backendRefs: [{name: app, port: 80, weight: 1, filters: [{type: ResponseHeaderModifier, responseHeaderModifier: {remove: [a]}}]}]
    filters:
    - {type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: a, value: b}]}}
    - {type: URLRewrite, urlRewrite: {hostname: a, path: {type: ReplacePrefixMatch, replacePrefixMatch: /b}}}
    - {type: RequestMirror, requestMirror: {backendRef: {name: app, port: 80}, fraction: {numerator: 1, denominator: 2}}}
    - {type: CORS, cors: {allowOrigins: ["https://*.test"], allowMethods: [GET], maxAge: 5}}
  - filters: [{type: RequestRedirect, requestRedirect: {port: 1, statusCode: 301, path: {type: ReplaceFullPath, replaceFullPath: /}}}]
  - filters: [{type: ExtensionRef, extensionRef: {group: a, kind: b, name: c}}]
---
kind: GRPCRoute
metadata: {namespace: blog, name: a}
spec:
  parentRefs: [{namespace: edge, name: gw}]
  hostnames: [grpc.test]
  rules:
  - matches: [{method: {type: Exact, service: a, method: b}, headers: [{type: Exact, name: a, value: b}]}]
    filters: [{type: RequestMirror, requestMirror: {backendRef: {name: app, port: 80}, percent: 5}}]
    backendRefs: [{name: app, port: 80}]
---
kind: ListenerSet
metadata: {namespace: blog, name: a}
spec:
  parentRef: {name: own}
  listeners:
  - {name: a, protocol: HTTPS, port: 443, hostname: a.test, tls: {mode: Terminate, certificateRefs: [{name: unused}]}}
  - {name: b, protocol: TLS, port: 443, hostname: b.test, tls: {mode: Passthrough}, allowedRoutes: {kinds: [{kind: TLSRoute}]}}
  - {name: c, protocol: TCP, port: 53, allowedRoutes: {namespaces: {from: Selector, selector: {}}}}
---
kind: TLSRoute
metadata: {namespace: blog, name: a}
spec: {parentRefs: [{kind: ListenerSet, name: a}], hostnames: [b.test], rules: [{backendRefs: [{name: app, port: 80}]}]}
---
kind: TCPRoute
metadata: {namespace: blog, name: a}
spec: {parentRefs: [{kind: ListenerSet, name: a}], rules: [{backendRefs: [{name: app, port: 80}]}]}
---
kind: BackendTLSPolicy
metadata: {namespace: blog, name: a}
spec:
  targetRefs: [{group: "", kind: Service, name: app, sectionName: a}]
  validation: {hostname: a, caCertificateRefs: [{group: "", kind: ConfigMap, name: unused}], subjectAltNames: [{type: URI, uri: "a://b"}]}
---
kind: Service
metadata: {namespace: blog, name: app}
spec: {type: NodePort, ipFamilies: [IPv4], ports: [{name: a, port: 80, appProtocol: https}]}
---
kind: Ingress
metadata: {namespace: blog, name: a}
spec:
  ingressClassName: nginx
  defaultBackend: {resource: {kind: a, name: b}}
  tls: [{hosts: [i.test], secretName: unused}]
  rules: [{host: i.test, http: {paths: [{path: /a, pathType: Exact, backend: {service: {name: app, port: {name: a}}}}]}}]
`

func clusterWithOwnGateway(t testing.TB) Cluster {
	c := serve(t, parse(t, sharedClaim+teamOf("edge")+teamOf("blog")+`
---
kind: Gateway
metadata: {namespace: blog, name: own}
spec: {gatewayClassName: berth, allowedListeners: {namespaces: {from: Same}}, listeners: [{name: http, protocol: HTTP, port: 80}]}`), nil)
	c.Has = func(object objectref.Ref) bool { return object.Name == "unused" }
	return c
}

// An API server would default or refuse many of these objects, and the translators must not depend on that.
func TestNoMissingOrOddValuePanics(t *testing.T) {
	c := clusterWithOwnGateway(t)
	query, err := Encode(Files{Objects: parse(t, everyField)}, "blog")
	if err != nil {
		t.Fatal(err)
	}
	var items any
	if err := json.Unmarshal(query, &items); err != nil {
		t.Fatal(err)
	}
	previews := 0
	try := func(set func(any), original any) {
		for _, odd := range []any{nil, "", "*\n..", 0, -1, 1<<31 - 1, []any{nil}, map[string]any{}} {
			set(odd)
			text, _ := json.Marshal(items)
			if files, err := Decode(text, "blog"); err == nil {
				previews++
				c.Preview(files)
			}
		}
		set(original)
	}
	walkJSON("", items, func(_ string, value any) {
		fields, _ := value.(map[string]any)
		for _, key := range slices.Collect(maps.Keys(fields)) {
			try(func(next any) { fields[key] = next }, fields[key])
		}
		list, _ := value.([]any)
		for i := range list {
			try(func(next any) { list[i] = next }, list[i])
		}
	})
	if previews < 500 {
		t.Errorf("only %d queries reached the translators", previews)
	}
}

func FuzzQuery(f *testing.F) {
	c := clusterWithOwnGateway(f)
	seed, err := Encode(Files{Objects: parse(f, everyField)}, "blog")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(seed)
	f.Fuzz(func(t *testing.T, query []byte) {
		files, err := Decode(bytes.Clone(query), "blog")
		if err != nil {
			return
		}
		for _, each := range c.Preview(files).Findings {
			if !each.Object.IsZero() && each.Object.Namespace != "blog" {
				t.Errorf("a finding is about %s", each.Object)
			}
		}
	})
}

func TestAHugeValueTakesMemoryInProportionToItsSize(t *testing.T) {
	c := twoTeams(t)
	huge := strings.Repeat("a.", 20_000) + "test"
	files := Files{Objects: parse(t, ingressOf("blog/a", huge, "/"+huge, "nginx.ingress.kubernetes.io/server-alias: "+huge)+
		strings.Replace(ingressOf("blog/b", "b.test", "/", ""), "nginx", huge, 1))}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	report := c.Preview(files)
	runtime.ReadMemStats(&after)
	if taken := after.TotalAlloc - before.TotalAlloc; taken > 50<<20 || len(report.Findings) < 2 {
		t.Errorf("160 KB of input took %d MiB, and gave %d findings", taken>>20, len(report.Findings))
	}
}
