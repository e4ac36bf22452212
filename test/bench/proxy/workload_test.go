//go:build linux

package main

import (
	"os"
	"strings"
	"testing"
)

func TestEveryContenderGetsTheSameNumberOfRoutes(t *testing.T) {
	// Each text appears once for each route in a contender's configuration.
	routeTexts := map[string]string{"nginx.conf": "proxy_pass http://app;", "haproxy.map": "/ app\n", "traefik.yaml": "PathPrefix("}
	for oneRoute, want := range map[bool]int{false: 1000, true: 1} {
		w, err := newWorkload(t.TempDir(), "nginx", oneRoute)
		if err != nil {
			t.Fatal(err)
		}
		counts := map[string]int{"Berth's table": len(w.table(ports{}).Routes), "routeCount": w.routeCount()}
		for file, text := range routeTexts {
			if err := w.render(file, file, ports{}); err != nil {
				t.Fatal(err)
			}
			content, err := os.ReadFile(w.path(file))
			if err != nil {
				t.Fatal(err)
			}
			counts[file] = strings.Count(string(content), text)
		}
		for name, got := range counts {
			if got != want {
				t.Errorf("with -one-route=%t, %s has %d routes, want %d", oneRoute, name, got, want)
			}
		}
	}
}
