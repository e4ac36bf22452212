package builtin

import (
	"io"
	"net"
	"testing"
)

// BenchmarkRequest sends requests on one connection to two endpoints. The client and the endpoints allocate nothing.
func BenchmarkRequest(b *testing.B) {
	serve := func(w rawConn) {
		answer := []byte(plainOK)
		for line, err := w.reader.ReadSlice('\n'); err == nil; line, err = w.reader.ReadSlice('\n') {
			if len(line) == len("\r\n") {
				_, _ = w.Write(answer)
			}
		}
	}
	r := newRig(b, tableTo(scriptedEndpoint(b, serve), scriptedEndpoint(b, serve)))
	b.Run("HTTP1", func(b *testing.B) {
		conn := must(net.Dial("tcp", r.addresses[80]))
		defer conn.Close()
		request, answer := []byte(plainGet), make([]byte, 1024)
		must(conn.Write(request))
		answer = answer[:must(conn.Read(answer))]
		b.ReportAllocs()
		for b.Loop() {
			must(conn.Write(request))
			must(io.ReadFull(conn, answer))
		}
	})
	// This benchmark also counts the allocations of net/http's client.
	b.Run("HTTP2", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			r.get("https://app.test/")
		}
	})
}
