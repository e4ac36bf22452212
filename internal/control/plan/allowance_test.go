package plan_test

import (
	"fmt"
	"maps"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
)

const shippedLimits = `limits: {claimsPerNamespace: 100, replicas: 5, resources: {cpu: "4", memory: 2Gi}}`

// newShippedStore has a large pool, and the classes as the operator creates them.
func newShippedStore(t *testing.T) *store {
	s := newStore(t)
	s.do("pool lan {addresses: [198.18.0.0/16]}")
	for _, name := range []string{"builtin", "nginx", "traefik"} {
		s.do(fmt.Sprintf("class %s {provider: %[1]s, %s}", name, shippedLimits))
	}
	return s
}

// allow edits a copy of the allowances, so that a test can keep the earlier ones.
func (s *store) allow(edit func(*plan.Allowance)) {
	const namespace = "shop"
	allowances := map[string]plan.Allowance{}
	maps.Copy(allowances, s.Allowances)
	allowance := allowances[namespace]
	edit(&allowance)
	allowances[namespace] = allowance
	s.Allowances = allowances
}

// annotate replaces the annotations of the namespace shop. Each is KEY=VALUE, with no prefix.
func (s *store) annotate(pairs ...string) {
	annotations := map[string]string{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		annotations[berthv1.AnnotationPrefix+key] = value
	}
	s.allow(func(a *plan.Allowance) { a.Annotations = annotations })
}

// quota gives the namespace shop one ResourceQuota, named compute.
func (s *store) quota(spec, used string) {
	s.t.Helper()
	quota := &corev1.ResourceQuota{}
	err := yaml.UnmarshalStrict(fmt.Appendf(nil, "{metadata: {name: compute}, spec: %s, status: {used: %s}}", spec, used), quota)
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	s.allow(func(a *plan.Allowance) { a.Quotas = []*corev1.ResourceQuota{quota} })
}

// shows checks the plan at rest, as a story's "=" does.
func (s *store) shows(line string) {
	s.t.Helper()
	s.settle()
	if !regexp.MustCompile(strings.ReplaceAll(regexp.QuoteMeta(line), ` \.\.\. `, ".*")).MatchString(s.String()) {
		s.t.Fatalf("the plan lacks %q:\n%s", line, s)
	}
}

func (s *store) claim(key string) *plan.Claim {
	s.t.Helper()
	s.settle()
	for _, claim := range s.last.Claims {
		if claim.Key().String() == key {
			return claim
		}
	}
	s.t.Fatalf("there is no claim %s:\n%s", key, s)
	return nil
}

func (s *store) admits(key string) {
	s.t.Helper()
	claim := s.claim(key)
	if claim.Problem != nil || claim.Balancer == nil || claim.Balancer.Serving == nil {
		s.t.Fatalf("claim %s is not admitted:\n%s", key, s)
	}
}

func TestATeamCannotReserveMoreThanItsQuota(t *testing.T) {
	s := newShippedStore(t)
	s.quota("{hard: {requests.cpu: 100m}}", "{}")
	for _, class := range []string{"builtin", "nginx", "traefik"} {
		s.do("claim shop/web {className: " + class + ", resources: {requests: {cpu: 900m}}}")
		s.shows("claim shop/web stalled LimitExceeded: namespace shop would have cpu requests of 1800m, " +
			"which is above requests.cpu 100m in ResourceQuota compute; ask for fewer replicas or smaller requests")
	}
	s.do("claim shop/web {}")
	s.admits("shop/web")
	s.do("claim shop/more {className: nginx, replicas: 1}")
	s.shows("claim shop/more stalled LimitExceeded: namespace shop would have cpu requests of 150m")
	s.annotate("ignore-resource-quota=true")
	s.admits("shop/more")
}

