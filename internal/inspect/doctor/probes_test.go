package doctor

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/berth-lb/berth/internal/cluster/probe"
)

// unreachableStatus is the API server's response when it cannot connect to a kubelet or a pod. The %s is the cause.
const unreachableStatus = `{"kind":"Status","apiVersion":"v1","status":"Failure","code":503,
  "message":"error trying to reach service: %s"}`

// No kubelet answers until all have been asked, so probes that ran in turn would find them all unreachable.
func TestALargeClusterIsSampledAndProbedAtOnce(t *testing.T) {
	c := healthyCluster(t)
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
		if strings.Contains(r.URL.Path, "/nodes/") && asked.Add(1) == maxNodes {
			close(all)
		}
		select {
		case <-all:
		case <-r.Context().Done():
		}
		if strings.Contains(r.URL.Path, "/dead/") {
			w.WriteHeader(http.StatusServiceUnavailable)
			fmt.Fprintf(w, unreachableStatus, "no route to host")
		}
	}))
	defer api.Close()
	prober, err := probe.New(&rest.Config{Host: api.URL, QPS: -1})
	if err != nil {
		t.Fatal(err)
	}
	notChecked := c.report()
	c.sendProbes(t.Context(), prober, Options{Skip: []string{HostNotResolving}}, &notChecked)
	found := c.report().Findings
	if len(found) != 2 || found[0].Object != "Node dead" || found[1].Check != WrongPort ||
		!strings.Contains(shortList(notChecked.NotChecked), "49 of 101 were sampled") {
		t.Errorf("found %v, and left out %v", found, notChecked.NotChecked)
	}
}

func TestAPodWithNoHTTPProbeIsProbedAtTheDiscardPort(t *testing.T) {
	for _, test := range []struct {
		name, answer, checks, notChecked string
		cause                            func(cluster)
	}{
		{"refused", "connect: connection refused", "", "", func(cluster) {}},
		{"no route", "connect: no route to host", PodUnreachable, "", func(cluster) {}},
		{"just started", "connect: no route to host", "", "node node2: no pod there has been ready for 10s", func(c cluster) {
			c.allPods[0].Status.Conditions[0].LastTransitionTime = metav1.NewTime(c.now)
		}},
		{"port in use", "connect: no route to host", "",
			"node node2: each ready pod there is behind a NetworkPolicy, or uses the port that the probe needs", func(c cluster) {
				c.allPods[0].Spec.Containers[0].Ports[0].ContainerPort = probe.DiscardPort
			}},
	} {
		t.Run(test.name, func(t *testing.T) {
			api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", "application/json")
				if strings.Contains(r.URL.Path, "/pods/store-1:9/") {
					w.WriteHeader(http.StatusServiceUnavailable)
					fmt.Fprintf(w, unreachableStatus, test.answer)
					return
				}
				fmt.Fprint(w, `["Connected"]`)
			}))
			defer api.Close()
			prober, err := probe.New(&rest.Config{Host: api.URL, QPS: -1})
			if err != nil {
				t.Fatal(err)
			}
			c := healthyCluster(t)
			test.cause(c)
			c.report()
			var notChecked Report
			c.sendProbes(t.Context(), prober, Options{Skip: []string{HostNotResolving}}, &notChecked)
			var checks []string
			for _, finding := range c.report().Findings {
				checks = append(checks, finding.Check)
			}
			got := shortList(notChecked.NotChecked)
			if shortList(checks) != test.checks || !strings.Contains(got, test.notChecked) || test.notChecked == "" && got != "" {
				t.Errorf("found %v, and left out %q", checks, got)
			}
		})
	}
}
