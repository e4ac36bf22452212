package plan_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/yaml"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

type tester interface {
	Helper()
	Fatalf(format string, values ...any)
}

// store stands where the API server or the files do: it keeps what a plan says to keep.
type store struct {
	t tester
	plan.Input
	last plan.Plan
	// inUse, if set, must be announced in every plan.
	inUse    netip.Addr
	gateways []*gatewayv1.Gateway
}

func newStore(t tester) *store {
	s := &store{t: t, Input: plan.Input{Now: time.Unix(1000, 0), NamespaceLabels: map[string]labels.Set{
		"shop": {"team": "shop"}, "blog": {"team": "blog"},
	}}}
	s.do("class builtin {}")
	return s
}

// do runs one line: KIND NAME YAML to create or edit, or "delete" KIND NAME.
func (s *store) do(line string) {
	s.t.Helper()
	s.Now = s.Now.Add(time.Second)
	line, remove := strings.CutPrefix(line, "delete ")
	kind, rest, _ := strings.Cut(line, " ")
	name, body, _ := strings.Cut(rest, " ")
	if !strings.Contains(body, "metadata:") && !strings.Contains(body, "status:") {
		body = "spec: " + body
	}
	switch kind {
	case "claim":
		s.Claims = edit(s, s.Claims, name, body, remove, true)
	case "class":
		s.Classes = edit(s, s.Classes, name, body, remove, false)
	case "pool":
		s.Pools = edit(s, s.Pools, name, body, remove, false)
	case "lb":
		earlier := s.balancer(name)
		s.LoadBalancers = edit(s, s.LoadBalancers, name, body, remove, earlier != nil && earlier.Status.Phase == berthv1.PhaseBound)
		if edited := s.balancer(name); earlier != nil && edited != nil {
			edited.Labels, edited.Status = earlier.Labels, earlier.Status
		}
	case "ingressclass":
		s.IngressClasses = edit[networkingv1.IngressClass](s, s.IngressClasses, name, body, remove, false)
	case "gateway":
		s.gateways = edit[gatewayv1.Gateway](s, s.gateways, name, body, remove, false)
	case "service":
		s.editService(name, body, remove)
	case "node":
		s.Nodes = edit[corev1.Node](s, s.Nodes, name, body, remove, false)
	case "after": // This much time has passed since the line before.
		period, err := time.ParseDuration(name)
		if err != nil {
			s.t.Fatalf("%s: %v", line, err)
		}
		s.Now = s.Now.Add(period - time.Second)
	case "cutoff": // The speaker on the named node may answer for an address. With no name, none is cut off.
		s.CutOff = nil
		if name != "" {
			s.CutOff = map[netip.Addr]string{netip.MustParseAddr(strings.TrimPrefix(body, "spec: ")): name}
		}
	case "networks": // A speaker is awaited, or reports "PREFIX via GATEWAY".
		s.Reserved, s.NetworksAwaited = speakerapi.Reserved{}, name == "awaited"
		if !s.NetworksAwaited {
			interfaces := []speakerapi.Interface{{Prefixes: []netip.Prefix{netip.MustParsePrefix(name)}}}
			s.Reserved.AddNetworks(interfaces, []speakerapi.Route{{Via: netip.MustParseAddr(strings.TrimPrefix(body, "spec: via "))}})
		}
	case "ledger": // It is lost.
		s.Ledger = nil
	case "cleaned": // The provider has removed the first leftover.
		status := &s.balancer(name).Status
		status.Footprints = status.Footprints[1:]
	case "abandon":
		s.balancer(name).Annotations = map[string]string{berthv1.AnnotationAbandon: "true"}
	default:
		s.t.Fatalf("unknown kind in %q", line)
	}
}

// editService adds the API server's defaults, and keeps the status that Berth wrote.
func (s *store) editService(key, body string, remove bool) {
	find := func() *corev1.Service {
		for _, service := range s.Services {
			if service.Namespace+"/"+service.Name == key {
				return service
			}
		}
		return nil
	}
	earlier := find()
	s.Services = edit(s, s.Services, key, body, remove, false)
	service := find()
	if service == nil {
		return
	}
	service.Spec.Type = cmp.Or(service.Spec.Type, corev1.ServiceTypeLoadBalancer)
	if len(service.Spec.IPFamilies) == 0 {
		service.Spec.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol}
	}
	if earlier != nil {
		service.Status = earlier.Status
	}
}

