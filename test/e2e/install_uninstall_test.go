//go:build e2e && verify

package e2e

import (
	"fmt"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/version"
)

func TestHelmReinstallKeepsAddresses(t *testing.T) {
	const registry = "lab.test/platform"
	const image = registry + "/berth:" + version.Release
	c := withoutBerth(t)
	c.lab("tag", "localhost/berth:"+version.Release, image)
	c.followDoc("Install with Helm", "REGISTRY="+registry)
	c.finishInstall()

	// The web app skips the pool's first address, which is what a fresh start would hand it.
	m := c.newTeam("helm", "edit")
	first := m.claim("first", berthv1.Settings{Replicas: new(int32(1))})
	m.awaitReady(first)
	s := m.newWebApp(berthv1.Settings{})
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
	awaitNoResponder(t, s.address)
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
	s := c.newTeam("way-out", "edit").newWebApp(berthv1.Settings{})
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
