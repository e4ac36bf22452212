package builtin

import (
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
)

func TestLabelValuesAreEscaped(t *testing.T) {
	r := newRig(t, editRoute(tableTo(echo(t, "app")), func(route *routing.Route) {
		route.Source = objectref.Ref{Kind: "Ingress", Name: "a\"b\\c\nd\xff"}
	}))
	r.get("http://app.test/")
	r.awaitMetric(`berth_proxy_request_duration_seconds_bucket{route="all",source="Ingress a\"b\\c\nd?",le="+Inf"} 1`)
	problems, err := promlint.New(strings.NewReader(r.metrics())).Lint()
	if err != nil {
		t.Fatal(err)
	}
	for _, problem := range problems {
		if strings.HasPrefix(problem.Metric, "berth_") {
			t.Error(problem)
		}
	}
}
