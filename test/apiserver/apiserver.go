// Package apiserver starts a real API server and etcd for a test. There is no kubelet, and there are no controllers.
package apiserver

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	controllerlog "sigs.k8s.io/controller-runtime/pkg/log"
)

// silenceLogs runs once, since controller-runtime's first SetLogger races with a second one from a parallel test.
var silenceLogs = sync.OnceFunc(func() { controllerlog.SetLogger(logr.Discard()) }) //nolint:gochecknoglobals // The logger is global.

// Server belongs to one test until that test ends.
type Server struct {
	// Admin may do anything, and Kubeconfig is a file with the same credentials.
	Admin      *rest.Config
	Kubeconfig string
}

// Start starts a server for one test. The server has Berth's kinds if withKinds is set,
// and is IPv4 only, unless flags such as "service-cluster-ip-range=..." say otherwise.
func Start(t *testing.T, withKinds bool, flags ...string) Server {
	t.Helper()
	return start(t, Assets(t), withKinds, flags)
}

// StartVersion starts a minor version of Kubernetes, such as "1.31", without Berth's kinds. It ignores KUBEBUILDER_ASSETS.
func StartVersion(t *testing.T, version string) Server {
	t.Helper()
	return start(t, output(t, inRepository(t, "test/envtest-assets"), version), false, nil)
}

func start(t *testing.T, assets string, withKinds bool, flags []string) Server {
	t.Helper()
	environment := launch(t, assets, withKinds, flags)
	t.Cleanup(func() { must(t, environment.Stop()) })
	return describe(t, environment)
}

// launch starts a server, which the caller must stop.
func launch(t *testing.T, assets string, withKinds bool, flags []string) *envtest.Environment {
	t.Helper()
	silenceLogs()
	environment := &envtest.Environment{
		BinaryAssetsDirectory: assets, ControlPlaneStartTimeout: 3 * time.Minute, ControlPlaneStopTimeout: time.Minute,
		CRDInstallOptions: envtest.CRDInstallOptions{MaxTime: time.Minute},
	}
	// Without a path, envtest prefers KUBEBUILDER_ASSETS to the folder above.
	environment.ControlPlane.GetAPIServer().Path = filepath.Join(assets, "kube-apiserver")
	if withKinds {
		environment.CRDDirectoryPaths = []string{inRepository(t, "deploy/crds.yaml")}
	}
	// With no address given, the API server would look for the machine's default route.
	arguments := environment.ControlPlane.GetAPIServer().Configure().
		Set("advertise-address", "192.0.2.254").Set("service-cluster-ip-range", "10.96.0.0/16")
	for _, flag := range flags {
		name, value, _ := strings.Cut(flag, "=")
		arguments.Set(name, value)
	}
	_, err := environment.Start()
	must(t, err)
	return environment
}

func describe(t *testing.T, environment *envtest.Environment) Server {
	t.Helper()
	server := Server{Admin: rest.CopyConfig(environment.Config), Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	must(t, os.WriteFile(server.Kubeconfig, environment.KubeConfig, 0o600))
	return server
}

func inRepository(t *testing.T, path string) string {
	t.Helper()
	return filepath.Join(output(t, "go", "list", "-m", "-f", "{{.Dir}}"), path)
}

// Assets is the folder with kube-apiserver, etcd and kubectl, which are fetched the first time.
func Assets(t *testing.T) string {
	t.Helper()
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		return assets
	}
	return output(t, inRepository(t, "test/envtest-assets"))
}

// InstallGatewayAPI adds the kinds of the standard channel, from the release in go.mod.
func (s Server) InstallGatewayAPI(t *testing.T) {
	t.Helper()
	module := output(t, "go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api")
	_, err := envtest.InstallCRDs(s.Admin, envtest.CRDInstallOptions{
		Paths: []string{filepath.Join(module, "config/crd/standard")}, ErrorIfPathMissing: true, MaxTime: 3 * time.Minute,
	})
	must(t, err)
}

func output(t *testing.T, program string, args ...string) string {
	t.Helper()
	command := exec.Command(program, args...)
	command.Stderr = os.Stderr
	printed, err := command.Output()
	must(t, err)
	return strings.TrimSpace(string(printed))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
