package ingress

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
)

// twoTeams has team shop on a claim that namespace edge shares, and team bank, whose objects shop must not reach.
// The pod ranges cover only some pods, as when a CNI has its own pools.
const twoTeams = `{kind: Target, metadata: {namespace: edge, name: web}, classless: true, namespaces: {}, allowExternalName: true}
---
{kind: Service, metadata: {namespace: shop, name: app}, spec: {clusterIP: 10.96.0.1, ports: [{port: 80}]}}
---
{kind: EndpointSlice, metadata: {namespace: shop, name: app, labels: {kubernetes.io/service-name: app}},
  ports: [{port: 8080}], endpoints: [{addresses: [10.244.0.1]}]}
---
{kind: Service, metadata: {namespace: bank, name: vault},
  spec: {clusterIP: 10.96.0.2, clusterIPs: [10.96.0.2, "fd00:96::2"], ports: [{port: 80}, {name: dns, port: 53, protocol: UDP}]}}
---
{kind: EndpointSlice, metadata: {namespace: bank, name: vault, labels: {kubernetes.io/service-name: vault}},
  ports: [{port: 8080}], endpoints: [{addresses: [10.244.0.2]}]}
---
{kind: Service, metadata: {namespace: bank, name: peers}, spec: {clusterIP: None, ports: [{port: 80}]}}
---
{kind: Service, metadata: {namespace: bank, name: alias}, spec: {type: ExternalName, externalName: partner.example}}
---
{kind: Secret, metadata: {namespace: shop, name: ca}, stringData: {ca.crt: "CERT(shop)"}}
---
{kind: Secret, metadata: {namespace: edge, name: edge-ca}, stringData: {ca.crt: "CERT(edge)"}}`

func podAt(namespace, name, address string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Status:     corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: address}}},
	}
}

// callsInput has twoTeams, the manifests in more, and an Ingress of team shop that routes shop.test to the Service.
// The Ingress's annotations are written in YAML. N/ in them means ingress-nginx's prefix.
func callsInput(t *testing.T, annotations, service string, more ...string) Input {
	ingress := fmt.Sprintf(`{kind: Ingress, metadata: {namespace: shop, name: store, annotations: {%s}},
  spec: {rules: [{host: shop.test, http: {paths: [{path: /, backend: {service: {name: %s, port: {number: 80}}}}]}}]}}`,
		strings.ReplaceAll(annotations, "N/", "nginx.ingress.kubernetes.io/"), service)
	in := load(t, strings.Join(append([]string{twoTeams, ingress}, more...), "\n---\n"))
	in.Network = Network{
		Pods: []*corev1.Pod{
			podAt("shop", "app-0", "10.244.0.1"), podAt("bank", "vault-0", "10.244.0.2"), podAt("bank", "job-0", "172.20.0.3"),
			podAt("bank", "job-1", "fd00:20::3"), podAt("bank", "agent", "192.168.1.11"),
		},
		NodeAddresses: []netip.Addr{netip.MustParseAddr("192.168.1.11"), netip.MustParseAddr("192.168.1.12")},
		PodRanges:     []netip.Prefix{netip.MustParsePrefix("10.244.0.0/24")},
	}
	return in
}

// grantService sets the namespaces that may call the named Service.
func grantService(in *Input, name, callers string) {
	in.Services = slices.Clone(in.Services)
	for i, service := range in.Services {
		if service.Name == name {
			in.Services[i] = service.DeepCopy()
			metav1.SetMetaDataAnnotation(&in.Services[i].ObjectMeta, berthv1.AnnotationAllowCallsFrom, callers)
		}
	}
}

// translatedRoute is the only route of a callsInput, with its table and all faults.
type translatedRoute struct {
	routing.Route
	table  *routing.Table
	faults []fault.Fault
}

func translateOneRoute(t *testing.T, in Input) translatedRoute {
	t.Helper()
	result := Translate(in)
	table := result.Tables[in.Targets[0].Claim]
	if len(table.Routes) != 1 {
		t.Fatalf("got\n%s", describe(result))
	}
	return translatedRoute{slices.Collect(maps.Values(table.Routes))[0], table, result.Faults}
}

// calledBackend returns the backend of the route's auth or mirror filter, or nil.
func (s translatedRoute) calledBackend() *routing.Backend {
	for _, filter := range s.Filters {
		if filter.Backend() != "" {
			return new(s.table.Backends[filter.Backend()])
		}
	}
	return nil
}

