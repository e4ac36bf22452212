package manifest

import (
	"errors"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/test/apiserver"
)

// oldestKubernetes returns the oldest minor version that the README promises. It also checks that the chart and the
// install guide name the same version.
func oldestKubernetes(t *testing.T) string {
	t.Helper()
	promise := regexp.MustCompile(`Kubernetes (1\.\d+) or later`).FindSubmatch(must(os.ReadFile("../../../README.md")))
	if promise == nil {
		t.Fatal(`README.md no longer says "Kubernetes 1.N or later"`)
	}
	version := string(promise[1])
	for file, want := range map[string]string{
		"docs/guides/install.md":  string(promise[0]),
		"deploy/chart/Chart.yaml": ">=" + version + ".0-0",
	} {
		if !strings.Contains(string(must(os.ReadFile("../../../"+file))), want) {
			t.Errorf("%s does not say %q, which README.md promises", file, want)
		}
	}
	return version
}

// create creates each object of a YAML stream, and returns every refusal.
func create(t *testing.T, api client.Client, manifests string, options ...client.CreateOption) error {
	t.Helper()
	var refusals []error
	decoder := kubeyaml.NewYAMLToJSONDecoder(strings.NewReader(manifests))
	for {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return errors.Join(refusals...)
		}
		if err != nil {
			t.Fatal(err)
		}
		if len(object.Object) == 0 {
			continue
		}
		if object.GetKind() == "LoadBalancerClaim" {
			object.SetNamespace("default")
		}
		refusals = append(refusals, api.Create(t.Context(), object, append(options, client.FieldValidation("Strict"))...))
	}
}

// retryWhile repeats a request while shouldRetry is true for its error, for up to a minute. The API server needs a
// moment to apply a new CRD, role or policy.
func retryWhile(shouldRetry func(error) bool, request func() error) error {
	deadline := time.Now().Add(time.Minute)
	for {
		err := request()
		if !shouldRetry(err) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func refusedWith(err error, words string) bool {
	return err != nil && strings.Contains(err.Error(), words)
}

func TestTheOldestPromisedKubernetesTakesTheInstallAndEnforcesItsRules(t *testing.T) {
	t.Parallel()
	version := oldestKubernetes(t)
	server := apiserver.StartVersion(t, version)
	running := must(must(discovery.NewDiscoveryClientForConfig(server.Admin)).ServerVersion())
	if running.Major+"."+strings.TrimSuffix(running.Minor, "+") != version {
		t.Fatalf("the API server is %+v, want %s", running, version)
	}
	api := must(client.New(server.Admin, client.Options{}))
	err := create(t, api, string(must(os.ReadFile("../../../deploy/install.yaml"))))
	if err != nil {
		t.Fatalf("Kubernetes %s refuses deploy/install.yaml: %v", version, err)
	}
	try := func(t *testing.T, manifest string, options ...client.CreateOption) error {
		return retryWhile(meta.IsNoMatchError, func() error { return create(t, api, manifest, options...) })
	}

	t.Run("each rule refuses its case", func(t *testing.T) {
		for _, c := range schemaCases() {
			// The API server has its own message for a duplicate.
			want := strings.Replace(c.want, "listed twice", "Duplicate value", 1)
			err := try(t, c.manifest(), client.DryRunAll)
			if !refusedWith(err, want) {
				t.Errorf("%s %s: got %v, want a refusal with %q", c.kind, c.spec, err, want)
			}
		}
	})

	t.Run("a network may be written in any form", func(t *testing.T) {
		spec := "{trustedProxies: [10.0.0.0/8, 10.0.0.7/32, 0.0.0.0/0, '::/0', '2001:0DB8:0::/48']}"
		err := try(t, schemaCase{kind: "LoadBalancerClaim", name: "a", spec: spec}.manifest(), client.DryRunAll)
		if err != nil {
			t.Error(err)
		}
	})

	t.Run("a bound load balancer keeps its claim", func(t *testing.T) {
		spec := "{addresses: [192.0.2.1], claimRef: {namespace: shop, name: web}}"
		balancer := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "berth.dev/v1", "kind": "LoadBalancer"}}
		balancer.SetName("edge")
		patch := func(text string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(text)) }
		err := errors.Join(
			try(t, schemaCase{kind: "LoadBalancer", name: "edge", spec: spec}.manifest()),
			api.Status().Patch(t.Context(), balancer, patch(`{"status":{"phase":"Bound"}}`)))
		if err != nil {
			t.Fatal(err)
		}
		err = api.Patch(t.Context(), balancer, patch(`{"spec":{"claimRef":{"name":"other"}}}`))
		if !refusedWith(err, "spec.claimRef cannot change") {
			t.Errorf("got %v, want a refusal of the edit", err)
		}
	})

	t.Run("the admission policy refuses a tenant's external IP", func(t *testing.T) {
		const service = "{apiVersion: v1, kind: Service, metadata: {namespace: default, name: a}, " +
			"spec: {externalIPs: [192.0.2.1], ports: [{port: 80}]}}"
		err := errors.Join(create(t, api, service, client.DryRunAll), create(t, api, `
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: default, name: tenant}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:aggregate-to-edit"}
subjects: [{kind: User, name: tenant}]`))
		if err != nil {
			t.Fatal(err)
		}
		config := rest.CopyConfig(server.Admin)
		config.Impersonate.UserName = "tenant"
		tenant := must(client.New(config, client.Options{}))
		notRefused := func(err error) bool { return !refusedWith(err, "spec.externalIPs adds 192.0.2.1") }
		err = retryWhile(notRefused, func() error { return create(t, tenant, service, client.DryRunAll) })
		if notRefused(err) {
			t.Errorf("got %v, want the policy's refusal", err)
		}
	})
}
