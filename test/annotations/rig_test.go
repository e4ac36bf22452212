//go:build linux

// Package annotations sends real requests through the translator and the builtin proxy, for each of ingress-nginx's annotations.
package annotations

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/berth-lb/berth/internal/proxy"
	"github.com/berth-lb/berth/internal/proxy/certtest"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/translate/ingress"
	"github.com/berth-lb/berth/internal/translate/nginx"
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
				key = nginx.Prefix + key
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

// seen is what a backend received.
type seen struct {
	Name, Method, Host, Target, Proto, Body string
	Header                                  http.Header
	Length                                  int64
	SNI, Client                             string
	Version, Suite                          uint16
}

type rig struct {
	t       *testing.T
	in      ingress.Input
	faults  []ingress.Fault
	proxy   *proxy.Proxy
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
		Frontend: routing.Frontend{IngressNginx: compatible, Listeners: []routing.Listener{
			{Name: "http", Protocol: routing.HTTP, Port: 80}, {Name: "https", Protocol: routing.HTTPS, Port: 8443}}},
	}}
	for i, m := range manifests {
		r.in.Ingresses = append(r.in.Ingresses, m.ingress("i"+strconv.Itoa(i), without))
		r.in.Ingresses[i].CreationTimestamp = metav1.Unix(int64(i), 0)
	}
	r.addObjects()
	r.proxy = proxy.New(proxy.Options{Logger: slog.New(slog.DiscardHandler), AccessLog: r, Listen: func(l routing.Listener) ([]net.Listener, error) {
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

func (r *rig) addObjects() {
	root := certtest.NewCA(r.t, "root", nil, nil)
	upper := certtest.NewCA(r.t, "upper", root, nil)
	lower := certtest.NewCA(r.t, "lower", upper, nil)
	leaf := func(c *x509.Certificate) {
		c.IsCA, c.KeyUsage, c.DNSNames = false, x509.KeyUsageDigitalSignature, []string{"backend.test"}
	}
	near, far := certtest.NewCA(r.t, "near", root, leaf), certtest.NewCA(r.t, "far", lower, leaf)
	r.near = must(tls.X509KeyPair(near.Certificate, near.Key))
	r.far = must(tls.X509KeyPair(slices.Concat(far.Certificate, lower.Certificate, upper.Certificate), far.Key))
	const hash = "{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=" // of "password"
	for name, data := range map[string]map[string][]byte{
		"ca":    {"ca.crt": root.Certificate, "tls.crt": near.Certificate, "tls.key": near.Key},
		"users": {"auth": []byte("user:" + hash)}, "map": {"user": []byte(hash)},
		"mixed": {"auth": []byte("user:" + hash + "\nSECRET:SECRET")}, "crypt": {"auth": []byte("user:SECRET")},
	} {
		r.in.Secrets = append(r.in.Secrets, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Data: data})
	}
	r.in.ConfigMaps = []*corev1.ConfigMap{{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "headers"}, Data: map[string]string{"X-Map": "yes"}}}
	for _, name := range []string{"app", "other", "auth", "mirror", "p0", "p1", "p2", "p3", "near", "far"} {
		server := httptest.NewUnstartedServer(r.handler(name))
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		if certificate, secure := map[string]tls.Certificate{"near": r.near, "far": r.far}[name]; secure {
			server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequestClientCert}
			server.StartTLS()
		} else {
			server.Config.Protocols = new(http.Protocols)
			server.Config.Protocols.SetHTTP1(true)
			server.Config.Protocols.SetUnencryptedHTTP2(true)
			server.Start()
		}
		r.t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
		r.servers[name] = server
		r.addService("shop", name, server.Listener)
	}
	silent := must(net.Listen("tcp", "127.0.0.1:0"))
	r.t.Cleanup(func() { _ = silent.Close() })
	r.silent = silent
	r.addService("shop", "silent", silent)
	r.addService("shop", "empty")
	r.addService("team", "app", r.servers["other"].Listener)
	r.addService("shop", "two", r.servers["p0"].Listener, r.servers["p1"].Listener)
	r.addService("shop", "four", r.servers["p0"].Listener, r.servers["p1"].Listener, r.servers["p2"].Listener, r.servers["p3"].Listener)
	// Its cluster IP and port lead to another server than its endpoint does.
	virtual := r.addService("shop", "virtual", r.servers["app"].Listener)
	virtual.Spec.ClusterIP, virtual.Spec.Ports[0].Port = "127.0.0.1", portOf(r.servers["other"].Listener)
}

func portOf(l net.Listener) int32 { return int32(l.Addr().(*net.TCPAddr).Port) }

