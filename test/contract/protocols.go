package contract

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/berth-lb/berth/internal/routing"
)

func protocolCases() []testCase {
	return []testCase{
		{"HTTP1", http1}, {"HTTP2", http2}, {"WebSocket", webSockets},
		{"LargeBodies", largeBodies}, {"ServerSentEvents", events},
	}
}

func http1(s *fixture) check {
	s.route("http1.test", "/")
	s.host("teapot.test", s.web(func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Set-Cookie"] = []string{"a=1", "b=2"}
		w.Header().Set("Location", "http://teapot.test/elsewhere")
		http.Error(w, "the backend's own", http.StatusServiceUnavailable)
	}))
	return func(t *testing.T) {
		const target = "/a%20b/c?x=1&y=%2F+z&x"
		for _, secure := range []bool{false, true} {
			for _, method := range []string{"GET", "POST", "PUT", "PATCH", "DELETE"} {
				got := s.served(t, request{
					method: method,
					host:   s.withPort("http1.test", secure),
					target: target,
					body:   "text",
					header: []string{"X-Own: kept"},
					secure: secure,
				})
				equal(t, "the request", fmt.Sprint(got.Method, " ", got.Host, got.Target, " ", got.Body),
					method+" "+s.withPort("http1.test", secure)+target+" text")
				equal(t, "X-Own", got.Header.Get("X-Own"), "kept")
			}
		}
		conn := s.connect(t, anyone, s.plain)
		for _, method := range []string{"GET", "HEAD", "GET"} {
			got, err := request{method: method, host: "http1.test"}.sendOn(conn)
			must(t, err)
			equal(t, method+" on a kept connection", got.status, http.StatusOK)
		}
		got := s.expect(t, http.StatusServiceUnavailable, request{host: "teapot.test"})
		equal(t, "a backend's error page", got.body, "the backend's own\n")
		equal(t, "cookies", fmt.Sprint(got.header["Set-Cookie"]), "[a=1 b=2]")
		equal(t, "Location", got.header.Get("Location"), "http://teapot.test/elsewhere")
	}
}

func http2(s *fixture) check {
	s.route("to-http1.test", "/")
	return func(t *testing.T) { s.servesHTTP2(t, "to-http1.test") }
}

func (s *fixture) servesHTTP2(t *testing.T, host string) {
	answer, err := s.client(t, true).Get("https://" + host)
	must(t, err)
	_ = answer.Body.Close()
	equal(t, host, answer.Proto+" "+answer.Status, "HTTP/2.0 200 OK")
}

func http2Backends(s *fixture) featureUse {
	const host = "to-http2.test"
	backend, calls := s.echo("http2"), grpcCalls(s)
	backend.HTTP2 = true
	s.host(host, backend)
	return featureUse{hosts: []string{host, "grpc.test"}, works: func(t *testing.T) {
		s.servesHTTP2(t, host)
		got := s.served(t, request{host: host, target: "/a?b"})
		equal(t, "at an HTTP/2 backend", got.Proto+" "+got.Host+got.Target, "HTTP/2.0 to-http2.test/a?b")
		calls(t)
	}}
}

func grpcCalls(s *fixture) check {
	server := grpc.NewServer(grpc.UnaryInterceptor(
		func(ctx context.Context, in any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			_ = grpc.SetTrailer(ctx, metadata.Pairs("x-cost", "7")) // The check misses it otherwise.
			return next(ctx, in)
		}))
	states, listener := health.NewServer(), s.listen()
	healthpb.RegisterHealthServer(server, states)
	s.t.Cleanup(server.Stop)
	s.background(listener, func() { _ = server.Serve(listener) })
	backend := backendAt(listener.Addr())
	backend.HTTP2 = true
	s.host("grpc.test", backend)
	return func(t *testing.T) {
		conn, err := grpc.NewClient("passthrough:///grpc.test", grpc.WithTransportCredentials(credentials.NewTLS(insecureTLSConfig(""))),
			grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return s.dial(anyone, s.secure) }))
		must(t, err)
		defer conn.Close()
		client := healthpb.NewHealthClient(conn)
		var trailer metadata.MD
		_, err = client.Check(timeoutContext(t), &healthpb.HealthCheckRequest{}, grpc.Trailer(&trailer))
		must(t, err)
		equal(t, "the trailer", fmt.Sprint(trailer.Get("x-cost")), "[7]")
		_, err = client.Check(timeoutContext(t), &healthpb.HealthCheckRequest{Service: "absent"})
		equal(t, "a failed call's code", status.Code(err), codes.NotFound)

		states.SetServingStatus("shop", healthpb.HealthCheckResponse_SERVING)
		stream, err := client.Watch(timeoutContext(t), &healthpb.HealthCheckRequest{Service: "shop"})
		must(t, err)
		for _, want := range []string{"SERVING", "NOT_SERVING"} {
			message, err := stream.Recv()
			must(t, err)
			equal(t, "the stream's message", message.GetStatus().String(), want)
			states.SetServingStatus("shop", healthpb.HealthCheckResponse_NOT_SERVING)
		}
	}
}

func webSockets(s *fixture) check {
	s.route("socket.test", "/")
	return func(t *testing.T) {
		s.webSocket(t, "ws://socket.test/chat")(t)
		s.webSocket(t, "wss://socket.test/chat")(t)
	}
}

