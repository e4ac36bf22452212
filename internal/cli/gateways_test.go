package cli

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/operator"
	"github.com/berth-lb/berth/test/apiserver"
)

func applyFile(t *testing.T, api client.Client, path string) {
	t.Helper()
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	for decoder := yaml.NewYAMLOrJSONDecoder(file, 4096); ; {
		var object unstructured.Unstructured
		err := decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return
		}
		must(t, err)
		if len(object.Object) > 0 {
			must(t, api.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(&object), client.FieldOwner("test"), client.ForceOwnership))
		}
	}
}

// kubeconfigOf creates a ServiceAccount in namespace shop, and returns the path of a kubeconfig with its token.
func kubeconfigOf(t *testing.T, server apiserver.Server, api client.Client, name string) string {
	t.Helper()
	account, token := &corev1.ServiceAccount{}, &authenticationv1.TokenRequest{}
	account.Namespace, account.Name = "shop", name
	must(t, api.Create(t.Context(), account))
	must(t, api.SubResource("token").Create(t.Context(), account, token))
	config, err := clientcmd.LoadFromFile(server.Kubeconfig)
	must(t, err)
	config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo] = &clientcmdapi.AuthInfo{Token: token.Status.Token}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, clientcmd.WriteToFile(*config, path))
	return path
}

// This test runs a real operator with Gateway API's standard CRDs. No proxy runs, so nothing is Ready.
func TestGatewaysOfACluster(t *testing.T) {
	t.Parallel()
	server := apiserver.Start(t, true)
	server.InstallGatewayAPI(t)
	scheme := cache.NewScheme()
	must(t, authenticationv1.AddToScheme(scheme))
	api, err := client.New(server.Admin, client.Options{Scheme: scheme})
	must(t, err)
	applyFile(t, api, "../../deploy/install.yaml")
	applyFile(t, api, "testdata/gateways/cluster.yaml")
	proxy := &corev1.Pod{Spec: corev1.PodSpec{
		ServiceAccountName: "berth-proxy",
		Containers:         []corev1.Container{{Name: "proxy", Image: "berth"}},
	}}
	proxy.Namespace, proxy.Name = "berth-system", "own-1"
	proxy.Labels = map[string]string{
		berthv1.LabelLoadBalancer:   plan.ChildName("gateway.shop.own"),
		berthv1.LabelClaimNamespace: "shop",
		berthv1.LabelClaimName:      "gateway.own",
	}

	feed, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	config := rest.CopyConfig(server.Admin)
	config.Impersonate.UserName = "system:serviceaccount:berth-system:berth-operator"
	running, err := operator.New(config, operator.Options{
		Name: "a", Logger: slog.New(slog.DiscardHandler), CreateDefaultClass: true, FeedListener: feed,
		Proxies: children.Options{Namespace: "berth-system", Image: "registry.test/berth:1", GatewayAliases: true},
	})
	must(t, err)
	var operating sync.WaitGroup
	ctx, stop := context.WithCancel(context.Background())
	operating.Go(func() { running.Run(ctx) })
	t.Cleanup(func() {
		stop()
		operating.Wait()
	})

	await := func(name string, object client.Object, holds func() bool) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
			err := api.Get(t.Context(), client.ObjectKey{Namespace: "shop", Name: name}, object)
			if err == nil && holds() {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("%s is never as expected: %v, %+v", name, err, object)
			}
		}
	}
	for _, name := range []string{"own", "shared", "named"} {
		var g gatewayv1.Gateway
		await(name, &g, func() bool { return len(g.Status.Addresses) > 0 })
	}
	for _, name := range []string{"api", "typo", "stray", "moved", "rest"} {
		var route gatewayv1.HTTPRoute
		await(name, &route, func() bool { return len(route.Status.Parents) > 0 })
	}
	must(t, api.Create(t.Context(), proxy))
	var alias corev1.Service
	await("own-berth", &alias, func() bool {
		names, _ := children.AliasProxies(&alias)
		return slices.Equal(names, []string{proxy.Name})
	})
	var balancer berthv1.LoadBalancer
	await("gateway.shop.own", &balancer, func() bool { return len(balancer.Status.Proxies) == 1 })

	// No proxy runs here, so every route would be failing. Two load balancers get the condition that running proxies would
	// give them, and the Gateway "named" stays as it is.
	stop()
	operating.Wait()
	var own gatewayv1.Gateway
	var claim berthv1.LoadBalancerClaim
	await("own", &own, func() bool { return true })
	await("web", &claim, func() bool { return true })
	serving := metav1.Condition{Type: berthv1.ConditionServing, Status: metav1.ConditionTrue, Reason: "Serving"}
	meta.SetStatusCondition(&claim.Status.Conditions, serving)
	serving.Type, serving.ObservedGeneration = berthv1.ConditionServiceServing, own.Generation
	meta.SetStatusCondition(&own.Status.Conditions, serving)
	must(t, api.Status().Update(t.Context(), &claim))
	must(t, api.Status().Update(t.Context(), &own))
	runScripts(t, "testdata/gateways", "KUBECONFIG="+server.Kubeconfig, "DNS="+resolvingTo(t, "192.0.2.100"),
		"CLASSBLIND="+kubeconfigOf(t, server, api, "classblind"),
		"TENANT="+kubeconfigOf(t, server, api, "tenant"),
		"VIEWER="+kubeconfigOf(t, server, api, "viewer"))
}
