package contract

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/berth-lb/berth/internal/routing/features"
)

// request is an HTTP/1.1 request that is sent byte for byte, which net/http's client would not do.
type request struct {
	method, host, target, body string
	// header holds whole header lines, such as "Accept: text/html".
	header []string
	// from is the client's address. port, if set, is used in place of the fixture's HTTP or HTTPS port.
	from   string
	port   uint16
	secure bool
}

type response struct {
	status int
	header http.Header
	close  bool
	body   string
	// seen is empty unless an echo backend answered.
	seen echoedRequest
}

func (s *fixture) dial(from string, port uint16) (net.Conn, error) {
	dialer := net.Dialer{Timeout: waitLimit}
	if from != "" && s.address.IsLoopback() {
		dialer.LocalAddr = &net.TCPAddr{IP: net.ParseIP(from)}
	}
	conn, err := dialer.Dial("tcp4", netip.AddrPortFrom(s.address, port).String())
	if err != nil {
		return nil, err
	}
	return conn, conn.SetDeadline(time.Now().Add(s.waitLimit))
}

func (s *fixture) connect(t *testing.T, from string, port uint16) net.Conn {
	t.Helper()
	conn, err := s.dial(from, port)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// insecureTLSConfig accepts any certificate. Tests of certificates inspect the served certificate themselves.
func insecureTLSConfig(serverName string) *tls.Config {
	return &tls.Config{ServerName: serverName, InsecureSkipVerify: true}
}

func (r request) sendOn(conn net.Conn) (response, error) {
	head := append([]string{cmp.Or(r.method, "GET") + " " + cmp.Or(r.target, "/") + " HTTP/1.1", "Host: " + r.host}, r.header...)
	if r.body != "" {
		head = append(head, fmt.Sprint("Content-Length: ", len(r.body)))
	}
	if _, err := io.WriteString(conn, strings.Join(head, "\r\n")+"\r\n\r\n"+r.body); err != nil {
		return response{}, err
	}
	answer, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: r.method})
	if err != nil {
		return response{}, err
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	got := response{status: answer.StatusCode, header: answer.Header, close: answer.Close, body: string(body)}
	if err == nil && answer.Header.Get("X-Backend") != "" && r.method != http.MethodHead {
		err = json.Unmarshal(body, &got.seen)
	}
	return got, err
}

// try sends a request on a new connection, once.
func (s *fixture) try(r request) (response, error) {
	port := s.plain
	if r.secure {
		port = s.secure
	}
	conn, err := s.dial(r.from, cmp.Or(r.port, port))
	if err != nil {
		return response{}, err
	}
	defer conn.Close()
	// The suite makes thousands of connections, whose ports would otherwise stay taken for a minute.
	_ = conn.(*net.TCPConn).SetLinger(0)
	if r.secure {
		name, _, _ := strings.Cut(r.host, ":")
		return r.sendOn(tls.Client(conn, insecureTLSConfig(name)))
	}
	return r.sendOn(conn)
}

func (s *fixture) send(t *testing.T, r request) response {
	t.Helper()
	got, err := s.try(r)
	if err != nil {
		t.Fatalf("%+v: %v", r, err)
	}
	return got
}

func (s *fixture) expect(t *testing.T, status int, r request) response {
	t.Helper()
	got := s.send(t, r)
	if got.status != status {
		t.Errorf("%+v: got %d, want %d: %.200s", r, got.status, status, got.body)
	}
	return got
}

// served sends a request, expects a 200, and returns the request as the backend received it.
func (s *fixture) served(t *testing.T, r request) echoedRequest {
	t.Helper()
	return s.expect(t, http.StatusOK, r).seen
}

// expectFailure checks that a request with no working endpoint fails.
// A remote provider may cut the connection in place of a 502.
func (s *fixture) expectFailure(t *testing.T, r request) {
	t.Helper()
	if s.provider.Has(features.RetryRefused) {
		s.expect(t, http.StatusBadGateway, r)
	} else if got, err := s.try(r); timedOut(err) || err == nil && got.status < http.StatusInternalServerError {
		t.Errorf("%+v: got %d and error %v, want a server error or a cut connection", r, got.status, err)
	}
}