func (s translatedRoute) backend() routing.Backend {
	if s.IsClosed() {
		return routing.Backend{}
	}
	return s.table.Backends[s.Backends[0].Name]
}

func (s translatedRoute) hasOnlyGrantFault() bool {
	return len(s.faults) == 1 && s.faults[0].Reason == ReasonCallNotGranted
}

func TestAURLReachesAnotherTeamOrANodeOnlyByAGrant(t *testing.T) {
	for _, test := range []struct {
		host, grantedService, nodeCallers string
		allowed                           bool
	}{
		{host: "app", allowed: true},
		{host: "10.96.0.1", allowed: true},
		{host: "10.244.0.1:9000", allowed: true},
		{host: "auth.example.com", allowed: true},
		{host: "192.168.1.50", allowed: true},
		{host: "172.20.0.4", allowed: true},

		{host: "vault.bank"},
		{host: "vault.bank.svc"},
		{host: "Vault.bank.svc.cluster.local."},
		{host: "absent.bank.svc"},
		{host: "peers.bank.svc"},
		{host: "vault-0.peers.bank.svc.cluster.local"},
		{host: "alias.bank.svc"},
		{host: "10.96.0.2"},
		{host: "[fd00:96::2]"},
		{host: "[::ffff:10.96.0.2]"},
		{host: "10.244.0.2:8080"},
		{host: "[::ffff:af4:2]:8080"},
		{host: "10.244.0.77"},
		{host: "172.20.0.3"},
		{host: "[fd00:20::3]"},
		{host: "192.168.1.11:10250"},
		{host: "192.168.1.12:30080"},
		{host: "10.96.0.1:10250"},

		{host: "vault.bank.svc", grantedService: "vault", allowed: true},
		{host: "10.96.0.2", grantedService: "vault", allowed: true},
		{host: "10.244.0.2:8080", grantedService: "vault", allowed: true},
		{host: "10.244.0.2:9090", grantedService: "vault"},
		{host: "10.96.0.2:53", grantedService: "vault"},
		{host: "172.20.0.3", grantedService: "vault"},
		{host: "vault-0.peers.bank.svc", grantedService: "peers", allowed: true},
		{host: "alias.bank.svc", grantedService: "alias", allowed: true},
		{host: "192.168.1.12:443", nodeCallers: "blog, shop:443", allowed: true},
		{host: "192.168.1.12:443", nodeCallers: "*", allowed: true},
		{host: "192.168.1.12:10250", nodeCallers: "blog, shop:443, *:80"},
		{host: "10.244.0.2:8080", nodeCallers: "*"},
	} {
		for _, annotation := range []string{"auth-url", "mirror-target"} {
			t.Run(fmt.Sprint(annotation, test), func(t *testing.T) {
				in := callsInput(t, fmt.Sprintf(`N/%s: "http://%s/x"`, annotation, test.host), "app")
				grantService(&in, "vault", "blog")
				grantService(&in, test.grantedService, "blog, shop")
				in.Network.NodeCallers = test.nodeCallers
				got := translateOneRoute(t, in)
				if test.allowed {
					if got.calledBackend() == nil || got.IsClosed() || len(got.faults) > 0 {
						t.Errorf("refused: %v", got.faults)
					}
					return
				}
				closes := annotation == "auth-url"
				if got.calledBackend() != nil || got.IsClosed() != closes || !got.hasOnlyGrantFault() || got.faults[0].Closes != closes {
					t.Errorf("got %v and\n%s", got.faults, got.table)
				}
			})
		}
	}
}

func TestARefusalDoesNotRevealWhatIsAtTheHost(t *testing.T) {
	for _, hosts := range [][]string{
		{"vault.bank.svc", "absent.bank.svc", "peers.bank.svc", "alias.bank.svc"},
		{"10.96.0.2", "10.244.0.2", "10.244.0.77", "172.20.0.3", "192.168.1.11"},
	} {
		messages := map[string]bool{}
		for _, host := range hosts {
			got := translateOneRoute(t, callsInput(t, `N/auth-url: "http://`+host+`/"`, "app"))
			messages[strings.ReplaceAll(got.faults[0].Message(), host, "HOST")] = true
		}
		if len(messages) != 1 {
			t.Errorf("the refusals differ: %v", messages)
		}
	}
}

