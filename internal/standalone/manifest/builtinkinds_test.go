package manifest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/test/apiserver"
)

func coreManifest(apiVersion, kind, body string) string {
	return fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: a, namespace: default}\n%s\n", apiVersion, kind, body)
}

func ingressWith(spec string) string {
	return coreManifest("networking.k8s.io/v1", "Ingress", "spec: {"+spec+"}")
}

func serviceWith(spec string) string { return coreManifest("v1", "Service", "spec: {"+spec+"}") }

func sliceWith(addressType, address, ports string) string {
	body := fmt.Sprintf("addressType: %s\nendpoints: [{addresses: [%s]}]\nports: [%s]", addressType, address, ports)
	return coreManifest("discovery.k8s.io/v1", "EndpointSlice", body)
}

const someBackend = "{service: {name: a, port: {number: 80}}}"

func ingressCases() (cases []string) {
	for _, pathType := range []string{"Exact", "Prefix", "ImplementationSpecific", "Regex", "''", "null"} {
		for _, path := range []string{
			"", "/", "a", "/a/", "//", "/a//b", "/a%2Fb", "/a%2fb", "/a%20b", "/a/./b", "/a/../b", "/a/.", "/a/..", "/a/...", "/.a", "/a.",
			"/a b", "/a?b", "/a#b", "/(a|b)*", "/é",
		} {
			spec := fmt.Sprintf("rules: [{http: {paths: [{path: '%s', pathType: %s, backend: %s}]}}]", path, pathType, someBackend)
			cases = append(cases, ingressWith(spec))
		}
	}
	for _, name := range []string{
		"", "a", "a.example", "A.example", "a.example.", "a:80", "a_b", "*", "*.example", "*a.example", "a.*.example", "*.*.example",
		"10.0.0.1", "010.0.0.1", "10.0.0.256", "::1", strings.Repeat("a", 253), strings.Repeat("a", 254), "*." + strings.Repeat("a", 252),
	} {
		for _, spec := range []string{"rules: [{host: '%s'}]", "tls: [{hosts: ['%s']}]", "tls: [{secretName: '%s'}]", "ingressClassName: '%s'"} {
			cases = append(cases, ingressWith("defaultBackend: "+someBackend+", "+fmt.Sprintf(spec, name)))
		}
	}
	for _, port := range []string{
		"", "number: 0", "number: -1", "number: 65535", "number: 65536", "number: '80'", "number: 80.0",
		"number: 80.5", "name: http", "name: '80'",
		"name: HTTP", "name: a--b", "name: sixteen-letters1", "name: no",
		"name: http, number: 80", "name: '', number: 80", "name: http, number: 0",
	} {
		cases = append(cases, ingressWith("defaultBackend: {service: {name: a, port: {"+port+"}}}"))
	}
	for _, backend := range []string{
		"", "service: {port: {number: 80}}", "service: {name: a.b, port: {number: 80}}", "service: {name: A, port: {number: 80}}",
		"resource: {kind: A, name: a}", "resource: {kind: A}", "resource: {name: a}",
		"resource: {kind: A, name: a/b}", "resource: {kind: .., name: a}",
		"resource: {apiGroup: a.example, kind: A, name: a}", "resource: {apiGroup: '', kind: A, name: a}",
		"resource: {kind: A, name: a}, service: {name: a, port: {number: 80}}",
	} {
		cases = append(cases, ingressWith("defaultBackend: {"+backend+"}"))
	}
	return append(cases, ingressWith(""), ingressWith("rules: [{}]"), ingressWith("rules: [{http: {paths: []}}]"), ingressWith("rulez: [{}]"))
}

