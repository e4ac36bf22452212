package builtin

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
)

func TestTheInterpretationsOfAPathShareOneCostLimit(t *testing.T) {
	table := withRoute(tableTo(echo(t, "app")), "/admin", allow("192.0.2.0/24"))
	for i := range 200 {
		route := routeTo("", "app")
		route.Path = routing.PathMatch{Type: routing.PathRegex, Value: fmt.Sprintf("/.*/end%d$", i)}
		table.Routes[route.Key()] = route
	}
	r, path := newRig(t, table), strings.Repeat("/segment", 60)
	for target, want := range map[string]int{path: http.StatusOK, "/" + path: http.StatusRequestURITooLong, "//short": http.StatusOK} {
		if got := r.getWithLogin("app.test", target); got.status != want {
			t.Errorf("%.20s got %d, want %d", target, got.status, want)
		}
	}
}

func TestARewriteIsBoundedToo(t *testing.T) {
	rewrite := &routing.Rewrite{Pattern: "/(.*)[a-z]{0,900}", To: routing.Template{{Text: "/"}, {Variable: routing.VarCapture, Name: "1"}}}
	r := newRig(t, withFilters(tableTo(echo(t, "app")), routing.Filter{Rewrite: rewrite}))
	for length, want := range map[int]int{100: http.StatusOK, 30_000: http.StatusRequestURITooLong} {
		if got := r.getWithLogin("app.test", "/"+strings.Repeat("a", length)); got.status != want {
			t.Errorf("a path of %d bytes got %d, want %d", length, got.status, want)
		}
	}
}
