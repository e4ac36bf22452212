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

// newShippedStore returns a store with a large pool, and with the three classes that the operator creates.
func newShippedStore(t *testing.T) *store {
	s := newStore(t)
	s.apply("pool lan {addresses: [198.18.0.0/16]}")
	for _, name := range []string{"builtin", "nginx", "traefik"} {
		s.apply(fmt.Sprintf("class %s {provider: %[1]s, %s}", name, shippedLimits))
	}
	return s
}

// editAllowance edits the allowance of the namespace shop. It copies the map first, so that a test can keep the earlier allowances.
func (s *store) editAllowance(edit func(*plan.Allowance)) {
	const namespace = "shop"
	allowances := map[string]plan.Allowance{}
	maps.Copy(allowances, s.Allowances)
	allowance := allowances[namespace]
	edit(&allowance)
	allowances[namespace] = allowance
	s.Allowances = allowances
}

// setAnnotations replaces the annotations of the namespace shop. Each pair is KEY=VALUE, and gets the prefix berth.dev/.
func (s *store) setAnnotations(pairs ...string) {
	annotations := map[string]string{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		annotations[berthv1.AnnotationPrefix+key] = value
	}
	s.editAllowance(func(a *plan.Allowance) { a.Annotations = annotations })
}

// setQuota gives the namespace shop one ResourceQuota, named compute.
func (s *store) setQuota(spec, used string) {
	s.t.Helper()
	quota := &corev1.ResourceQuota{}
	err := yaml.UnmarshalStrict(fmt.Appendf(nil, "{metadata: {name: compute}, spec: %s, status: {used: %s}}", spec, used), quota)
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	s.editAllowance(func(a *plan.Allowance) { a.Quotas = []*corev1.ResourceQuota{quota} })
}

// expectInPlan builds plans until nothing changes, and then checks the result as a story's "=" line does.
func (s *store) expectInPlan(line string) {
	s.t.Helper()
	s.converge()
	if !regexp.MustCompile(strings.ReplaceAll(regexp.QuoteMeta(line), ` \.\.\. `, ".*")).MatchString(s.String()) {
		s.t.Fatalf("the plan lacks %q:\n%s", line, s)
	}
}

// claim builds plans until nothing changes, and then returns the plan for the claim NAMESPACE/NAME.
func (s *store) claim(key string) *plan.Claim {
	s.t.Helper()
	s.converge()
	for _, claim := range s.last.Claims {
		if claim.Key().String() == key {
			return claim
		}
	}
	s.t.Fatalf("there is no claim %s:\n%s", key, s)
	return nil
}

func (s *store) expectAdmitted(key string) {
	s.t.Helper()
	claim := s.claim(key)
	if claim.Problem != nil || claim.Balancer == nil || claim.Balancer.Serving == nil {
		s.t.Fatalf("claim %s is not admitted:\n%s", key, s)
	}
}

func TestATeamCannotReserveMoreThanItsQuota(t *testing.T) {
	s := newShippedStore(t)
	s.setQuota("{hard: {requests.cpu: 100m}}", "{}")
	for _, class := range []string{"builtin", "nginx", "traefik"} {
		s.apply("claim shop/web {className: " + class + ", resources: {requests: {cpu: 900m}}}")
		s.expectInPlan("claim shop/web stalled LimitExceeded: with this load balancer, " +
			"namespace shop would have cpu requests of 1800m, " +
			"which is above the limit of 100m on requests.cpu in ResourceQuota compute; ask for fewer replicas or smaller requests")
	}
	s.apply("claim shop/web {}")
	s.expectAdmitted("shop/web")
	s.apply("claim shop/more {className: nginx, replicas: 1}")
	s.expectInPlan("claim shop/more stalled LimitExceeded: with this load balancer, " +
		"namespace shop would have cpu requests of 150m")
	s.setAnnotations("ignore-resource-quota=true")
	s.expectAdmitted("shop/more")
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
		s.setQuota(spec, "{}")
		s.apply("claim shop/web {}")
		problem := s.claim("shop/web").Problem
		if (problem == nil) != admitted {
			t.Errorf("quota %s gave %v", spec, problem)
		}
	}
}

func TestAQuotaOnLimitsStallsRunningProxiesThatHaveNone(t *testing.T) {
	s := newShippedStore(t)
	s.apply("class open {}")
	s.apply("claim shop/web {className: open}")
	s.expectAdmitted("shop/web")
	s.setQuota("{hard: {limits.memory: 100Gi}}", "{}")
	s.expectInPlan("has proxies with no memory limits, which is above the limit of 100Gi on limits.memory ... ; set lower resources.limits")
	s.apply("claim shop/web {className: open, resources: {limits: {memory: 1Gi}}}")
	s.expectAdmitted("shop/web")
}