func otherCoreCases() (cases []string) {
	for _, ports := range []string{
		"{port: 80}", "{}", "null", "{port: 65536}", "{port: 80, name: HTTP}", "{port: 80, name: a-name-of-more-than-15-letters}",
		"{port: 80, protocol: SCTP}", "{port: 80, protocol: tcp}", "{port: 80, protocol: ''}",
		"{port: 80, targetPort: 0}", "{port: 80, targetPort: ''}", "{port: 80, targetPort: 65536}", "{port: 80, targetPort: http}",
		"{port: 80, targetPort: '8080'}", "{port: 80, targetPort: on}", "{port: 80}, {port: 81}", "{port: 80, name: a}, {port: 81, name: a}",
		"{port: 80, name: a}, {port: 80, name: b}", "{port: 80, name: a}, {port: 80, name: b, protocol: UDP}",
	} {
		cases = append(cases, serviceWith("ports: ["+ports+"]"))
	}
	for _, spec := range []string{"type: Internal", "type: ExternalName", "type: ExternalName, externalName: a.example.",
		"type: ExternalName, externalName: 'http://a'", "clusterIP: None", "selector: {a: 1}", "selector: {a: 2024-05-01}"} {
		cases = append(cases, serviceWith("ports: [{port: 80}], "+spec))
	}
	for _, addressType := range []string{"IPv4", "IPv6", "FQDN", "IP", "''"} {
		for _, address := range []string{
			"", "'2001:db8::1'", "'fe80::1%eth0'", "a.example", "a.example.", "A.example", "'192.0.2.1:80'", "192.0.2.1",
		} {
			cases = append(cases, sliceWith(addressType, address, "{port: 80}"))
		}
	}
	for _, ports := range []string{"", "{}", "{}, {}", "{name: a}, {name: b}", "{name: a}, {name: a}", "{name: A}", "{protocol: HTTP}"} {
		cases = append(cases, sliceWith("IPv4", "192.0.2.1", ports))
	}
	for _, body := range []string{
		"data: {a: YS9i}", "data: {a: a/b}", "data: {a: YS 9i}", "stringData: {a: 1}", "stringData: {a: }", "immutable: yes",
	} {
		cases = append(cases, coreManifest("v1", "Secret", body))
	}
	for _, metadata := range []string{
		"name: a.b", "name: A", "name: ''", "name: a, labels: {a: b c}", "name: a, labels: {a: }", "name: a, labels: {1: a}",
		"name: a, annotations: {A.example/b: c d}", "name: a, annotations: {a b: c}", "name: a, annotations: {a: off}",
		"name: a, annotations: {a: " + strings.Repeat("a", 256<<10) + "}", "name: a, creationTimestamp: 2024-05-01T12:00:00Z",
		"name: a, creationTimestamp: 2024-05-01",
	} {
		cases = append(cases, "{apiVersion: v1, kind: Secret, metadata: {namespace: default, "+metadata+"}}")
	}
	return cases
}

// deliberateDifferences returns the manifests on which Berth and an API server disagree on purpose.
// docs/reference/standalone.md lists the same cases.
func deliberateDifferences() []string {
	return []string{
		sliceWith("IPv4", "127.0.0.1", ""),
		sliceWith("FQDN", "localhost", ""),
		sliceWith("IPv4", "192.0.2.1", "{port: 65536}"),
		serviceWith(""),
		serviceWith("ports: [{port: 80}], teleport: true"),
		strings.Replace(ingressWith("ingressClassName: a, rules: [{}]"),
			"name: a,", "name: a, annotations: {kubernetes.io/ingress.class: b},", 1),
	}
}

func TestKubernetesOwnKindsAreAcceptedAndRefusedAsByAnAPIServer(t *testing.T) {
	t.Parallel()
	config := apiserver.Start(t, false).Admin
	config.QPS = -1
	api := must(client.New(config, client.Options{}))
	// The API server makes the default namespace shortly after it starts.
	check(t, retryWhile(apierrors.IsNotFound, func() error { return create(t, api, ingressWith("rules: [{}]"), client.DryRunAll) }))
	differences := deliberateDifferences()
	for _, manifest := range slices.Concat(ingressCases(), otherCoreCases(), differences) {
		refusal := create(t, api, manifest, client.DryRunAll)
		set := must(Load([]string{Stdin}, strings.NewReader(manifest)))
		same := (refusal != nil) == set.Files[0].Broken
		if same == slices.Contains(differences, manifest) {
			t.Errorf("%.400s\nthe API server says: %.300v\nBerth says: %v", manifest, refusal, set.Findings)
		}
	}
}
