package operator_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/operator"
)

// addressesOnceAllBound waits until the namespace has count bound claims, and returns the LoadBalancer of each address.
// It fails the test as soon as two LoadBalancers list the same address.
func (c *cluster) addressesOnceAllBound(t *testing.T, namespace string, count int) map[string]string {
	t.Helper()
	var owners map[string]string
	eventually(t, func() error {
		var balancers berthv1.LoadBalancerList
		var claims berthv1.LoadBalancerClaimList
		must(t, errors.Join(c.List(t.Context(), &balancers), c.List(t.Context(), &claims, client.InNamespace(namespace))))
		owners = map[string]string{}
		for _, balancer := range balancers.Items {
			if other, taken := owners[balancer.Spec.Addresses[0]]; taken {
				t.Fatalf("%s belongs to %s and %s", balancer.Spec.Addresses[0], other, balancer.Name)
			}
			owners[balancer.Spec.Addresses[0]] = balancer.Name
		}
		bound := 0
		for _, claim := range claims.Items {
			if len(claim.Status.Addresses) == 1 && owners[claim.Status.Addresses[0]] == claim.Status.LoadBalancerName {
				bound++
			}
		}
		if bound != count || len(owners) != count {
			return fmt.Errorf("%d claims are bound to %d load balancers, want %d", bound, len(owners), count)
		}
		return nil
	})
	return owners
}

func TestFiftyClaimsGetFiftyAddressesThoughOperatorsDieAndOverlap(t *testing.T) {
	c := startCluster(t)
	c.addTeam(t, "rush", "192.0.2.1-192.0.2.50")
	c.apply(t, `
apiVersion: v1
kind: Namespace
metadata:
  name: rush
  annotations:
    berth.dev/max-load-balancers: "50"
    berth.dev/max-proxies: "100"
    berth.dev/max-proxy-cpu: "5"
    berth.dev/max-proxy-memory: 5Gi`)

	// The first operator dies after its twentieth LoadBalancer is stored, and before it gets the API server's response.
	var created atomic.Int32
	died := make(chan struct{})
	hook := func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if isWrite(request) && created.Load() >= 20 {
			return nil, errors.New("killed")
		}
		response, err := next.RoundTrip(request)
		if request.Method == http.MethodPost && strings.HasSuffix(request.URL.Path, "/loadbalancers") && created.Add(1) == 20 {
			close(died)
			return nil, errors.Join(errors.New("killed"), err, response.Body.Close())
		}
		return response, err
	}
	first := c.startOperator(t, operator.Options{Name: "first", Lead: alwaysLead}, hook)
	var teams sync.WaitGroup
	for i := range 50 {
		teams.Go(func() {
			if err := c.tryApply(fmt.Sprintf("kind: LoadBalancerClaim\nmetadata: {namespace: rush, name: c%d}", i)); err != nil {
				t.Error(err)
			}
		})
	}
	teams.Wait()
	<-died
	first.stop()
	var early berthv1.LoadBalancerList
	must(t, c.List(t.Context(), &early))

	c.startOperator(t, operator.Options{Name: "second", Lead: alwaysLead}, nil)
	c.startOperator(t, operator.Options{Name: "third", Lead: alwaysLead}, nil)
	owners := c.addressesOnceAllBound(t, "rush", 50)
	for _, balancer := range early.Items {
		if owners[balancer.Spec.Addresses[0]] != balancer.Name {
			t.Errorf("%s lost %s", balancer.Name, balancer.Spec.Addresses[0])
		}
	}
}

// frozenBody is the body of a watch, which stops delivering events once frozen is true.
type frozenBody struct {
	io.ReadCloser
	frozen *atomic.Bool
	done   <-chan struct{}
}

func (b frozenBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	if b.frozen.Load() {
		<-b.done
		return 0, io.EOF
	}
	return n, err
}

func TestAnOperatorWithAStaleCacheDestroysNothing(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.addTeam(t, "shop", "192.0.2.1-192.0.2.9")
	// This operator's watch of claims freezes, so to it a new claim's load balancer looks abandoned.
	var frozen atomic.Bool
	var deletes, liveReads atomic.Int32
	hook := func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		ofClaims := strings.HasSuffix(request.URL.Path, "/loadbalancerclaims")
		switch {
		case request.Method == http.MethodDelete:
			deletes.Add(1)
		case err == nil && ofClaims && request.URL.Query().Has("watch"):
			response.Body = frozenBody{response.Body, &frozen, request.Context().Done()}
		case ofClaims && frozen.Load():
			liveReads.Add(1)
		}
		return response, err
	}
	c.startOperator(t, operator.Options{Name: "stale", Lead: alwaysLead}, hook)
	c.applyClaim(t, "shop", "old", "{}")
	c.awaitReason(t, "shop", "old", provisioned)
	frozen.Store(true)

	c.startOperator(t, operator.Options{Name: "fresh", Lead: alwaysLead}, nil)
	c.applyClaim(t, "shop", "new", "{}")
	claim := c.awaitReason(t, "shop", "new", provisioned)
	deployment := await[appsv1.Deployment](t, c, berthSystem, plan.ChildName(claim.Status.LoadBalancerName), nil)
	seen := liveReads.Load()
	eventually(t, func() error {
		c.patch(t, deployment, fmt.Sprintf(`{"metadata":{"annotations":{"nudge":"%d"}}}`, liveReads.Load()))
		if liveReads.Load() < seen+2 && deletes.Load() == 0 {
			return errors.New("the stale operator has not run two reconciles")
		}
		return nil
	})
	if deletes.Load() > 0 {
		t.Fatal("the stale operator deleted something")
	}

	// Losing the ledger loses no address either.
	before := c.addressesOnceAllBound(t, "shop", 2)
	must(t, c.Delete(t.Context(), await[corev1.ConfigMap](t, c, berthSystem, "berth-addresses", nil)))
	c.applyClaim(t, "shop", "third", "{}")
	after := c.addressesOnceAllBound(t, "shop", 3)
	for address, owner := range before {
		if after[address] != owner {
			t.Errorf("%s went from %s to %s", address, owner, after[address])
		}
	}
}
