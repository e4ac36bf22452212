package rotation

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/berth-lb/berth/internal/cluster/probe"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/operator/clusterkeys"
)

// A rotation waits for an operator that gives no report. Pod "old" does not serve the path, and pod "deleted" is
// gone.
func TestAnOperatorThatAnswers404HasGivenNoReport(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/api/v1/namespaces/lb/pods/old:8080/proxy/keys", http.NotFoundHandler())
	mux.HandleFunc("/api/v1/namespaces/lb/pods/deleted:8080/proxy/keys", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusNotFound)
		fmt.Fprint(w, `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"NotFound","code":404}`)
	})
	api := httptest.NewServer(mux)
	defer api.Close()
	prober, err := probe.New(&rest.Config{Host: api.URL})
	if err != nil {
		t.Fatal(err)
	}
	run := Rotation{Ask: prober.Get}
	for _, name := range []string{"old", "deleted"} {
		report, err := run.askOperator(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "lb", Name: name}}, clusterkeys.Ring{})
		if err == nil || report.Own != (feed.Keys{}) {
			t.Errorf("operator %s gave %+v and %v", name, report, err)
		}
	}
}