// largeBodies checks that the proxy streams bodies.
// Each side sends its second half only after the other has the first byte, so a proxy that buffers whole bodies hangs.
func largeBodies(s *fixture) check {
	half := make([]byte, 6<<20)
	_, _ = rand.Read(half) // It never fails.
	whole := bytes.Repeat(half, 2)
	uploading, downloading := make(chan struct{}, 4), make(chan struct{}, 4)
	s.host("large.test", s.web(func(w http.ResponseWriter, r *http.Request) {
		body := bufio.NewReader(r.Body)
		_, _ = body.Peek(1)
		uploading <- struct{}{}
		if got, _ := io.ReadAll(body); !bytes.Equal(got, whole) {
			http.Error(w, "the upload differs", http.StatusBadRequest)
			return
		}
		_, _ = io.Copy(w, io.MultiReader(bytes.NewReader(half), blockingReader{r.Context(), downloading}, bytes.NewReader(half)))
	}))
	return func(t *testing.T) {
		for url, http2 := range map[string]bool{"http://large.test": false, "https://large.test": true} {
			ctx := timeoutContext(t)
			upload, err := http.NewRequestWithContext(ctx, http.MethodPost, url,
				io.MultiReader(bytes.NewReader(half), blockingReader{ctx, uploading}, bytes.NewReader(half)))
			must(t, err)
			answer, err := s.client(t, http2).Do(upload)
			must(t, err)
			body := bufio.NewReader(answer.Body)
			_, _ = body.Peek(1)
			downloading <- struct{}{}
			got, err := io.ReadAll(body)
			_ = answer.Body.Close()
			must(t, err)
			if !bytes.Equal(got, whole) {
				t.Errorf("%s: got %s and %d bytes that differ from the %d sent", url, answer.Status, len(got), len(whole))
			}
		}
	}
}

// blockingReader blocks until open receives a value or ctx ends. It never returns any bytes.
type blockingReader struct {
	ctx  context.Context
	open <-chan struct{}
}

func (g blockingReader) Read([]byte) (int, error) {
	select {
	case <-g.open:
		return 0, io.EOF
	case <-g.ctx.Done():
		return 0, g.ctx.Err()
	}
}

func events(s *fixture) check {
	next := make(chan struct{}, 8)
	s.host("events.test", s.web(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for i := range 3 {
			fmt.Fprintf(w, "data: %d\n\n", i)
			_ = http.NewResponseController(w).Flush()
			_, _ = blockingReader{r.Context(), next}.Read(nil)
		}
	}))
	return func(t *testing.T) {
		for url, http2 := range map[string]bool{"http://events.test": false, "https://events.test": true} {
			answer, err := s.client(t, http2).Get(url)
			must(t, err)
			for i := range 3 {
				event := make([]byte, len("data: 0\n\n"))
				_, err := io.ReadFull(answer.Body, event)
				must(t, err)
				equal(t, "the event", string(event), fmt.Sprintf("data: %d\n\n", i))
				next <- struct{}{}
			}
			_, err = io.Copy(io.Discard, answer.Body)
			must(t, err)
			_ = answer.Body.Close()
		}
	}
}

func tcpListeners(s *fixture) featureUse {
	port := s.stream("tcp", routing.TCP, s.tcp("db"))
	empty := s.stream("tcp-empty", routing.TCP, routing.Backend{})
	closed := s.listener(routing.Listener{Name: "tcp-closed", Protocol: routing.TCP})
	return featureUse{listeners: []uint16{port}, works: func(t *testing.T) {
		conn := s.connect(t, anyone, port)
		equal(t, "the greeting of a server that speaks first", greeting(t, conn), "db")
		_, err := io.WriteString(conn, "\x00\xffbytes")
		must(t, err)
		must(t, conn.(*net.TCPConn).CloseWrite())
		rest, err := io.ReadAll(conn)
		must(t, err)
		equal(t, "the answer after a half-close", string(rest), "\x00\xffbytes")
		s.expectClosedConnection(t, empty)
		s.expectClosedConnection(t, closed)
	}}
}

// expectClosedConnection checks that a TCP listener closes a connection without a byte.
func (s *fixture) expectClosedConnection(t *testing.T, port uint16) {
	t.Helper()
	conn, err := s.dial(anyone, port)
	if err != nil {
		return // A reset can come before the dial returns.
	}
	defer conn.Close()
	// An engine may wait for a first byte, to see whether it is TLS.
	_, _ = io.WriteString(conn, "hello\r\n\r\n")
	equal(t, "what a closed listener says", greeting(t, conn), "")
}

func udpListeners(s *fixture) featureUse {
	port := s.stream("udp", routing.UDP, join(s.udp("a"), s.udp("b")))
	return featureUse{listeners: []uint16{port}, works: func(t *testing.T) {
		for client := range 4 {
			conn := connectUDP(t, anyone, port)
			endpoint := exchange(t, conn, "first")[:1]
			for i := range 3 {
				message := fmt.Sprint("datagram ", client, i)
				equal(t, "the answer in a session", exchange(t, conn, message), endpoint+" "+message)
			}
		}
	}}
}
