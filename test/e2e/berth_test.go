//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/onlab"
)

// withBerth gives a cluster that runs Berth and has the pool lan, installing both if need be.
// It fails the test if RBAC refuses Berth anything meanwhile.
func withBerth(t *testing.T) *cluster {
	t.Helper()
	c := connect(t)
	// Parallel tests take turns, and only the first installs.
	lock, err := os.Create(onlab.File("install.lock"))
	must(t, err)
	defer lock.Close()
	must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))

	if !c.exists(&appsv1.Deployment{}, systemNamespace, "berth-operator") {
		c.removeAnyBerth()
		c.followDoc("Install with kubectl")
	}
	c.finishInstall()
	start := time.Now()
	t.Cleanup(func() { c.expectNothingForbidden(start) })
	return c
}

// withoutBerth gives a cluster that has no trace of Berth.
func withoutBerth(t *testing.T) *cluster {
	t.Helper()
	c := connect(t)
	c.removeAnyBerth()
	return c
}

func (c *cluster) removeAnyBerth() {
	c.t.Helper()
	if c.exists(&corev1.Namespace{}, "", systemNamespace) {
		c.followDoc("If the operator was removed first")
	}
}

func (c *cluster) exists(object client.Object, namespace, name string) bool {
	c.t.Helper()
	err := c.Get(c.t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, object)
	if apierrors.IsNotFound(err) {
		return false
	}
	must(c.t, err)
	return true
}

// finishInstall waits for the operators and the speakers, and adds the pool lan.
func (c *cluster) finishInstall() {
	c.t.Helper()
	eventually(c.t, "the operators and speakers to be ready", func() error {
		operator, speaker := &appsv1.Deployment{}, &appsv1.DaemonSet{}
		if !c.exists(operator, systemNamespace, "berth-operator") || !c.exists(speaker, systemNamespace, "berth-speaker") {
			return errors.New("they are not installed")
		}
		if operator.Status.ReadyReplicas != 2 || int(speaker.Status.NumberReady) != len(c.nodes()) {
			return fmt.Errorf("%d operators and %d speakers are", operator.Status.ReadyReplicas, speaker.Status.NumberReady)
		}
		return nil
	})
	must(c.t, client.IgnoreAlreadyExists(c.Create(c.t.Context(), &berthv1.AddressPool{
		ObjectMeta: metav1.ObjectMeta{Name: "lan"},
		Spec:       berthv1.AddressPoolSpec{Addresses: []string{"198.18.0.100-198.18.0.199"}},
	})))
}

// followDoc runs the first shell block under a heading of the guides to installing, upgrading and uninstalling,
// with variables such as "NAME=value".
func (c *cluster) followDoc(heading string, variables ...string) {
	c.t.Helper()
	c.followDocOf(repoRoot, ".", heading, variables...)
}

// followDocOf takes the commands from the manual of one source tree, and runs them in a folder.
func (c *cluster) followDocOf(source, folder, heading string, variables ...string) {
	c.t.Helper()
	names := []string{"guides/install.md", "guides/upgrade.md", "guides/uninstall.md"}
	if source != repoRoot {
		names = []string{"install.md"} // The last release has one page for all three.
	}
	var page []byte
	for _, name := range names {
		text, err := os.ReadFile(filepath.Join(source, "docs", name))
		must(c.t, err)
		page = append(page, text...)
	}
	block := regexp.MustCompile("(?s)# " + regexp.QuoteMeta(heading) + "\n[^#]*?```sh\n(.*?)```").FindSubmatch(page)
	if block == nil {
		c.t.Fatalf("%v have no commands under %q", names, heading)
	}
	start := time.Now()
	c.run("env", slices.Concat([]string{"--chdir", folder}, variables, []string{"sh", "-ec", string(block[1])})...)
	c.t.Logf("followed %q in %s", heading, time.Since(start).Round(time.Second))
}

func (c *cluster) nodes() []corev1.Node {
	c.t.Helper()
	var nodes corev1.NodeList
	must(c.t, c.List(c.t.Context(), &nodes))
	return nodes.Items
}

// pods lists the pods in Berth's namespace that have the labels and are not being deleted.
func (c *cluster) pods(labels client.MatchingLabels) []corev1.Pod {
	c.t.Helper()
	var all corev1.PodList
	must(c.t, c.List(c.t.Context(), &all, client.InNamespace(systemNamespace), labels))
	var live []corev1.Pod
	for _, pod := range all.Items {
		if pod.DeletionTimestamp == nil {
			live = append(live, pod)
		}
	}
	return live
}

func (c *cluster) proxies(claim *berthv1.LoadBalancerClaim) []corev1.Pod {
	c.t.Helper()
	return c.pods(client.MatchingLabels{berthv1.LabelClaimNamespace: claim.Namespace, berthv1.LabelClaimName: claim.Name})
}

func (c *cluster) leader() corev1.Pod {
	c.t.Helper()
	var leader corev1.Pod
	eventually(c.t, "an operator to lead", func() error {
		lease := &coordinationv1.Lease{}
		c.exists(lease, systemNamespace, "berth-operator")
		holder := ptr.Deref(lease.Spec.HolderIdentity, "")
		for _, leader = range c.component("operator") {
			if strings.HasPrefix(holder, leader.Name) {
				return nil
			}
		}
		return fmt.Errorf("the lease is held by %q", holder)
	})
	return leader
}

// kill sends SIGKILL to a pod's container. Deleting the pod would let it shut down gracefully.
func (c *cluster) kill(pod corev1.Pod) {
	c.t.Helper()
	must(c.t, onlab.Signal(pod, "SIGKILL"))
}

func (c *cluster) component(name string) []corev1.Pod {
	c.t.Helper()
	return c.pods(client.MatchingLabels{"app.kubernetes.io/component": name})
}

func (c *cluster) podOn(node string, pods []corev1.Pod) corev1.Pod {
	c.t.Helper()
	i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == node })
	if i < 0 {
		c.t.Fatalf("none of the %d pods is on %s", len(pods), node)
	}
	return pods[i]
}