func TestAClaimsDefaultCallsAsTheClaimsNamespace(t *testing.T) {
	in := callsInput(t, "", "app")
	in.Targets[0].AnnotationDefaults = map[string]string{"auth-url": "http://vault.bank.svc/"}
	for callers, open := range map[string]bool{"shop": false, "edge": true, "*": true} {
		grantService(&in, "vault", callers)
		if got := translateOneRoute(t, in); got.IsClosed() == open {
			t.Errorf("granted to %s: got %v", callers, got.faults)
		}
	}
	in.Targets[0].AnnotationDefaults = map[string]string{"auth-url": "http://auth.example.com/"}
	if !slices.ContainsFunc(translateOneRoute(t, in).Filters, func(f routing.Filter) bool { return f.Caller() == "edge" }) {
		t.Error("the proxy is not told to call a name as namespace edge")
	}
}

func externalService(name, annotations, appProtocol string) string {
	return fmt.Sprintf(`{kind: Service, metadata: {namespace: shop, name: out, annotations: {%s}},
  spec: {type: ExternalName, externalName: %s, ports: [{port: 80, appProtocol: %s}]}}`, annotations, name, appProtocol)
}

func TestAnExternalNameNeedsTheSameGrant(t *testing.T) {
	for _, name := range []string{"vault.bank.svc.cluster.local", "vault.bank", "10.96.0.2"} {
		in := callsInput(t, "", "out", externalService(name, "", "http"))
		if got := translateOneRoute(t, in); !got.IsClosed() || !got.hasOnlyGrantFault() {
			t.Errorf("%s with no grant: got %v", name, got.faults)
		}
		grantService(&in, "vault", "shop")
		want := routing.ExternalName{Host: name, Port: 80, Caller: "shop"}
		if got := translateOneRoute(t, in).backend().External; got == nil || *got != want {
			t.Errorf("%s with a grant: got %v", name, got)
		}
	}
}

// forgedService returns a Service of team shop that every namespace may call, and a hand-written EndpointSlice with the addresses.
func forgedService(addresses string) []string {
	return []string{
		`{kind: Service, metadata: {namespace: shop, name: forged, annotations: {berth.dev/allow-calls-from: "*"}},
  spec: {type: NodePort, clusterIP: 10.96.0.3, ports: [{port: 80, nodePort: 30080}]}}`,
		`{kind: EndpointSlice, metadata: {namespace: shop, name: forged, labels: {kubernetes.io/service-name: forged}},
  ports: [{port: 8080}], endpoints: [{addresses: [` + addresses + `]}]}`,
	}
}

func TestAnEndpointSliceCannotListAnotherTeam(t *testing.T) {
	const theirs = `10.244.0.2, "::ffff:172.20.0.3", 10.96.0.2, 192.168.1.11, 192.168.1.12, 100.100.100.200`
	// The last address is that of a new pod, whose slice has arrived first.
	mixed := forgedService(theirs + ", 10.244.0.1, 192.168.1.50, 10.244.0.99")
	const kept = "10.244.0.1:8080, 10.244.0.99:8080, 192.168.1.50:8080"
	endpoints := func(backend routing.Backend) string {
		var texts []string
		for _, endpoint := range backend.Endpoints {
			texts = append(texts, endpoint.Address.String())
		}
		return strings.Join(texts, ", ")
	}
	for _, name := range []string{"builtin", "nginx", "traefik", "f5", "gcp"} {
		for _, annotations := range []string{"", `N/service-upstream: "true"`} {
			in := callsInput(t, annotations, "forged", mixed...)
			in.Targets[0].Provider, _ = capability.Named(name)
			if got := translateOneRoute(t, in); endpoints(got.backend()) != kept || !got.hasOnlyGrantFault() {
				t.Errorf("%s with {%s}: got %s and %v", name, annotations, got.backend(), got.faults)
			}
		}
	}
	for _, annotations := range []string{
		`N/auth-url: "http://forged/"`, `N/mirror-target: "http://forged/"`, `N/auth-url: "http://10.96.0.3/"`,
		`N/auth-url: "http://10.244.0.2:8080/"`, `N/default-backend: forged, N/custom-http-errors: "404"`,
	} {
		got := translateOneRoute(t, callsInput(t, annotations, "app", forgedService(theirs)...))
		if got.calledBackend() != nil || !got.hasOnlyGrantFault() {
			t.Errorf("%s: got %v and\n%s", annotations, got.faults, got.table)
		}
	}

	in := callsInput(t, "", "forged", mixed...)
	resolved, err := NewResolver(in).Backend(in.Targets[0], types.NamespacedName{Namespace: "shop", Name: "forged"}, 80, routing.TCP)
	if err != nil || endpoints(resolved.Backend) != kept || resolved.Refusal == nil {
		t.Errorf("a Gateway's route got %+v, %v", resolved, err)
	}
	in.Targets[0].NodePorts = map[string][]netip.Addr{"node1": in.Network.NodeAddresses[:1]}
	if got := translateOneRoute(t, in); !got.IsClosed() || !got.hasOnlyGrantFault() {
		t.Errorf("by its node port: got %s and %v", got.backend(), got.faults)
	}

	in = callsInput(t, "", "forged", forgedService("10.244.0.2, 192.168.1.11, 192.168.1.12")...)
	in.Network.Pods = append(in.Network.Pods, podAt("shop", "on-host", "192.168.1.11"))
	in.Network.NodeCallers = "shop:8080"
	grantService(&in, "vault", "shop")
	if got := translateOneRoute(t, in); len(got.backend().Endpoints) != 3 || len(got.faults) > 0 {
		t.Errorf("with grants: got %s and %v", got.backend(), got.faults)
	}
}

