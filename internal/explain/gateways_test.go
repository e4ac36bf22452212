package explain

import (
	"testing"

	"github.com/berth-lb/berth/internal/routing"
)

func TestAGatewaysHostIsNotJudgedByIngressRules(t *testing.T) {
	table := &routing.Table{
		VirtualHosts: map[string]routing.VirtualHost{"v": {Port: 80, Protocol: routing.HTTP}},
		Routes:       map[string]routing.Route{"r": {VirtualHost: "v", Host: "*.example.com"}},
	}
	for url, want := range map[string]bool{"a.b.example.com": true, "example.com": false, "a.example.com:81": false} {
		request, err := ParseRequest(url, "")
		if err != nil {
			t.Fatal(err)
		}
		if answer, got := undecided(table, routing.Listener{Port: request.Port, Protocol: routing.HTTP}, request); got != want || answer.OK() {
			t.Errorf("%s: %v, %+v", url, got, answer)
		}
	}
}
