//go:build linux

// Package annotations sends real requests through the translator and the builtin proxy, for each of ingress-nginx's annotations.
package annotations

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/dataplane/builtin"
	"github.com/berth-lb/berth/internal/routing"
)

const (
	// requestTimeout only turns a hang into a failure. No passing test waits that long.
	requestTimeout = 30 * time.Second
	// shortTimeout is how long a test waits for something that it expects not to happen.
	shortTimeout = 3 * time.Second
)

// manifest describes an Ingress with one path. By default it is in namespace shop, and routes the Prefix shop.test/ to Service app.
type manifest struct {
	namespace, host, path, pathType, service string
	// annotations are "name=value" pairs, separated by " | ". A name with no prefix gets ingress-nginx's prefix.
	annotations string
	tls         bool
}

// ingress builds the Ingress. It leaves out the annotation whose name is in "without".
func (m manifest) ingress(name, without string) *networkingv1.Ingress {
	var object networkingv1.Ingress
	host := cmp.Or(m.host, "shop.test")
	text := fmt.Sprintf(`
metadata: {name: %s, namespace: %s}
spec:
  rules:
  - host: %q
    http:
      paths:
      - {path: %q, pathType: %s, backend: {service: {name: %s, port: {name: http}}}}
`, name, cmp.Or(m.namespace, "shop"), host, cmp.Or(m.path, "/"), cmp.Or(m.pathType, "Prefix"), cmp.Or(m.service, "app"))
	if m.tls {
		text += fmt.Sprintf("  tls: [{hosts: [%q]}]\n", host)
	}
	panicOn(yaml.UnmarshalStrict([]byte(text), &object))
	object.Annotations = map[string]string{}
	for pair := range strings.SplitSeq(m.annotations, " | ") {
		if key, value, set := strings.Cut(pair, "="); set && key != without {
			if !strings.Contains(key, "/") {
				key = annotations.Prefix + key
			}
			object.Annotations[key] = value
		}
	}
	return &object
}

func panicOn(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	panicOn(err)
	return value
}

// rig is a running builtin proxy, with its backends and a client. All of them listen on the loopback address.
type rig struct {
	t      *testing.T
	in     ingress.Input
	faults []fault.Fault
	proxy  *builtin.Proxy
	// ports has the real address of each listener, by the listener's port in the route table.
	ports   map[uint16]string
	servers map[string]*httptest.Server
	// neverAccepts is the endpoint of the Service "silent".
	neverAccepts net.Listener
	client       *http.Client
	tls          *tls.Config
	// timeout bounds each request. A test shortens it when it expects an effect not to happen.
	timeout time.Duration
	// The CA in Secret "ca" has signed shortChain directly, and longChain through two intermediates.
	// Their common names are "near" and "far". The backends of those names serve them.
	shortChain, longChain tls.Certificate
	// hits counts the requests that backends have received, other than the auth service and the mirror.
	hits atomic.Int32

	authRequests, mirrorRequests, hangingRequests chan receivedRequest
	// logLines has each line of the access log, as a Body.
	logLines chan receivedRequest
}

// Write receives the proxy's access log.
func (r *rig) Write(line []byte) (int, error) {
	trySend(r.logLines, receivedRequest{Body: string(line)})
	return len(line), nil
}

func trySend(to chan receivedRequest, s receivedRequest) {
	select {
	case to <- s:
	default:
	}
}

// next returns the next request from a channel, or the zero value if none comes in time.
func (r *rig) next(from chan receivedRequest) receivedRequest { return nextWithin(from, r.timeout) }

func nextWithin(from chan receivedRequest, limit time.Duration) receivedRequest {
	select {
	case s := <-from:
		return s
	case <-time.After(limit):
		return receivedRequest{}
	}
}

// newRig starts a proxy for one shared claim. The manifests become its Ingresses, oldest first.
// The annotation whose name is in "without" is left out of every Ingress.
func newRig(t *testing.T, compatible bool, defaults map[string]string, without string, manifests ...manifest) *rig {
	r := &rig{
		t:               t,
		timeout:         requestTimeout,
		ports:           map[uint16]string{},
		servers:         map[string]*httptest.Server{},
		tls:             &tls.Config{InsecureSkipVerify: true},
		authRequests:    make(chan receivedRequest, 64),
		mirrorRequests:  make(chan receivedRequest, 64),
		hangingRequests: make(chan receivedRequest, 64),
		logLines:        make(chan receivedRequest, 64),
	}
	r.in.Targets = []ingress.Target{{
		Claim:              types.NamespacedName{Namespace: "shop", Name: "web"},
		Classless:          true,
		Namespaces:         labels.Everything(),
		AnnotationDefaults: defaults,
		HostGrants:         []berthv1.HostGrant{{Host: "shop.test", Namespaces: []string{"shop", "team"}}},
		Frontend: routing.Frontend{IngressNginx: compatible, Listeners: []routing.Listener{
			{Name: "http", Protocol: routing.HTTP, Port: 80},
			{Name: "https", Protocol: routing.HTTPS, Port: 8443},
		}},
	}}
	for i, m := range manifests {
		r.in.Ingresses = append(r.in.Ingresses, m.ingress("i"+strconv.Itoa(i), without))
		r.in.Ingresses[i].CreationTimestamp = metav1.Unix(int64(i), 0)
	}
	r.addObjects()
	listen := func(l routing.Listener) ([]net.Listener, error) {
		socket, err := net.Listen("tcp", "127.0.0.1:0")
		if err == nil {
			r.ports[l.Port] = socket.Addr().String()
		}
		return []net.Listener{socket}, err
	}
	r.proxy = builtin.New(builtin.Options{Logger: slog.New(slog.DiscardHandler), AccessLog: r, Listen: listen})
	// The client connects to the proxy, whatever host a URL has.
	dialProxy := func(_ context.Context, _, address string) (net.Conn, error) {
		if strings.HasSuffix(address, ":443") {
			return net.Dial("tcp", r.ports[8443])
		}
		return net.Dial("tcp", r.ports[80])
	}
	r.client = &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport:     &http.Transport{TLSClientConfig: r.tls, DisableKeepAlives: true, DialContext: dialProxy},
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		_ = r.proxy.Shutdown(ctx)
	})
	r.apply()
	return r
}

// apply translates the rig's input, and gives the table to the proxy.
func (r *rig) apply() {
	result := ingress.Translate(r.in)
	r.faults = result.Faults
	if err := r.proxy.Apply(result.Tables[r.in.Targets[0].Claim]); err != nil {
		r.t.Fatal(err)
	}
}

// parallelSubtests returns a function that starts a subtest, and a function that waits for all of them.
// Unlike t.Parallel, it runs more subtests at once than there are cores, since they spend most of their time waiting.
func parallelSubtests(t *testing.T) (run func(name string, test func(*testing.T)), wait func()) {
	var all sync.WaitGroup
	slots := make(chan struct{}, 16)
	return func(name string, test func(*testing.T)) {
		slots <- struct{}{}
		all.Go(func() {
			t.Run(name, test)
			<-slots
		})
	}, all.Wait
}
