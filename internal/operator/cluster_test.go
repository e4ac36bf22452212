package operator_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/cli/install"
	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/operator"
	"github.com/berth-lb/berth/test/apiserver"
)

const berthSystem = "berth-system"

// cluster is a real API server and etcd with deploy/install.yaml applied. It has no kubelet and no controllers.
type cluster struct {
	client.Client
	admin *rest.Config
}

// startCluster returns a cluster for this test alone. It is IPv4 only, unless flags such as "service-cluster-ip-range=..." say otherwise.
// Without flags, the API server may be one that an earlier test used and that was then wiped.
func startCluster(t *testing.T, flags ...string) *cluster {
	t.Helper()
	if len(flags) == 0 {
		return connect(t, servers.Borrow(t, applyInstall))
	}
	server := apiserver.Start(t, true, flags...)
	applyInstall(t, server)
	return connect(t, server)
}

func connect(t *testing.T, server apiserver.Server) *cluster {
	t.Helper()
	api, err := client.New(server.Admin, client.Options{Scheme: cache.NewScheme()})
	must(t, err)
	return &cluster{Client: api, admin: server.Admin}
}

func applyInstall(t *testing.T, server apiserver.Server) {
	t.Helper()
	manifests, err := os.ReadFile("../../deploy/install.yaml")
	must(t, err)
	connect(t, server).apply(t, "%s", manifests)
}

// installSession returns a session of the installer that uses the client and prints nothing.
func installSession(api client.Client) install.Session {
	return install.Session{
		Connect:  func() (client.Client, error) { return api, nil },
		Progress: func(string) {},
		Report:   func(string) {},
	}
}

// replica is a running operator.
type replica struct {
	feedAddress string
	stop        func()
	metrics     http.Handler
}

// startOperator runs a replica with the shipped RBAC rules. If wrap is not nil, the replica's API calls go through it.
func (c *cluster) startOperator(t *testing.T, options operator.Options, wrap roundTripper) replica {
	t.Helper()
	config := rest.CopyConfig(c.admin)
	config.Impersonate.UserName = "system:serviceaccount:" + berthSystem + ":berth-operator"
	if wrap != nil {
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return wrappedTransport{wrap, next} })
	}
	logs := &syncBuffer{}
	options.Logger = slog.New(slog.NewTextHandler(logs, &slog.HandlerOptions{Level: slog.LevelDebug}))
	options.Proxies = children.Options{
		Namespace:        berthSystem,
		Image:            "registry.test/berth:1",
		ImagePullSecrets: []string{"pull"},
		GatewayAliases:   true,
	}
	options.CreateDefaultClass = true
	if options.FeedListener == nil {
		options.FeedListener = listen(t, "127.0.0.1:0")
	}
	running, err := operator.New(config, options)
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("operator %s:\n%s", options.Name, logs.tail())
		}
	})
	return replica{options.FeedListener.Addr().String(), runInBackground(t, running.Run), running.MetricsHandler()}
}

// alwaysLead is a value for Options.Lead that makes a replica act as the leader with no election, even if another replica does too.
func alwaysLead(ctx context.Context, write func(context.Context)) { write(ctx) }

// neverLead is a value for Options.Lead that keeps a replica from becoming the leader.
func neverLead(ctx context.Context, _ func(context.Context)) { <-ctx.Done() }

// roundTripper lets a test observe or break a replica's API calls.
type roundTripper func(request *http.Request, next http.RoundTripper) (*http.Response, error)

type wrappedTransport struct {
	wrap roundTripper
	next http.RoundTripper
}

func (w wrappedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	return w.wrap(request, w.next)
}

// isWrite reports whether a request changes the cluster. It does not count leader election, or TokenReviews, which store nothing.
func isWrite(request *http.Request) bool {
	path := request.URL.Path
	return request.Method != http.MethodGet && !strings.Contains(path, "/leases") && !strings.Contains(path, "/tokenreviews")
}

func listen(t *testing.T, address string) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	must(t, err)
	return listener
}

func runInBackground(t *testing.T, run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

type syncBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *syncBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *syncBuffer) tail() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.buffer.Bytes()[max(0, b.buffer.Len()-6000):])
}

