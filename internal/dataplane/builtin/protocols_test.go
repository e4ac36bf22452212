package builtin

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/certtest"
)

// eachProtocol runs a test for every pair of a client's and a backend's protocol.
func eachProtocol(t *testing.T, handler http.HandlerFunc, test func(t *testing.T, client *http.Client, url string)) {
	for _, back := range []string{"http1", "https1", "h2c", "h2"} {
		for _, front := range []string{"http1", "https1", "h2c", "h2"} {
			t.Run(front+" to "+back, func(t *testing.T) {
				r := newRig(t, tableServing(t, back, handler))
				transport := r.client.Transport.(*http.Transport)
				transport.Protocols = protocolsOf(front)
				url := "http://app.test/"
				if front == "https1" || front == "h2" {
					url = "https://app.test/"
				}
				test(t, r.client, url)
			})
		}
	}
}

func protocolsOf(name string) *http.Protocols {
	var protocols http.Protocols
	protocols.SetHTTP1(strings.HasSuffix(name, "1"))
	protocols.SetHTTP2(name == "h2")
	protocols.SetUnencryptedHTTP2(name == "h2c")
	return &protocols
}

func tableServing(t *testing.T, protocol string, handler http.HandlerFunc) *routing.Table {
	server := httptest.NewUnstartedServer(handler)
	t.Cleanup(server.Close)
	backend := routing.Backend{HTTP2: strings.HasPrefix(protocol, "h2")}
	if protocol == "https1" || protocol == "h2" {
		chain, key := certtest.New(t, "backend.test")
		server.TLS, server.EnableHTTP2 = &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(chain, key))}}, backend.HTTP2
		backend.TLS = &routing.BackendTLS{ServerName: "backend.test", CA: chain}
		server.StartTLS()
	} else {
		server.Config.Protocols = protocolsOf(protocol)
		server.Start()
	}
	backend.Endpoints = []routing.Endpoint{endpointAt(server.Listener.Addr())}
	return editBackend(tableTo(), func(b *routing.Backend) { *b = backend })
}

func TestBodiesArriveWhole(t *testing.T) {
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	eachProtocol(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.ContentLength >= 0 {
			w.Header().Set("Content-Length", fmt.Sprint(len(body)))
		}
		_, _ = w.Write(body)
	}, func(t *testing.T, client *http.Client, url string) {
		var senders sync.WaitGroup
		defer senders.Wait()
		for _, hideLength := range []bool{false, true} {
			senders.Go(func() {
				for _, size := range []int{0, 1, 4000, 4097, 16384, 16385, 65536, len(noise), 3} {
					var body io.Reader = bytes.NewReader(noise[:size])
					if hideLength {
						body = io.MultiReader(body)
					}
					got, err := readReply(client.Post(url, "text/plain", body))
					if err != nil || got.status != http.StatusOK || sha256.Sum256([]byte(got.text)) != sha256.Sum256(noise[:size]) {
						t.Errorf("%d bytes, length hidden %v: got %d with %d bytes, %v", size, hideLength, got.status, len(got.text), err)
					}
				}
			})
		}
	})
}

func TestTrailersCrossBothWays(t *testing.T) {
	eachProtocol(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Trailer", "Sum")
		_, _ = io.WriteString(w, "body")
		w.Header().Set("Sum", r.Trailer.Get("Sum")+r.Trailer.Get("X-Real-Ip")+"!")
	}, func(t *testing.T, client *http.Client, url string) {
		request := must(http.NewRequest(http.MethodPost, url, io.MultiReader(strings.NewReader("x"))))
		request.Trailer = http.Header{"Sum": {"42"}, "X-Real-Ip": {"forged"}}
		response := must(client.Do(request)) //nolint:bodyclose // It is closed below.
		defer response.Body.Close()
		if body := must(io.ReadAll(response.Body)); string(body) != "body" || response.Trailer.Get("Sum") != "42!" {
			t.Errorf("got %q with trailer %v", body, response.Trailer)
		}
	})
}