func TestWhichQuotasCountProxies(t *testing.T) {
	const priority = "{hard: {pods: 1}, scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: %s}]}}"
	// The claim has two proxies that each request 50m and 50Mi. Their limits are never below that.
	for spec, admitted := range map[string]bool{
		"{hard: {pods: 2, cpu: 100m, memory: 100Mi, limits.cpu: 8, limits.memory: 4Gi, secrets: 0}}": true,

		"{hard: {pods: 1}}":               false,
		"{hard: {count/pods: 1}}":         false,
		"{hard: {cpu: 99m}}":              false,
		"{hard: {memory: 99Mi}}":          false,
		"{hard: {requests.memory: 99Mi}}": false,
		"{hard: {limits.cpu: 99m}}":       false,
		"{hard: {limits.memory: 99Mi}}":   false,
		"{hard: {memory: 1e100}}":         true,

		"{hard: {pods: 1}, scopes: [NotTerminating, NotBestEffort]}": false,
		"{hard: {pods: 1}, scopes: [Terminating, NotBestEffort]}":    true,
		"{hard: {pods: 1}, scopes: [BestEffort]}":                    true,
		"{hard: {pods: 1}, scopes: [CrossNamespacePodAffinity]}":     true,
		fmt.Sprintf(priority, "In, values: [high]"):                  true,
		fmt.Sprintf(priority, "Exists"):                              true,
		fmt.Sprintf(priority, "NotIn, values: [high]"):               false,
		fmt.Sprintf(priority, "DoesNotExist"):                        false,
	} {
		s := newShippedStore(t)
		s.quota(spec, "{}")
		s.do("claim shop/web {}")
		problem := s.claim("shop/web").Problem
		if (problem == nil) != admitted {
			t.Errorf("quota %s gave %v", spec, problem)
		}
	}
}

func TestAQuotaOnLimitsStallsRunningProxiesThatHaveNone(t *testing.T) {
	s := newShippedStore(t)
	s.do("class open {}")
	s.do("claim shop/web {className: open}")
	s.admits("shop/web")
	s.quota("{hard: {limits.memory: 100Gi}}", "{}")
	s.shows("has proxies with no memory limits, which is above limits.memory 100Gi ... ; set lower resources.limits")
	s.do("claim shop/web {className: open, resources: {limits: {memory: 1Gi}}}")
	s.admits("shop/web")
}

func TestWhatATeamsPodsUseRefusesOnlyGrowth(t *testing.T) {
	s := newShippedStore(t)
	s.quota("{hard: {cpu: 1}}", "{cpu: 950m}")
	s.do("claim shop/web {}")
	s.shows("claim shop/web stalled LimitExceeded ... more than its own pods leave of cpu 1 in ResourceQuota compute")

	stands := func(spec, used string) bool {
		s.settle()
		before := s.Allowances
		s.quota(spec, used)
		return s.last.StandsWith(before, s.Allowances)
	}
	if !stands("{hard: {cpu: 1}}", "{cpu: 990m}") {
		t.Error("usage that leaves the claim refused outdates the plan")
	}
	if stands("{hard: {cpu: 1}}", "{cpu: 900m}") {
		t.Error("usage that makes room for the claim does not outdate the plan")
	}
	s.admits("shop/web")
	if !stands("{hard: {cpu: 1}}", "{cpu: 1}") {
		t.Error("usage outdates a plan in which no claim asks for more")
	}
	s.admits("shop/web")
	s.do("claim shop/web {accessLog: true}")
	s.admits("shop/web")
	s.do("claim shop/web {replicas: 3}")
	s.shows("claim shop/web serves ... x2 ... stalled LimitExceeded")
	s.do("claim shop/web {}")
	if stands("{hard: {cpu: 50m}}", "{cpu: 1}") {
		t.Error("a lower quota does not outdate the plan")
	}
}

