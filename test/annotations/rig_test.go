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

// patience only turns a hang into a failure. window is how long a thing is watched not to happen.
const patience, window = 30 * time.Second, 3 * time.Second

// manifest is an Ingress. It defaults to shop.test/ of type Prefix, in namespace shop, to Service app.
type manifest struct {
	namespace, host, path, pathType, service string
	// annotations are "name=value" between " | ". A name with no prefix gets ingress-nginx's.
	annotations string
	tls         bool
}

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
	check(yaml.UnmarshalStrict([]byte(text), &object))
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

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T { check(err); return value }

type rig struct {
	t       *testing.T
	in      ingress.Input
	faults  []fault.Fault
	proxy   *builtin.Proxy
	ports   map[uint16]string
	servers map[string]*httptest.Server
	silent  net.Listener
	client  *http.Client
	tls     *tls.Config
	// wait bounds a request. It is short where an effect is expected not to come.
	wait time.Duration
	// near is signed by the CA in Secret ca, and far by way of two intermediates.
	near, far                  tls.Certificate
	hits                       atomic.Int32
	asked, copied, held, lines chan seen
}

func (r *rig) Write(line []byte) (int, error) {
	offer(r.lines, seen{Body: string(line)})
	return len(line), nil
}

func offer(to chan seen, s seen) {
	select {
	case to <- s:
	default:
	}
}

func (r *rig) next(from chan seen) seen { return nextWithin(from, r.wait) }

func nextWithin(from chan seen, limit time.Duration) seen {
	select {
	case s := <-from:
		return s
	case <-time.After(limit):
		return seen{}
	}
}

func newRig(t *testing.T, compatible bool, defaults map[string]string, without string, manifests ...manifest) *rig {
	r := &rig{t: t, wait: patience, ports: map[uint16]string{}, servers: map[string]*httptest.Server{}, tls: &tls.Config{InsecureSkipVerify: true},
		asked: make(chan seen, 64), copied: make(chan seen, 64), held: make(chan seen, 64), lines: make(chan seen, 64)}
	r.in.Targets = []ingress.Target{{
		Claim: types.NamespacedName{Namespace: "shop", Name: "web"}, Classless: true, Namespaces: labels.Everything(), AnnotationDefaults: defaults,
		HostGrants: []berthv1.HostGrant{{Host: "shop.test", Namespaces: []string{"shop", "team"}}},
		Frontend: routing.Frontend{IngressNginx: compatible, Listeners: []routing.Listener{
			{Name: "http", Protocol: routing.HTTP, Port: 80}, {Name: "https", Protocol: routing.HTTPS, Port: 8443}}},
	}}
	for i, m := range manifests {
		r.in.Ingresses = append(r.in.Ingresses, m.ingress("i"+strconv.Itoa(i), without))
		r.in.Ingresses[i].CreationTimestamp = metav1.Unix(int64(i), 0)
	}
	r.addObjects()
	r.proxy = builtin.New(builtin.Options{Logger: slog.New(slog.DiscardHandler), AccessLog: r, Listen: func(l routing.Listener) ([]net.Listener, error) {
		socket, err := net.Listen("tcp", "127.0.0.1:0")
		if err == nil {
			r.ports[l.Port] = socket.Addr().String()
		}
		return []net.Listener{socket}, err
	}})
	r.client = &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{TLSClientConfig: r.tls, DisableKeepAlives: true, DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			if strings.HasSuffix(address, ":443") {
				return net.Dial("tcp", r.ports[8443])
			}
			return net.Dial("tcp", r.ports[80])
		}},
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		_ = r.proxy.Shutdown(ctx)
	})
	r.apply()
	return r
}

func (r *rig) apply() {
	result := ingress.Translate(r.in)
	r.faults = result.Faults
	if err := r.proxy.Apply(result.Tables[r.in.Targets[0].Claim]); err != nil {
		r.t.Fatal(err)
	}
}

// together runs subtests side by side, and more of them than there are cores, since most of their time is waiting.
func together(t *testing.T) (run func(name string, test func(*testing.T)), wait func()) {
	var all sync.WaitGroup
	room := make(chan struct{}, 16)
	return func(name string, test func(*testing.T)) {
		room <- struct{}{}
		all.Go(func() { t.Run(name, test); <-room })
	}, all.Wait
}
