// Package controlplane gives a benchmark a real API server with Berth installed, and no kubelet. It works from the repository's root.
package controlplane

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// Namespace is the namespace that Berth is installed in.
const Namespace = "berth-system"

// New returns an environment, not yet started, with Berth's CRDs and those in the given files or folders.
func New(crds ...string) *envtest.Environment {
	environment := &envtest.Environment{
		UseExistingCluster: new(false), CRDDirectoryPaths: append([]string{"deploy/crds.yaml"}, crds...), ErrorIfCRDPathMissing: true,
		ControlPlaneStartTimeout: 3 * time.Minute, ControlPlaneStopTimeout: time.Minute,
		CRDInstallOptions: envtest.CRDInstallOptions{MaxTime: time.Minute},
	}
	// With no address given, the API server would look for the machine's default route.
	environment.ControlPlane.GetAPIServer().Configure().Set("advertise-address", "192.0.2.254").Set("service-cluster-ip-range", "10.96.0.0/16")
	return environment
}

// Install creates the shipped manifests' objects.
func Install(ctx context.Context, api client.Client) error {
	manifests, err := os.ReadFile("deploy/install.yaml")
	if err != nil {
		return err
	}
	for decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(manifests), 4096); ; {
		object := &unstructured.Unstructured{}
		if err := decoder.Decode(&object.Object); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if len(object.Object) == 0 {
			continue
		}
		if err := client.IgnoreAlreadyExists(api.Create(ctx, object)); err != nil {
			return err
		}
	}
}

// Operator returns a command that runs the operator with the rights of its service account.
// It writes the kubeconfig into folder.
func Operator(ctx context.Context, environment *envtest.Environment, binary, folder string) (*exec.Cmd, error) {
	user, err := environment.AddUser(envtest.User{Name: "system:serviceaccount:" + Namespace + ":berth-operator"}, nil)
	if err != nil {
		return nil, err
	}
	credentials, err := user.KubeConfig()
	if err != nil {
		return nil, err
	}
	kubeconfig := filepath.Join(folder, "kubeconfig")
	command := exec.CommandContext(ctx, binary, "--kubeconfig", kubeconfig, "--name", "bench", "--log-level", "warn")
	command.Stderr = os.Stderr
	return command, os.WriteFile(kubeconfig, credentials, 0o600)
}
