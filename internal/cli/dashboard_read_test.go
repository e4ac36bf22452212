package cli

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/test/apiserver"
)

// secretCounter counts the requests that list Secrets. It does not count watches.
type secretCounter struct {
	http.RoundTripper
	requests *atomic.Int32
}

func (c secretCounter) RoundTrip(request *http.Request) (*http.Response, error) {
	if strings.HasSuffix(request.URL.Path, "/secrets") && request.URL.Query().Get("watch") == "" {
		c.requests.Add(1)
	}
	return c.RoundTripper.RoundTrip(request)
}

func TestWatchingReaderFollowsWithoutListing(t *testing.T) {
	t.Parallel()
	server := apiserver.Start(t, true)
	var lists atomic.Int32
	config := rest.CopyConfig(server.Admin)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return secretCounter{next, &lists} })
	api, err := client.NewWithWatch(config, client.Options{Scheme: cache.NewScheme()})
	must(t, err)
	var w watchingReader
	defer w.stop()
	read := func() (sees, listed bool) {
		before := lists.Load()
		objects, err := w.read(t.Context(), api, "berth-system")
		must(t, err)
		sees = slices.ContainsFunc(objects.Namespaces, func(n *corev1.Namespace) bool { return n.Name == "late" })
		return sees, lists.Load() > before
	}
	await := func(wantSees bool) {
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
			if sees, listed := read(); sees == wantSees && !listed {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("sees the new namespace: %t; listed Secrets: %t", sees, listed)
			}
		}
	}
	await(false)
	must(t, api.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "late"}}))
	await(true)

	// The watches end when nobody reads. After that, a read must not use their out-of-date cache.
	w.current.idle.Stop()
	w.current.cancel()
	if sees, listed := read(); !sees || !listed {
		t.Errorf("after a pause, sees the new namespace: %t; listed Secrets: %t", sees, listed)
	}
}