func (r *rig) addService(namespace, name string, sockets ...net.Listener) *corev1.Service {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "http", Port: 80}}}}
	r.in.Services = append(r.in.Services, service)
	for _, socket := range sockets {
		r.in.EndpointSlices = append(r.in.EndpointSlices, &discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Labels: map[string]string{discoveryv1.LabelServiceName: name}},
			Ports:      []discoveryv1.EndpointPort{{Name: new("http"), Port: new(portOf(socket))}},
			Endpoints:  []discoveryv1.Endpoint{{Addresses: []string{"127.0.0.1"}}},
		})
	}
	return service
}

// handler describes each request, and does what its Do- headers say.
func (r *rig) handler(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, q *http.Request) {
		s := seen{Name: name, Method: q.Method, Host: q.Host, Target: q.RequestURI, Proto: q.Proto, Header: q.Header, Length: q.ContentLength}
		if q.TLS != nil {
			s.SNI, s.Version, s.Suite = q.TLS.ServerName, q.TLS.Version, q.TLS.CipherSuite
			if len(q.TLS.PeerCertificates) > 0 {
				s.Client = q.TLS.PeerCertificates[0].Subject.CommonName
			}
		}
		s.Body = readSome(q.Body)
		number := func(header string) int { n, _ := strconv.Atoi(q.Header.Get(header)); return n }
		status := cmp.Or(number("Do-Status"), http.StatusOK)
		switch name {
		case "auth":
			offer(r.asked, s)
			w.Header().Set("X-User", "user")
			if number("Do-Status") != 0 { // A reply with a cookie is never cached.
				w.Header().Set("Set-Cookie", "login=1")
			}
			w.WriteHeader(cmp.Or(number("Do-Auth"), http.StatusOK))
			return
		case "mirror":
			offer(r.copied, s)
			return
		}
		switch hit := int(r.hits.Add(1)); {
		case hit <= number("Do-Hang"):
			offer(r.held, s)
			<-r.t.Context().Done()
		case hit <= number("Do-Fail"):
			status = http.StatusBadGateway
		}
		if header, value, set := strings.Cut(q.Header.Get("Do-Header"), ": "); set {
			w.Header().Set(header, value)
		}
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(s)
		_, _ = io.WriteString(w, strings.Repeat(" ", number("Do-Pad")))
	}
}

// readSome keeps the start of a body. A cut one is no error of the test's.
func readSome(body io.Reader) string {
	start, _ := io.ReadAll(io.LimitReader(body, 16))
	_, _ = io.Copy(io.Discard, body)
	return string(start)
}

// reply has status 0 if there was none, or it was cut.
type reply struct {
	status int
	header http.Header
	tls    tls.ConnectionState
	seen
}

func (r *rig) get(url string, headers ...string) reply {
	return r.send(http.MethodGet, url, nil, headers...)
}

func (r *rig) send(method, url string, body io.Reader, headers ...string) reply {
	if strings.HasPrefix(url, "/") {
		url = "http://shop.test" + url
	}
	ctx, cancel := context.WithTimeout(r.t.Context(), r.wait)
	defer cancel()
	request := must(http.NewRequestWithContext(ctx, method, url, body))
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	response, err := r.client.Do(request)
	if err != nil {
		return reply{}
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return reply{}
	}
	got := reply{status: response.StatusCode, header: response.Header}
	if response.TLS != nil {
		got.tls = *response.TLS
	}
	_ = json.Unmarshal(text, &got.seen) // The proxy's own answers are not JSON.
	return got
}

func (p reply) redirect() string { return fmt.Sprint(p.status, " ", p.header.Get("Location")) }

func (p reply) cookie() string {
	pair, _, _ := strings.Cut(p.header.Get("Set-Cookie"), ";")
	return "Cookie: " + pair
}

// hold starts a request that a backend never answers, and names that backend.
func (r *rig) hold() string {
	var done sync.WaitGroup
	r.t.Cleanup(done.Wait)
	r.wait = patience
	done.Go(func() { r.get("/", "Do-Hang: 1") })
	return r.next(r.held).Name
}

// keepOneConnection sends all later requests over one connection.
func (r *rig) keepOneConnection() {
	transport := &http.Transport{DialContext: r.client.Transport.(*http.Transport).DialContext, MaxConnsPerHost: 1}
	r.t.Cleanup(transport.CloseIdleConnections)
	r.client = &http.Client{CheckRedirect: r.client.CheckRedirect, Transport: transport}
}

// jam fills the queue of the socket that never accepts, so that connecting to it hangs.
func jam(r *rig) bool {
	check(must(r.silent.(*net.TCPListener).SyscallConn()).Control(func(fd uintptr) { check(syscall.Listen(int(fd), 0)) }))
	conn := must(net.Dial("tcp", r.silent.Addr().String()))
	r.t.Cleanup(func() { _ = conn.Close() })
	return true
}

// spread counts the answers of each backend to 60 requests.
func (r *rig) spread(headers ...string) map[string]int {
	names := map[string]int{}
	for range 60 {
		names[r.get("/", headers...).Name]++
	}
	return names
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
