package clients

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/berth-lb/berth/internal/routing"
)

// Every client must finish an exchange between one change and the next, on the one connection that it may open.
// The changes take away the very routes, endpoints and certificate that the clients began with.
func TestClientsStayBusyThroughAThousandChanges(t *testing.T) {
	s := newChangingConfig(t)
	r := newRig(t, s.table())
	ctx, fail := context.WithCancelCause(t.Context())
	stalled := time.AfterFunc(waitLimit, func() { fail(errors.New("nothing came")) })
	defer stalled.Stop()
	trust := trusting(s.certificate)
	clients := map[string]*busyClient{
		"HTTP/1.1":           {exchange: posting(httpClient(t, dialOnce(r.plain), nil, false), "http", 1)},
		"HTTP/1.1 over TLS":  {exchange: posting(httpClient(t, dialOnce(r.secure), trust, false), "https", 1)},
		"HTTP/2":             {exchange: posting(httpClient(t, dialOnce(r.secure), trust, true), "https", 2)},
		"WebSocket":          {exchange: chatting(t, httpClient(t, dialOnce(r.plain), nil, false), "ws")},
		"WebSocket over TLS": {exchange: chatting(t, httpClient(t, dialOnce(r.secure), trust, false), "wss")},
		"gRPC stream":        {exchange: streaming(ctx, t, r.secure, trust)},
	}
	var working sync.WaitGroup
	defer working.Wait()
	defer fail(nil)
	for name, client := range clients {
		client.progress = make(chan struct{})
		working.Go(func() { fail(fmt.Errorf("%s: %w", name, client.runExchanges(ctx))) })
	}
	awaitProgress := func(changes int) {
		stalled.Reset(waitLimit)
		for name, client := range clients {
			select {
			case <-client.progress:
			case <-ctx.Done():
				t.Fatalf("after %d changes, while waiting for %s: %v", changes, name, context.Cause(ctx))
			}
		}
	}

	awaitProgress(0)
	for change := range 1000 {
		switch change % 3 {
		case 0:
			s.routes++
		case 1:
			s.endpoints++
		case 2:
			s.certificate = newCertificate(host)
		}
		check(t, r.Apply(s.table()))
		if err := s.confirm(ctx, r); err != nil {
			t.Fatalf("change %d did not take effect: %v", change+1, errors.Join(err, context.Cause(ctx)))
		}
		awaitProgress(change + 1)
	}
	check(t, context.Cause(ctx))
}

// changingConfig is the configuration that the test keeps changing. Its numbers count the changes of each kind.
type changingConfig struct {
	web, rpc          []routing.Backend
	routes, endpoints int
	certificate       routing.Certificate
}

func newChangingConfig(t *testing.T) *changingConfig {
	s := &changingConfig{certificate: newCertificate(host)}
	for i := range 3 {
		_, rpc := serveGRPC(t, false)
		s.web, s.rpc = append(s.web, serve(t, echo(fmt.Sprint(i)))), append(s.rpc, rpc)
	}
	return s
}

func (s *changingConfig) serving() int { return s.endpoints % len(s.web) }

func (s *changingConfig) table() *routing.Table {
	table := tableTo(s.web[s.serving()], s.certificate)
	table.Backends["rpc"] = s.rpc[s.serving()]
	table.Routes = map[string]routing.Route{}
	for prefix, backend := range map[string]string{
		"/echo": "app", "/socket": "app", fmt.Sprint("/new", s.routes): "app", "/" + pb.TestService_ServiceDesc.ServiceName: "rpc",
	} {
		table.Routes[fmt.Sprint(prefix, " ", s.routes)] = routeTo(prefix, backend)
	}
	return table
}

// confirm shows that a new client gets the latest certificate, route and endpoint.
func (s *changingConfig) confirm(ctx context.Context, r *rig) error {
	transport := &http.Transport{DialContext: dialOnce(r.secure), TLSClientConfig: trusting(s.certificate), DisableKeepAlives: true}
	transport.TLSClientConfig.CurvePreferences = []tls.CurveID{tls.X25519}
	response, err := transport.RoundTrip(must(http.NewRequestWithContext(ctx,
		http.MethodGet, fmt.Sprint("https://", host, "/new", s.routes), nil)))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if got := response.Header.Get("Served-By"); response.StatusCode != http.StatusOK || got != fmt.Sprint(s.serving()) {
		return fmt.Errorf("got %s from endpoint %q, want endpoint %d", response.Status, got, s.serving())
	}
	return nil
}

// echoer sends a message and checks that it comes back.
type echoer func(ctx context.Context, message []byte) error

type busyClient struct {
	exchange echoer
	// progress has no buffer, so it tells only of an exchange that ends while the test waits.
	progress chan struct{}
}

func (c *busyClient) runExchanges(ctx context.Context) error {
	for ctx.Err() == nil {
		if err := c.exchange(ctx, noise(2000)); err != nil {
			return err
		}
		select {
		case c.progress <- struct{}{}:
		default:
		}
	}
	return ctx.Err()
}

type dialer func(ctx context.Context, network, address string) (net.Conn, error)

// dialOnce returns a dialer that fails on its second use, because a client library would hide a reconnection.
func dialOnce(address string) dialer {
	var dialled atomic.Bool
	return func(ctx context.Context, _, _ string) (net.Conn, error) {
		if dialled.Swap(true) {
			return nil, errors.New("the client had to connect again")
		}
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
}

func httpClient(t *testing.T, dial dialer, trust *tls.Config, http2 bool) *http.Client {
	// Without the limit, the transport may dial while its connection is on the way back to the pool.
	transport := &http.Transport{DialContext: dial, TLSClientConfig: trust.Clone(), ForceAttemptHTTP2: http2, MaxConnsPerHost: 1}
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

func posting(client *http.Client, scheme string, major int) echoer {
	return func(ctx context.Context, message []byte) error {
		response, err := client.Do(must(http.NewRequestWithContext(ctx, http.MethodPost, scheme+"://"+host+"/echo", bytes.NewReader(message))))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if err == nil && (response.StatusCode != http.StatusOK || response.ProtoMajor != major || !bytes.Equal(body, message)) {
			return fmt.Errorf("got %s %s with %.80q", response.Proto, response.Status, body)
		}
		return err
	}
}

func chatting(t *testing.T, client *http.Client, scheme string) echoer {
	options := &websocket.DialOptions{HTTPClient: client}
	socket, _, err := websocket.Dial(timeoutContext(t), scheme+"://"+host+"/socket", options) //nolint:bodyclose // The socket owns it.
	check(t, err)
	t.Cleanup(func() { _ = socket.CloseNow() })
	return func(ctx context.Context, message []byte) error {
		if err := socket.Write(ctx, websocket.MessageBinary, message); err != nil {
			return err
		}
		_, got, err := socket.Read(ctx)
		if err == nil && !bytes.Equal(got, message) {
			return errors.New("the message changed")
		}
		return err
	}
}

func streaming(ctx context.Context, t *testing.T, address string, trust *tls.Config) echoer {
	dial := dialOnce(address)
	client := dialGRPC(t, address, credentials.NewTLS(trust),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx, "", "") }))
	stream, err := client.FullDuplexCall(ctx)
	check(t, err)
	return func(_ context.Context, message []byte) error { return exchange(stream, message) }
}