func TestProvidersThatCannotCheckANameCallNone(t *testing.T) {
	for _, name := range []string{"nginx", "traefik", "f5", "gcp"} {
		for annotations, service := range map[string]string{
			`N/auth-url: "https://auth.example.com/"`: "app", `N/mirror-target: "https://copy.example.com/"`: "app", "": "out",
		} {
			in := callsInput(t, annotations, service, externalService("partner.example", "", "https"))
			in.Targets[0].Provider, _ = capability.Named(name)
			got := translateOneRoute(t, in)
			if calls := dnsCallsOf(got.table); len(calls) > 0 || got.calledBackend() != nil || len(got.faults) == 0 {
				t.Errorf("%s with {%s}: got %v and\n%s", name, annotations, got.faults, got.table)
			}
		}
	}
}

func describeVerification(backend *routing.Backend) string {
	switch {
	case backend == nil || backend.TLS == nil:
		return "closed"
	case len(backend.TLS.CA) > 0:
		return "private " + backend.TLS.ServerName
	case backend.TLS.PublicRoots && backend.TLS.NoSNI:
		return "public, no SNI"
	case backend.TLS.PublicRoots:
		return "public " + backend.TLS.ServerName
	}
	return "unverified"
}

func TestURLsAreVerified(t *testing.T) {
	const auth, mirror = `N/auth-url: "https://auth.example.com/", `, `N/mirror-target: "https://copy.example.com/", `
	for annotations, want := range map[string]string{
		auth:   "public auth.example.com",
		mirror: "public copy.example.com",
		auth + `berth.dev/auth-url-ca-secret: ca`:                                     "private auth.example.com",
		auth + `berth.dev/auth-url-ca-secret: ca, berth.dev/auth-url-verify: "false"`: "private auth.example.com",
		auth + `berth.dev/auth-url-ca-secret: edge-ca`:                                "closed",
		auth + `berth.dev/auth-url-verify: "false"`:                                   "unverified",
		auth + `berth.dev/auth-url-verify: "no"`:                                      "public auth.example.com",
		auth + `berth.dev/mirror-verify: "false"`:                                     "public auth.example.com",
		mirror + `berth.dev/mirror-ca-secret: ca`:                                     "private copy.example.com",
		mirror + `berth.dev/mirror-verify: "false"`:                                   "unverified",
		`N/auth-url: "https://app.shop.svc:80/"`:                                      "public app.shop.svc",
		`N/auth-url: "https://out:80/"`:                                               "public partner.example",
	} {
		got := translateOneRoute(t, callsInput(t, annotations, "app", externalService("partner.example", "", "http")))
		if describeVerification(got.calledBackend()) != want || got.IsClosed() != (want == "closed") {
			t.Errorf("%s: got %s and %v, want %s", annotations, describeVerification(got.calledBackend()), got.faults, want)
		}
	}
	if got := translateOneRoute(t, callsInput(t, `N/auth-url: "http://app/", berth.dev/auth-url-ca-secret: ca`, "app")); !got.IsClosed() {
		t.Error("a URL that was meant to be verified is called in clear")
	}

	in := callsInput(t, `berth.dev/auth-url-verify: "false"`, "app")
	in.Targets[0].AnnotationDefaults = map[string]string{"auth-url": "https://auth.example.com/"}
	if got := describeVerification(translateOneRoute(t, in).calledBackend()); got != "public auth.example.com" {
		t.Errorf("an Ingress made its claim's URL %s", got)
	}
	in.Targets[0].ClaimAnnotations = URLTLSAnnotations(map[string]string{berthv1.AnnotationAuthURLCASecret: "edge-ca"})
	if got := describeVerification(translateOneRoute(t, in).calledBackend()); got != "private auth.example.com" {
		t.Errorf("with the claim's CA, its URL is %s", got)
	}
}

