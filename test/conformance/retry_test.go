//go:build conformance

package conformance

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/types"
	suitehttp "sigs.k8s.io/gateway-api/conformance/utils/http"
	"sigs.k8s.io/gateway-api/conformance/utils/kubernetes"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
)

const retryManifest = "test/conformance/testdata/retry.yaml"

// retryFailedAttempts tests HTTPRouteRetryConnectionError and HTTPRouteRetryBackendTimeout. The suite tests neither, so
// its report would list them only because the class advertises them.
func retryFailedAttempts(t *testing.T, run *suite.ConformanceTestSuite) {
	run.Applier.MustApplyWithCleanup(t, run.Client, run.TimeoutConfig, retryManifest, true)
	inInfra := func(name string) types.NamespacedName {
		return types.NamespacedName{Namespace: suite.InfrastructureNamespace, Name: name}
	}
	address := kubernetes.GatewayAndHTTPRoutesMustBeAccepted(t, run.Client, run.TimeoutConfig, run.ControllerName,
		kubernetes.NewGatewayRef(inInfra("same-namespace")), inInfra("failed-attempts"))
	suitehttp.MakeRequestAndExpectEventuallyConsistentResponse(t, run.RoundTripper, run.TimeoutConfig, address, suitehttp.ExpectedResponse{
		Request:   suitehttp.Request{Path: "/retry/on?uuid=ready&succeedAfter=0"},
		Backend:   "infra-backend-v3",
		Namespace: suite.InfrastructureNamespace,
	})

	// The backend fails the first attempts that have a uuid: by a reset, unless it is given a code to answer with.
	const resets, stall = "succeedAfter=5", "succeedAfter=1&delayRetry=1500ms&responseCode=418"
	client := &http.Client{Timeout: run.TimeoutConfig.RequestTimeout}
	defer client.CloseIdleConnections()
	for _, each := range []struct {
		rule, fault string
		want        int
	}{
		{"on", resets, http.StatusOK},
		{"off", resets, http.StatusBadGateway},
		{"on", stall, http.StatusOK},
		{"off", stall, http.StatusGatewayTimeout},
	} {
		response, err := client.Get(fmt.Sprintf("http://%s/retry/%s?uuid=%s&%s", address, each.rule, uuid.NewString(), each.fault))
		must(t, err)
		response.Body.Close()
		if response.StatusCode != each.want {
			t.Errorf("retry %s, %s: got status %d, want %d", each.rule, each.fault, response.StatusCode, each.want)
		}
	}
}
