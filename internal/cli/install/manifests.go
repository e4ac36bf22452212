// Package install installs Berth in a cluster from the embedded manifests, and removes it again.
// The commands `berth install` and `berth uninstall` call it.
//
// Start with session.go, which retries each step until the cluster is ready for it. Then read Install in install.go
// and Uninstall in uninstall.go, which list the steps.
//
// A step is a function that can safely run again. It returns the error Pending if it must wait for something. The first
// pool is the AddressPool that --pool creates in a cluster that has none.
package install

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go4.org/netipx"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	sigsyaml "sigs.k8s.io/yaml"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/deploy"
	"github.com/berth-lb/berth/internal/base/version"
	"github.com/berth-lb/berth/internal/control/ipam"
)

const (
	// Namespace is the namespace that the embedded manifests install Berth in.
	Namespace = "berth-system"

	defaultRegistry = "localhost"
	poolName        = "lan"
	operatorName    = "berth-operator"
	speakerName     = "berth-speaker"
	// maxRanges is the most ranges that the API allows in a pool.
	maxRanges = 256
)

// Options say what to install.
type Options struct {
	// Registry is the prefix of the images' names. If it is empty, the installed registry is kept.
	Registry string
	// Pool has the addresses of the first pool.
	Pool []string
	// Wait makes Install wait until the operator and the speakers run.
	Wait bool
	// ForceConflicts undoes edits to the fields that the manifests set, as an upgrade does anyway.
	ForceConflicts bool
}

// Check validates the options. It needs no cluster.
func (o Options) Check() error {
	const (
		// These match an image reference without its last name and tag: a DNS name or a bracketed IPv6 address, an
		// optional port, and any lower-case path, as in registry.example.com:5000/platform.
		host = `([a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?|\[[0-9a-fA-F:]+\])`
		port = `(:[0-9]+)?`
		path = `(/[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*)*/?`
	)
	prefix := regexp.MustCompile("^" + host + port + path + "$")
	if o.Registry != "" && !prefix.MatchString(o.Registry) {
		return fmt.Errorf(
			"--registry %q is not the prefix of an image; "+
				"write one such as registry.example.com/platform, with no scheme or tag", o.Registry)
	}
	if len(o.Pool) > maxRanges {
		return fmt.Errorf("--pool has %d ranges; a pool takes %d at most", len(o.Pool), maxRanges)
	}
	var earlier []netipx.IPRange
	for _, text := range o.Pool {
		parsed, err := ipam.ParseRange(text)
		if err != nil {
			return fmt.Errorf("--pool: %w", err)
		}
		if !parsed.From().IsGlobalUnicast() || !parsed.To().IsGlobalUnicast() {
			return fmt.Errorf(
				"--pool %q has loopback, link-local, multicast or unspecified addresses; give unused ones of the nodes' LAN",
				text)
		}
		for i, other := range earlier {
			if other.Overlaps(parsed) {
				return fmt.Errorf("--pool %q overlaps %q; give each address once", text, o.Pool[i])
			}
		}
		earlier = append(earlier, parsed)
	}
	return nil
}

// Manifests returns the YAML that a first install would apply.
func Manifests(options Options) (string, error) {
	text := withRegistry(options.Registry)
	if len(options.Pool) == 0 {
		return text, nil
	}
	pool, err := sigsyaml.Marshal(firstPool(options.Pool))
	return text + "---\n" + string(pool), err
}

// withRegistry returns the embedded manifests, with their images taken from the given registry.
func withRegistry(registry string) string {
	if registry == "" {
		return deploy.Install
	}
	image := "/berth:" + version.Release
	return strings.ReplaceAll(deploy.Install, defaultRegistry+image, strings.TrimSuffix(registry, "/")+image)
}

func firstPool(ranges []string) *berthv1.AddressPool {
	pool := &berthv1.AddressPool{}
	pool.APIVersion = berthv1.APIVersion
	pool.Kind = berthv1.KindAddressPool
	pool.Name = poolName
	for _, text := range ranges {
		pool.Spec.Addresses = append(pool.Spec.Addresses, strings.TrimSpace(text))
	}
	return pool
}

// manifestObjects decodes the embedded manifests. The objects are in the order to apply them: RBAC comes before
// the pods that need it.
func manifestObjects(registry string) ([]*unstructured.Unstructured, error) {
	var all []*unstructured.Unstructured
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(withRegistry(registry)))
	for {
		object := &unstructured.Unstructured{}
		if err := decoder.Decode(&object.Object); errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, fmt.Errorf("read the embedded manifests: %w", err)
		}
		if len(object.Object) > 0 {
			all = append(all, object)
		}
	}
}

func describe(object *unstructured.Unstructured) string {
	return object.GetKind() + " " + object.GetName()
}
