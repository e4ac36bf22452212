package traefik

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/sync/errgroup"

	"github.com/berth-lb/berth/internal/routing"
)

// twoEndpoints serves a backend that answers with the protocol that it was asked in, and with a trailer. It counts those requests.
func twoEndpoints(t *testing.T, requests *atomic.Int64) routing.Backend {
	server := &http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") == "" {
			requests.Add(1)
			_, _ = io.WriteString(w, r.Proto)
			_ = http.NewResponseController(w).Flush()
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
		} else if socket, err := websocket.Accept(w, r, nil); err == nil {
			_ = socket.Write(r.Context(), websocket.MessageText, []byte("hello"))
			_ = socket.Close(websocket.StatusNormalClosure, "")
		}
	})}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	backend, served := routing.Backend{}, make(chan error)
	for _, listener := range []net.Listener{listen(t), listen(t)} {
		backend.Endpoints = append(backend.Endpoints, routing.Endpoint{Address: netip.MustParseAddrPort(listener.Addr().String())})
		go func() { served <- server.Serve(listener) }()
		t.Cleanup(func() { _, _ = server.Close(), <-served })
	}
	return backend
}

func http2Client(t *testing.T) *http.Client {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: 20 * time.Second}
}

// postAndCheck fails unless the whole answer of twoEndpoints arrives.
func postAndCheck(client *http.Client, address, protocol string) error {
	response, err := client.Post("http://"+address, "", nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if string(body) != protocol || response.Trailer.Get("Grpc-Status") != "0" {
		return fmt.Errorf("got %s with body %q and trailers %v", response.Status, body, response.Trailer)
	}
	return nil
}

// With several endpoints a response may pass Traefik's retry middleware, and when retiring it gets a Connection header.
func TestUpgradesAndTrailersSurviveRetryAndRetire(t *testing.T) {
	for _, protocol := range []string{"HTTP/1.1", "HTTP/2.0"} {
		t.Run(protocol, func(t *testing.T) {
			backend := twoEndpoints(t, new(atomic.Int64))
			backend.HTTP2 = protocol == "HTTP/2.0"
			r := newRig(t, Settings{})
			must(t, r.Apply(tableOf(backend, routeTo("", routing.PathPrefix, "/"))))
			client := http2Client(t)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()

			for _, change := range []func(){func() {}, r.Retire} {
				change()
				must(t, postAndCheck(client, r.addresses[0], protocol))
				socket, _, err := websocket.Dial(ctx, "ws://"+r.addresses[0], nil) //nolint:bodyclose // The socket owns it.
				must(t, err)
				if _, message, err := socket.Read(ctx); string(message) != "hello" {
					t.Errorf("the WebSocket said %q, %v", message, err)
				}
				_ = socket.CloseNow()
			}
		})
	}
}

func TestARequestThatWasAnsweredIsNeverSentAgain(t *testing.T) {
	const clients, requestsEach = 4, 1000
	for _, protocol := range []string{"HTTP/1.1", "HTTP/2.0"} {
		t.Run(protocol, func(t *testing.T) {
			var received atomic.Int64
			backend := twoEndpoints(t, &received)
			backend.HTTP2 = protocol == "HTTP/2.0"
			r := newRig(t, Settings{})
			must(t, r.Apply(tableOf(backend, routeTo("", routing.PathPrefix, "/"))))

			var sending errgroup.Group
			for range clients {
				client := http2Client(t)
				sending.Go(func() error {
					for range requestsEach {
						if err := postAndCheck(client, r.addresses[0], protocol); err != nil {
							return err
						}
					}
					return nil
				})
			}
			must(t, sending.Wait())
			if received.Load() != clients*requestsEach {
				t.Errorf("the backend got %d requests, and the clients sent %d", received.Load(), clients*requestsEach)
			}
		})
	}
}

func TestAWebSocketReachesACanaryThatSpeaksH2C(t *testing.T) {
	canary := twoEndpoints(t, new(atomic.Int64))
	canary.HTTP2 = true
	toCanary := routing.Filter{Canary: &routing.Canary{Backend: "canary", Weight: 1, Total: 1}}
	table := tableOf(echo(t), routeTo("", routing.PathPrefix, "/", toCanary))
	table.Backends["canary"] = canary
	r := newRig(t, Settings{})
	must(t, r.Apply(table))
	must(t, postAndCheck(http2Client(t), r.addresses[0], "HTTP/2.0"))

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	socket, _, err := websocket.Dial(ctx, "ws://"+r.addresses[0], nil) //nolint:bodyclose // The socket owns it.
	must(t, err)
	defer func() { _ = socket.CloseNow() }()
	if _, message, err := socket.Read(ctx); string(message) != "hello" {
		t.Errorf("the WebSocket said %q, %v", message, err)
	}
}
