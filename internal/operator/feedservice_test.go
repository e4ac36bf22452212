package operator_test

import (
	"fmt"
	"maps"
	"net"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed/mount"
	"github.com/berth-lb/berth/internal/operator"
)

// awaitPublishedFeed returns the feed's Service once it passes the test and pods are told its address.
func (c *cluster) awaitPublishedFeed(t *testing.T, test func(*corev1.Service) bool) *corev1.Service {
	t.Helper()
	service := await(t, c, berthSystem, children.FeedName, test)
	await(t, c, berthSystem, children.FeedName, func(published *corev1.ConfigMap) bool {
		return published.Data[mount.AddressFile] == net.JoinHostPort(service.Spec.ClusterIP, "9443")
	})
	return service
}

// awaitReconcile returns once the leader has finished a reconcile that began after the call.
// It creates two classes whose names start with the given name, and waits for their status.
func (c *cluster) awaitReconcile(t *testing.T, name string) {
	t.Helper()
	for _, class := range []string{name + "-1", name + "-2"} {
		c.apply(t, "kind: LoadBalancerClass\nmetadata: {name: %s}\nspec: {}", class)
		await(t, c, "", class, func(class *berthv1.LoadBalancerClass) bool { return class.Status.ObservedGeneration > 0 })
	}
}

func TestTheFeedsServiceIsKeptWorking(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	deployment := await[appsv1.Deployment](t, c, berthSystem, "berth-operator", nil)
	c.patch(t, deployment, `{"metadata":{"labels":{"app.kubernetes.io/managed-by":"Helm"},
		"annotations":{"meta.helm.sh/release-name":"berth","meta.helm.sh/release-namespace":"berth-system","other":"x"}}}`)
	options := operator.Options{Name: "only", Lead: alwaysLead}
	running := c.startOperator(t, options, nil)
	shipped := c.awaitPublishedFeed(t, nil)
	asShipped := func(service *corev1.Service) bool { return equality.Semantic.DeepEqual(service.Spec, shipped.Spec) }
	whileStopped := func(change func()) {
		running.stop()
		change()
		running = c.startOperator(t, options, nil)
	}

	// The same cluster IP lets speakers and proxies reconnect without waiting for their kubelets.
	must(t, c.Delete(t.Context(), shipped))
	restored := c.awaitPublishedFeed(t, asShipped)
	wantAnnotations := map[string]string{
		"helm.sh/resource-policy": "keep", "meta.helm.sh/release-name": "berth", "meta.helm.sh/release-namespace": berthSystem,
	}
	if !maps.Equal(restored.Annotations, wantAnnotations) || restored.Labels["app.kubernetes.io/managed-by"] != "Helm" {
		t.Errorf("Helm would not take the Service for its own: labels %v, annotations %v", restored.Labels, restored.Annotations)
	}

	for _, edit := range []string{
		`{"spec":{"selector":null}}`,
		`{"spec":{"selector":{"app.kubernetes.io/component":"speaker"}}}`,
		`{"spec":{"selector":{"app.kubernetes.io/component":null}}}`,
		`{"spec":{"selector":{"typo":"x"}}}`,
		`{"spec":{"ports":[{"name":"feed","port":443,"targetPort":9443}]}}`,
		`{"spec":{"ports":[{"name":"feed","port":9443,"targetPort":8080}]}}`,
		`{"spec":{"ports":[{"name":"feed","port":9443,"protocol":"UDP"}]}}`,
		`{"spec":{"internalTrafficPolicy":"Local"}}`,
		`{"spec":{"type":"ExternalName","externalName":"a.test","ipFamilyPolicy":null}}`,
	} {
		t.Log(edit)
		c.patch(t, await[corev1.Service](t, c, berthSystem, children.FeedName, nil), edit)
		c.awaitPublishedFeed(t, asShipped)
	}

	// An installer may add to the Service, and the operator does not undo that.
	edited := await[corev1.Service](t, c, berthSystem, children.FeedName, nil)
	c.patch(t, edited, `{"metadata":{"labels":{"team":"network"}},"spec":{"selector":{"app.kubernetes.io/instance":"berth"},
		"ports":[{"name":"feed","port":9443,"targetPort":"feed"},{"name":"metrics","port":8080}]}}`)
	c.awaitReconcile(t, "edited")
	if now := await[corev1.Service](t, c, berthSystem, children.FeedName, nil); now.ResourceVersion != edited.ResourceVersion {
		t.Errorf("the operator changed a Service that works to %+v", now.Spec)
	}

	// A headless Service is replaced. Another Service has the old cluster IP by now, so pods are told of a new one.
	whileStopped(func() {
		must(t, c.Delete(t.Context(), edited))
		const service = "apiVersion: v1\nkind: Service\nmetadata: {namespace: %s, name: %s}\nspec: {clusterIP: %s, ports: [{port: 9443}]}"
		c.apply(t, service, berthSystem, children.FeedName, corev1.ClusterIPNone)
		eventually(t, func() error { return c.tryApply(fmt.Sprintf(service, "default", "other", shipped.Spec.ClusterIP)) })
	})
	moved := c.awaitPublishedFeed(t, func(service *corev1.Service) bool { return service.Spec.ClusterIP != corev1.ClusterIPNone })

	// An operator outlives its Deployment for a moment during an uninstall.
	must(t, c.Delete(t.Context(), deployment))
	must(t, c.Delete(t.Context(), moved))
	c.awaitReconcile(t, "uninstalled")
	err := c.Get(t.Context(), client.ObjectKeyFromObject(moved), &corev1.Service{})
	if !apierrors.IsNotFound(err) {
		t.Errorf("the Service came back during an uninstall: %v", err)
	}
}
