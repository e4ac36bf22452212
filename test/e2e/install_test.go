//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/onlab"
)

func TestManifestAppliesTwiceAndIsRemoved(t *testing.T) {
	c := withoutBerth(t)
	for _, output := range applyTwiceAtOnce() {
		for line := range strings.Lines(output) {
			harmless := []string{" created\n", " unchanged\n", " configured\n", "(AlreadyExists)"}
			if !slices.ContainsFunc(harmless, func(mark string) bool { return strings.Contains(line, mark) }) {
				t.Errorf("applying twice at once printed %q", line)
			}
		}
	}
	c.finishInstall()
	s := c.newTeam("manifest", "edit").newWebApp(berthv1.Settings{})

	before := c.generations()
	c.followDoc("Install with kubectl")
	if after := c.generations(); after != before {
		t.Errorf("applying again changed%s\nto%s", before, after)
	}
	// This apply conflicts with the first if the manifest omits a default inside an atomic field.
	c.kubectl("apply", "--server-side", "-f", "deploy/install.yaml")
	must(t, s.serves())

	// A load balancer that no claim is bound to must not hold up the removal either.
	must(t, c.Create(t.Context(), &berthv1.LoadBalancer{
		ObjectMeta: metav1.ObjectMeta{Name: "spare"},
		Spec:       berthv1.LoadBalancerSpec{Addresses: []string{"198.18.0.50"}},
	}))
	s.awaitIngressAddresses("app", s.address.String())
	c.followDoc("Release the load balancers")
	c.followDoc("Remove a kubectl install")
	c.expectNoTrace(s)
	s.awaitIngressAddresses("app")
}

// applyTwiceAtOnce returns what each kubectl printed, which has its errors too.
func applyTwiceAtOnce() (outputs [2]string) {
	var machines sync.WaitGroup
	for i := range outputs {
		machines.Go(func() { outputs[i], _ = onlab.Run("kubectl", "apply", "-f", "deploy/install.yaml") })
	}
	machines.Wait()
	return outputs
}

func (c *cluster) expectNoTrace(s webApp) {
	c.t.Helper()
	eventually(c.t, "every object of Berth's to go", func() error {
		return c.checkNoObject(func(line string) bool { return strings.Contains(line, "berth") })
	})
	awaitNoResponder(c.t, s.address)
}

// generations returns a value that changes when any shipped object is replaced or its spec is written.
func (c *cluster) generations() string {
	c.t.Helper()
	return c.kubectl("get", "-f", "deploy/install.yaml", "-o", "custom-columns=:kind,:metadata.name,:metadata.uid,:metadata.generation")
}