func TestEarlyHintsAndResponsesWithNoBody(t *testing.T) {
	eachProtocol(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Link", "</a.css>")
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Del("Link")
		if r.Method == http.MethodHead {
			w.Header().Set("Content-Length", "7")
		} else {
			w.WriteHeader(http.StatusNoContent)
		}
	}, func(t *testing.T, client *http.Client, url string) {
		for method, want := range map[string]string{http.MethodHead: "103 </a.css> 200 7", http.MethodDelete: "103 </a.css> 204 "} {
			var early string
			recordEarly := func(status int, header textproto.MIMEHeader) error {
				early = fmt.Sprint(status, " ", header.Get("Link"))
				return nil
			}
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: recordEarly})
			got := must(readReply(client.Do(must(http.NewRequestWithContext(ctx, method, url, nil)))))
			if text := fmt.Sprint(early, " ", got.status, " ", got.header.Get("Content-Length"), got.header.Get("Link")); text != want {
				t.Errorf("%s: got %q, want %q", method, text, want)
			}
		}
	})
}

func TestEventsArriveAsTheyHappenUntilTheClientLeaves(t *testing.T) {
	ended := make(chan struct{}, 1)
	eachProtocol(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, "data: 1\n")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		ended <- struct{}{}
	}, func(t *testing.T, client *http.Client, url string) {
		response := must(client.Get(url)) //nolint:bodyclose // It is closed below.
		if line := must(bufio.NewReader(response.Body).ReadString('\n')); line != "data: 1\n" {
			t.Errorf("got %q", line)
		}
		_ = response.Body.Close()
		eventually(t, "the backend saw the client leave", func() bool { return len(ended) > 0 })
		<-ended
	})
}

func TestAnUploadCanBeRefusedEarly(t *testing.T) {
	eachProtocol(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close")
		w.WriteHeader(http.StatusRequestEntityTooLarge)
	}, func(t *testing.T, client *http.Client, url string) {
		upload, writer := io.Pipe()
		defer writer.Close()
		go func() { _, _ = writer.Write(make([]byte, 8<<10)) }()
		if got, err := readReply(client.Post(url, "text/plain", upload)); got.status != http.StatusRequestEntityTooLarge {
			t.Errorf("got %d, %v", got.status, err)
		}
	})
}

func TestBackendCertificates(t *testing.T) {
	otherCA, _ := certtest.New(t, "backend.test")
	for _, protocol := range []string{"https1", "h2"} {
		table := tableServing(t, protocol, func(http.ResponseWriter, *http.Request) {})
		trusted := table.Backends["app"].TLS.CA
		r := newRig(t, table)
		for i, step := range []struct {
			tls  routing.BackendTLS
			want int
		}{
			{routing.BackendTLS{}, 200},
			{routing.BackendTLS{ServerName: "backend.test", CA: otherCA}, 502},
			{routing.BackendTLS{ServerName: "backend.test", CA: trusted}, 200},
			{routing.BackendTLS{ServerName: "other.test", CA: trusted}, 502},
			{routing.BackendTLS{ServerName: "backend.test", CA: []byte("junk")}, 502},
		} {
			r.apply(editBackend(table, func(b *routing.Backend) { b.TLS = &step.tls }))
			if got := r.get("http://app.test/"); got.status != step.want {
				t.Errorf("%s, step %d: got %d", protocol, i, got.status)
			}
		}
		if !strings.Contains(r.logs.String(), "certificate is valid for backend.test, not other.test") {
			t.Errorf("logged:\n%s", r.logs.String())
		}
	}
}

func TestExpect(t *testing.T) {
	const asking = "POST / HTTP/1.1\r\nHost: app.test\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
	r := newRig(t, tableTo(endpointOf(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })))
	if w := r.send(asking); w.reply().status != http.StatusUnauthorized || w.readToEnd() != "" {
		t.Error("a backend's refusal did not come first, and last")
	}
	for name, table := range map[string]*routing.Table{
		"a backend that ignores it": tableTo(cannedEndpoint(t, plainOK)),
		"an HTTP/2 backend": tableServing(t, "h2c", func(w http.ResponseWriter, r *http.Request) {
			_, _ = w.Write(must(io.ReadAll(r.Body)))
		}),
	} {
		r.apply(table)
		w := r.send(asking)
		first := w.reply()
		w.writeText("ok")
		if got := w.reply(); first.status != http.StatusContinue || got.text != "ok" {
			t.Errorf("%s: got %d, then %d %q", name, first.status, got.status, got.text)
		}
	}
}

