package routing

import "testing"

func TestARouteIsClosedIfItCanAnswerOnlyWithAnError(t *testing.T) {
	app := []WeightedBackend{{Name: "app", Weight: 1}}
	for name, test := range map[string]struct {
		route  Route
		closed bool
	}{
		"a backend":               {Route{Backends: app}, false},
		"no backend":              {Route{}, true},
		"an invalid backend":      {Route{Backends: []WeightedBackend{{Weight: 1}}}, true},
		"a backend of weight 0":   {Route{Backends: []WeightedBackend{{Name: "app"}}}, true},
		"an Ingress's redirect":   {Route{Filters: []Filter{{Redirect: &Redirect{}}}}, false},
		"a Gateway's redirect":    {Route{Filters: []Filter{{Redirect: &Redirect{}}}}, false},
		"a redirect for one path": {Route{Filters: []Filter{{Redirect: &Redirect{OnlyPath: "/"}}}}, true},
		"a redirect to HTTPS":     {Route{Filters: []Filter{{Redirect: ToHTTPS(443)}}}, true},
		"an unknown filter":       {Route{Backends: app, Filters: []Filter{{}}}, true},
	} {
		if got := test.route.IsClosed(); got != test.closed {
			t.Errorf("a route with %s: IsClosed is %v", name, got)
		}
	}
}