func edit[T any, P interface {
	*T
	metav1.Object
}](s *store, objects []P, key, body string, remove, finalizer bool) []P {
	s.t.Helper()
	namespace, name, namespaced := strings.Cut(key, "/")
	if !namespaced {
		namespace, name = "", key
	}
	i := slices.IndexFunc(objects, func(object P) bool { return object.GetNamespace() == namespace && object.GetName() == name })
	switch {
	case remove && i < 0:
		return objects
	case remove && finalizer:
		objects[i].SetDeletionTimestamp(&metav1.Time{Time: s.Now})
		return objects
	case remove:
		return slices.Delete(objects, i, i+1)
	}
	object := P(new(T))
	if err := yaml.UnmarshalStrict([]byte(body), object); err != nil {
		s.t.Fatalf("%s: %v", body, err)
	}
	object.SetNamespace(namespace)
	object.SetName(name)
	object.SetCreationTimestamp(metav1.NewTime(s.Now))
	if i < 0 {
		return append(objects, object)
	}
	object.SetCreationTimestamp(objects[i].GetCreationTimestamp())
	object.SetDeletionTimestamp(objects[i].GetDeletionTimestamp())
	objects[i] = object
	return objects
}

func (s *store) balancer(name string) *berthv1.LoadBalancer {
	if i := slices.IndexFunc(s.LoadBalancers, func(each *berthv1.LoadBalancer) bool { return each.Name == name }); i >= 0 {
		return s.LoadBalancers[i]
	}
	return nil
}

// step stores one plan, or with crash only its ledger, and reports whether anything changed.
func (s *store) step(crash bool) bool {
	s.readGateways()
	s.last = plan.Build(s.Input)
	s.checkPrivacy()
	changed := !s.last.Ledger.Equal(s.Ledger)
	if s.Ledger = s.last.Ledger; crash {
		return true
	}
	var balancers []*berthv1.LoadBalancer
	for _, balancer := range s.last.Balancers {
		gone := balancer.Recycle || !balancer.Bound() && balancer.Object.DeletionTimestamp != nil
		changed = changed || gone || !equality.Semantic.DeepEqual(balancer.Stored, balancer.Object)
		if !gone && !balancer.Deferred {
			balancers = append(balancers, balancer.Object)
		}
	}
	for _, service := range s.last.Services {
		next := status.OfService(service, nil, false, s.Now).LoadBalancer
		changed = changed || !equality.Semantic.DeepEqual(next, service.Stored.Status.LoadBalancer)
		service.Stored.Status.LoadBalancer = next
	}
	// Not even between two plans may an address that is in use go unannounced, or be in two specs of Berth's making.
	announced, listed := map[netip.Addr]bool{}, map[string]bool{}
	for _, balancer := range s.last.Balancers {
		for _, address := range balancer.Announced {
			announced[address.IP] = true
		}
	}
	for _, balancer := range balancers {
		if address := strings.Join(balancer.Spec.Addresses, ","); strings.HasPrefix(balancer.Name, "service.") {
			if listed[address] {
				s.t.Fatalf("two LoadBalancers list %s:\n%s", address, s)
			}
			listed[address] = true
		}
	}
	if s.inUse.IsValid() && !announced[s.inUse] {
		s.t.Fatalf("%s is not announced:\n%s", s.inUse, s)
	}
	s.LoadBalancers, s.Claims = balancers, nil
	for _, claim := range s.last.Claims {
		if changed = changed || claim.Finished; !claim.Finished && claim.Gateway == nil {
			s.Claims = append(s.Claims, claim.Stored)
		}
	}
	return changed
}

func (s *store) settle() {
	s.t.Helper()
	for range 8 {
		if !s.step(false) {
			return
		}
	}
	s.t.Fatalf("the plan never comes to rest:\n%s", s)
}

func describeFrontend(serving *plan.Serving) string {
	target := serving.Target
	var listeners []string
	for _, listener := range target.Frontend.Listeners {
		if backend := target.ListenerBackends[listener.Name]; backend != nil {
			listener.Backend = fmt.Sprintf("%s:%s%d", backend.Name, backend.Port.Name, backend.Port.Number)
		}
		listeners = append(listeners, listener.String())
	}
	return fmt.Sprintf("frontend %s trusts %v log=%t drain=%s external=%t: %s;\n", target.Claim,
		target.Frontend.TrustedProxies, target.Frontend.AccessLog, serving.DrainTimeout(), target.AllowExternalName, strings.Join(listeners, ", "))
}

