package cli

import (
	"errors"
	"io"
	"os"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/test/apiserver"
)

// The objects come with the status that an operator would write.
func TestStatusOfACluster(t *testing.T) {
	t.Parallel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	server := apiserver.Start(t, true)
	api, err := client.New(server.Admin, client.Options{})
	must(err)
	file, err := os.Open("testdata/status/cluster.yaml")
	must(err)
	defer file.Close()
	for decoder := yaml.NewYAMLOrJSONDecoder(file, 4096); ; {
		var object unstructured.Unstructured
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			break
		}
		must(err)
		status := object.Object["status"]
		must(api.Create(t.Context(), &object))
		if status != nil {
			object.Object["status"] = status
			must(api.Status().Update(t.Context(), &object))
		}
	}
	runScripts(t, "testdata/status", "KUBECONFIG="+server.Kubeconfig)
}
