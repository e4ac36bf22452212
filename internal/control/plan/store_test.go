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

// tester is what *testing.T and *rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(format string, values ...any)
}

// store is a fake API server for the plan. It has the input, stores each plan's result in it, and builds the plan again.
type store struct {
	t tester
	plan.Input
	// last is the most recent plan.
	last plan.Plan
	// inUse is an address that every plan must announce, unless it is zero.
	inUse    netip.Addr
	gateways []*gatewayv1.Gateway
}

func newStore(t tester) *store {
	s := &store{t: t, Input: plan.Input{Now: time.Unix(1000, 0), NamespaceLabels: map[string]labels.Set{
		"shop": {"team": "shop"}, "blog": {"team": "blog"},
	}}}
	s.apply("class builtin {}")
	return s
}

// apply applies one line of a story, and moves the clock on by a second. It builds no plan.
// "KIND NAME YAML" creates or edits an object, and "delete KIND NAME" deletes it. The other commands are in the switch.
func (s *store) apply(line string) {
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
	case "after": // "after DURATION" sets how much time has passed since the previous line.
		period, err := time.ParseDuration(name)
		if err != nil {
			s.t.Fatalf("%s: %v", line, err)
		}
		s.Now = s.Now.Add(period - time.Second)
	case "cutoff": // "cutoff NODE ADDRESS" disconnects a speaker that may answer for the address. "cutoff" reconnects it.
		s.DisconnectedHolders = nil
		if name != "" {
			s.DisconnectedHolders = map[netip.Addr]string{netip.MustParseAddr(strings.TrimPrefix(body, "spec: ")): name}
		}
	case "networks": // "networks awaited" waits for a speaker. "networks PREFIX via GATEWAY" is its report.
		s.Reserved = speakerapi.Reserved{}
		s.WaitingForNetworks = name == "awaited"
		if !s.WaitingForNetworks {
			interfaces := []speakerapi.Interface{{Prefixes: []netip.Prefix{netip.MustParsePrefix(name)}}}
			s.Reserved.AddNetworks(interfaces, []speakerapi.Route{{Via: netip.MustParseAddr(strings.TrimPrefix(body, "spec: via "))}})
		}
	case "ledger": // "ledger lost" deletes the ledger.
		s.Ledger = nil
	case "cleaned": // "cleaned NAME" finishes the first pending clean-up of that LoadBalancer.
		status := &s.balancer(name).Status
		status.Footprints = status.Footprints[1:]
	case "abandon": // "abandon NAME" gives up the pending clean-ups of that LoadBalancer.
		s.balancer(name).Annotations = map[string]string{berthv1.AnnotationAbandon: "true"}
	default:
		s.t.Fatalf("unknown kind in %q", line)
	}
}

// editService edits a Service. It fills in the defaults of the stories, and keeps the status that Berth wrote.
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

// edit creates, replaces or removes the object with this key, and returns the new list.
// If finalizer is true, a removal only sets the deletion timestamp.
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

// storeOnePlan builds one plan and stores it, and reports whether anything changed.
// If crash is true, it stores only the ledger, as an operator that stops halfway would.
func (s *store) storeOnePlan(crash bool) bool {
	s.readGateways()
	s.last = plan.Build(s.Input)
	s.checkPrivacy()
	changed := !s.last.Ledger.Equal(s.Ledger)
	s.Ledger = s.last.Ledger
	if crash {
		return true
	}
	var balancers []*berthv1.LoadBalancer
	for _, balancer := range s.last.Balancers {
		gone := balancer.Recycle || !balancer.IsBound() && balancer.Object.DeletionTimestamp != nil
		changed = changed || gone || !equality.Semantic.DeepEqual(balancer.Stored, balancer.Object)
		if !gone && !balancer.DeferCreation {
			balancers = append(balancers, balancer.Object)
		}
	}
	for _, service := range s.last.Services {
		next := status.OfService(service, nil, false, s.Now).LoadBalancer
		changed = changed || !equality.Semantic.DeepEqual(next, service.Stored.Status.LoadBalancer)
		service.Stored.Status.LoadBalancer = next
	}
	// Even in the middle of a change, an address in use must be announced, and no two Services' LoadBalancers may list it.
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
		changed = changed || claim.CanRemoveFinalizer
		if !claim.CanRemoveFinalizer && claim.Gateway == nil {
			s.Claims = append(s.Claims, claim.Stored)
		}
	}
	return changed
}

// converge builds and stores plans until nothing changes.
func (s *store) converge() {
	s.t.Helper()
	for range 8 {
		if !s.storeOnePlan(false) {
			return
		}
	}
	s.t.Fatalf("the plan never stops changing:\n%s", s)
}

