package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/berth-lb/berth/test/apiserver"
)

func TestMigratingACluster(t *testing.T) {
	t.Parallel()
	audit, policy := filepath.Join(t.TempDir(), "audit.log"), filepath.Join(t.TempDir(), "policy.yaml")
	must(t, os.WriteFile(policy, []byte("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, users: [admin]}]"), 0o600))
	server := apiserver.Start(t, false, "audit-policy-file="+policy, "audit-log-path="+audit)
	api, err := client.New(server.Admin, client.Options{FieldValidation: "Strict"})
	must(t, err)
	run := func(code int, flags []string, wanted ...string) string {
		t.Helper()
		var manifests, report strings.Builder
		args := []string{"migrate", "-o", "yaml", "--kubeconfig", server.Kubeconfig, "--as", "migrator", "--as-group", "system:masters"}
		got := Main(append(args, flags...), nil, &manifests, &report)
		printed := report.String() + manifests.String()
		for _, want := range wanted {
			if !strings.Contains(printed, want) {
				t.Errorf("%v: no %q", flags, want)
			}
		}
		if got != code || t.Failed() {
			t.Fatalf("%v: exit code %d, want %d:\n%s", flags, got, code, printed)
		}
		return manifests.String()
	}
	objects, err := os.ReadFile("testdata/migrate/cluster.yaml")
	must(t, err)
	createAll(t, api, string(objects))

	before := run(0, nil,
		"pod ingress-nginx/controller-a, Service ingress-nginx/edge, ConfigMap ingress-nginx/settings",
		"log-format-upstream", "ConfigMap ingress-nginx/udp",
		"shop/classless: same", "shop/vault: same", "2 the same, 0 different, 0 blocked",
		"- 192.0.2.80", "default: true", "proxy-body-size: 20m", "- 10.2.0.7/32", "secretName: wildcard", "name: http\n    port: 80\n",
		"name: tcp-22\n    port: 22\n    protocol: TCP\n    proxyProtocol: true", "number: 2022", "berth.dev/proxy-protocol: v1",
		"externalName: store.shop.svc.cluster.local", "allowExternalName: true", "name: berth-nginx-default")
	run(0, []string{"--enable-ssl-passthrough=false"}, "shop/vault: different")
	run(1, []string{"--claim", "shop/public"}, "address 192.0.2.80 is in use by a Service of another namespace",
		"the other is Service ingress-nginx/edge")
	run(1, []string{"--ingress-class", "inner"}, "shop/staff: blocked", "# Not ready to apply: server-snippet of ConfigMap inner/settings")
	if ports := run(1, []string{"--ingress-class", "ports", "--address", "192.0.2.9"}, "name: tcp-22\n", "has no hostPort for it",
		"shop/dark: blocked", "annotated with class legacy, and the claim does not: shop/legacy;"); strings.Contains(ports, "6379") {
		t.Errorf("a stream that no node has open gets a listener:\n%s", ports)
	}
	inner := run(0, []string{"--ingress-class", "inner", "--without", "server-snippet"},
		"exposure: HostNetwork", "role: ingress", "kubernetes.io/metadata.name: shop")

	_, err = envtest.InstallCRDs(server.Admin, envtest.CRDInstallOptions{Paths: []string{"../../deploy/crds.yaml"}})
	must(t, err)
	createAll(t, api, before)
	createAll(t, api, inner)
	if after := run(0, nil, "2 the same"); after != before {
		t.Errorf("once applied, the manifests change from:\n%s\nto:\n%s", before, after)
	}

	requests, err := os.ReadFile(audit)
	must(t, err)
	reads := 0
	for line := range strings.Lines(string(requests)) {
		switch {
		case !strings.Contains(line, `"username":"migrator"`):
		case strings.Contains(line, `"verb":"list"`) || strings.Contains(line, `"verb":"get"`):
			reads++
		default:
			t.Errorf("the command did more than read: %s", line)
		}
	}
	if reads == 0 {
		t.Error("the audit log has none of the command's requests")
	}
}
