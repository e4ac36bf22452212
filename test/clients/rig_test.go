// Package clients tests the builtin proxy with clients that others wrote.
package clients

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/berth-lb/berth/internal/dataplane/builtin"
	"github.com/berth-lb/berth/internal/routing"
)

const (
	// waitLimit only turns a hang into a failure.
	waitLimit = 2 * time.Minute
	host      = "app.test"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func timeoutContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), waitLimit)
	t.Cleanup(cancel)
	return ctx
}

// rig is a proxy with its two listeners on free loopback ports.
type rig struct {
	*builtin.Proxy
	plain, secure string
}

func newRig(t *testing.T, table *routing.Table) *rig {
	r := &rig{}
	r.Proxy = builtin.New(builtin.Options{
		Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
		Listen: func(spec routing.Listener) ([]net.Listener, error) {
			socket := listen()
			if spec.Protocol == routing.HTTPS {
				r.secure = socket.Addr().String()
			} else {
				r.plain = socket.Addr().String()
			}
			return []net.Listener{socket}, nil
		},
	})
	// The test's context has ended by then, so whatever is left is cut.
	t.Cleanup(func() { _ = r.Shutdown(t.Context()) })
	check(t, r.Apply(table))
	return r
}

func listen() net.Listener { return must(net.Listen("tcp", "127.0.0.1:0")) }

func backendAt(socket net.Listener) routing.Backend {
	return routing.Backend{Endpoints: []routing.Endpoint{{Address: netip.MustParseAddrPort(socket.Addr().String())}}}
}

func routeTo(prefix, backend string) routing.Route {
	return routing.Route{
		Host: host, Path: routing.PathMatch{Type: routing.PathPrefix, Value: prefix},
		Backends: []routing.WeightedBackend{{Name: backend, Weight: 1}},
	}
}

// tableTo sends every request for the host to one backend, "app".
func tableTo(backend routing.Backend, certificate routing.Certificate) *routing.Table {
	return &routing.Table{
		Frontend: routing.Frontend{Listeners: []routing.Listener{
			{Name: "http", Protocol: routing.HTTP, Port: 80}, {Name: "https", Protocol: routing.HTTPS, Port: 443},
		}},
		Routes:       map[string]routing.Route{"app": routeTo("/", "app")},
		Backends:     map[string]routing.Backend{"app": backend},
		Certificates: map[string]routing.Certificate{"app": certificate},
	}
}

// newCertificate is self-signed, and ECDSA because browsers refuse Ed25519.
func newCertificate(name string) routing.Certificate {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{DNSNames: []string{name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour)}
	template.Subject.CommonName = name
	return routing.Certificate{
		Hosts: []string{name},
		Chain: pem.EncodeToMemory(&pem.Block{
			Type:  "CERTIFICATE",
			Bytes: must(x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)),
		}),
		Key: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}),
	}
}

// trusting accepts this certificate and no other.
func trusting(certificate routing.Certificate) *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate.Chain)
	return &tls.Config{ServerName: host, RootCAs: roots}
}

func serve(t *testing.T, handler http.Handler) routing.Backend {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return backendAt(server.Listener)
}

// echo returns a request's body under its name, and at /socket each WebSocket message.
func echo(name string) *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Served-By", name)
		_, _ = w.Write(body)
	})
	mux.HandleFunc("/socket", func(w http.ResponseWriter, r *http.Request) {
		socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{
			Subprotocols:    []string{"echo"},
			CompressionMode: websocket.CompressionContextTakeover,
		})
		if err != nil {
			return
		}
		defer func() { _ = socket.CloseNow() }()
		socket.SetReadLimit(-1)
		for {
			kind, message, err := socket.Read(r.Context())
			if err != nil || socket.Write(r.Context(), kind, message) != nil {
				return
			}
		}
	})
	return mux
}

// noise returns bytes in which any loss or reordering would show.
func noise(size int) []byte {
	data := make([]byte, size)
	must(rand.Read(data))
	return data
}
