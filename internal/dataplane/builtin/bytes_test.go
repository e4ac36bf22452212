package builtin

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
)

func TestStatusesAreExactAndBounded(t *testing.T) {
	r := newRig(t, tableTo(endpointOf(t, func(w http.ResponseWriter, request *http.Request) {
		w.WriteHeader(must(strconv.Atoi(request.URL.Path[1:])))
	})))
	for _, status := range []int{200, 404, 404, 418, 499, 503, 999} {
		r.get(fmt.Sprint("http://app.test/", status))
	}
	for code, count := range map[string]int{"200": 1, "404": 2, "4xx": 2, "503": 1, "5xx": 1} {
		r.awaitMetric(fmt.Sprintf(`berth_proxy_responses_total{code=%q,route="all",source=""} %d`, code, count))
	}
	r.awaitMetric(`berth_proxy_requests_total{code="4xx",route="all",source=""} 4`)
	r.awaitMetric(`berth_proxy_requests_total{code="5xx",route="all",source=""} 2`)
}

func (r *rig) awaitBytes(route string, received, sent int) {
	r.awaitMetric(fmt.Sprintf(`berth_proxy_received_bytes_total{route=%q,source=""} %d`, route, received))
	r.awaitMetric(fmt.Sprintf(`berth_proxy_sent_bytes_total{route=%q,source=""} %d`, route, sent))
}

func TestBodiesAreCountedInBothVersionsOfHTTP(t *testing.T) {
	r := newRig(t, tableTo(endpointOf(t, func(w http.ResponseWriter, request *http.Request) {
		_, _ = io.Copy(io.Discard, request.Body)
		_, _ = io.WriteString(w, "seven b")
	})))
	for _, url := range bothURLs() {
		r.do(http.MethodPost, url, "small")
		r.do(http.MethodPost, url, strings.Repeat("x", 100_000))
	}
	r.awaitBytes("all", 200_010, 28)
	r.get("http://other.test/")
	r.awaitBytes("none", 0, len("404 Not Found\n"))
}

func TestStreamsAreCountedWhileTheyAreOpen(t *testing.T) {
	table := tableTo(scriptedEndpoint(t, func(w rawConn) {
		for _, err := w.reader.ReadString('\n'); err == nil; _, err = w.reader.ReadString('\n') {
			w.writeText("ok\n")
		}
	}))
	backend := table.Routes["all"].Backends[0].Name
	table.Backends["dns"] = routing.Backend{Endpoints: []routing.Endpoint{udpEcho(t, "dns")}}
	withListener(table, routing.Listener{Name: "db", Protocol: routing.TCP, Port: 5432, Backend: backend})
	r := newRig(t, withListener(table, routing.Listener{Name: "dns", Protocol: routing.UDP, Port: 53, Backend: "dns"}))
	must(r.sendTo(5432, "hello\n").reader.ReadString('\n'))
	r.awaitBytes("listener db", 6, 3)

	conn := must(net.Dial("udp", r.addresses[53]))
	defer conn.Close()
	must(io.WriteString(conn, "query"))
	r.awaitBytes("listener dns", 5, must(conn.Read(make([]byte, 100))))
}
