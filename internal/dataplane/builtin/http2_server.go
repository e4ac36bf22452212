package builtin

import (
	"context"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"

	"github.com/berth-lb/berth/internal/dataplane/builtin/http1"
)

// http2Server runs net/http's HTTP/2 server for one listener.
// It implements net.Listener, to give net/http connections that the proxy has already accepted and decrypted.
type http2Server struct {
	server  *http.Server
	conns   chan net.Conn
	closed  chan struct{}
	close   func()
	running sync.WaitGroup
}

// http2ConnKey is the context key for a request's *http2Conn.
type http2ConnKey struct{}

func newHTTP2Server(shared *shared) *http2Server {
	s := &http2Server{conns: make(chan net.Conn), closed: make(chan struct{})}
	s.close = sync.OnceFunc(func() { close(s.closed) })
	window := shared.http2Window
	s.server = &http.Server{
		Protocols: &http.Protocols{},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.Context().Value(http2ConnKey{}).(*http2Conn).serveStream(w, r)
		}),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, http2ConnKey{}, conn)
		},
		// Otherwise net/http would answer "OPTIONS *" itself.
		DisableGeneralOptionsHandler: true,
		IdleTimeout:                  shared.timeouts.Idle,
		MaxHeaderBytes:               http1.MaxRequestHead,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:          http2MaxStreams,
			MaxReadFrameSize:              http2FrameBytes,
			MaxReceiveBufferPerConnection: 2 * window, // One blocked upload must not use the whole window.
			MaxReceiveBufferPerStream:     window,
		},
		ErrorLog: log.New(serverLog{shared.log}, "", 0),
	}
	// The proxy has already done any TLS handshake, so net/http sees plain HTTP/2.
	s.server.Protocols.SetUnencryptedHTTP2(true)
	s.running.Go(func() { _ = s.server.Serve(s) })
	return s
}

func (s *http2Server) Accept() (net.Conn, error) {
	select {
	case conn := <-s.conns:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *http2Server) Close() error {
	s.close()
	return nil
}

func (*http2Server) Addr() net.Addr { return &net.TCPAddr{} }

// serveConn gives a connection to net/http. It returns false if the server has stopped.
func (s *http2Server) serveConn(conn net.Conn) bool {
	select {
	case s.conns <- conn:
		return true
	case <-s.closed:
		return false
	}
}

// stop begins a graceful shutdown, which sends every client a GOAWAY. Call the returned function once the clients'
// connections have ended.
func (s *http2Server) stop() (finish func()) {
	ctx, cancel := context.WithCancel(context.Background())
	s.running.Go(func() { _ = s.server.Shutdown(ctx) })
	return func() {
		cancel()
		s.running.Wait()
	}
}

// serverLog receives net/http's log messages. Most are about bad clients, who must not be able to fill the log,
// so everything except a panic is logged at debug level.
type serverLog struct{ log *slog.Logger }

func (s serverLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	level := slog.LevelDebug
	if strings.HasPrefix(text, "http: panic") || strings.HasPrefix(text, "http2: panic") {
		level = slog.LevelError
	}
	s.log.Log(context.Background(), level, "HTTP/2 server", "detail", text)
	return len(line), nil
}
