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

// receivedRequest describes a request as a backend received it. Name is the backend's name.
type receivedRequest struct {
	Name, Method, Host, Target, Proto, Body string
	Header                                  http.Header
	Length                                  int64
	SNI, Client                             string
	Version, Suite                          uint16
}

// addObjects starts the backends, and adds their Services and the tests' Secrets and ConfigMap to the input.
func (r *rig) addObjects() {
	root := certtest.NewCA(r.t, "root", nil, nil)
	upper := certtest.NewCA(r.t, "upper", root, nil)
	lower := certtest.NewCA(r.t, "lower", upper, nil)
	leaf := func(c *x509.Certificate) {
		c.IsCA, c.KeyUsage, c.DNSNames = false, x509.KeyUsageDigitalSignature, []string{"backend.test"}
	}
	near, far := certtest.NewCA(r.t, "near", root, leaf), certtest.NewCA(r.t, "far", lower, leaf)
	r.shortChain = must(tls.X509KeyPair(near.Certificate, near.Key))
	r.longChain = must(tls.X509KeyPair(slices.Concat(far.Certificate, lower.Certificate, upper.Certificate), far.Key))
	const hash = "{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=" // of "password"
	for name, data := range map[string]map[string][]byte{
		"ca":    {"ca.crt": root.Certificate, "tls.crt": near.Certificate, "tls.key": near.Key},
		"users": {"auth": []byte("user:" + hash)}, "map": {"user": []byte(hash)},
		"mixed": {"auth": []byte("user:" + hash + "\nSECRET:SECRET")}, "crypt": {"auth": []byte("user:SECRET")},
	} {
		r.in.Secrets = append(r.in.Secrets, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Data: data})
	}
	r.in.ConfigMaps = []*corev1.ConfigMap{{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "headers"},
		Data:       map[string]string{"X-Map": "yes"},
	}}
	for _, name := range []string{"app", "other", "auth", "mirror", "p0", "p1", "p2", "p3", "near", "far"} {
		server := httptest.NewUnstartedServer(r.handler(name))
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		if certificate, hasTLS := map[string]tls.Certificate{"near": r.shortChain, "far": r.longChain}[name]; hasTLS {
			server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequestClientCert}
			server.StartTLS()
		} else {
			server.Config.Protocols = new(http.Protocols)
			server.Config.Protocols.SetHTTP1(true)
			server.Config.Protocols.SetUnencryptedHTTP2(true)
			server.Start()
		}
		r.t.Cleanup(func() {
			server.CloseClientConnections()
			server.Close()
		})
		r.servers[name] = server
		r.addService("shop", name, server.Listener)
	}
	silent := must(net.Listen("tcp", "127.0.0.1:0"))
	r.t.Cleanup(func() { _ = silent.Close() })
	r.neverAccepts = silent
	r.addService("shop", "silent", silent)
	r.addService("shop", "empty")
	r.addService("team", "app", r.servers["other"].Listener)
	r.addService("shop", "two", r.servers["p0"].Listener, r.servers["p1"].Listener)
	r.addService("shop", "four", r.servers["p0"].Listener, r.servers["p1"].Listener, r.servers["p2"].Listener, r.servers["p3"].Listener)
	// The cluster IP of the Service "virtual" leads to the server "other", and its endpoint leads to the server "app".
	virtual := r.addService("shop", "virtual", r.servers["app"].Listener)
	virtual.Spec.ClusterIP, virtual.Spec.Ports[0].Port = "127.0.0.1", portOf(r.servers["other"].Listener)
}

func portOf(l net.Listener) int32 { return int32(l.Addr().(*net.TCPAddr).Port) }

func (r *rig) addService(namespace, name string, sockets ...net.Listener) *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "http", Port: 80}}},
	}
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

// handler answers each request with a receivedRequest, as JSON. These request headers change the answer:
//   - Do-Status sets a backend's status, and Do-Auth sets the auth service's.
//   - Do-Hang: N never answers the rig's first N requests. Do-Fail: N answers them with 502.
//   - Do-Header sets a response header, and Do-Pad adds that many bytes to the body.
func (r *rig) handler(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, q *http.Request) {
		s := receivedRequest{
			Name: name, Method: q.Method, Host: q.Host, Target: q.RequestURI, Proto: q.Proto, Header: q.Header, Length: q.ContentLength,
		}
		if q.TLS != nil {
			s.SNI, s.Version, s.Suite = q.TLS.ServerName, q.TLS.Version, q.TLS.CipherSuite
			if len(q.TLS.PeerCertificates) > 0 {
				s.Client = q.TLS.PeerCertificates[0].Subject.CommonName
			}
		}
		s.Body = readSome(q.Body)
		number := func(header string) int {
			n, _ := strconv.Atoi(q.Header.Get(header))
			return n
		}
		status := cmp.Or(number("Do-Status"), http.StatusOK)
		switch name {
		case "auth":
			trySend(r.authRequests, s)
			w.Header().Set("X-User", "user")
			if number("Do-Status") != 0 { // A reply with a cookie is never cached.
				w.Header().Set("Set-Cookie", "login=1")
			}
			w.WriteHeader(cmp.Or(number("Do-Auth"), http.StatusOK))
			return
		case "mirror":
			trySend(r.mirrorRequests, s)
			return
		}
		switch hit := int(r.hits.Add(1)); {
		case hit <= number("Do-Hang"):
			trySend(r.hangingRequests, s)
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

// readSome reads a whole body, and returns its first 16 bytes. It ignores errors, because some tests cut a body off.
func readSome(body io.Reader) string {
	start, _ := io.ReadAll(io.LimitReader(body, 16))
	_, _ = io.Copy(io.Discard, body)
	return string(start)
}

// fillAcceptQueue fills the backlog of the socket that never accepts, so that the next connection to it hangs.
func fillAcceptQueue(r *rig) bool {
	socket := must(r.neverAccepts.(*net.TCPListener).SyscallConn())
	panicOn(socket.Control(func(fd uintptr) { panicOn(syscall.Listen(int(fd), 0)) }))
	conn := must(net.Dial("tcp", r.neverAccepts.Addr().String()))
	r.t.Cleanup(func() { _ = conn.Close() })
	return true
}
