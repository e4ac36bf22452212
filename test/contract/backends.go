package contract

import (
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"testing"

	"github.com/coder/websocket"

	"github.com/berth-lb/berth/internal/routing"
)

// echoedRequest is a request as an echo backend received it.
type echoedRequest struct {
	Backend, Method, Target, Host, Proto, Peer, ServerName, Body string
	Header                                                       http.Header
}

func (s *fixture) listen() net.Listener {
	listener, err := net.Listen("tcp4", s.backendHost+":0")
	must(s.t, err)
	s.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func listenUDP(t *testing.T) *net.UDPConn {
	socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.ParseIP(anyone)})
	must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func addressOf(address net.Addr) netip.AddrPort { return netip.MustParseAddrPort(address.String()) }

func backendAt(address net.Addr) routing.Backend {
	return routing.Backend{Endpoints: []routing.Endpoint{{Address: addressOf(address)}}}
}

// join makes one backend of the endpoints of several, with the settings of the first.
func join(first routing.Backend, others ...routing.Backend) routing.Backend {
	first.Endpoints = append([]routing.Endpoint(nil), first.Endpoints...)
	for _, other := range others {
		first.Endpoints = append(first.Endpoints, other.Endpoints...)
	}
	return first
}

// background runs loop in a goroutine. When the test ends, it closes socket, which must stop the loop.
func (s *fixture) background(socket io.Closer, loop func()) {
	var running sync.WaitGroup
	running.Go(loop)
	s.t.Cleanup(func() {
		_ = socket.Close()
		running.Wait()
	})
}

func (s *fixture) webOn(listener net.Listener, handler http.HandlerFunc) routing.Backend {
	server := &http.Server{Handler: handler, Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	s.background(server, func() { _ = server.Serve(listener) })
	return backendAt(listener.Addr())
}

// web starts an HTTP server and returns it as a backend.
func (s *fixture) web(handler http.HandlerFunc) routing.Backend { return s.webOn(s.listen(), handler) }

func (s *fixture) echo(name string) routing.Backend { return s.web(echoHandler(name)) }

// echoHandler answers with an echoedRequest as JSON. On a WebSocket it sends each message back.
func echoHandler(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") == "websocket" {
			echoMessages(w, r)
			return
		}
		body, _ := io.ReadAll(r.Body) // A short body fails the check.
		got := echoedRequest{
			Backend: name,
			Method:  r.Method,
			Target:  r.RequestURI,
			Host:    r.Host,
			Proto:   r.Proto,
			Peer:    r.RemoteAddr,
			Body:    string(body),
			Header:  r.Header,
		}
		if r.TLS != nil {
			got.ServerName = r.TLS.ServerName
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Backend", name)
		w.Header().Set("X-Powered-By", "echo")
		_ = json.NewEncoder(w).Encode(got)
	}
}

func echoMessages(w http.ResponseWriter, r *http.Request) {
	socket, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = socket.CloseNow() }()
	for {
		kind, message, err := socket.Read(r.Context())
		if err != nil || socket.Write(r.Context(), kind, message) != nil {
			return
		}
	}
}

// tcpOn starts a TCP backend that greets each client with a line and then echoes the client's bytes.
func (s *fixture) tcpOn(listener net.Listener, greeting func(net.Conn) string) routing.Backend {
	s.background(listener, func() {
		var clients sync.WaitGroup
		defer clients.Wait()
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			defer conn.Close() // Ends those that a proxy still holds.
			clients.Go(func() {
				defer conn.Close()
				_, _ = io.WriteString(conn, greeting(conn)+"\n")
				_, _ = io.Copy(conn, conn)
			})
		}
	})
	return backendAt(listener.Addr())
}

func (s *fixture) tcp(name string) routing.Backend {
	return s.tcpOn(s.listen(), func(net.Conn) string { return name })
}

// udp starts a UDP backend that answers each datagram with name, a space and the datagram.
func (s *fixture) udp(name string) routing.Backend {
	socket := listenUDP(s.t)
	s.background(socket, func() {
		for buffer := make([]byte, 2048); ; {
			n, peer, err := socket.ReadFrom(buffer)
			if err != nil {
				return
			}
			_, _ = socket.WriteTo([]byte(name+" "+string(buffer[:n])), peer)
		}
	})
	return backendAt(socket.LocalAddr())
}

// refusingBackend returns a backend that refuses connections.
// It uses the local port of an open connection, so no other program can listen there.
func (s *fixture) refusingBackend() routing.Backend {
	conn, err := net.Dial("tcp4", s.listen().Addr().String())
	must(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return backendAt(conn.LocalAddr())
}

// secureEcho starts an echo backend that serves HTTP/1.1 and HTTP/2 over TLS with the given certificate.
func (s *fixture) secureEcho(name string, pair routing.Certificate) routing.Backend {
	parsed, err := tls.X509KeyPair(pair.Chain, pair.Key)
	must(s.t, err)
	return s.webOn(tls.NewListener(s.listen(), &tls.Config{
		Certificates: []tls.Certificate{parsed},
		NextProtos:   []string{"h2", "http/1.1"},
	}), echoHandler(name))
}