func TestOneTeamCannotSwitchOffAnothersVerification(t *testing.T) {
	in := callsInput(t, `N/auth-url: "https://auth.example.com/"`, "app", `{kind: Ingress, metadata: {namespace: bank, name: web,
  annotations: {nginx.ingress.kubernetes.io/auth-url: "https://auth.example.com/", berth.dev/auth-url-verify: "false"}},
  spec: {rules: [{host: bank.test, http: {paths: [{path: /, backend: {service: {name: vault, port: {number: 80}}}}]}}]}}`)
	table := Translate(in).Tables[in.Targets[0].Claim]
	got := map[string]string{}
	for _, route := range table.Routes {
		got[route.Owner] = describeVerification(translatedRoute{Route: route, table: table}.calledBackend())
	}
	if want := map[string]string{"shop": "public auth.example.com", "bank": "unverified"}; !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestExternalNamesAreVerified(t *testing.T) {
	const https, public = "N/backend-protocol: HTTPS, ", "public partner.example"
	for _, test := range []struct{ onIngress, onService, appProtocol, want string }{
		{"", "", "https", public},
		{"", "berth.dev/tls-ca-secret: ca", "https", "private partner.example"},
		{"", `berth.dev/tls-verify: "false"`, "https", "unverified"},
		{"", `berth.dev/tls-verify: "flase"`, "https", public},
		{"N/proxy-ssl-protocols: TLSv1.3", "", "https", public},
		{https, "", "http", public},
		{https, `berth.dev/tls-verify: "false"`, "http", "unverified"},
		{https + `N/proxy-ssl-verify: "off"`, "", "http", "unverified"},
		{https + `N/proxy-ssl-server-name: "off"`, "", "http", "public, no SNI"},
		{https + `N/proxy-ssl-verify: "on", N/proxy-ssl-secret: ca`, "", "http", "private partner.example"},
	} {
		got := translateOneRoute(t, callsInput(t, test.onIngress, "out", externalService("partner.example", test.onService, test.appProtocol)))
		if describeVerification(new(got.backend())) != test.want {
			t.Errorf("%+v: got %s and %v", test, describeVerification(new(got.backend())), got.faults)
		}
	}
}

// translateWithCluster translates the input and attaches the Cluster, as the operator does.
func translateWithCluster(translator *Translator, attacher *ClusterAttacher, in Input) (*routing.Table, []fault.Fault) {
	result := translator.Translate(in)
	attacher.Attach(translator, result.Tables)
	return result.Tables[in.Targets[0].Claim], result.Faults
}

func TestATableWithDNSNamesHasTheClustersAddressesAndGrants(t *testing.T) {
	translator, attacher := NewTranslator(), &ClusterAttacher{}
	if table, _ := translateWithCluster(translator, attacher, callsInput(t, "", "app")); table.Cluster != nil {
		t.Error("a table with no names has the cluster's addresses")
	}
	in := callsInput(t, `N/auth-url: "http://auth.example.com/"`, "app", forgedService("10.244.0.2")...)
	table, _ := translateWithCluster(translator, attacher, in)
	expect := func(want map[string]bool) {
		t.Helper()
		for text, allowed := range want {
			address := netip.AddrPortFrom(netip.MustParseAddr(text), 80)
			if got := !table.Cluster.Contains(address.Addr()) || table.Cluster.Grants("shop", address, false); got != allowed {
				t.Errorf("%s: allowed is %t", text, got)
			}
		}
	}
	expect(map[string]bool{
		"10.96.0.1": true, "192.168.1.50": true, "172.20.0.4": true,
		"10.96.0.2": false, "10.96.0.3": false, "10.244.0.2": false, "172.20.0.3": false, "fd00:20::3": false, "192.168.1.12": false,
	})

	in.Network.Pods = append(slices.Clone(in.Network.Pods), podAt("bank", "vault-1", "10.244.0.5"))
	if next, _ := translateWithCluster(translator, attacher, in); next != table {
		t.Error("a pod within the ranges changed the table")
	}
	earlier := table
	in.Network.Pods = append(slices.Clone(in.Network.Pods), podAt("bank", "job-2", "172.20.0.4"))
	in.Network.NodeCallers = "shop"
	grantService(&in, "vault", "*")
	table, _ = translateWithCluster(translator, attacher, in)
	expect(map[string]bool{"172.20.0.4": false, "10.96.0.2": true, "192.168.1.12": true})
	if earlier.Cluster.Contains(netip.MustParseAddr("172.20.0.4")) {
		t.Error("a table was changed after it was built")
	}
}

func TestCallsAreCheckedAgainWhenTheClusterChanges(t *testing.T) {
	addresses := []string{"10.244.0.1", "10.244.0.2", "172.20.0.3", "192.168.1.12", "10.96.0.2", "10.96.0.3"}
	var versions []Input
	for _, address := range addresses {
		for _, host := range []string{address, address + ":8080", "vault.bank.svc", "forged", "auth.example.com", "auth.example.com:8080"} {
			annotations := fmt.Sprintf(`N/service-upstream: "true", N/mirror-target: "http://%s/"`, host)
			versions = append(versions, callsInput(t, annotations, "forged", forgedService(address+", 192.168.1.50")...))
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	translator, attacher, in := NewTranslator(), &ClusterAttacher{}, versions[0]
	for step := range 4000 {
		other := oneOf(random, versions...)
		switch random.IntN(9) {
		case 0:
			in.Ingresses = other.Ingresses
		case 1:
			in.Services = replaceOrRemove(random, in.Services, oneOf(random, other.Services...))
		case 2:
			in.EndpointSlices = replaceOrRemove(random, in.EndpointSlices, oneOf(random, other.EndpointSlices...))
		case 3:
			grantService(&in, "vault", oneOf(random, "", "shop", "*"))
		case 4:
			in.Network.NodeCallers = oneOf(random, "", "shop", "*:8080")
		case 5:
			in.Network.NodeAddresses = oneOf(random, nil, other.Network.NodeAddresses)
		case 6:
			in.Network.PodRanges = oneOf(random, nil, other.Network.PodRanges)
		default:
			pod := podAt(oneOf(random, "shop", "bank"), oneOf(random, "app-0", "vault-0"), oneOf(random, addresses[:4]...))
			in.Network.Pods = replaceOrRemove(random, in.Network.Pods, pod)
		}
		got, gotFaults := translateWithCluster(translator, attacher, in)
		want, wantFaults := translateWithCluster(NewTranslator(), &ClusterAttacher{}, in)
		if !reflect.DeepEqual(got, want) || !slices.Equal(gotFaults, wantFaults) {
			t.Fatalf("step %d: got\n%s%+v %v\nwant\n%s%+v %v", step, got, got.Cluster, gotFaults, want, want.Cluster, wantFaults)
		}
	}
}

func TestThePrintedCommandsGrantExactlyTheRefusedCalls(t *testing.T) {
	in := callsInput(t, `N/auth-url: "http://10.244.0.2:8080/", N/mirror-target: "http://192.168.1.12:30080/"`, "app")
	grantService(&in, "vault", "blog'")
	calls := Calls{}
	in.Observe = calls.Add
	Translate(in)
	commands, granted := GrantCommands(in, "berth-system", calls.Sorted())
	want := []string{
		"kubectl annotate --overwrite -n bank service vault berth.dev/allow-calls-from='blog,shop'",
		"kubectl annotate --overwrite namespace berth-system berth.dev/allow-node-calls-from='shop:30080'",
	}
	if got := slices.Sorted(maps.Values(commands)); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if got := translateOneRoute(t, granted); len(got.faults) > 0 {
		t.Errorf("after the commands: %v", got.faults)
	}
}

func TestALongGrantOfNodeCallsOpensNoOtherPort(t *testing.T) {
	calls := make([]Call, maxCallers+1)
	for i := range calls {
		calls[i] = Call{Port: 9000, Refused: true, Needs: Grant{Node: true}}
		calls[i].Object.Namespace = fmt.Sprint("team", i)
	}
	_, granted := GrantCommands(Input{}, "berth-system", calls)
	if entries := splitGrant(granted.Network.NodeCallers); len(entries) != len(calls) {
		t.Errorf("the grant is %.40q, want one entry for each of %d callers", granted.Network.NodeCallers, len(calls))
	}
}