func TestHTTP10(t *testing.T) {
	r := newRig(t, tableTo(cannedEndpoint(t,
		"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n")))
	const get = "GET / HTTP/1.0\r\nHost: app.test\r\nConnection: keep-alive\r\n\r\n"
	if got := r.send(get).readToEnd(); !strings.HasPrefix(got, "HTTP/1.1 200") || !strings.HasSuffix(got, "Connection: close\r\n\r\nok") {
		t.Errorf("got %q", got)
	}
	r.apply(tableTo(cannedEndpoint(t, plainOK)))
	w := r.send(get + get)
	if first, second := w.reply(), w.reply(); first.header.Get("Connection") != "keep-alive" || second.text != "ok" {
		t.Errorf("got %v, then %q", first.header, second.text)
	}
	r.apply(tableTo(cannedEndpoint(t, "HTTP/1.0 200 OK\r\n\r\nuntil the end")))
	w = r.send(plainGet + plainGet)
	if first, second := w.reply(), w.reply(); first.text != "until the end" || second.text != first.text {
		t.Errorf("got %q, then %q", first.text, second.text)
	}
}

func TestNothingIsSmuggled(t *testing.T) {
	r := newRig(t, tableTo(echo(t, "app")))
	const hidden = "GET /hidden HTTP/1.1\r\nHost: app.test\r\n\r\n"
	for _, start := range []string{
		"POST / HTTP/1.1\r\nHost: app.test\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
		"POST / HTTP/1.1\r\nHost: app.test\r\nTransfer-Encoding: chunked\r\n\r\n0\n\n",
		fmt.Sprintf("POST / HTTP/1.1\r\nHost: unknown.test\r\nContent-Length: %d\r\n\r\n", len(hidden)),
	} {
		w := r.send(start + hidden)
		if got, rest := w.reply(), w.readToEnd(); got.status/100 != 4 || rest != "" {
			t.Errorf("%q got %d, then %q", start, got.status, rest)
		}
	}
	// An upgrade that the backend did not accept opens no tunnel, so the next bytes are routed as a request.
	w := r.send("GET / HTTP/1.1\r\nHost: app.test\r\nConnection: Upgrade\r\nUpgrade: other\r\n\r\n" +
		"GET / HTTP/1.1\r\nHost: unknown.test\r\n\r\n")
	if first, second := w.reply(), w.reply(); first.status != http.StatusOK || second.status != http.StatusNotFound {
		t.Errorf("got %d and %d", first.status, second.status)
	}
}

func TestBadResponses(t *testing.T) {
	for response, want := range map[string]string{
		"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n": "both Transfer-Encoding and Content-Length",
		"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n":             "did not ask for",
		"HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", 70<<10) + "\r\n\r\n":          "headers are over 65536 bytes",
		strings.Repeat("HTTP/1.1 100 Continue\r\n\r\n", 100):                         "too many 1xx",
	} {
		r := newRig(t, tableTo(cannedEndpoint(t, response)))
		if got := r.get("http://app.test/"); got.status != http.StatusBadGateway || !strings.Contains(r.logs.String(), want) {
			t.Errorf("%.60q gave %d, and logged:\n%s", response, got.status, r.logs.String())
		}
	}
	// Extra bytes after a response must not become the next client's response.
	r := newRig(t, tableTo(scriptedEndpoint(t, func(w rawConn) {
		for w.readRequest() {
			w.writeText(plainOK + "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nextra")
		}
	})))
	for range 2 {
		if got := r.get("http://app.test/"); got.text != "ok" {
			t.Errorf("got %q", got.text)
		}
	}
}