func TestWhatATeamsPodsUseRefusesOnlyGrowth(t *testing.T) {
	s := newShippedStore(t)
	s.setQuota("{hard: {cpu: 1}}", "{cpu: 950m}")
	s.apply("claim shop/web {}")
	s.expectInPlan("claim shop/web stalled LimitExceeded ... " +
		"together with the namespace's own pods is above the limit of 1 on cpu in ResourceQuota compute")

	staysValid := func(spec, used string) bool {
		s.converge()
		before := s.Allowances
		s.setQuota(spec, used)
		return s.last.IsValidWith(before, s.Allowances)
	}
	if !staysValid("{hard: {cpu: 1}}", "{cpu: 990m}") {
		t.Error("usage that leaves the claim refused outdates the plan")
	}
	if staysValid("{hard: {cpu: 1}}", "{cpu: 900m}") {
		t.Error("usage that lets the claim fit does not outdate the plan")
	}
	s.expectAdmitted("shop/web")
	if !staysValid("{hard: {cpu: 1}}", "{cpu: 1}") {
		t.Error("usage outdates a plan in which no claim asks for more")
	}
	s.expectAdmitted("shop/web")
	s.apply("claim shop/web {accessLog: true}")
	s.expectAdmitted("shop/web")
	s.apply("claim shop/web {replicas: 3}")
	s.expectInPlan("claim shop/web serves ... x2 ... stalled LimitExceeded")
	s.apply("claim shop/web {}")
	if staysValid("{hard: {cpu: 50m}}", "{cpu: 1}") {
		t.Error("a lower quota does not outdate the plan")
	}
}

func TestALoweredTotalStallsTheNewestClaimsAndStopsNone(t *testing.T) {
	s := newShippedStore(t)
	s.setAnnotations("max-proxy-cpu=10")
	s.apply("claim shop/old {resources: {requests: {cpu: 500m}}}")
	s.apply("claim shop/new {className: nginx, replicas: 4, resources: {requests: {cpu: 1}}}")
	s.expectAdmitted("shop/new")
	s.setAnnotations()
	s.expectAdmitted("shop/old")
	s.expectInPlan("claim shop/new serves ... x4 ... stalled LimitExceeded: with this load balancer, namespace shop has cpu requests of 5, " +
		"which is above the namespace's limit of 2 ... berth.dev/max-proxy-cpu")
	grant := s.claim("shop/new").Excess.Annotations
	if !maps.Equal(grant, map[string]string{berthv1.AnnotationMaxProxyCPU: "5"}) {
		t.Errorf("the grant is %v", grant)
	}
	// The claim may shrink in steps, but may not grow back.
	s.apply("claim shop/new {className: nginx, replicas: 3, resources: {requests: {cpu: 1}}}")
	s.expectInPlan("claim shop/new serves ... x3 ... stalled LimitExceeded")
	s.apply("claim shop/new {className: nginx, replicas: 4, resources: {requests: {cpu: 1}}}")
	s.expectInPlan("claim shop/new serves ... x3 ... stalled LimitExceeded")
	s.apply("claim shop/new {className: nginx, replicas: 1, resources: {requests: {cpu: 1}}}")
	s.expectAdmitted("shop/new")
}

func TestTheDefaultTotalsCountEveryClassAndGateways(t *testing.T) {
	s := newShippedStore(t)
	for i, class := range []string{"builtin", "nginx", "traefik", "builtin"} {
		s.apply(fmt.Sprintf("claim shop/web-%d {className: %s, replicas: 5}", i, class))
	}
	s.apply("gateway shop/edge {listeners: [{name: http, protocol: HTTP, port: 80}]}")
	s.apply("claim blog/web {resources: {requests: {memory: 2Gi}}}")
	s.apply("claim blog/more {replicas: 1}")
	s.expectAdmitted("shop/web-3")
	s.expectAdmitted("blog/web")
	s.expectInPlan("claim shop/gateway.edge stalled LimitExceeded: with this load balancer, namespace shop would have 22 proxies, " +
		"which is above the namespace's limit of 20")
	s.expectInPlan("claim blog/more stalled LimitExceeded: with this load balancer, " +
		"namespace blog would have memory requests of 4146Mi, " +
		"which is above the namespace's limit of 4Gi")
	s.setAnnotations("max-proxies=many")
	s.expectInPlan("the namespace's limit of 20")
	s.setAnnotations("max-proxies=22")
	s.expectAdmitted("shop/gateway.edge")
	s.Standalone = true
	s.expectAdmitted("blog/more")
}

