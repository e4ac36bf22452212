package nginx

import (
	"net/netip"
	"testing"

	"github.com/berth-lb/berth/internal/feed/trafficapi"
)

// The provider contract covers the lines that loopback can cause.
func TestARequestIsJudgedByItsLastAttempt(t *testing.T) {
	for _, each := range []struct {
		line     string
		outcome  trafficapi.Outcome
		endpoint string
	}{
		{"7|200|2.004||10.0.0.1:80, [fd00::2]:80|0, 310|-, 0.004", trafficapi.Forwarded, "[fd00::2]:80"},
		{"7|502|0.004||10.0.0.1:80, 10.0.0.2:80|310, 0|0.004, -", trafficapi.Refused, "10.0.0.2:80"},
		{"7|502|0.004||10.0.0.1:80, 10.0.0.2:80, b0123|0, 310, 0|-, -, -", trafficapi.BadResponse, "10.0.0.2:80"},
		{"7|504|2.001||10.0.0.1:80|0|-", trafficapi.Unreachable, "10.0.0.1:80"},
		{"7|499|0.999||10.0.0.1:80|310|-", trafficapi.Answered, "10.0.0.1:80"},
		{"7|413|0.000||10.0.0.1:80|310|-", trafficapi.Answered, "10.0.0.1:80"},
		{"7|502|0.000||b0123|0|-", trafficapi.NoEndpoint, ""},
		{"7|500|0.000||||", trafficapi.Overloaded, ""},
		{"7|503|0.000|PASSEDREJECTED|||", trafficapi.Limited, ""},
	} {
		got, ok := parseRequest(each.line + "\n")
		endpoint, _ := netip.ParseAddrPort(each.endpoint)
		if !ok || got.Route != 7 || got.Outcome != each.outcome || got.Endpoint != endpoint {
			t.Errorf("%s: got %+v, want %s at %q", each.line, got, each.outcome, each.endpoint)
		}
	}
}

func TestAnAccessLineThatMixesTwoWorkersIsDropped(t *testing.T) {
	for line, want := range map[string]string{
		`12{"path":"/a","source":"A"}12`:  `{"path":"/a","source":"A"}` + "\n",
		`12{"path":"/ab","source":"B"}13`: "",
		`2{"path":"/ab","source":"B"}12`:  "",
		`12b","source":"B"}12`:            "",
		`{b","source":"B"}12`:             "",
		``:                                "",
	} {
		log := accessLog{backlog: make(chan []byte, 1)}
		log.add([]byte(line + "\n"))
		close(log.backlog)
		if got := string(<-log.backlog); got != want || (log.dropped.Load() == 1) != (want == "") {
			t.Errorf("%s: got %q with %d dropped, want %q", line, got, log.dropped.Load(), want)
		}
	}
}
