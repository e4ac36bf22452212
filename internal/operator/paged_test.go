package operator_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/cluster/cache"
)

func TestTheCacheReadsInPagesWhereListsAreNotStreamed(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "feature-gates=WatchList=false")
	c.addTeam(t, "shop", "192.0.2.1")
	for i := range 510 {
		must(t, c.Create(t.Context(), &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprintf("s%03d", i)},
			StringData: map[string]string{"tls.crt": "text"},
		}))
	}
	c.applyClaim(t, "shop", "first", "{defaultCertificate: {secretName: s000}}")
	c.applyClaim(t, "shop", "last", "{defaultCertificate: {secretName: s509}}")
	var laterPages atomic.Int32
	config := rest.CopyConfig(c.admin)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return wrappedTransport{func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
			if request.URL.Query().Has("continue") {
				laterPages.Add(1)
			}
			return next.RoundTrip(request)
		}, next}
	})
	api, err := client.NewWithWatch(config, client.Options{Scheme: cache.NewScheme()})
	must(t, err)
	watched := cache.New(api, berthSystem, func() {})
	runInBackground(t, watched.Run)
	watched.WaitForSync(t.Context())
	expect := func(want string) error {
		var got string
		for _, secret := range watched.Snapshot().Secrets {
			got += fmt.Sprintf("%s=%s ", secret.Name, secret.Data["tls.crt"])
		}
		if got != want {
			return fmt.Errorf("it keeps %q, want %q", got, want)
		}
		return nil
	}
	must(t, expect("s000=text s509=text "))
	if laterPages.Load() == 0 {
		t.Error("the list came in one piece")
	}
	c.applyClaim(t, "shop", "later", "{defaultCertificate: {secretName: s505}}")
	eventually(t, func() error { return expect("s000=text s509=text s505=text ") })
}