// String describes the last plan, with one or more lines for each object. Stories match against this text.
func (s *store) String() string {
	var text strings.Builder
	for _, claim := range s.last.Claims {
		writeClaim(&text, claim)
	}
	text.WriteString(s.describeGateways())
	for _, service := range s.last.Services {
		inStatus := len(service.Stored.Status.LoadBalancer.Ingress)
		fmt.Fprintf(&text, "service %s has %v status=%d%s;\n", service.Key(), service.Addresses, inStatus, describeFault(service.Problem))
	}
	for _, balancer := range s.last.Balancers {
		writeBalancer(&text, balancer)
	}
	for _, pool := range s.last.Pools {
		fmt.Fprintf(&text, "pool %s used=%d free=%d%s;\n", pool.Stored.Name, pool.Used, pool.Free, describeFault(pool.Problem))
		if pool.Skipped != "" {
			fmt.Fprintf(&text, "skipped by %s: %s;\n", pool.Stored.Name, pool.Skipped)
		}
		if pool.OutsidePools != nil {
			fmt.Fprintf(&text, "dropped by %s%s;\n", pool.Stored.Name, describeFault(pool.OutsidePools))
		}
	}
	for _, class := range s.last.Classes {
		fmt.Fprintf(&text, "class %s%s;\n", class.Stored.Name, describeFault(class.Problem))
	}
	return text.String()
}

func describeFault(problem *fault.Fault) string {
	switch {
	case problem == nil:
		return ""
	case problem.Waiting:
		return fmt.Sprintf(" waits %s: %s", problem.Reason, problem.Message())
	}
	return fmt.Sprintf(" stalled %s: %s", problem.Reason, problem.Message())
}

func writeClaim(text *strings.Builder, claim *plan.Claim) {
	if claim.Balancer == nil || claim.Balancer.Serving == nil {
		fmt.Fprintf(text, "claim %s%s;\n", claim.Key(), describeFault(claim.Problem))
		return
	}
	serving := claim.Balancer.Serving
	target := serving.Target
	resources, _ := yaml.Marshal(serving.Settings.Resources)
	fmt.Fprintf(text, "claim %s serves %v on %s", claim.Key(), claim.Balancer.Addresses(), claim.Balancer.Object.Name)
	fmt.Fprintf(text, " class=%s ingress=%v", claim.ClassName, target.ClassNames)
	fmt.Fprintf(text, " classless=%t shared=%t", target.Classless, target.Namespaces != nil)
	fmt.Fprintf(text, " x%d %s", *serving.Settings.Replicas, strings.Join(strings.Fields(string(resources)), " "))
	if serving.Engine.Provider != "" {
		fmt.Fprint(text, " ", serving.Engine)
	}
	if direct := serving.Direct; direct != nil {
		fmt.Fprintf(text, " %s on %s admin=%d", serving.Settings.Exposure, direct.ParsedNetwork, direct.AdminPort)
	}
	fmt.Fprintf(text, "%s;\n", describeFault(claim.Problem))
	writeFrontend(text, serving)
	certificate := fmt.Sprint(target.Frontend.DefaultCertificateNames, " ", target.DefaultCertificateSecret)
	fmt.Fprintf(text, "certificate %s %s;\n", target.Claim, strings.TrimSpace(certificate))
}

func writeFrontend(text *strings.Builder, serving *plan.Serving) {
	target := serving.Target
	var listeners []string
	for _, listener := range target.Frontend.Listeners {
		if backend := target.ListenerBackends[listener.Name]; backend != nil {
			listener.Backend = fmt.Sprintf("%s:%s%d", backend.Name, backend.Port.Name, backend.Port.Number)
		}
		listeners = append(listeners, listener.String())
	}
	fmt.Fprintf(text, "frontend %s trusts %v log=%t", target.Claim, target.Frontend.TrustedProxies, target.Frontend.AccessLog)
	fmt.Fprintf(text, " drain=%s external=%t: %s;\n", serving.DrainTimeout(), target.AllowExternalName, strings.Join(listeners, ", "))
}

func writeBalancer(text *strings.Builder, balancer *plan.Balancer) {
	object := balancer.Object
	fmt.Fprintf(text, "lb %s %v %s %s%s;\n",
		object.Name, object.Spec.Addresses, object.Status.Phase, object.Status.Owner, describeFault(balancer.Problem))
	if balancer.ExternalIPFault != nil {
		fmt.Fprintf(text, "diverted %s%s;\n", object.Name, describeFault(balancer.ExternalIPFault))
	}
	if balancer.ReservedAddressFault != nil {
		fmt.Fprintf(text, "unusable %s%s;\n", object.Name, describeFault(balancer.ReservedAddressFault))
	}
	if balancer.OutsidePools != nil {
		fmt.Fprintf(text, "outside %s%s;\n", object.Name, describeFault(balancer.OutsidePools))
	}
	for i, target := range object.Status.Footprints {
		settings, _ := json.Marshal(target.ProviderSettings)
		needsCleanup := i < len(balancer.PendingCleanups)
		fmt.Fprintf(text, "footprint of %s at %s %v leftover=%t %s;\n",
			object.Status.Owner, target.ClassName, target.Addresses, needsCleanup, settings)
	}
	for _, address := range balancer.Announced {
		fmt.Fprintf(text, "announce %s on %q;\n", address.IP, address.Network.Interface)
	}
}