func TestHostNetworkIsChargedForEachNode(t *testing.T) {
	s := newShippedStore(t)
	s.apply("class hosts {allowedExposures: [HostNetwork]}")
	s.setAnnotations("max-proxies=2")
	addNode := func(name, role string) { s.apply("node " + name + " {metadata: {labels: {role: " + role + "}}}") }
	expectNodes := func(want int32) {
		t.Helper()
		got := s.claim("shop/web").Balancer.Serving.Direct.MaxNodes
		if got != want {
			t.Fatalf("the claim may run on %d nodes, want %d", got, want)
		}
	}
	addNode("a", "edge")
	addNode("x", "other")
	s.apply("claim shop/web {className: hosts, replicas: 9, nodeSelector: {role: edge}}")
	expectNodes(1)
	addNode("b", "edge")
	s.expectAdmitted("shop/web")
	expectNodes(2)
	addNode("c", "edge")
	s.expectInPlan("claim shop/web serves ... would have 3 proxies")
	expectNodes(2)
	// A stored maxNodes of zero means no limit, so every node keeps its proxy.
	s.balancer("loadbalancerclaim.shop.web").Status.Access.MaxNodes = 0
	expectNodes(3)
	s.expectInPlan("claim shop/web serves ... has 3 proxies")
}

func TestOldProxiesCountUntilTheyStop(t *testing.T) {
	s := newShippedStore(t)
	large := plan.UsageOf(2, corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}})
	s.apply("claim shop/stuck {resources: {requests: {cpu: 1m}}}")
	s.expectAdmitted("shop/stuck")
	for _, holder := range []string{"stuck", "deleted"} {
		s.editAllowance(func(a *plan.Allowance) { a.Running = map[string]plan.Usage{holder: large} })
		s.apply("claim shop/next {}")
		s.expectInPlan("claim shop/next waits LimitExceeded: old proxies of namespace shop")
	}
	s.editAllowance(func(a *plan.Allowance) { a.Running = nil })
	s.expectAdmitted("shop/next")

	s.editAllowance(func(a *plan.Allowance) { a.Stopping = large.Plus(large) })
	s.apply("claim shop/next {drainTimeout: 5m}")
	s.expectInPlan("claim shop/next serves ... waits LimitExceeded: old proxies")
	s.expectAdmitted("shop/stuck")
	before := s.Allowances
	s.editAllowance(func(a *plan.Allowance) { a.Stopping = large })
	if s.last.IsValidWith(before, s.Allowances) {
		t.Error("proxies that have stopped do not outdate the plan")
	}
	s.expectAdmitted("shop/next")
}

func TestANamespaceCannotTakeTheClustersLoadBalancers(t *testing.T) {
	s := newShippedStore(t)
	for i := range 33 {
		s.apply(fmt.Sprintf("service shop/s-%d {loadBalancerClass: berth.dev/berth}", i))
	}
	s.converge()
	s.apply("claim shop/web {}")
	s.apply("claim blog/web {}")
	const refusal = " stalled LimitExceeded: namespace shop has reached its limit of 32 load balancers"
	s.expectInPlan("service shop/s-32 has [] status=0" + refusal)
	s.expectInPlan("claim shop/web" + refusal)
	s.expectAdmitted("blog/web")
	s.apply("service shop/old {spec: {loadBalancerClass: berth.dev/berth}, status: {loadBalancer: {ingress: [{ip: 198.18.9.9}]}}}")
	s.expectInPlan("service shop/old has [198.18.9.9] status=1;")
	s.setAnnotations("max-load-balancers=35")
	s.expectAdmitted("shop/web")
	s.setAnnotations("max-load-balancers=0")
	s.expectAdmitted("shop/web")
	s.expectInPlan("service shop/s-32 has [198.18. ... ] status=1;")
}

func TestTheClassMustAllowEachToleration(t *testing.T) {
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
		s.apply("class own " + each.class)
		s.apply("claim shop/web {className: own, tolerations: [" + each.asked + "]}")
		problem := s.claim("shop/web").Problem
		if (problem == nil) != each.admitted || problem != nil && problem.Reason != plan.ReasonNotAllowed {
			t.Errorf("%+v gave %v", each, problem)
		}
		s.Standalone = true
		s.expectAdmitted("shop/web")
	}
}

