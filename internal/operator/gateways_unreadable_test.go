package operator_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/status"
)

// failingGatewayLists is a client whose lists of Gateways fail with err until failuresLeft is used up.
type failingGatewayLists struct {
	client.WithWatch
	err          error
	failuresLeft atomic.Int64
}

func (w *failingGatewayLists) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if _, gateways := list.(*gatewayv1.GatewayList); gateways && w.failuresLeft.Add(-1) >= 0 {
		return w.err
	}
	return w.WithWatch.List(ctx, list, options...)
}

func TestANewReplicaWaitsForTheGatewaysThatHaveLoadBalancers(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.installGatewayAPI(t)
	c.applyGateway(t, berthSystem, onPort80)
	api, err := client.NewWithWatch(c.admin, client.Options{Scheme: cache.NewScheme()})
	must(t, err)
	// firstSeen returns the number of Gateways in a new cache's first snapshot, when so many lists of Gateways fail.
	firstSeen := func(failure error, lists int64) int {
		faulty := &failingGatewayLists{WithWatch: api, err: failure}
		faulty.failuresLeft.Store(lists)
		watched := cache.New(faulty, berthSystem, func() {})
		defer runInBackground(t, watched.Run)()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if !watched.WaitForSync(ctx) {
			t.Fatalf("with %q the cache never synced", failure)
		}
		return len(watched.Snapshot().GatewayAPI.Gateways)
	}
	resource := schema.GroupResource{Group: gatewayv1.GroupName, Resource: "gateways"}
	forbidden := apierrors.NewForbidden(resource, "", errors.New("no rule"))
	if seen := firstSeen(forbidden, 1000); seen != 0 {
		t.Errorf("with no rights it saw %d Gateways", seen)
	}

	c.apply(t, `
kind: LoadBalancer
metadata: {name: edge}
spec: {addresses: [192.0.2.1], claimRef: {kind: Gateway, namespace: %s, name: web}}`, berthSystem)
	balancer := await[berthv1.LoadBalancer](t, c, "", "edge", nil)
	balancer.Status.Phase = berthv1.PhaseBound
	must(t, c.Status().Update(t.Context(), balancer))
	// Six failed lists take longer than the cache's grace period for a kind that is not served.
	for _, failure := range []error{forbidden, apierrors.NewNotFound(resource, "")} {
		if firstSeen(failure, 6) != 1 {
			t.Errorf("after %q it would have fed the speakers without the Gateway", failure)
		}
	}
}

// stopOnDeploymentDelete is a client that stops the operator when a Deployment is deleted, as a real cluster would during an uninstall.
type stopOnDeploymentDelete struct {
	client.Client
	stop func()
}

func (s stopOnDeploymentDelete) Delete(ctx context.Context, object client.Object, options ...client.DeleteOption) error {
	if _, typed := object.(*appsv1.Deployment); typed || object.GetObjectKind().GroupVersionKind().Kind == "Deployment" {
		s.stop()
	}
	return s.Client.Delete(ctx, object, options...)
}

func (c *remoteCluster) testUninstallWithGateway(t *testing.T) {
	c.device.SetReachable(true)
	before := len(c.device.Tenants())
	c.installGatewayAPI(t)
	c.applyGatewayAPI(t, `kind: GatewayClass
metadata: {name: f5}
spec: {controllerName: berth.dev/gateway, parametersRef: {group: berth.dev, kind: LoadBalancerClass, name: f5}}`)
	c.applyGateway(t, "shop", "gatewayClassName: f5, listeners: [{name: http, protocol: HTTP, port: 80}]")
	c.awaitGateway(t, "shop", berthv1.ConditionServiceReady, status.ReasonServing)
	if tenants := c.device.Tenants(); len(tenants) != before+1 {
		t.Fatalf("got tenants %v, want one more than %d", tenants, before)
	}

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	session := installSession(stopOnDeploymentDelete{c.Client, c.leader.stop})
	c.applyIngress(t, berthSystem, "guest", "other", "guest.test") // No controller here would finish deleting the namespace.
	must(t, session.Uninstall(ctx, true))
	if tenants := c.device.Tenants(); len(tenants) != before {
		t.Errorf("the Gateway's tenant is still among %v", tenants)
	}
}
