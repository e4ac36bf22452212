package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/ipam"
)

// builder has the input of one call of Build, and the indexes and results that its steps fill in.
type builder struct {
	Input
	allocator *ipam.Allocator
	forbidden []forbiddenRange
	// pools is sorted by name.
	pools    []*pool
	gateways []*Gateway
	// classes and balancers are keyed by name.
	classes   map[string]*Class
	balancers map[string]*Balancer

	// boundBalancers maps a claim's NAMESPACE/NAME to the balancer whose stored status shows it bound to the claim.
	boundBalancers map[string]*Balancer
	// reservedBalancers maps a claim's NAMESPACE/NAME to the balancers whose claimRef names the claim, oldest first.
	reservedBalancers map[string][]*Balancer
	// serviceBalancers maps a Service to the oldest balancer whose claimRef names the Service.
	serviceBalancers map[berthv1.ClaimRef]*Balancer
	// unreserved lists the balancers that have no claimRef, sorted by name.
	unreserved []*Balancer
	// serviceBalancersByNamespace maps a namespace to the balancers that its Services own so far.
	serviceBalancersByNamespace map[string][]*Balancer
	// balancerNamesByNamespace maps a namespace to the names of the balancers whose claimRef is in the namespace.
	balancerNamesByNamespace map[string][]string
	// adminPorts maps an admin port on the host network to the balancers that use it, or used it earlier in this Build.
	adminPorts map[int32][]*Balancer

	// servicesByStatusIP maps an address to the Services whose status lists it, whichever controller wrote that status.
	servicesByStatusIP map[netip.Addr][]*corev1.Service
	// servicesByExternalIP maps an address to the Services that list it in spec.externalIPs, oldest first.
	servicesByExternalIP map[netip.Addr][]*corev1.Service
	// keptUntil maps a released address to the time until which only its last namespace may take it.
	keptUntil map[netip.Addr]time.Time
	// ingressControllers maps an IngressClass's name to its controller.
	ingressControllers map[string]string
	// claimCounts counts the bound claims, for the limit claimsPerNamespace.
	claimCounts      map[claimCountKey]int32
	certificateNames certificateNameOwners
}

// Build plans every load balancer. Some changes need several rounds, in which the caller stores the result and calls
// Build again. The rounds end in the same state, whatever the order in which the objects arrived.
func Build(in Input) Plan {
	b := &builder{Input: in, allocator: ipam.NewAllocator(in.Ledger, answeredAddresses(in))}

	// Read the stored objects, so that every address that is in use is known before any is given out.
	b.findForbiddenRanges()
	b.readPools()
	b.readClasses()
	b.readIngressClasses()
	b.readBalancers()
	b.readReleased()
	b.readExternalIPs()

	// Bind Services and claims to load balancers. A Service that accepts any address goes last, so that it cannot be
	// given an address that a claim asks for.
	services := b.findServices()
	b.planServices(services[rankHasAddress], services[rankAdoptsAddress], services[rankNamesAddress])
	claims := b.planClaims()
	b.planServices(services[rankAnyAddress])

	// Decide what follows from the bindings, and find the faults of addresses that are in use.
	b.deferCreations()
	b.trackRemoteTargets()
	b.planUnbound(claims)
	b.grantIngressClasses()
	b.findExternalIPConflicts()
	b.findReservedInUse()
	b.findOutsidePools()
	b.recordNamespaces()

	result := Plan{
		Ledger:     b.allocator.Finish(b.stillNeeds, in.Now),
		Claims:     claims,
		Gateways:   b.finishGateways(),
		Services:   b.finishServices(services),
		Pools:      b.finishPools(),
		ValidUntil: b.nextExpiry(),
	}
	result.IgnoredServices = b.findIgnoredServices(result.Services)
	for _, name := range slices.Sorted(maps.Keys(b.balancers)) {
		result.Balancers = append(result.Balancers, b.balancers[name])
	}
	for _, name := range slices.Sorted(maps.Keys(b.classes)) {
		result.Classes = append(result.Classes, *b.classes[name])
	}
	return result
}

// stillNeeds reports whether the ledger should keep an address for the named LoadBalancer. A plan to delete the
// LoadBalancer or change its addresses does not release the address yet. That write could fail, and two stored
// LoadBalancers could then list one address.
func (b *builder) stillNeeds(owner string, address netip.Addr) bool {
	balancer := b.balancers[owner]
	return balancer != nil && (slices.Contains(balancer.storedAddresses, address) || balancer.specLists(address))
}

// selects reports whether a selector matches a namespace.
// A nil selector matches every namespace, and a malformed selector matches none.
func (b *builder) selects(selector *metav1.LabelSelector, namespace string) bool {
	if selector == nil {
		return true
	}
	parsed := selectorOrNil(selector)
	if parsed == nil {
		return false
	}
	// A namespace whose labels are not known yet must not match. It would pass every NotIn rule.
	namespaceLabels, known := b.NamespaceLabels[namespace]
	return parsed.Empty() || known && parsed.Matches(namespaceLabels)
}

// checkSelector refuses a malformed selector. The argument field is the selector's path, for the message.
func checkSelector(field string, selector *metav1.LabelSelector) *fault.Fault {
	if _, err := metav1.LabelSelectorAsSelector(selector); err != nil {
		return fault.New(ReasonInvalidValue, "%s is not a label selector: %w", field, err).WithRemedy("fix or remove it")
	}
	return nil
}

// selectorOrNil parses a selector. It returns nil if the selector is nil or malformed.
func selectorOrNil(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if selector == nil || err != nil {
		return nil
	}
	return parsed
}

// oldestFirst returns a sorted copy of the objects. Objects of the same age are sorted by name.
func oldestFirst[T metav1.Object](objects []T) []T {
	return slices.SortedFunc(slices.Values(objects), func(x, y T) int {
		return cmp.Or(x.GetCreationTimestamp().Compare(y.GetCreationTimestamp().Time), byName(x, y))
	})
}

func byName[T metav1.Object](x, y T) int {
	return cmp.Or(cmp.Compare(x.GetNamespace(), y.GetNamespace()), cmp.Compare(x.GetName(), y.GetName()))
}

// filter returns a new slice with the items that match.
func filter[T any](items []T, matches func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !matches(item) })
}

// countIf counts the items that match.
func countIf[T any](items []T, matches func(T) bool) int64 {
	var count int64
	for _, item := range items {
		if matches(item) {
			count++
		}
	}
	return count
}