func TestALoweredTotalStallsTheNewestClaimsAndStopsNone(t *testing.T) {
	s := newShippedStore(t)
	s.annotate("max-proxy-cpu=10")
	s.do("claim shop/old {resources: {requests: {cpu: 500m}}}")
	s.do("claim shop/new {className: nginx, replicas: 4, resources: {requests: {cpu: 1}}}")
	s.admits("shop/new")
	s.annotate()
	s.admits("shop/old")
	s.shows("claim shop/new serves ... x4 ... stalled LimitExceeded: with these proxies namespace shop has cpu requests of 5, " +
		"which is above its total of 2 ... berth.dev/max-proxy-cpu")
	grant := s.claim("shop/new").Excess.Annotations
	if !maps.Equal(grant, map[string]string{berthv1.AnnotationMaxProxyCPU: "5"}) {
		t.Errorf("the grant is %v", grant)
	}
	// It may shrink by steps, but not grow back.
	s.do("claim shop/new {className: nginx, replicas: 3, resources: {requests: {cpu: 1}}}")
	s.shows("claim shop/new serves ... x3 ... stalled LimitExceeded")
	s.do("claim shop/new {className: nginx, replicas: 4, resources: {requests: {cpu: 1}}}")
	s.shows("claim shop/new serves ... x3 ... stalled LimitExceeded")
	s.do("claim shop/new {className: nginx, replicas: 1, resources: {requests: {cpu: 1}}}")
	s.admits("shop/new")
}

func TestTheDefaultTotalsCountEveryClassAndGateways(t *testing.T) {
	s := newShippedStore(t)
	for i, class := range []string{"builtin", "nginx", "traefik", "builtin"} {
		s.do(fmt.Sprintf("claim shop/web-%d {className: %s, replicas: 5}", i, class))
	}
	s.do("gateway shop/edge {listeners: [{name: http, protocol: HTTP, port: 80}]}")
	s.do("claim blog/web {resources: {requests: {memory: 2Gi}}}")
	s.do("claim blog/more {replicas: 1}")
	s.admits("shop/web-3")
	s.admits("blog/web")
	s.shows("claim shop/gateway.edge stalled LimitExceeded: namespace shop would have 22 proxies, which is above its total of 20")
	s.shows("claim blog/more stalled LimitExceeded: namespace blog would have memory requests of 4146Mi, which is above its total of 4Gi")
	s.annotate("max-proxies=many")
	s.shows("its total of 20")
	s.annotate("max-proxies=22")
	s.admits("shop/gateway.edge")
	s.Standalone = true
	s.admits("blog/more")
}

func TestHostNetworkIsChargedForEachNode(t *testing.T) {
	s := newShippedStore(t)
	s.do("class hosts {allowedExposures: [HostNetwork]}")
	s.annotate("max-proxies=2")
	addNode := func(name, role string) { s.do("node " + name + " {metadata: {labels: {role: " + role + "}}}") }
	expectNodes := func(want int32) {
		t.Helper()
		got := s.claim("shop/web").Balancer.Serving.Direct.MaxNodes
		if got != want {
			t.Fatalf("the claim may run on %d nodes, want %d", got, want)
		}
	}
	addNode("a", "edge")
	addNode("x", "other")
	s.do("claim shop/web {className: hosts, replicas: 9, nodeSelector: {role: edge}}")
	expectNodes(1)
	addNode("b", "edge")
	s.admits("shop/web")
	expectNodes(2)
	addNode("c", "edge")
	s.shows("claim shop/web serves ... would have 3 proxies")
	expectNodes(2)
	// The release stored no bound for a class with no limit on replicas. Every node keeps its proxy.
	s.balancer("loadbalancerclaim.shop.web").Status.Access.MaxNodes = 0
	expectNodes(3)
	s.shows("claim shop/web serves ... has 3 proxies")
}

func TestOldProxiesCountUntilTheyStop(t *testing.T) {
	s := newShippedStore(t)
	large := plan.UsageOf(2, corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}})
	s.do("claim shop/stuck {resources: {requests: {cpu: 1m}}}")
	s.admits("shop/stuck")
	for _, holder := range []string{"stuck", "deleted"} {
		s.allow(func(a *plan.Allowance) { a.Running = map[string]plan.Usage{holder: large} })
		s.do("claim shop/next {}")
		s.shows("claim shop/next waits LimitExceeded: old proxies of namespace shop")
	}
	s.allow(func(a *plan.Allowance) { a.Running = nil })
	s.admits("shop/next")

	s.allow(func(a *plan.Allowance) { a.Stopping = large.Plus(large) })
	s.do("claim shop/next {drainTimeout: 5m}")
	s.shows("claim shop/next serves ... waits LimitExceeded: old proxies")
	s.admits("shop/stuck")
	before := s.Allowances
	s.allow(func(a *plan.Allowance) { a.Stopping = large })
	if s.last.StandsWith(before, s.Allowances) {
		t.Error("proxies that have stopped do not outdate the plan")
	}
	s.admits("shop/next")
}