func TestTheClassBoundsDrainTimeout(t *testing.T) {
	s := newShippedStore(t)
	s.apply("claim shop/web {drainTimeout: 10m}")
	s.expectAdmitted("shop/web")
	s.apply("claim shop/web {drainTimeout: 1h}")
	s.expectInPlan("claim shop/web serves ... stalled LimitExceeded: drainTimeout 1h is above the limit of 10m in class builtin")
	s.expectInPlan("drain=10m0s")
	s.apply("class builtin {defaults: {drainTimeout: 1h}}")
	s.expectAdmitted("shop/web")
	s.apply("class builtin {limits: {drainTimeout: 30s}}")
	s.expectInPlan("claim shop/web serves ... above the limit of 30s")
	s.apply("claim shop/web {}")
	s.expectInPlan("drain=30s")
	s.apply("class builtin {limits: {drainTimeout: 30s}, defaults: {drainTimeout: 1m}}")
	s.expectInPlan("class builtin stalled LimitExceeded: the class's own defaults are refused: drainTimeout 1m")
}

func TestALoweredLimitAppliesInEveryShippedClass(t *testing.T) {
	const lowered = "limits: {claimsPerNamespace: 2, replicas: 2, resources: {cpu: 100m, memory: 256Mi}, drainTimeout: 2m}"
	for _, pair := range [][2]string{{"builtin", "nginx"}, {"builtin", "traefik"}} {
		tight, other := pair[0], pair[1]
		s := newShippedStore(t)
		s.apply(fmt.Sprintf("class %s {provider: %[1]s, %s}", tight, lowered))
		ask := func(name, settings string) {
			s.apply(fmt.Sprintf("claim shop/%s {className: %s, %s}", name, other, settings))
		}
		for _, settings := range []string{"replicas: 3", "resources: {requests: {cpu: 200m}}", "resources: {limits: {memory: 1Gi}}"} {
			ask("web", settings)
			s.expectInPlan(fmt.Sprintf("claim shop/web stalled LimitExceeded ... (class %s takes the lower limits of class %s)", other, tight))
		}
		ask("web", "drainTimeout: 3m")
		s.expectInPlan("claim shop/web stalled LimitExceeded: drainTimeout 3m is above the limit of 2m")
		ask("web", "")
		s.apply("claim shop/first {className: " + tight + "}")
		s.expectAdmitted("shop/first")
		ask("third", "")
		s.expectInPlan("claim shop/third stalled LimitExceeded: namespace shop has reached its limit of 2 claims")
		s.Standalone = true
		s.storeOnePlan(true)
		if s.last.Claims[1].Problem != nil {
			t.Errorf("without a cluster, claim %s is refused: %v", s.last.Claims[1].Key(), s.last.Claims[1].Problem)
		}
		s.Standalone = false
		// A claim that moves between two shipped classes counts once.
		ask("first", "")
		s.expectAdmitted("shop/first")

		s.apply(fmt.Sprintf("class %s {provider: %[1]s, limits: {claimsPerNamespace: 100, replicas: 6}}", other))
		ask("web", "replicas: 6")
		s.expectAdmitted("shop/web")
		s.apply(fmt.Sprintf(`class %s {metadata: {annotations: {berth.dev/own-limits: "true"}}, spec: {provider: %[1]s, %s}}`, tight, lowered))
		s.expectAdmitted("shop/third")
	}
}

func TestClosingTheClassNginxLeavesBuiltinOpen(t *testing.T) {
	s := newShippedStore(t)
	s.apply("class nginx {provider: nginx, limits: {claimsPerNamespace: 0}}")
	s.apply("claim shop/web {}")
	s.expectAdmitted("shop/web")
}

