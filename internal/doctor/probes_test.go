package doctor

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/berth-lb/berth/internal/probe"
)

// No kubelet answers until all have been asked, so probes that ran in turn would find them all unreachable.
func TestALargeClusterIsSampledAndProbedAtOnce(t *testing.T) {
	c := healthy(t)
	for i := range 2 * maxNodes {
		node := c.Nodes[0].DeepCopy()
		node.Name = fmt.Sprint("more", i)
		c.Nodes = append(c.Nodes, node)
	}
	c.Nodes[len(c.Nodes)-1].Name, c.Nodes[len(c.Nodes)-1].Status.Conditions = "dead", nil
	var asked atomic.Int32
	all := make(chan struct{})
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if strings.HasSuffix(r.URL.Path, "/reach") {
			fmt.Fprint(w, `["Refused"]`)
			return
		}
		if asked.Add(1) == maxNodes {
			close(all)
		}
		select {
		case <-all:
		case <-r.Context().Done():
		}
		if strings.Contains(r.URL.Path, "/dead/") {
			w.WriteHeader(http.StatusServiceUnavailable)
			fmt.Fprint(w, `{"kind":"Status","apiVersion":"v1","status":"Failure","code":503,"message":"error trying to reach service: no route to host"}`)
		}
	}))
	defer api.Close()
	prober, err := probe.New(&rest.Config{Host: api.URL, QPS: -1})
	if err != nil {
		t.Fatal(err)
	}
	left := c.report()
	c.sendProbes(t.Context(), prober, Options{Skip: []string{HostNotResolving}}, &left)
	found := c.report().Findings
	if len(found) != 2 || found[0].Object != "Node dead" || found[1].Check != WrongPort || !strings.Contains(joined(left.NotChecked), "49 of 101 were sampled") {
		t.Errorf("found %v, and left out %v", found, left.NotChecked)
	}
}
