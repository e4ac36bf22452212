//go:build linux

package main

import (
	"flag"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/test/apiserver"
	"github.com/berth-lb/berth/test/onlab"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEachTargetIsJudgedAtItsEdge(t *testing.T) {
	took := func(route, endpoint time.Duration) result {
		return result{timing: timing{series{served: []time.Duration{0, route, time.Hour}}, series{served: []time.Duration{endpoint}}}}
	}
	const ms = time.Millisecond
	for name, test := range map[string]struct {
		turns turns
		want  []bool
	}{
		"growth": {turns{{berth, 1}: took(10*ms, 10*ms), {berth, 2}: took(20*ms, 21*ms)}, []bool{true, false}},
		"Traefik": {
			turns{
				{berth, 1}:       took(20*ms, 20*ms),
				{berth, 2}:       took(20*ms, 20*ms),
				{traefik, 2}:     took(999*ms, 1000*ms),
				{unthrottled, 2}: took(ms, ms),
			},
			[]bool{true, false, true, true},
		},
	} {
		var got []bool
		for _, each := range test.turns.findings(1, 2) {
			got = append(got, each.met)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: the verdicts are %v, want %v", name, got, test.want)
		}
	}
}

// laggingRouteSet answers with the old endpoint a few more times after each write.
func laggingRouteSet(t *testing.T) (s *routeSet, next func(int) change, staleLeft *atomic.Int32) {
	var endpoint atomic.Value
	endpoint.Store("")
	staleLeft = &atomic.Int32{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if staleLeft.Add(-1) < 0 {
			_, _ = io.WriteString(w, endpoint.Load().(string))
		}
	}))
	t.Cleanup(server.Close)
	return &routeSet{front: netip.MustParseAddrPort(server.Listener.Addr().String())}, func(i int) change {
		r := &route{name: "app", endpoint: backendAddress(i)}
		return change{r, func() error {
			staleLeft.Store(3)
			endpoint.Store(r.endpoint.String())
			return nil
		}}
	}, staleLeft
}

func TestASeriesWaitsForTheRightAnswer(t *testing.T) {
	for limit, want := range map[time.Duration]int{time.Hour: 12, 0: fewestSamples} {
		s, next, staleLeft := laggingRouteSet(t)
		got, err := pace{samples: 12, limit: limit}.run(t.Context(), s, next)
		must(t, err)
		if len(got.served) != want || staleLeft.Load() >= 0 {
			t.Errorf("within %s there are %d samples and %d stale answers to come, want %d and none", limit, len(got.served), staleLeft.Load(), want)
		}
	}
}

func TestAChangeThatChangesNothingIsRefused(t *testing.T) {
	s, next, _ := laggingRouteSet(t)
	_, err := pace{samples: 1}.run(t.Context(), s, func(int) change { return next(0) })
	if err == nil || !strings.Contains(err.Error(), "before the change") {
		t.Errorf("the error is %v, want one for an answer that came before the change", err)
	}
}

func TestFlagsAreChecked(t *testing.T) {
	for arguments, want := range map[string]string{
		"-parts limits,unrelated": "", "-parts speed": `"speed"`, "-many 50": "-many is 50", "-samples 0": "below 1", "-claims 150": "pool's 150",
	} {
		var o options
		flags := flag.NewFlagSet("scale", flag.ContinueOnError)
		o.declare(flags)
		must(t, flags.Parse(strings.Fields(arguments)))
		if err := o.check(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: the error is %v, want %q", arguments, err, want)
		}
	}
}

// The benchmark takes too long to be the first to find an object that is no longer valid.
func TestTheAPIServerTakesEveryObject(t *testing.T) {
	t.Chdir("..")
	api, err := onlab.NewClient(apiserver.Start(t, true).Admin)
	must(t, err)
	ctx, k := t.Context(), &routeFactory{api: api}
	s, objects := sharedRouteSet()
	must(t, createAll(ctx, api, objects...))
	must(t, k.grow(ctx, s, 3))
	must(t, k.grow(ctx, s, 8))
	must(t, k.remove(ctx, s.routes[:2]))
	moved := s.routes[2]
	moved.endpoint = k.nextEndpoint()
	must(t, api.Update(ctx, moved.slice()))
	must(t, createUnrelated(ctx, api, s.namespaces, 11))
	for list, want := range map[client.ObjectList]int{&networkingv1.IngressList{}: 6, &corev1.SecretList{}: 11, &corev1.PodList{}: 11} {
		must(t, api.List(ctx, list))
		if meta.LenList(list) != want {
			t.Errorf("%T has %d items, want %d", list, meta.LenList(list), want)
		}
	}
	var stored discoveryv1.EndpointSlice
	must(t, api.Get(ctx, client.ObjectKeyFromObject(moved.slice()), &stored))
	if got := stored.Endpoints[0].Addresses[0]; got != moved.endpoint.String() {
		t.Errorf("the endpoint is %s, want %s", got, moved.endpoint)
	}
	must(t, createAll(ctx, api,
		append(traefikInstall(), traefikDeployment(unthrottled), traefikClass(s.class()), namespace(provisionNamespace))...))
	for _, l := range []launch{claimLaunch(0, moved, false), claimLaunch(0, moved, true), plainLaunch(0, false), plainLaunch(0, true)} {
		must(t, createAll(ctx, api, l.objects...))
	}
}
