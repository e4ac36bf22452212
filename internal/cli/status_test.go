package cli

import (
	"os"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/test/apiserver"
)

// No operator runs. The objects are created with the status that an operator would write.
func TestStatusOfACluster(t *testing.T) {
	t.Parallel()
	server := apiserver.Start(t, true)
	api, err := client.New(server.Admin, client.Options{})
	must(t, err)
	objects, err := os.ReadFile("testdata/status/cluster.yaml")
	must(t, err)
	createAll(t, api, string(objects))
	runScripts(t, "testdata/status", "KUBECONFIG="+server.Kubeconfig)
}