func TestANamespaceCannotTakeTheClustersLoadBalancers(t *testing.T) {
	s := newShippedStore(t)
	for i := range 33 {
		s.do(fmt.Sprintf("service shop/s-%d {loadBalancerClass: berth.dev/berth}", i))
	}
	s.settle()
	s.do("claim shop/web {}")
	s.do("claim blog/web {}")
	const refusal = " stalled LimitExceeded: namespace shop has reached its total of 32 load balancers"
	s.shows("service shop/s-32 has [] status=0" + refusal)
	s.shows("claim shop/web" + refusal)
	s.admits("blog/web")
	s.do("service shop/old {spec: {loadBalancerClass: berth.dev/berth}, status: {loadBalancer: {ingress: [{ip: 198.18.9.9}]}}}")
	s.shows("service shop/old has [198.18.9.9] status=1;")
	s.annotate("max-load-balancers=35")
	s.admits("shop/web")
	s.annotate("max-load-balancers=0")
	s.admits("shop/web")
	s.shows("service shop/s-32 has [198.18. ... ] status=1;")
}

func TestTolerationsNeedTheClassesLeave(t *testing.T) {
	for _, each := range []struct {
		class, asked string
		admitted     bool
	}{
		{"{}", "{operator: Exists}", false},
		{"{}", "{key: gpu}", false},
		{"{defaults: {tolerations: [{key: gpu}]}}", "{key: gpu, operator: Equal}", true},
		{"{defaults: {tolerations: [{key: gpu}]}}", "{key: gpu, operator: Exists}", false},
		{"{allowedTolerations: [{operator: Exists}]}", "{key: gpu, value: a}, {operator: Exists}", true},
		{"{allowedTolerations: [{key: gpu, operator: Exists}]}", "{key: gpu, value: a, effect: NoSchedule}", true},
		{"{allowedTolerations: [{key: gpu, operator: Exists}]}", "{key: gpu}, {operator: Exists}", false},
		{"{allowedTolerations: [{key: gpu, value: a}]}", "{key: gpu, value: b}", false},
		{"{allowedTolerations: [{key: gpu, value: '1'}]}", "{key: gpu, operator: Gt, value: '1'}", false},
		{"{allowedTolerations: [{key: gpu, effect: NoSchedule}]}", "{key: gpu}", false},
		{"{allowedTolerations: [{key: gpu, tolerationSeconds: 60}]}", "{key: gpu}", false},
		{"{allowedTolerations: [{key: gpu, tolerationSeconds: 60}]}", "{key: gpu, tolerationSeconds: 61}", false},
		{"{allowedTolerations: [{key: gpu, tolerationSeconds: 60}]}", "{key: gpu, tolerationSeconds: 60}", true},
	} {
		s := newShippedStore(t)
		s.do("class own " + each.class)
		s.do("claim shop/web {className: own, tolerations: [" + each.asked + "]}")
		problem := s.claim("shop/web").Problem
		if (problem == nil) != each.admitted || problem != nil && problem.Reason != plan.ReasonNotAllowed {
			t.Errorf("%+v gave %v", each, problem)
		}
		s.Standalone = true
		s.admits("shop/web")
	}
}

