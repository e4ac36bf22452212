//go:build linux

package annotations

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-lb/berth/test/certtest"
)

// seen is what a backend received.
type seen struct {
	Name, Method, Host, Target, Proto, Body string
	Header                                  http.Header
	Length                                  int64
	SNI, Client                             string
	Version, Suite                          uint16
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

// jam fills the queue of the socket that never accepts, so that connecting to it hangs.
func jam(r *rig) bool {
	check(must(r.silent.(*net.TCPListener).SyscallConn()).Control(func(fd uintptr) { check(syscall.Listen(int(fd), 0)) }))
	conn := must(net.Dial("tcp", r.silent.Addr().String()))
	r.t.Cleanup(func() { _ = conn.Close() })
	return true
}
