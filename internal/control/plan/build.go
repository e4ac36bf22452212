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

// builder is the state of one Build.
type builder struct {
	Input
	allocator *ipam.Allocator
	forbidden []forbiddenRange
	pools     []*pool
	classes   map[string]*Class
	balancers map[string]*Balancer
	// boundTo and reservedFor index the balancers by NAMESPACE/NAME of a claim.
	boundTo     map[string]*Balancer
	reservedFor map[string][]*Balancer
	forService  map[berthv1.ClaimRef]*Balancer
	// unreserved are the balancers with no claimRef, by name.
	unreserved []*Balancer
	// hostsIn has the balancers whose first Service is of a namespace.
	hostsIn map[string][]*Balancer
	// ownedBy has the names of the balancers whose claimRef is in a namespace.
	ownedBy map[string][]string
	// adminPorts has the balancers that have, or have had, each admin port on the host network.
	adminPorts map[int32][]*Balancer
	// listedBy has the Services whose status shows each address, whichever controller wrote it.
	listedBy map[netip.Addr][]*corev1.Service
	// externalIPs has the Services that list each address in spec.externalIPs, oldest first.
	externalIPs map[netip.Addr][]*corev1.Service
	// keptUntil has the released addresses that only their last namespace may take, and when that ends.
	keptUntil map[netip.Addr]time.Time
	// controllerOf maps an IngressClass's name to its controller.
	controllerOf map[string]string
	served       map[classInNamespace]int32
	names        nameHolders
	gateways     []*Gateway
}

type classInNamespace struct{ class, namespace string }

// Build plans every load balancer. Whatever the order in which objects came,
// storing its result and calling it again reaches the same resting state.
func Build(in Input) Plan {
	b := &builder{Input: in, allocator: ipam.NewAllocator(in.Ledger, answered(in))}
	b.findForbiddenRanges()
	b.readPools()
	b.readClasses()
	b.readIngressClasses()
	b.readBalancers()
	b.readReleased()
	b.readExternalIPs()
	services := b.findServices()
	b.planServices(services[rankHolds], services[rankAdopts], services[rankNames])
	claims := b.planClaims()
	b.planServices(services[rankAny])
	b.deferNewcomers()
	b.trackFootprints()
	b.planUnbound(claims)
	b.grantIngressClasses()
	b.findDiversions()
	b.findReservedInUse()
	b.findOutsidePools()
	b.noteNamespaces()

	result := Plan{Ledger: b.allocator.Settle(b.needs, in.Now), Claims: claims, Gateways: b.placeGateways(), Services: b.finishServices(services), Pools: b.countPools()}
	result.ValidUntil = b.nextExpiry()
	for _, name := range slices.Sorted(maps.Keys(b.balancers)) {
		result.Balancers = append(result.Balancers, b.balancers[name])
	}
	for _, name := range slices.Sorted(maps.Keys(b.classes)) {
		result.Classes = append(result.Classes, *b.classes[name])
	}
	return result
}

// needs keeps an address with its owner until the LoadBalancer is really gone, or really stored without it.
func (b *builder) needs(owner string, address netip.Addr) bool {
	balancer := b.balancers[owner]
	return balancer != nil && (slices.Contains(balancer.held, address) || balancer.lists(address))
}

// selects says whether a namespace matches. A nil selector selects all, and a malformed one none.
func (b *builder) selects(selector *metav1.LabelSelector, namespace string) bool {
	if selector == nil {
		return true
	}
	parsed := selectorOrNil(selector)
	// With no labels yet, a NotIn rule would let the namespace through.
	namespaceLabels, known := b.NamespaceLabels[namespace]
	return parsed != nil && (parsed.Empty() || known && parsed.Matches(namespaceLabels))
}

// checkSelector names the field of a selector that does not parse.
func checkSelector(field string, selector *metav1.LabelSelector) *fault.Fault {
	if _, err := metav1.LabelSelectorAsSelector(selector); err != nil {
		return fault.New(ReasonInvalidValue, "%s is not a label selector: %w", field, err).WithRemedy("mend or remove it")
	}
	return nil
}

func selectorOrNil(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if selector == nil || err != nil {
		return nil
	}
	return parsed
}

func oldestFirst[T metav1.Object](objects []T) []T {
	return slices.SortedFunc(slices.Values(objects), func(x, y T) int {
		return cmp.Or(x.GetCreationTimestamp().Compare(y.GetCreationTimestamp().Time), byName(x, y))
	})
}

func byName[T metav1.Object](x, y T) int {
	return cmp.Or(cmp.Compare(x.GetNamespace(), y.GetNamespace()), cmp.Compare(x.GetName(), y.GetName()))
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
