// Package install puts Berth into a cluster from the embedded manifests, and takes it out again.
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
	// Namespace is the one that the manifests name.
	Namespace = "berth-system"

	defaultRegistry = "localhost"
	poolName        = "lan"
	operatorName    = "berth-operator"
	speakerName     = "berth-speaker"
	maxRanges       = 256
)

// Options say what to install.
type Options struct {
	// Registry is the images' prefix. Empty keeps the installed one.
	Registry string
	// Pool has the addresses of the first pool.
	Pool []string
	// Wait also waits for the operator and the speakers to run.
	Wait bool
	// ForceConflicts undoes edits to the fields that the manifests set, as an upgrade does anyway.
	ForceConflicts bool
}

// Check finds what is wrong with the options, and needs no cluster.
func (o Options) Check() error {
	prefix := regexp.MustCompile(`^([a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?|\[[0-9a-fA-F:]+\])(:[0-9]+)?(/[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*)*/?$`)
	if o.Registry != "" && !prefix.MatchString(o.Registry) {
		return fmt.Errorf("--registry %q is not the prefix of an image; write one such as registry.example.com/platform, with no scheme or tag", o.Registry)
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
			return fmt.Errorf("--pool %q has loopback, link-local, multicast or unspecified addresses; give unused ones of the nodes' LAN", text)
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

// Manifests is what a first install applies, as YAML.
func Manifests(options Options) (string, error) {
	text := withRegistry(options.Registry)
	if len(options.Pool) == 0 {
		return text, nil
	}
	pool, err := sigsyaml.Marshal(firstPool(options.Pool))
	return text + "---\n" + string(pool), err
}

func withRegistry(registry string) string {
	if registry == "" {
		return deploy.Install
	}
	image := "/berth:" + version.Release
	return strings.ReplaceAll(deploy.Install, defaultRegistry+image, strings.TrimSuffix(registry, "/")+image)
}

func firstPool(ranges []string) *berthv1.AddressPool {
	pool := &berthv1.AddressPool{}
	pool.APIVersion, pool.Kind, pool.Name = berthv1.APIVersion, berthv1.KindAddressPool, poolName
	for _, text := range ranges {
		pool.Spec.Addresses = append(pool.Spec.Addresses, strings.TrimSpace(text))
	}
	return pool
}

// objects are in the order to apply them: rights come before the pods that need them.
func objects(registry string) ([]*unstructured.Unstructured, error) {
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
