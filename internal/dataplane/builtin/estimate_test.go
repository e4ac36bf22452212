package builtin

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/certtest"
)

// ingressSet describes many similar Ingresses, each with its own host, Service and Secret.
type ingressSet struct {
	ingresses, paths, endpoints int
	path                        string
	annotations                 map[string]string
	secret                      map[string][]byte
	compatible, tls             bool
}

func (c ingressSet) input() ingress.Input {
	claim := types.NamespacedName{Namespace: "shop", Name: "web"}
	in := ingress.Input{Targets: []ingress.Target{{Claim: claim, Classless: true, Frontend: routing.Frontend{IngressNginx: c.compatible}}}}
	for i := range c.ingresses {
		meta := metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprint("site-", i)}
		in.Secrets = append(in.Secrets, &corev1.Secret{ObjectMeta: meta, Data: c.secret})
		in.Services = append(in.Services, &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}})
		slice := &discoveryv1.EndpointSlice{ObjectMeta: meta, Ports: []discoveryv1.EndpointPort{{Port: new(int32(80))}}}
		slice.Labels = map[string]string{discoveryv1.LabelServiceName: meta.Name}
		for j := range c.endpoints {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{fmt.Sprintf("2001:db8::%x:%x", i, j)}})
		}
		in.EndpointSlices = append(in.EndpointSlices, slice)

		meta.Annotations = map[string]string{}
		for key, value := range c.annotations {
			meta.Annotations[annotations.Prefix+key] = strings.NewReplacer("NAME", meta.Name, "NUMBER", fmt.Sprint(i+1)).Replace(value)
		}
		rule := &networkingv1.HTTPIngressRuleValue{}
		service := &networkingv1.IngressServiceBackend{Name: meta.Name, Port: networkingv1.ServiceBackendPort{Number: 80}}
		for j := range c.paths {
			rule.Paths = append(rule.Paths, networkingv1.HTTPIngressPath{
				Path: fmt.Sprintf("/%d-%d%s", i, j, c.path), Backend: networkingv1.IngressBackend{Service: service},
			})
		}
		each := &networkingv1.Ingress{ObjectMeta: meta}
		each.Spec.Rules = []networkingv1.IngressRule{{Host: meta.Name + ".example.test"}}
		each.Spec.Rules[0].HTTP = rule
		if c.tls {
			each.Spec.TLS = []networkingv1.IngressTLS{{SecretName: meta.Name}}
		}
		in.Ingresses = append(in.Ingresses, each)
	}
	return in
}

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second collection empties the sync.Pools.
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// The operator uses its estimate to keep a table within a proxy's memory, so no table may need more than the estimate.
func TestATableNeedsNoMoreThanTheOperatorEstimates(t *testing.T) {
	repeat := func(count int, format, separator string) string {
		var items []string
		for i := range count {
			items = append(items, fmt.Sprintf(format, i/256, i%256))
		}
		return strings.Join(items, separator)
	}
	chain, key := certtest.New(t, "*.example.test")
	aliases := repeat(64, "a%d-%d.NAME.test", ",")
	for name, c := range map[string]ingressSet{
		"small Ingresses": {ingresses: 1000, paths: 1, endpoints: 1},
		"plain paths":     {ingresses: 2, paths: 1000},
		"long paths":      {ingresses: 1, paths: 200, path: strings.Repeat("/<long>", 200)},
		"endpoints":       {ingresses: 5, paths: 1, endpoints: 1000},
		"certificates":    {ingresses: 500, paths: 1, tls: true, secret: map[string][]byte{"tls.crt": chain, "tls.key": key}},
		"expressions":     {ingresses: 1, paths: 30, path: "/[a-z0-9]{1,300}", annotations: map[string]string{"use-regex": "true"}},
		"ranges and aliases": {ingresses: 1, paths: 30, annotations: map[string]string{
			"server-alias": aliases, "whitelist-source-range": repeat(1000, "10.%d.%d.0/24", ","),
			"denylist-source-range": repeat(1000, "10.%d.%d.1", ","),
		}},
		"lists of ranges": {ingresses: 50, paths: 1, annotations: map[string]string{
			"whitelist-source-range": repeat(1000, "NUMBER.%d.%d.0/24", ","),
		}},
		"password files": {
			ingresses: 1, paths: 10, annotations: map[string]string{"auth-type": "basic", "auth-secret": "NAME", "server-alias": aliases},
			secret: map[string][]byte{"auth": []byte(repeat(20_000, "%d-%d:{PLAIN}p", "\n"))},
		},
		"client certificates": {
			ingresses: 1, paths: 10, annotations: map[string]string{"auth-tls-secret": "NAME", "server-alias": aliases},
			secret: map[string][]byte{"ca.crt": []byte(strings.Repeat(string(chain), 50))},
		},
		"many annotations": {ingresses: 100, paths: 5, compatible: true, path: "/api(/|$)(.*)", annotations: map[string]string{
			"rewrite-target": "/$2", "enable-cors": "true", "limit-rps": "5", "affinity": "cookie", "auth-url": "http://NAME/check",
			"configuration-snippet": repeat(20, `more_set_headers "X-%d-%d: $service_name";`, "\n"), "custom-http-errors": "404,503",
		}},
	} {
		in := c.input()
		claim := in.Targets[0].Claim
		result := ingress.Translate(in)
		if routes := len(result.Tables[claim].Routes); routes < c.ingresses*c.paths || len(result.Faults) > 0 {
			t.Fatalf("%s: the table has %d routes, and the faults are %.500v", name, routes, result.Faults)
		}
		in.Limits.Capacities = map[types.NamespacedName]cost.Capacity{claim: {Bytes: 1, MemoryLimit: 1}}
		estimate := ingress.Translate(in).Needs.Capacities[claim]

		p := New(Options{Logger: slog.New(slog.DiscardHandler)})
		var decoder feed.TableDecoder
		before := heapInUse()
		edition := must(new(feed.TableEncoder).Encode(result.Tables[claim], routing.Edits{}))
		delta := must(decoder.Decode(edition))
		stateFile := int64(0)
		for key, value := range edition.Document() {
			stateFile += int64(len(key) + len(value))
		}
		if err := p.Update(delta); err != nil {
			t.Fatal(err)
		}
		needed := heapInUse() - before + stateFile
		runtime.KeepAlive(result)
		runtime.KeepAlive(in)
		runtime.KeepAlive(&decoder)
		t.Logf("%s: needs %d KiB, and is estimated at %d KiB", name, needed>>10, estimate>>10)
		if needed > estimate {
			t.Errorf("%s: the table needs more than its estimate", name)
		}
		if err := p.Shutdown(context.Background()); err != nil {
			t.Fatal(err)
		}
	}
}