// withPort adds a port to host that the provider must ignore when it matches.
// The port is the listener's own, unless the provider ignores any port.
func (s *fixture) withPort(host string, secure bool) string {
	switch {
	case s.provider.Has(features.AnyPortInHost):
		return host + ":8080"
	case secure:
		return fmt.Sprint(host, ":", s.secure)
	}
	return fmt.Sprint(host, ":", s.plain)
}

// withDot gives a host a final dot, unless the provider compares the Host header as text.
func (s *fixture) withDot(host string) string {
	if s.provider.Has(features.AnyPortInHost) {
		return host + "."
	}
	return host
}

// countByBackend counts the answers to n requests by backend.
func (s *fixture) countByBackend(t *testing.T, n int, r request) map[string]int {
	t.Helper()
	counts := map[string]int{}
	for range n {
		counts[s.served(t, r).Backend]++
	}
	return counts
}

// client returns an HTTP client that sends every URL to the fixture's load balancer.
// It speaks only HTTP/2 or only HTTP/1.1.
func (s *fixture) client(t *testing.T, http2 bool) *http.Client {
	transport := &http.Transport{TLSClientConfig: insecureTLSConfig(""), Protocols: new(http.Protocols), DisableCompression: true}
	transport.Protocols.SetHTTP1(!http2)
	transport.Protocols.SetHTTP2(http2)
	transport.DialContext = func(_ context.Context, _, address string) (net.Conn, error) {
		if strings.HasSuffix(address, ":443") {
			return s.dial(anyone, s.secure)
		}
		return s.dial(anyone, s.plain)
	}
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

// webSocket opens a WebSocket, and returns a check that the socket still echoes.
func (s *fixture) webSocket(t *testing.T, url string) check {
	t.Helper()
	client := s.client(t, false)
	options := &websocket.DialOptions{HTTPClient: client}
	socket, _, err := websocket.Dial(timeoutContext(t), url, options) //nolint:bodyclose // The socket owns it.
	must(t, err)
	t.Cleanup(func() { _ = socket.CloseNow() })
	return func(t *testing.T) {
		t.Helper()
		must(t, socket.Write(timeoutContext(t), websocket.MessageText, []byte("hello")))
		_, message, err := socket.Read(timeoutContext(t))
		must(t, err)
		equal(t, "the message from "+url, string(message), "hello")
	}
}

// greeting reads the first line from a TCP connection. It returns "" if the connection is closed first.
func greeting(t *testing.T, conn net.Conn) string {
	t.Helper()
	line, err := bufio.NewReader(conn).ReadString('\n')
	if timedOut(err) {
		t.Fatal("the connection was neither served nor closed")
	}
	return strings.TrimSuffix(line, "\n")
}

func timedOut(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }

func connectUDP(t *testing.T, from string, port uint16) net.Conn {
	t.Helper()
	dialer := net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP(from)}}
	conn, err := dialer.Dial("udp4", fmt.Sprintf("127.0.0.1:%d", port))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// exchange sends a message, and reads a short answer.
func exchange(t *testing.T, conn net.Conn, message string) string {
	t.Helper()
	must(t, conn.SetDeadline(time.Now().Add(waitLimit)))
	_, err := io.WriteString(conn, message)
	must(t, err)
	buffer := make([]byte, 2048)
	n, err := conn.Read(buffer)
	must(t, err)
	return string(buffer[:n])
}

// sendInBackground sends a request in the background, and returns a function that waits for its response.
func (s *fixture) sendInBackground(t *testing.T, r request) func() response {
	var got response
	var err error
	var running sync.WaitGroup
	running.Go(func() { got, err = s.try(r) })
	t.Cleanup(running.Wait)
	return func() response {
		t.Helper()
		running.Wait()
		must(t, err)
		return got
	}
}
