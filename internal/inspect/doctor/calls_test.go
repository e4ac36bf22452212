package doctor

import (
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/control/translate/annotations"
)

func TestCallsAreNamedWithTheirGrants(t *testing.T) {
	const (
		grantVault = "kubectl annotate --overwrite -n bank service vault berth.dev/allow-calls-from='blog,shop'"
		grantNodes = "kubectl annotate --overwrite namespace berth-system berth.dev/allow-node-calls-from='shop:443'"
	)
	url := func(name, value string, more ...string) func(cluster) {
		return func(c cluster) {
			c.Ingresses[0].Annotations = map[string]string{annotations.Prefix + name: value}
			for _, key := range more {
				c.Ingresses[0].Annotations[key] = "true"
			}
		}
	}
	external := func(name, appProtocol string) func(cluster) {
		return func(c cluster) {
			c.Classes[0].Spec.AllowExternalName, c.Services, c.EndpointSlices = true, c.Services[1:], c.EndpointSlices[1:]
			addYAML(c.t, &c.Services, `{metadata: {name: store, namespace: shop},
  spec: {type: ExternalName, externalName: `+name+`, ports: [{port: 80, appProtocol: `+appProtocol+`}]}}`)
		}
	}
	for name, test := range map[string]struct {
		cause                 func(cluster)
		check, object, remedy string
	}{
		"a Service's name":         {url("auth-url", "http://vault.bank.svc/"), CallNotGranted, "Ingress shop/store", grantVault},
		"a Service's pod":          {url("mirror-target", "http://172.20.0.2:8080/"), CallNotGranted, "Ingress shop/store", grantVault},
		"a pod in no Service":      {url("auth-url", "http://172.20.0.2:9000/"), CallNotGranted, "Ingress shop/store", "give the pod a Service"},
		"a node":                   {url("auth-url", "http://192.168.1.12:443/"), CallNotGranted, "Ingress shop/store", grantNodes},
		"a name that leads inside": {url("auth-url", "http://inside.test/"), CallNotGranted, "Ingress shop/store", grantVault},
		"another cluster domain":   {url("auth-url", "http://vault.bank.svc.k8s.corp/"), CallNotGranted, "Ingress shop/store", grantVault},
		"a name that leads out":    {cause: url("auth-url", "http://outside.test/")},
		"an ExternalName":          {external("vault.bank.svc.cluster.local", "http"), CallNotGranted, "Service shop/store", grantVault},
		"an endpoint": {func(c cluster) {
			c.EndpointSlices[0].Endpoints[0].Addresses = []string{"172.20.0.2"}
		}, CallNotGranted, "Service shop/store", grantVault},
		"a granted Service": {cause: func(c cluster) {
			url("auth-url", "http://vault.bank.svc/")(c)
			c.Services[1].Annotations["berth.dev/allow-calls-from"] = "shop"
		}},
		"an https URL": {url("auth-url", "https://outside.test/"), CertificateNotVerified, "Ingress shop/store",
			"kubectl annotate --overwrite -n shop ingress store berth.dev/auth-url-verify='false'"},
		"an https URL that asks to be verified": {cause: url("auth-url", "https://outside.test/", "berth.dev/auth-url-verify")},
		"an https ExternalName": {external("outside.test", "https"), CertificateNotVerified, "Service shop/store",
			"kubectl annotate --overwrite -n shop service store berth.dev/tls-verify='false'"},
	} {
		t.Run(name, func(t *testing.T) {
			c := healthyCluster(t)
			addYAML(t, &c.Services, `{metadata: {name: vault, namespace: bank, annotations: {berth.dev/allow-calls-from: blog}},
  spec: {clusterIP: 10.96.0.2, ports: [{port: 80}]}}`)
			addYAML(t, &c.EndpointSlices, `{metadata: {namespace: bank, labels: {kubernetes.io/service-name: vault}},
  ports: [{port: 8080}], endpoints: [{addresses: [172.20.0.2]}]}`)
			addYAML(t, &c.PodAddresses, `{metadata: {name: vault-0, namespace: bank}, status: {podIPs: [{ip: 172.20.0.2}]}}`)
			c.dnsAnswers["inside.test"] = dnsAnswer{addresses: ips("10.96.0.2")}
			c.dnsAnswers["outside.test"] = dnsAnswer{addresses: ips("203.0.113.7")}
			test.cause(c)
			findings := c.report().Findings
			if test.check == "" && len(findings) == 0 {
				return
			}
			if len(findings) != 1 || findings[0].Check != test.check || findings[0].Object != test.object ||
				!strings.Contains(findings[0].Remedy, test.remedy) {
				t.Errorf("got %+v", findings)
			}
		})
	}
}
