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
	"github.com/berth-lb/berth/internal/cli/install"
	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/status"
)

// withholding fails so many lists of Gateways.
type withholding struct {
	client.WithWatch
	err   error
	lists atomic.Int64
}

func (w *withholding) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if _, gateways := list.(*gatewayv1.GatewayList); gateways && w.lists.Add(-1) >= 0 {
		return w.err
	}
	return w.WithWatch.List(ctx, list, options...)
}

func TestANewReplicaWaitsForTheGatewaysThatHaveLoadBalancers(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.installGatewayAPI(t)
	c.gateway(t, berthSystem, onPort80)
	api, err := client.NewWithWatch(c.admin, client.Options{Scheme: cache.NewScheme()})
	must(t, err)
	firstSeen := func(failure error, lists int64) int {
		faulty := &withholding{WithWatch: api, err: failure}
		faulty.lists.Store(lists)
		m := cache.New(faulty, berthSystem, func() {})
		defer background(t, m.Run)()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if !m.WaitUntilFull(ctx) {
			t.Fatalf("with %q the mirror never filled", failure)
		}
		return len(m.Snapshot().GatewayAPI.Gateways)
	}
	resource := schema.GroupResource{Group: gatewayv1.GroupName, Resource: "gateways"}
	forbidden := apierrors.NewForbidden(resource, "", errors.New("no rule"))
	if seen := firstSeen(forbidden, 1000); seen != 0 {
		t.Errorf("with no rights it saw %d Gateways", seen)
	}

	c.apply(t, "kind: LoadBalancer\nmetadata: {name: edge}\nspec: {addresses: [192.0.2.1], claimRef: {kind: Gateway, namespace: %s, name: web}}", berthSystem)
	balancer := await[berthv1.LoadBalancer](t, c, "", "edge", nil)
	balancer.Status.Phase = berthv1.PhaseBound
	must(t, c.Status().Update(t.Context(), balancer))
	// Six lists outlast the doubt about a kind that is not served.
	for _, failure := range []error{forbidden, apierrors.NewNotFound(resource, "")} {
		if firstSeen(failure, 6) != 1 {
			t.Errorf("after %q it would have fed the speakers without the Gateway", failure)
		}
	}
}

// stopping ends the operator with its Deployment, as a cluster would.
type stopping struct {
	client.Client
	stop func()
}

func (s stopping) Delete(ctx context.Context, object client.Object, options ...client.DeleteOption) error {
	if _, typed := object.(*appsv1.Deployment); typed || object.GetObjectKind().GroupVersionKind().Kind == "Deployment" {
		s.stop()
	}
	return s.Client.Delete(ctx, object, options...)
}

func (c *outside) uninstallWithAGateway(t *testing.T) {
	c.device.SetReachable(true)
	before := len(c.device.Tenants())
	c.installGatewayAPI(t)
	c.applyGatewayAPI(t, "kind: GatewayClass\nmetadata: {name: f5}\nspec: {controllerName: berth.dev/gateway, parametersRef: {group: berth.dev, kind: LoadBalancerClass, name: f5}}")
	c.gateway(t, "shop", "gatewayClassName: f5, listeners: [{name: http, protocol: HTTP, port: 80}]")
	c.awaitGateway(t, "shop", berthv1.ConditionServiceReady, status.ReasonServing)
	if tenants := c.device.Tenants(); len(tenants) != before+1 {
		t.Fatalf("got tenants %v, want one more than %d", tenants, before)
	}

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	session := install.Session{Connect: func() (client.Client, error) { return stopping{c.Client, c.leader.stop}, nil }, Progress: func(string) {}, Report: func(string) {}}
	c.ingress(t, berthSystem, "guest", "other", "guest.test") // No controller here would finish deleting the namespace.
	must(t, session.Uninstall(ctx, true))
	if tenants := c.device.Tenants(); len(tenants) != before {
		t.Errorf("the Gateway's tenant is still among %v", tenants)
	}
}
