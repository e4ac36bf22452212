package manual_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/test/apiserver"
	"github.com/berth-lb/berth/test/certtest"
)

// forClusters are the examples that TestExamplesApply takes.
func forClusters(t *testing.T) []string {
	files, err := fs.Glob(os.DirFS(root+"/examples"), "*.yaml")
	check(t, err)
	return append(files, "api-server/static-pod.yaml")
}

func TestEveryExampleHasATest(t *testing.T) {
	tested := map[string]bool{}
	for _, file := range forClusters(t) {
		tested[file] = true
	}
	// The others are for a host, where a test runs them. Mention is how that test's file names them.
	examples := os.DirFS(root + "/examples")
	for _, other := range []struct{ pattern, file, test, mention string }{
		{"standalone/*.yaml", "internal/standalone/run_test.go", "TestTheExampleServes", `examples/standalone/*.yaml"`},
		{"api-server/manifests/*.yaml", "internal/cli/apiserver_e2e_test.go", "TestKubectlThroughTheAddress", `DirFS(example+"/manifests")`},
		{"apps/hello.yaml", "test/e2e/install_tutorial_test.go", "TestTheTutorial", `docs/get-started/tutorial.md`},
		{"api-server/berth.service", "internal/cli/apiserver_e2e_test.go", "TestSystemdAcceptsTheUnit", `example + "/berth.service"`},
	} {
		source, err := os.ReadFile(path.Join(root, other.file))
		check(t, err)
		if !strings.Contains(string(source), "func "+other.test+"(") || !strings.Contains(string(source), other.mention) {
			t.Errorf("%s no longer runs examples/%s in %s", other.file, other.pattern, other.test)
		}
		files, err := fs.Glob(examples, other.pattern)
		check(t, err)
		for _, file := range files {
			tested[file] = true
		}
	}
	check(t, fs.WalkDir(examples, ".", func(file string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !tested[file] {
			t.Errorf("no test applies examples/%s; write one, and list it here", file)
		}
		return err
	}))
}

// Each is stored by a real API server, and then put through the operator's plan and translation, which must find no fault.
func TestExamplesApply(t *testing.T) {
	api := newExampleCluster(t)
	buildsOn := map[string][]string{"annotations.yaml": {"claim.yaml"}, "gateway-on-claim.yaml": {"claim.yaml", "gateway.yaml"}}
	for _, file := range forClusters(t) {
		t.Run(file, func(t *testing.T) {
			files := append(buildsOn[file], file)
			if file != "pool.yaml" {
				files = append(files, "pool.yaml")
			}
			for _, each := range files {
				for _, object := range create(t, api, path.Join(root, "examples", each)) {
					defer func() { check(t, api.Delete(t.Context(), object)) }()
				}
			}
			for _, fault := range faults(t, api) {
				t.Error(fault)
			}
		})
	}
}

func newExampleCluster(t *testing.T) client.WithWatch {
	server := apiserver.Start(t, true)
	server.InstallGatewayAPI(t)
	api, err := client.NewWithWatch(server.Admin, client.Options{Scheme: cache.NewScheme()})
	check(t, err)
	create(t, api, "testdata/site.yaml")
	chain, key := certtest.New(t, "*.example.com")
	for _, name := range []string{"store-tls", "blog-tls", "wildcard-tls", "orders-ca"} {
		check(t, api.Create(t.Context(), &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Type: corev1.SecretTypeTLS,
			Data: map[string][]byte{"tls.crt": chain, "tls.key": key, "ca.crt": chain},
		}))
	}
	return api
}

func create(t *testing.T, api client.Client, file string) (created []client.Object) {
	text, err := os.Open(file)
	check(t, err)
	defer text.Close()
	for decoder := yaml.NewYAMLToJSONDecoder(text); ; {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) && len(created) > 0 {
			return created
		}
		if err == nil {
			err = api.Create(t.Context(), object, client.FieldValidation(metav1.FieldValidationStrict))
		}
		if err != nil {
			t.Fatalf("%s: %v", file, err)
		}
		created = append(created, object)
	}
}

func faults(t *testing.T, api client.WithWatch) (found []string) {
	world, err := cache.Read(t.Context(), api, "berth-system")
	check(t, err)
	// A load balancer serves only once it is stored, so the first plan's are the second's input.
	stored := *world
	stored.LoadBalancers = nil
	for _, balancer := range resolve.Cluster(world, "berth-system", nil, time.Now()).Plan.Balancers {
		stored.LoadBalancers = append(stored.LoadBalancers, balancer.Object)
	}
	resolved := resolve.Cluster(&stored, "berth-system", nil, time.Now())
	note := func(object metav1.Object, problem *fault.Fault) {
		if problem != nil {
			found = append(found, fmt.Sprintf("%s: %s: %s", object.GetName(), problem.Reason, problem.Message()))
		}
	}
	for _, each := range resolved.Plan.Claims {
		note(each.Stored, each.Problem)
		if each.Balancer == nil || each.Balancer.Serving == nil {
			found = append(found, "claim "+each.Stored.Name+" is not served")
		}
	}
	for _, each := range resolved.Plan.Services {
		note(each.Stored, each.Problem)
	}
	for _, each := range resolved.Plan.Pools {
		note(each.Stored, each.Problem)
	}
	for _, each := range resolved.Plan.Classes {
		note(each.Stored, each.Problem)
	}
	for _, fault := range resolved.Routes.Faults {
		found = append(found, fault.String())
	}
	for _, fault := range resolved.Gateways.Faults {
		found = append(found, fault.Reason+": "+fault.Message())
	}
	// Berth takes what names no class of its own for another controller's, and finds no fault with it.
	for _, ingress := range world.Ingresses {
		if _, bound := resolved.Routes.Bindings[client.ObjectKeyFromObject(ingress)]; !bound {
			found = append(found, "no claim serves Ingress "+ingress.Name)
		}
	}
	for _, gateway := range world.GatewayAPI.Gateways {
		if len(resolved.Gateways.Attached[client.ObjectKeyFromObject(gateway)]) == 0 {
			found = append(found, "Gateway "+gateway.Name+" serves no route")
		}
	}
	return found
}
