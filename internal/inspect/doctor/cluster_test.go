package doctor

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/netip"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/nodes"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// addYAML parses an object, and appends it to a list.
func addYAML[T any](t *testing.T, list *[]*T, text string) {
	t.Helper()
	object := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), object); err != nil {
		t.Fatal(err)
	}
	*list = append(*list, object)
}

func ips(text string) []netip.Addr { return []netip.Addr{netip.MustParseAddr(text)} }

func link(name, address string) speakerapi.Interface {
	return speakerapi.Interface{Name: name, Prefixes: []netip.Prefix{netip.MustParsePrefix(address)}}
}

func route(to, via, name string) speakerapi.Route {
	gateway, _ := netip.ParseAddr(via)
	return speakerapi.Route{To: netip.MustParsePrefix(to), Via: gateway, Interface: name}
}

// cluster is an examination that a test can edit before it runs the checks.
type cluster struct {
	*examination
	t *testing.T
}

// healthyCluster has two nodes, and a claim whose proxy on node1 serves a pod on node2. Nothing is wrong with it.
func healthyCluster(t *testing.T) cluster {
	const ready = `conditions: [{type: Ready, status: "True"}]`
	e := &examination{
		Snapshot:        &snapshot.Snapshot{},
		now:             time.Now(),
		namespace:       "berth-system",
		isCluster:       true,
		isInstalled:     true,
		nodeRecords:     map[string]nodes.Record{},
		nodeAnnotations: map[string]map[string]string{},
		kubeletErrors:   map[string]error{},
		dnsAnswers:      map[string]dnsAnswer{"shop.test": {addresses: ips("192.168.1.200")}},
	}
	c := cluster{e, t}
	for _, n := range []string{"1", "2"} {
		addYAML(t, &e.Nodes, `{metadata: {name: node`+n+`}, spec: {podCIDRs: [10.244.`+n+`.0/24]},
  status: {addresses: [{type: InternalIP, address: 192.168.1.1`+n+`}], `+ready+`}}`)
		e.nodeRecords["node"+n] = nodes.Record{
			Reporting:  true,
			Interfaces: []speakerapi.Interface{link("eth0", "192.168.1.1"+n+"/24"), link("br0", "10.244."+n+".1/24")},
			Host: speakerapi.Host{
				DNS: ips("192.168.1.2"),
				Routes: []speakerapi.Route{
					route("0.0.0.0/0", "192.168.1.1", "eth0"),
					route("192.168.1.0/24", "", "eth0"),
					route("10.244."+n+".0/24", "", "br0"),
				},
			},
		}
		addYAML(t, &e.Pods, `{metadata: {name: speaker`+n+`, namespace: berth-system, labels: {app.kubernetes.io/component: speaker}},
  spec: {nodeName: node`+n+`, hostNetwork: true}}`)
	}
	for _, name := range []string{"shop", "berth-system"} {
		addYAML(t, &e.Namespaces, `metadata: {name: `+name+`, labels: {kubernetes.io/metadata.name: `+name+`}}`)
	}
	e.Deployments = []*appsv1.Deployment{{
		ObjectMeta: metav1.ObjectMeta{Name: "berth-operator"},
		Status:     appsv1.DeploymentStatus{ReadyReplicas: 1},
	}}
	addYAML(t, &e.ServiceCIDRs, `spec: {cidrs: [10.96.0.0/16]}`)
	addYAML(t, &e.Classes, `{metadata: {name: builtin}, spec: {provider: builtin, reclaimPolicy: Delete}}`)
	addYAML(t, &e.Pools, `{metadata: {name: lan}, spec: {addresses: [192.168.1.200-192.168.1.220]}}`)
	addYAML(t, &e.Claims, `{metadata: {name: web, namespace: shop, uid: a, finalizers: [berth.dev/recycle]},
  status: {addresses: [192.168.1.200], `+ready+`}}`)
	addYAML(t, &e.Ingresses, `{metadata: {name: store, namespace: shop}, spec: {tls: [{secretName: tls}],
  rules: [{host: shop.test, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: store, port: {number: 80}}}}]}}]}}`)
	e.Ingresses[0].Spec.IngressClassName = new(plan.IngressClassName(keyOf(e.Claims[0])))
	addYAML(t, &e.Services, `{metadata: {name: store, namespace: shop},
  spec: {selector: {app: store}, ports: [{port: 80, targetPort: 8080}]}}`)
	addYAML(t, &e.EndpointSlices, `{metadata: {namespace: shop, labels: {kubernetes.io/service-name: store}},
  addressType: IPv4, ports: [{port: 8080}], endpoints: [{addresses: [10.244.2.5]}]}`)
	addYAML(t, &e.allPods, `{metadata: {name: store-1, namespace: shop, labels: {app: store}},
  spec: {nodeName: node2, containers: [{ports: [{containerPort: 8080}]}]},
  status: {podIPs: [{ip: 10.244.2.5}], `+ready+`}}`)
	addYAML(t, &e.Pods, `{metadata: {name: proxy-1, namespace: berth-system,
  labels: {berth.dev/claim-namespace: shop, berth.dev/claim-name: web}},
  spec: {nodeName: node1}, status: {podIPs: [{ip: 10.244.1.9}], `+ready+`}}`)
	c.setCertificate("shop.test", 60*day)
	c.setProbeOutcome(reachapi.Connected)
	c.storeRecords()
	var ledger plan.Plan
	for range 4 { // As the operator does: store the plan, and plan again.
		ledger = resolve.Cluster(e.Snapshot, e.namespace, ledger.Ledger, e.now).Plan
		e.LoadBalancers = nil
		for _, balancer := range ledger.Balancers {
			e.LoadBalancers = append(e.LoadBalancers, balancer.Object)
		}
	}
	return c
}

