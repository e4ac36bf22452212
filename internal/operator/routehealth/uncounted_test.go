package routehealth

import (
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
)

func TestTrafficThatTheProxiesCannotCountIsNotChecked(t *testing.T) {
	table := &routing.Table{
		Frontend:     routing.Frontend{Listeners: []routing.Listener{{Name: "db", Protocol: routing.TCP}, {Name: "dns", Protocol: routing.UDP}}},
		VirtualHosts: map[string]routing.VirtualHost{"tcp": {Protocol: routing.TCP}, "udp": {Protocol: routing.UDP}},
		Routes: map[string]routing.Route{
			"http":        {Path: routing.PathMatch{Type: routing.PathPrefix, Value: "/"}},
			"passthrough": {Path: routing.PathMatch{Type: routing.PathPassthrough}},
			"tcp":         {Path: routing.PathMatch{Type: routing.PathStream}, VirtualHost: "tcp"},
			"udp":         {Path: routing.PathMatch{Type: routing.PathStream}, VirtualHost: "udp"},
		},
	}
	const idle, unchecked = "no requests", "traffic not checked"
	for onlyHTTP, ofTCP := range map[bool]string{false: idle, true: unchecked} {
		var history trafficapi.History
		now := time.Unix(1000, 0)
		history.Add("proxy", trafficapi.Report{CountsRequests: true, OnlyHTTP: onlyHTTP}, now)
		judge := NewJudge(table, history.Evidence(now), now, nil)
		for name, want := range map[string]string{"http": idle, "passthrough": ofTCP, "tcp": ofTCP, "udp": unchecked} {
			if got := judge.RouteTraffic(name).String(); got != want {
				t.Errorf("route %s with OnlyHTTP %t: got %q, want %q", name, onlyHTTP, got, want)
			}
		}
		for name, want := range map[string]string{"db": ofTCP, "dns": unchecked} {
			if got := judge.ListenerTraffic(name).String(); got != want {
				t.Errorf("listener %s with OnlyHTTP %t: got %q, want %q", name, onlyHTTP, got, want)
			}
		}
	}
}
