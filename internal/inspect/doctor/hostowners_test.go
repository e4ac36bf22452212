package doctor

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/test/certtest"
)

// expectHostGrant expects one finding about a host, and none once the grant that it prints is applied.
func (c cluster) expectHostGrant(object, evidence string) {
	c.t.Helper()
	found := func() []Finding {
		return slices.DeleteFunc(c.report().Findings, func(each Finding) bool { return each.Check != HostNotGranted })
	}
	findings := found()
	if len(findings) != 1 || findings[0].Object != object || !strings.Contains(findings[0].Evidence[0], evidence) {
		c.t.Fatalf("the doctor finds %+v", findings)
	}
	_, grant, _ := strings.Cut(findings[0].Remedy, "\n")
	if err := yaml.UnmarshalStrict([]byte(grant), &c.Classes[0].Spec); err != nil {
		c.t.Fatal(err)
	}
	if findings := found(); len(findings) > 0 {
		c.t.Errorf("with the grant, the doctor finds %+v", findings)
	}
}

func TestThePrintedGrantServesASharedHost(t *testing.T) {
	c := healthyCluster(t)
	c.Classes[0].Spec.AllowSharing, c.Claims[0].Spec.IngressNamespaces = true, &metav1.LabelSelector{}
	addYAML(t, &c.Namespaces, `metadata: {name: blog}`)
	addYAML(t, &c.Ingresses, `{metadata: {name: news, namespace: blog, creationTimestamp: "2026-01-01T00:00:00Z"},
  spec: {ingressClassName: shop.web,
  rules: [{host: shop.test, http: {paths: [{path: /news, pathType: Prefix, backend: {service: {name: blog, port: {number: 80}}}}]}}]}}`)
	c.expectHostGrant("Ingress blog/news", "belongs to namespace shop")
}

func TestTheDoctorNamesTheHostsThatLoseAnotherTeamsWildcardCertificate(t *testing.T) {
	c := healthyCluster(t)
	c.Classes[0].Spec.AllowSharing, c.Claims[0].Spec.IngressNamespaces = true, &metav1.LabelSelector{}
	addYAML(t, &c.Namespaces, `metadata: {name: certs}`)
	addYAML(t, &c.Namespaces, `metadata: {name: blog}`)
	addYAML(t, &c.Ingresses, `{metadata: {name: wildcard, namespace: certs}, spec: {ingressClassName: shop.web,
  tls: [{secretName: tls, hosts: ["*.apps.test"]}]}}`)
	chain, key := certtest.New(t, "*.apps.test")
	addYAML(t, &c.Secrets, fmt.Sprintf(`{metadata: {name: tls, namespace: certs}, stringData: {tls.crt: %q, tls.key: %q}}`, chain, key))
	addYAML(t, &c.Ingresses, `{metadata: {name: news, namespace: blog, creationTimestamp: "2026-01-01T00:00:00Z"},
  spec: {ingressClassName: shop.web,
  rules: [{host: blog.apps.test, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: blog, port: {number: 80}}}}]}}]}}`)
	c.expectHostGrant("Ingress certs/wildcard", "blog.apps.test")
}

func TestTheDoctorSaysWhatAHostsGrantWouldDo(t *testing.T) {
	c := healthyCluster(t)
	claim, released := resolve.Cluster(c.Snapshot, c.namespace, nil, c.now).Plan.Claims[0], time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	owners := hosts.Decide(hosts.Input{Namespace: "edge", Recorded: hosts.Hosts{
		"a.test": {Namespace: "shop", Ingress: true}, "*.x.test": {Namespace: "docs", Ingress: true, Released: released},
	}})
	for want, use := range map[string]hosts.Use{
		"namespace shop's Ingresses then get none of its requests": {Key: hosts.Key{Namespace: "blog", Host: "a.test", Gateway: true}},
		"Reissue the certificate without that name":                {Key: hosts.Key{Namespace: "blog", Host: "a.test"}, InCertificate: true},
		"host *.x.test belongs to namespace docs":                  {Key: hosts.Key{Namespace: "blog", Host: "b.x.test"}},
		"keeps it until 2026-01-01T00:10:00Z":                      {Key: hosts.Key{Namespace: "blog", Host: "c.x.test"}},
		"host a.test belongs to namespace shop":                    {Key: hosts.Key{Namespace: "docs", Host: "*.test"}},
	} {
		host, owner := owners.Obstacle(use.Key)
		if finding := refusedHostFinding(claim, use, host, owner); !strings.Contains(fmt.Sprint(finding), want) {
			t.Errorf("%+v gives %+v, which lacks %q", use, finding, want)
		}
	}
}
