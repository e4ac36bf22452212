//go:build e2e

package clients

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
)

// run returns a program's output and its log.
func run(t *testing.T, program string, args ...string) (output []byte, log string) {
	t.Helper()
	var stderr strings.Builder
	command := exec.CommandContext(timeoutContext(t), program, args...)
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, &stderr)
	}
	return output, stderr.String()
}

func tempFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, content, 0o600))
	return path
}

func TestCurl(t *testing.T) {
	certificate, backend := newCertificate(host), echo("app")
	backend.HandleFunc("/full", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusRequestEntityTooLarge) })
	r := newRig(t, tableTo(serve(t, backend), certificate))
	body := noise(2 << 20)
	common := []string{
		"--disable", "--silent", "--verbose", "--noproxy", "*", "--cacert", tempFile(t, certificate.Chain),
		"--connect-to", host + ":80:" + r.plain, "--connect-to", host + ":443:" + r.secure, "--data-binary", "@" + tempFile(t, body),
		// Longer than the test waits, so that curl cannot give up on a 100 and send the body anyway.
		"--expect100-timeout", "600", "--write-out", "%{stderr}result: %{response_code}, sent %{size_upload}\n",
	}
	const plain, secure, expect, noExpect = "http://" + host, "https://" + host, "-HExpect: 100-continue", "-HExpect:"
	for name, c := range map[string]struct{ args, log []string }{
		"HTTP/1.0":     {[]string{"--http1.0", noExpect, plain}, []string{"> POST / HTTP/1.0"}},
		"HTTP/1.1":     {[]string{"--http1.1", noExpect, plain}, []string{"< HTTP/1.1 200"}},
		"chunked":      {[]string{"--http1.1", noExpect, "-HTransfer-Encoding: chunked", plain}, []string{"< HTTP/1.1 200"}},
		"h2c":          {[]string{"--http2-prior-knowledge", plain}, []string{"< HTTP/2 200"}},
		"offer of h2c": {[]string{"--http2", noExpect, plain}, []string{"> Upgrade: h2c", "< HTTP/1.1 200"}},
		"HTTP/1.1 over TLS 1.2": {
			[]string{"--http1.1", noExpect, "--tlsv1.2", "--tls-max", "1.2", secure},
			[]string{"using TLSv1.2", "< HTTP/1.1 200"},
		},
		"HTTP/1.1 over TLS 1.3": {[]string{"--http1.1", noExpect, "--tlsv1.3", secure}, []string{"using TLSv1.3", "< HTTP/1.1 200"}},
		"HTTP/2 over TLS 1.2":   {[]string{"--http2", "--tlsv1.2", "--tls-max", "1.2", secure}, []string{"using TLSv1.2", "< HTTP/2 200"}},
		"HTTP/2 over TLS 1.3":   {[]string{"--http2", "--tlsv1.3", secure}, []string{"using TLSv1.3", "< HTTP/2 200"}},
		"100 over HTTP/1.1":     {[]string{"--http1.1", expect, plain}, []string{"< HTTP/1.1 100", "< HTTP/1.1 200"}},
		"100 over HTTP/2":       {[]string{"--http2", expect, secure}, []string{"< HTTP/2 100", "< HTTP/2 200"}},
	} {
		t.Run(name, func(t *testing.T) {
			output, log := run(t, "curl", append(common, c.args...)...)
			requireText(t, log, append(c.log, "result: 200,")...)
			if !bytes.Equal(output, body) {
				t.Errorf("got %d bytes that are not the %d sent", len(output), len(body))
			}
		})
	}
	t.Run("a refusal in place of 100 saves the upload", func(t *testing.T) {
		_, log := run(t, "curl", append(common, "--http1.1", expect, plain+"/full")...)
		requireText(t, log, "result: 413, sent 0\n")
	})
}

func requireText(t *testing.T, log string, wanted ...string) {
	t.Helper()
	for _, text := range wanted {
		if !strings.Contains(log, text) {
			t.Errorf("no %q in:\n%.4000s", text, log)
		}
	}
}

func TestH2load(t *testing.T) {
	const requests, size = 2000, 20_000
	var arrived atomic.Int64
	backend := echo("app")
	r := newRig(t, tableTo(serve(t, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		arrived.Add(1)
		backend.ServeHTTP(w, request)
	})), newCertificate(host)))
	common := []string{fmt.Sprint("-n", requests), "-c4", "-m16", "--data", tempFile(t, noise(size))}
	for name, c := range map[string]struct {
		protocol string
		args     []string
	}{
		"HTTP/2 over TLS":    {"h2", []string{"--connect-to", r.secure, "https://" + host}},
		"h2c":                {"h2c", []string{"--connect-to", r.plain, "http://" + host}},
		"pipelined HTTP/1.1": {"http/1.1", []string{"--h1", "--connect-to", r.plain, "http://" + host}},
	} {
		t.Run(name, func(t *testing.T) {
			arrived.Store(0)
			output, _ := run(t, "h2load", append(common, c.args...)...)
			requireText(t, string(output), "Application protocol: "+c.protocol+"\n",
				fmt.Sprint(requests, " succeeded, 0 failed"), fmt.Sprint(requests, " 2xx"), fmt.Sprintf("(%d) data", requests*size))
			if got := arrived.Load(); got != requests {
				t.Errorf("the backend got %d requests, want %d", got, requests)
			}
		})
	}
}