// String has a line for each object.
func (s *store) String() string {
	var text strings.Builder
	problem := func(p *fault.Fault) string {
		switch {
		case p == nil:
			return ""
		case p.Waiting:
			return fmt.Sprintf(" waits %s: %s", p.Reason, p.Message())
		}
		return fmt.Sprintf(" stalled %s: %s", p.Reason, p.Message())
	}
	for _, claim := range s.last.Claims {
		fmt.Fprintf(&text, "claim %s", claim.Key())
		if claim.Balancer != nil && claim.Balancer.Serving != nil {
			serving := claim.Balancer.Serving
			amounts, _ := yaml.Marshal(serving.Settings.Resources)
			fmt.Fprintf(&text, " serves %v on %s class=%s ingress=%v classless=%t shared=%t x%d %s", claim.Balancer.Addresses(), claim.Balancer.Object.Name, claim.ClassName,
				serving.Target.ClassNames, serving.Target.Classless, serving.Target.Namespaces != nil, *serving.Settings.Replicas, strings.Join(strings.Fields(string(amounts)), " "))
			if serving.Stock.Provider != "" {
				fmt.Fprint(&text, " ", serving.Stock)
			}
			if direct := serving.Direct; direct != nil {
				fmt.Fprintf(&text, " %s on %s admin=%d", serving.Settings.Exposure, direct.On, direct.AdminPort)
			}
		}
		fmt.Fprintf(&text, "%s;\n", problem(claim.Problem))
		if claim.Balancer != nil && claim.Balancer.Serving != nil {
			text.WriteString(describeFrontend(claim.Balancer.Serving))
			target := claim.Balancer.Serving.Target
			fmt.Fprintf(&text, "certificate %s %s;\n", target.Claim, strings.TrimSpace(fmt.Sprint(target.Frontend.DefaultCertificateNames, " ", target.DefaultCertificateSecret)))
		}
	}
	text.WriteString(s.describeGateways())
	for _, service := range s.last.Services {
		fmt.Fprintf(&text, "service %s has %v status=%d%s;\n", service.Key(), service.Addresses, len(service.Stored.Status.LoadBalancer.Ingress), problem(service.Problem))
	}
	for _, balancer := range s.last.Balancers {
		fmt.Fprintf(&text, "lb %s %v %s %s%s;\n", balancer.Object.Name, balancer.Object.Spec.Addresses, balancer.Object.Status.Phase, balancer.Object.Status.Owner, problem(balancer.Problem))
		if balancer.Diverted != nil {
			fmt.Fprintf(&text, "diverted %s%s;\n", balancer.Object.Name, problem(balancer.Diverted))
		}
		if balancer.Unusable != nil {
			fmt.Fprintf(&text, "unusable %s%s;\n", balancer.Object.Name, problem(balancer.Unusable))
		}
		if balancer.OutsidePools != nil {
			fmt.Fprintf(&text, "outside %s%s;\n", balancer.Object.Name, problem(balancer.OutsidePools))
		}
		for i, footprint := range balancer.Object.Status.Footprints {
			settings, _ := json.Marshal(footprint.Engines)
			fmt.Fprintf(&text, "footprint of %s at %s %v leftover=%t %s;\n", balancer.Object.Status.Owner, footprint.ClassName, footprint.Addresses, i < len(balancer.Leftovers), settings)
		}
		for _, address := range balancer.Announced {
			fmt.Fprintf(&text, "announce %s on %q;\n", address.IP, address.Network.Interface)
		}
	}
	for _, pool := range s.last.Pools {
		fmt.Fprintf(&text, "pool %s used=%d free=%d%s;\n", pool.Stored.Name, pool.Used, pool.Free, problem(pool.Problem))
		if pool.Skipped != "" {
			fmt.Fprintf(&text, "skipped by %s: %s;\n", pool.Stored.Name, pool.Skipped)
		}
		if pool.OutsidePools != nil {
			fmt.Fprintf(&text, "dropped by %s%s;\n", pool.Stored.Name, problem(pool.OutsidePools))
		}
	}
	for _, class := range s.last.Classes {
		fmt.Fprintf(&text, "class %s%s;\n", class.Stored.Name, problem(class.Problem))
	}
	return text.String()
}
