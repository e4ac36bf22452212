package operator_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/operator"
)

func TestRetriesAreAdvertisedOnlyWhileTheCRDHasTheirField(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.startOperator(t, operator.Options{Name: "a"}, nil)
	c.installGatewayAPI(t)
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api").Output()
	must(t, err)
	for _, channel := range []string{"standard", "experimental", "standard"} {
		folder := filepath.Join(strings.TrimSpace(string(module)), "config/crd", channel)
		crd, err := os.ReadFile(filepath.Join(folder, "gateway.networking.k8s.io_httproutes.yaml"))
		must(t, err)
		c.apply(t, "%s", crd)
		await(t, c, "", "berth", func(class *gatewayv1.GatewayClass) bool {
			has := func(name gatewayv1.FeatureName) bool {
				return slices.Contains(class.Status.SupportedFeatures, gatewayv1.SupportedFeature{Name: name})
			}
			return has("HTTPRoute") && has("HTTPRouteRetry") == (channel == "experimental")
		})
	}
}
