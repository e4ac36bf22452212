package operator_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed/adminauth"
	"github.com/berth-lb/berth/internal/feed/mount"
	"github.com/berth-lb/berth/internal/operator"
	"github.com/berth-lb/berth/internal/operator/clusterkeys"
)

func (c *cluster) metricsToken(t *testing.T) string {
	t.Helper()
	return string(await[corev1.Secret](t, c, berthSystem, adminauth.SecretName, nil).Data[adminauth.SecretKey])
}

// getWithToken sends a GET with a bearer token to the handler. httptest gives the request the client address 192.0.2.1.
func getWithToken(handler http.Handler, path, token string) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer "+token)
	handler.ServeHTTP(response, request)
	return response
}

func awaitStatus(t *testing.T, handler http.Handler, path, token string, want int) {
	t.Helper()
	eventually(t, func() error {
		if got := getWithToken(handler, path, token); got.Code != want {
			return fmt.Errorf("%s answered %d, want %d: %.200s", path, got.Code, want, got.Body)
		}
		return nil
	})
}

// adminPortOf returns a handler that checks requests as a proxy's admin port does, with the policy that the receiver was sent.
func adminPortOf(r *receiver) http.Handler {
	return adminauth.Require(r.AdminPolicy, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
}

func TestMetricsNeedTheTokenUnlessARangeIsOpened(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	leader := c.startOperator(t, operator.Options{Name: "leader", Lead: alwaysLead}, nil)
	token := c.metricsToken(t)
	pod := c.runPod(t, "proxy", children.ServiceAccount, "10.244.1.5", map[string]string{berthv1.LabelLoadBalancer: "web"})
	ports := []http.Handler{leader.metrics, adminPortOf(startReceiver(t, c.sourceFor(t, pod, mount.Audience, leader.feedAddress)))}
	expect := func(token string, want int) {
		t.Helper()
		for _, port := range ports {
			awaitStatus(t, port, "/metrics", token, want)
			awaitStatus(t, port, clusterkeys.ReportPath, token, want)
		}
	}
	expect(token, http.StatusOK)
	expect("", http.StatusUnauthorized)

	namespace := await[corev1.Namespace](t, c, "", berthSystem, nil)
	c.patch(t, namespace, `{"metadata":{"annotations":{"berth.dev/metrics-open-to":"192.0.2.0/24"}}}`)
	expect("", http.StatusOK)
	c.patch(t, namespace, `{"metadata":{"annotations":{"berth.dev/metrics-open-to":null}}}`)
	expect("", http.StatusUnauthorized)

	// The metrics token gives no access to the feed.
	source, err := c.sourceFor(t, pod, mount.Audience, leader.feedAddress)()
	must(t, err)
	source.Token = []byte(token)
	expectRefusal(t, source, "not a valid ServiceAccount token")
}
