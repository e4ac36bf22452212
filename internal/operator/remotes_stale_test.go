package operator_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/cli"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/operator"
	"github.com/berth-lb/berth/test/bigip"
)

// tappedBody is a response body that passes what it reads to tap before it returns it.
type tappedBody struct {
	io.ReadCloser
	tap func([]byte)
}

func (b tappedBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	b.tap(buffer[:n])
	return n, err
}

func TestANewLeaderWithAStaleClassRemovesNoTenant(t *testing.T) {
	t.Parallel()
	c := &remoteCluster{cluster: startCluster(t), device: bigip.Start(t)}
	c.addTeam(t, "shop", "192.0.2.10-192.0.2.19")
	settings := c.device.Settings("before")
	settings.CredentialsSecretName = "f5"
	class := &berthv1.LoadBalancerClass{
		ObjectMeta: metav1.ObjectMeta{Name: "f5"},
		Spec:       berthv1.LoadBalancerClassSpec{Provider: berthv1.ProviderF5, ProviderSettings: berthv1.ProviderSettings{F5: &settings}},
	}
	must(t, c.Create(t.Context(), class))
	c.storeCredentials(t, "f5", c.device.Credentials())
	first := c.startOperator(t, operator.Options{Name: "first", Lead: alwaysLead}, nil)
	c.applyClaim(t, "shop", "device", "{className: f5}")
	c.awaitReason(t, "shop", "device", status.ReasonServing)

	// This operator reads the class, but its watch never delivers the edit of the class.
	var knowsClass atomic.Bool
	var liveReads atomic.Int32
	elected := make(chan struct{})
	c.startOperator(t, operator.Options{Name: "stale", Lead: func(ctx context.Context, write func(context.Context)) {
		select {
		case <-elected:
			write(ctx)
		case <-ctx.Done():
		}
	}}, func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		if err == nil && request.Method == http.MethodGet && strings.HasSuffix(request.URL.Path, "/loadbalancerclasses") {
			watches := request.URL.Query().Has("watch")
			if !watches && knowsClass.Load() {
				liveReads.Add(1)
			}
			response.Body = tappedBody{response.Body, func(data []byte) {
				if bytes.Contains(data, []byte(`"before"`)) {
					knowsClass.Store(true)
				}
				if watches && bytes.Contains(data, []byte(`"after"`)) {
					<-request.Context().Done()
				}
			}}
		}
		return response, err
	})
	eventually(t, func() error {
		if !knowsClass.Load() {
			return errors.New("the second operator has not read the class")
		}
		return nil
	})
	c.patch(t, class, `{"spec": {"f5": {"clusterName": "after"}}}`)
	moved := func() bool {
		tenants := c.device.Tenants()
		return len(tenants) == 1 && strings.Contains(tenants[0], "berth_after_")
	}
	eventually(t, func() error {
		if !moved() {
			return fmt.Errorf("the tenants are %v", c.device.Tenants())
		}
		return nil
	})
	c.awaitReason(t, "shop", "device", status.ReasonServing)
	first.stop()
	balancer := await[berthv1.LoadBalancer](t, c.cluster, "", "loadbalancerclaim.shop.device", nil)
	close(elected)
	nudges := 0
	eventually(t, func() error {
		nudges++
		c.patch(t, balancer, fmt.Sprintf(`{"metadata":{"annotations":{"nudge":"%d"}}}`, nudges))
		if liveReads.Load() < 3 && moved() {
			return errors.New("the new leader has not run three reconciles")
		}
		return nil
	})
	if !moved() {
		t.Fatalf("the new leader has undone the move: the tenants are %v", c.device.Tenants())
	}
	t.Run("a dry run reads the cluster", c.testDryRun)
}

func (c *remoteCluster) testDryRun(t *testing.T) {
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:  map[string]*clientcmdapi.Cluster{"test": {Server: c.admin.Host, CertificateAuthorityData: c.admin.CAData}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"test": {ClientCertificateData: c.admin.CertData, ClientKeyData: c.admin.KeyData}},
		Contexts:  map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}}, CurrentContext: "test",
	}, path))
	var out strings.Builder
	code := cli.Main([]string{"dry-run", "shop/device", "--kubeconfig", path}, strings.NewReader(""), &out, &out)
	has := func(text string) bool { return strings.Contains(out.String(), text) }
	showsSecret := has("PRIVATE KEY") || has(string(c.device.Credentials().Password))
	if code != 0 || !has(c.device.Tenants()[0]) || !has("192.0.2.10") || showsSecret {
		t.Errorf("got exit code %d, and want 0 with the tenant, its address and no secret:\n%s", code, &out)
	}
}