// storeRecords puts the nodes' records where the plan reads them.
func (c cluster) storeRecords() {
	stored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: c.namespace, Name: nodes.ConfigMapName}, Data: map[string]string{}}
	for node, record := range c.nodeRecords {
		text, err := json.Marshal(record)
		if err != nil {
			c.t.Fatal(err)
		}
		stored.Data[node] = string(text)
	}
	others := slices.DeleteFunc(slices.Clone(c.ConfigMaps), func(each *corev1.ConfigMap) bool { return each.Name == stored.Name })
	c.ConfigMaps = append(others, stored)
}

// report plans again from the edited objects, and runs every check.
func (c cluster) report() Report {
	c.storeRecords()
	c.Resolution = resolve.Cluster(c.Snapshot, c.namespace, nil, c.now)
	c.backends = c.findBackends()
	r := &Report{}
	c.runChecks(r)
	return r.finalize(nil)
}

func (c cluster) editRecord(node string, edit func(*nodes.Record)) {
	record := c.nodeRecords[node]
	edit(&record)
	c.nodeRecords[node] = record
}

// addRoutes adds kernel routes to node1.
func (c cluster) addRoutes(routes ...speakerapi.Route) {
	c.editRecord("node1", func(r *nodes.Record) { r.Routes = append(r.Routes, routes...) })
}

// setProbeOutcome sets the result of the proxy's connection to the backend's pod.
func (c cluster) setProbeOutcome(outcome reachapi.Outcome) {
	c.outcomes = map[string]map[netip.AddrPort]reachapi.Outcome{"proxy-1": {netip.MustParseAddrPort("10.244.2.5:8080"): outcome}}
}

// setFalseCondition gives the claim a condition that turned false this long ago. A Ready condition replaces all other conditions.
func (c cluster) setFalseCondition(kind, reason string, age time.Duration) {
	list := &c.Claims[0].Status.Conditions
	if kind == berthv1.ConditionReady {
		*list = nil
	}
	*list = append(*list, metav1.Condition{
		Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: "said by the operator",
		LastTransitionTime: metav1.NewTime(c.now.Add(-age)),
	})
}

func (c cluster) addPolicy(text string) {
	var list []*networkingv1.NetworkPolicy
	addYAML(c.t, &list, text)
	c.policies = append(c.policies, *list[0])
}

// installOperatorNow makes the operator brand new, with a container that is waiting for the given reason.
func (c cluster) installOperatorNow(waitingFor string) {
	c.Deployments[0].Status.ReadyReplicas, c.Deployments[0].CreationTimestamp = 0, metav1.NewTime(c.now)
	addYAML(c.t, &c.allPods, `{metadata: {name: operator, namespace: berth-system, labels: {app.kubernetes.io/component: operator}},
  status: {containerStatuses: [{image: "example.test/berth:1", state: {waiting: {reason: `+waitingFor+`}}}]}}`)
}

func (c cluster) uninstall() {
	c.isInstalled = false
	c.Claims, c.LoadBalancers, c.Pods, c.Pools, c.Deployments = nil, nil, nil, nil, nil
	c.nodeRecords, c.dnsAnswers = nil, nil
	c.Ingresses[0].Status.LoadBalancer.Ingress = []networkingv1.IngressLoadBalancerIngress{{IP: "192.168.1.11"}}
}

// setCertificate gives the Ingress a certificate for a host, which expires after the time left.
func (c cluster) setCertificate(host string, left time.Duration) {
	public, key, _ := ed25519.GenerateKey(rand.Reader)
	template := &x509.Certificate{DNSNames: []string{host}, NotBefore: c.now.Add(-30 * day), NotAfter: c.now.Add(left)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	if err != nil {
		c.t.Fatal(err)
	}
	private, _ := x509.MarshalPKCS8PrivateKey(key)
	c.Secrets = []*corev1.Secret{{
		ObjectMeta: metav1.ObjectMeta{Name: "tls", Namespace: "shop"},
		Type:       corev1.SecretTypeTLS,
		Data: map[string][]byte{
			corev1.TLSCertKey:       pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
			corev1.TLSPrivateKeyKey: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}),
		},
	}}
}
