//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/version"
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
	s := c.newTeam("manifest", "edit").newSite(berthv1.Settings{})

	before := c.generations()
	c.followDoc("Install with kubectl")
	if after := c.generations(); after != before {
		t.Errorf("applying again changed%s\nto%s", before, after)
	}
	// This conflicts with the first apply if an atomic field leaves a default unsaid.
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

func TestHelmReinstallKeepsAddresses(t *testing.T) {
	const registry = "lab.test/platform"
	const image = registry + "/berth:" + version.Release
	c := withoutBerth(t)
	c.lab("tag", "localhost/berth:"+version.Release, image)
	c.followDoc("Install with Helm", "REGISTRY="+registry)
	c.finishInstall()

	// The site skips the pool's first address, which is what a fresh start would hand it.
	m := c.newTeam("helm", "edit")
	first := m.claim("first", berthv1.Settings{Replicas: new(int32(1))})
	m.awaitReady(first)
	s := m.newSite(berthv1.Settings{})
	must(t, m.Delete(t.Context(), first))
	eventually(t, "the first claim to go", func() error {
		if c.exists(first, first.Namespace, first.Name) {
			return fmt.Errorf("it has the finalizers %v", first.Finalizers)
		}
		return nil
	})
	for _, pod := range c.pods(nil) {
		if got := pod.Spec.Containers[0].Image; got != image {
			t.Errorf("pod %s runs %s, want %s", pod.Name, got, image)
		}
	}

	c.expectTraefikOnHosts(registry)

	c.followDoc("Uninstall and keep the addresses")
	if c.exists(&appsv1.Deployment{}, systemNamespace, "berth-operator") {
		t.Fatal("the operator is still installed")
	}
	awaitSilence(t, s.address)
	kept := &berthv1.LoadBalancerClaim{}
	if !c.exists(kept, s.namespace, s.web.Name) || kept.DeletionTimestamp != nil {
		t.Fatal("uninstalling deleted the claim")
	}

	c.followDoc("Install with Helm", "REGISTRY="+registry)
	c.finishInstall()
	eventually(t, "the same address to serve again", s.serves)
	// Only a proxy that found the new operator learns of this route.
	s.create(s.ingress("later", "web", rule("later.test", prefix("/", "app"))))
	eventually(t, "a new route to be served", get(s.address, "http://later.test/").echoes)
	if address := s.awaitReady(s.web); address != s.address {
		t.Errorf("reinstalling moved the claim from %s to %s", s.address, address)
	}

	c.run("helm", "upgrade", "berth", "deploy/chart", "--namespace", systemNamespace, "--reuse-values",
		"--set", "imagePullSecrets[0].name=registry")
	eventually(t, "every pod to have the pull secret", func() error {
		for _, pod := range c.pods(nil) {
			if !slices.Equal(pod.Spec.ImagePullSecrets, []corev1.LocalObjectReference{{Name: "registry"}}) {
				return fmt.Errorf("%s has %v", pod.Name, pod.Spec.ImagePullSecrets)
			}
		}
		return nil
	})
	eventually(t, "the upgraded install to serve", s.serves)

	c.followDoc("Release the load balancers")
	c.followDoc("Remove a Helm install")
	c.expectNoTrace(s)
}

func TestWayOutWhenTheOperatorWentFirst(t *testing.T) {
	c := withBerth(t)
	s := c.newTeam("way-out", "edit").newSite(berthv1.Settings{})
	c.kubectl("delete", "--cascade=foreground", "--namespace", systemNamespace, "deployment/berth-operator")
	c.kubectl("delete", "--wait=false", "--ignore-not-found", "-f", "deploy/install.yaml")
	eventually(t, "the claim to hang in deletion", func() error {
		if !c.exists(s.web, s.namespace, s.web.Name) || s.web.DeletionTimestamp == nil {
			return fmt.Errorf("its finalizers are %v", s.web.Finalizers)
		}
		return nil
	})
	c.followDoc("If the operator was removed first")
	c.expectNoTrace(s)
}

func (c *cluster) expectNoTrace(s site) {
	c.t.Helper()
	eventually(c.t, "every object of Berth's to go", func() error {
		return c.checkNoObject(func(line string) bool { return strings.Contains(line, "berth") })
	})
	awaitSilence(c.t, s.address)
}

// generations changes if any of the shipped objects is replaced, or its spec is written.
func (c *cluster) generations() string {
	c.t.Helper()
	return c.kubectl("get", "-f", "deploy/install.yaml", "-o", "custom-columns=:kind,:metadata.name,:metadata.uid,:metadata.generation")
}