func TestTheClassBoundsDrainTimeout(t *testing.T) {
	s := newShippedStore(t)
	s.do("claim shop/web {drainTimeout: 10m}")
	s.admits("shop/web")
	s.do("claim shop/web {drainTimeout: 1h}")
	s.shows("claim shop/web serves ... stalled LimitExceeded: drainTimeout 1h is above the limit of 10m in class builtin")
	s.shows("drain=10m0s")
	s.do("class builtin {defaults: {drainTimeout: 1h}}")
	s.admits("shop/web")
	s.do("class builtin {limits: {drainTimeout: 30s}}")
	s.shows("claim shop/web serves ... above the limit of 30s")
	s.do("claim shop/web {}")
	s.shows("drain=30s")
	s.do("class builtin {limits: {drainTimeout: 30s}, defaults: {drainTimeout: 1m}}")
	s.shows("class builtin stalled LimitExceeded: the class's own defaults are refused: drainTimeout 1m")
}

func TestALoweredLimitHoldsInEveryShippedClass(t *testing.T) {
	const lowered = "limits: {claimsPerNamespace: 2, replicas: 2, resources: {cpu: 100m, memory: 256Mi}, drainTimeout: 2m}"
	for _, pair := range [][2]string{{"builtin", "nginx"}, {"builtin", "traefik"}} {
		tight, other := pair[0], pair[1]
		s := newShippedStore(t)
		s.do(fmt.Sprintf("class %s {provider: %[1]s, %s}", tight, lowered))
		ask := func(name, settings string) {
			s.do(fmt.Sprintf("claim shop/%s {className: %s, %s}", name, other, settings))
		}
		for _, settings := range []string{"replicas: 3", "resources: {requests: {cpu: 200m}}", "resources: {limits: {memory: 1Gi}}"} {
			ask("web", settings)
			s.shows(fmt.Sprintf("claim shop/web stalled LimitExceeded ... (class %s takes the lower limits of class %s)", other, tight))
		}
		ask("web", "drainTimeout: 3m")
		s.shows("claim shop/web stalled LimitExceeded: drainTimeout 3m is above the limit of 2m")
		ask("web", "")
		s.do("claim shop/first {className: " + tight + "}")
		s.admits("shop/first")
		ask("third", "")
		s.shows("claim shop/third stalled LimitExceeded: namespace shop has reached its limit of 2 claims")
		s.Standalone = true
		s.step(true)
		if s.last.Claims[1].Problem != nil {
			t.Errorf("without a cluster, claim %s is refused: %v", s.last.Claims[1].Key(), s.last.Claims[1].Problem)
		}
		s.Standalone = false
		// A claim that moves between two of them counts once.
		ask("first", "")
		s.admits("shop/first")

		s.do(fmt.Sprintf("class %s {provider: %[1]s, limits: {claimsPerNamespace: 100, replicas: 6}}", other))
		ask("web", "replicas: 6")
		s.admits("shop/web")
		s.do(fmt.Sprintf(`class %s {metadata: {annotations: {berth.dev/own-limits: "true"}}, spec: {provider: %[1]s, %s}}`, tight, lowered))
		s.admits("shop/third")
	}
}

func TestClosingTheClassNginxLeavesBuiltinOpen(t *testing.T) {
	s := newShippedStore(t)
	s.do("class nginx {provider: nginx, limits: {claimsPerNamespace: 0}}")
	s.do("claim shop/web {}")
	s.admits("shop/web")
}

func TestANamespaceCannotTakeAWholePool(t *testing.T) {
	const addresses = `addresses: [192.0.2.1-192.0.2.4, "2001:db8::/112"]`
	s := newStore(t)
	s.do("pool lan {" + addresses + "}")
	s.do("claim shop/a {}")
	s.do("service shop/b {loadBalancerClass: berth.dev/berth}")
	s.settle()
	for _, spec := range []string{"{}", "{addresses: [192.0.2.4]}"} {
		s.do("claim shop/c " + spec)
		s.shows("claim shop/c stalled LimitExceeded: namespace shop has its share of pool lan, which is 2 IPv4 addresses")
	}
	// An address that it releases is kept for it, and so still counts.
	s.do("delete claim shop/a")
	s.shows("claim shop/c stalled LimitExceeded")
	s.do("claim shop/c {}")
	s.shows("claim shop/c serves [192.0.2.1]")
	s.do("claim shop/six {ipFamilies: [IPv6]}")
	s.admits("shop/six")

	s.do("claim shop/d {}")
	s.do("pool lan {" + addresses + ", namespaceSelector: {matchExpressions: [{key: team, operator: Exists}]}}")
	s.shows("claim shop/d stalled LimitExceeded")
	s.do("pool lan {" + addresses + ", namespaceSelector: {matchLabels: {team: shop}}}")
	s.admits("shop/d")
	s.do("claim shop/e {}")
	s.do("pool lan {" + addresses + ", addressesPerNamespace: 5}")
	s.admits("shop/e")
	s.do("pool lan {" + addresses + "}")
	s.admits("shop/e")
}