func TestANamespaceCannotTakeAWholePool(t *testing.T) {
	const addresses = `addresses: [192.0.2.1-192.0.2.4, "2001:db8::/112"]`
	s := newStore(t)
	s.apply("pool lan {" + addresses + "}")
	s.apply("claim shop/a {}")
	s.apply("service shop/b {loadBalancerClass: berth.dev/berth}")
	s.converge()
	for _, spec := range []string{"{}", "{addresses: [192.0.2.4]}"} {
		s.apply("claim shop/c " + spec)
		s.expectInPlan("claim shop/c stalled LimitExceeded: namespace shop has used up its share of pool lan, which is 2 IPv4 addresses")
	}
	// An address that the namespace releases is kept for it, and so still counts.
	s.apply("delete claim shop/a")
	s.expectInPlan("claim shop/c stalled LimitExceeded")
	s.apply("claim shop/c {}")
	s.expectInPlan("claim shop/c serves [192.0.2.1]")
	s.apply("claim shop/six {ipFamilies: [IPv6]}")
	s.expectAdmitted("shop/six")

	s.apply("claim shop/d {}")
	s.apply("pool lan {" + addresses + ", namespaceSelector: {matchExpressions: [{key: team, operator: Exists}]}}")
	s.expectInPlan("claim shop/d stalled LimitExceeded")
	s.apply("pool lan {" + addresses + ", namespaceSelector: {matchLabels: {team: shop}}}")
	s.expectAdmitted("shop/d")
	s.apply("claim shop/e {}")
	s.apply("pool lan {" + addresses + ", addressesPerNamespace: 5}")
	s.expectAdmitted("shop/e")
	s.apply("pool lan {" + addresses + "}")
	s.expectAdmitted("shop/e")
}

func TestAServiceKeepsItsAdoptedAddressBeyondTheDefaultShare(t *testing.T) {
	s := newStore(t)
	s.apply("pool lan {addresses: [192.0.2.1-192.0.2.2]}")
	for _, host := range []string{"1", "2"} {
		status := "status: {loadBalancer: {ingress: [{ip: 192.0.2." + host + "}]}}"
		s.apply("service shop/s" + host + " {spec: {loadBalancerClass: berth.dev/berth}, " + status + "}")
	}
	s.expectInPlan("pool lan used=2 free=0")
}

// sharingService returns the story line for a Service in the namespace shop with the sharing key dns.
func sharingService(name, address string, port int) string {
	return fmt.Sprintf("service shop/%s {metadata: {annotations: {berth.dev/sharing-key: dns}}, "+
		"spec: {loadBalancerClass: berth.dev/berth, loadBalancerIP: %s, ports: [{port: %d}]}}", name, address, port)
}

func TestServicesThatStopSharingCannotExceedTheirNamespacesTotal(t *testing.T) {
	for name, port := range map[string]int{"first": 1, "second": 2} {
		t.Run("the "+name+" leaves", func(t *testing.T) {
			s := newShippedStore(t)
			s.setAnnotations("max-load-balancers=1")
			s.apply(sharingService("first", "198.18.0.1", 1))
			s.converge()
			s.apply(sharingService("second", "198.18.0.1", 2))
			s.expectInPlan("service shop/second has [198.18.0.1] status=1;")

			s.apply(sharingService(name, "198.18.0.2", port))
			s.expectInPlan("service shop/" + name + " has [198.18.0.1] status=1 stalled LimitExceeded: namespace shop has reached its limit of 1")
			s.expectInPlan("pool lan used=1 ")
			s.setAnnotations("max-load-balancers=2")
			s.expectInPlan("service shop/" + name + " has [198.18.0.2] status=1;")
			s.expectInPlan("pool lan used=2 ")
		})
	}
}

func TestServicesThatShareCanMoveTogetherAtTheirNamespacesTotal(t *testing.T) {
	s := newShippedStore(t)
	s.setAnnotations("max-load-balancers=1")
	for _, address := range []string{"198.18.0.1", "198.18.0.2"} {
		s.apply(sharingService("first", address, 1))
		s.converge()
		s.apply(sharingService("second", address, 2))
		s.expectInPlan("service shop/first has [" + address + "] status=1;")
		s.expectInPlan("service shop/second has [" + address + "] status=1;")
		s.expectInPlan("pool lan used=1 ")
	}
}

func TestANamespaceCannotExceedItsShareByChangingAnAddress(t *testing.T) {
	s := newStore(t)
	s.apply("pool lan {addresses: [192.0.2.1-192.0.2.2]}")
	s.apply("claim shop/a {}")
	s.expectInPlan("claim shop/a serves [192.0.2.1]")
	s.apply("claim shop/a {addresses: [192.0.2.2]}")
	s.converge()
	s.apply("claim shop/b {}")
	s.converge()
	s.apply("claim blog/web {}")
	s.expectInPlan("claim blog/web serves [192.0.2.2]")

	// If the pool keeps no released address, the old address does not count, and the claim can move.
	s.apply("delete claim blog/web")
	s.apply("pool lan {addresses: [192.0.2.1-192.0.2.2], keepReleasedFor: 0s}")
	s.expectInPlan("claim shop/a serves [192.0.2.2]")
}