func (c *cluster) tryApply(manifests string) error {
	decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(manifests), 4096)
	for {
		object := &unstructured.Unstructured{}
		if err := decoder.Decode(&object.Object); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if len(object.Object) == 0 {
			continue
		}
		if object.GetAPIVersion() == "" {
			object.SetAPIVersion(berthv1.APIVersion)
		}
		configuration := client.ApplyConfigurationFromUnstructured(object)
		if err := c.Apply(context.Background(), configuration, client.FieldOwner("test"), client.ForceOwnership); err != nil {
			return err
		}
	}
}

// apply formats YAML manifests and applies them server-side. An object with no apiVersion gets Berth's.
func (c *cluster) apply(t *testing.T, format string, values ...any) {
	t.Helper()
	must(t, c.tryApply(fmt.Sprintf(format, values...)))
}

func (c *cluster) patch(t *testing.T, object client.Object, mergePatch string) {
	t.Helper()
	must(t, c.Patch(t.Context(), object, client.RawPatch(types.MergePatchType, []byte(mergePatch))))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(50 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

type object[T any] interface {
	*T
	client.Object
}

// await returns an object once it exists and passes the test.
func await[T any, P object[T]](t *testing.T, c *cluster, namespace, name string, test func(P) bool) P {
	t.Helper()
	var found P
	eventually(t, func() error {
		found = new(T)
		if err := c.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, found); err != nil {
			return err
		}
		if test != nil && !test(found) {
			found.SetManagedFields(nil)
			return fmt.Errorf("never as expected: %+v", *found)
		}
		return nil
	})
	return found
}

func awaitGone[T any, P object[T]](t *testing.T, c *cluster, namespace, name string) {
	t.Helper()
	eventually(t, func() error {
		if err := c.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, P(new(T))); !apierrors.IsNotFound(err) {
			return fmt.Errorf("%T %s is still there: %w", new(T), name, err)
		}
		return nil
	})
}

// awaitReason returns a claim once its Ready condition, for its current spec, has this reason.
func (c *cluster) awaitReason(t *testing.T, namespace, name, reason string) *berthv1.LoadBalancerClaim {
	t.Helper()
	return await(t, c, namespace, name, func(claim *berthv1.LoadBalancerClaim) bool {
		ready := meta.FindStatusCondition(claim.Status.Conditions, berthv1.ConditionReady)
		return claim.Status.ObservedGeneration == claim.Generation && ready != nil && ready.Reason == reason
	})
}

func (c *cluster) awaitEvent(t *testing.T, namespace, about, reason, text string) {
	t.Helper()
	eventually(t, func() error {
		var events corev1.EventList
		must(t, c.List(t.Context(), &events, client.InNamespace(namespace), client.MatchingFields{"involvedObject.name": about}))
		var seen []string
		for _, event := range events.Items {
			if event.Reason == reason && strings.Contains(event.Message, text) {
				return nil
			}
			seen = append(seen, event.Reason+": "+event.Message)
		}
		return fmt.Errorf("%s has no event %s with %q, only %q", about, reason, text, seen)
	})
}

// addTeam creates a namespace, and a pool of the addresses that only that namespace may use.
func (c *cluster) addTeam(t *testing.T, namespace, addresses string) {
	t.Helper()
	c.apply(t, `
apiVersion: v1
kind: Namespace
metadata: {name: %[1]s}
---
kind: AddressPool
metadata: {name: %[1]s}
spec: {addresses: [%[2]s], namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}}`, namespace, addresses)
}

func (c *cluster) applyClaim(t *testing.T, namespace, name, spec string) {
	t.Helper()
	c.apply(t, "kind: LoadBalancerClaim\nmetadata: {namespace: %s, name: %s}\nspec: %s", namespace, name, spec)
}

func (c *cluster) applyIngress(t *testing.T, namespace, name, class, host string) {
	t.Helper()
	c.apply(t, `
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {namespace: %s, name: %s}
spec:
  ingressClassName: %s
  rules:
  - host: %s
    http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: app, port: {number: 80}}}}]}`, namespace, name, class, host)
}