func TestAServiceKeepsTheAddressThatItBringsBeyondTheShare(t *testing.T) {
	s := newStore(t)
	s.do("pool lan {addresses: [192.0.2.1-192.0.2.2]}")
	for _, host := range []string{"1", "2"} {
		status := "status: {loadBalancer: {ingress: [{ip: 192.0.2." + host + "}]}}"
		s.do("service shop/s" + host + " {spec: {loadBalancerClass: berth.dev/berth}, " + status + "}")
	}
	s.shows("pool lan used=2 free=0")
}

// sharer is a Service that has the sharing key of every other.
func sharer(name, address string, port int) string {
	return fmt.Sprintf("service shop/%s {metadata: {annotations: {berth.dev/sharing-key: dns}}, "+
		"spec: {loadBalancerClass: berth.dev/berth, loadBalancerIP: %s, ports: [{port: %d}]}}", name, address, port)
}

func TestServicesThatStopSharingCannotPassTheirNamespacesTotal(t *testing.T) {
	for name, port := range map[string]int{"first": 1, "second": 2} {
		t.Run("the "+name+" leaves", func(t *testing.T) {
			s := newShippedStore(t)
			s.annotate("max-load-balancers=1")
			s.do(sharer("first", "198.18.0.1", 1))
			s.settle()
			s.do(sharer("second", "198.18.0.1", 2))
			s.shows("service shop/second has [198.18.0.1] status=1;")

			s.do(sharer(name, "198.18.0.2", port))
			s.shows("service shop/" + name + " has [198.18.0.1] status=1 stalled LimitExceeded: namespace shop has reached its total of 1")
			s.shows("pool lan used=1 ")
			s.annotate("max-load-balancers=2")
			s.shows("service shop/" + name + " has [198.18.0.2] status=1;")
			s.shows("pool lan used=2 ")
		})
	}
}

func TestServicesThatShareCanMoveTogetherAtTheirNamespacesTotal(t *testing.T) {
	s := newShippedStore(t)
	s.annotate("max-load-balancers=1")
	for _, address := range []string{"198.18.0.1", "198.18.0.2"} {
		s.do(sharer("first", address, 1))
		s.settle()
		s.do(sharer("second", address, 2))
		s.shows("service shop/first has [" + address + "] status=1;")
		s.shows("service shop/second has [" + address + "] status=1;")
		s.shows("pool lan used=1 ")
	}
}

func TestANamespaceCannotPassItsShareByChangingAnAddress(t *testing.T) {
	s := newStore(t)
	s.do("pool lan {addresses: [192.0.2.1-192.0.2.2]}")
	s.do("claim shop/a {}")
	s.shows("claim shop/a serves [192.0.2.1]")
	s.do("claim shop/a {addresses: [192.0.2.2]}")
	s.settle()
	s.do("claim shop/b {}")
	s.settle()
	s.do("claim blog/web {}")
	s.shows("claim blog/web serves [192.0.2.2]")

	// Where nothing is kept, the old address goes back to the pool.
	s.do("delete claim blog/web")
	s.do("pool lan {addresses: [192.0.2.1-192.0.2.2], keepReleasedFor: 0s}")
	s.shows("claim shop/a serves [192.0.2.2]")
}
