// Package plan decides which load balancers should exist, with which addresses
// and settings. It is pure: the operator and `berth run` both call Build, store
// what it returns, and call it again with what they stored.
package plan

import (
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/ipam"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// Input is what is stored. Its objects are only read, and their order does not matter.
type Input struct {
	Claims         []*berthv1.LoadBalancerClaim
	Classes        []*berthv1.LoadBalancerClass
	Pools          []*berthv1.AddressPool
	LoadBalancers  []*berthv1.LoadBalancer
	IngressClasses []*networkingv1.IngressClass
	Nodes          []*corev1.Node
	// Services are those of type LoadBalancer or with external IPs, less those that Berth made for a claim's virtual IP.
	Services []*corev1.Service
	// Allowances bound the namespaces, by name. A namespace with no entry has the default totals.
	Allowances map[string]Allowance
	// LimitRanges are those of Berth's namespace, where the proxies run.
	LimitRanges []*corev1.LimitRange
	// Gateways are oldest first.
	Gateways []gateway.Request
	// ServiceCIDRs are the ranges that the cluster takes ClusterIPs from.
	ServiceCIDRs []string
	// Reserved has the addresses that the nodes' networks need for themselves.
	Reserved speakerapi.Reserved
	// NetworksAwaited says that Reserved is not known yet, and that a speaker is about to report it.
	NetworksAwaited bool
	// NamespaceLabels has an entry for every namespace.
	NamespaceLabels map[string]labels.Set
	Ledger          ipam.Ledger
	// Answered holds the addresses that some speaker still answers for.
	Answered map[netip.Addr]bool
	// CutOff maps a released address to a node whose speaker is cut off from the operator, and may still answer for it.
	CutOff map[netip.Addr]string
	// Paused keeps any load balancer from getting an address that it does not have yet.
	Paused bool
	// Unsaved says that `berth run` cannot save this plan, so no claim may get an address that is not recorded as its own.
	Unsaved bool
	// Standalone is `berth run`, where a loopback address is usable and needs no pool.
	Standalone bool
	// NamedOnly gives out only the addresses that are asked for by name. A free one depends on
	// the ledger, so hosts that each keep their own could choose differently.
	NamedOnly bool
	Now       time.Time
}

// Plan is what should be stored and served. Its lists are sorted by name.
type Plan struct {
	// Ledger must be stored before any of the load balancers.
	Ledger    ipam.Ledger
	Balancers []*Balancer
	// Claims includes those that stand in for Gateways.
	Claims   []*Claim
	Gateways []*Gateway
	// Services are those that Berth serves.
	Services []*Service
	Pools    []Pool
	Classes  []Class
	// ValidUntil, unless zero, is when time alone outdates the plan.
	ValidUntil time.Time
}

// Balancer is the plan for one LoadBalancer.
type Balancer struct {
	// Stored is the object as it was read, or nil if it is yet to be created.
	Stored *berthv1.LoadBalancer
	// Object is what it should be: its spec, and in status its phase, owner and settings.
	Object *berthv1.LoadBalancer
	// Recycle says that it should be deleted, since its owner is gone.
	Recycle bool
	// Claim is the claim bound to it, if any.
	Claim *Claim
	// Services are the Services bound to it instead. All but the first share its addresses.
	Services []*Service
	// Announced is what speakers answer for, and Serving what to run for a claim.
	// They are set only once the addresses are stored, so that nothing is served from a guess.
	Announced []Address
	Serving   *Serving
	// Leftovers are the providers outside the cluster that no longer serve it, and may still have its objects.
	Leftovers []berthv1.Footprint
	// Deferred says not to create it yet, since a LoadBalancer that is on its way out still lists its address.
	Deferred bool
	// Problem is what is wrong with the LoadBalancer itself.
	Problem *fault.Fault
	// Diversions are the Services that can take its traffic. If there are any, Diverted says so to its owner.
	Diversions []Diversion
	Diverted   *fault.Fault
	// Unusable says that it has a reserved address. It keeps the address, but is not ready.
	Unusable *fault.Fault
	// OutsidePools warns that no pool lists one of its addresses any more. It stays ready.
	OutsidePools *fault.Fault

	// held is the addresses that are both stored and its own in the ledger.
	held []netip.Addr
}

// Serving is a load balancer that should carry traffic.
type Serving struct {
	// It has either Addresses or, with an exposure other than VirtualIP, Direct.
	Addresses []Address
	Direct    *Direct
	// Remote is set for a provider outside the cluster. There are then no proxies, and no Addresses.
	Remote *Remote
	// Stock is zero for the builtin provider.
	Stock Stock
	// Reachable has every address and host name that clients may be sent to.
	Reachable []string
	// Settings have every default filled in.
	Settings berthv1.Settings
	// IngressClassName is the IngressClass to keep, or empty if another controller has that name.
	IngressClassName string
	// Target is how Ingresses bind to it.
	Target ingress.Target
	// Class is nil if it has been deleted.
	Class *berthv1.LoadBalancerClass
}

// Address is an address with where it may be announced.
type Address struct {
	IP      netip.Addr
	Network speakerapi.Network
	// NodeSelector selects the nodes that may hold it; nil selects all.
	NodeSelector *metav1.LabelSelector
}

// Claim is the plan for one claim.
type Claim struct {
	Stored *berthv1.LoadBalancerClaim
	// Gateway is set if the claim only stands in for it. Stored is then made up, and never written.
	Gateway *gatewayv1.Gateway
	// Gateways are all that its load balancer is to serve, oldest first.
	Gateways  []*Gateway
	ClassName string
	// Balancer is what it is bound to, if anything. A claim can have both a
	// balancer and a problem: a refused edit leaves the last good settings serving.
	Balancer *Balancer
	Problem  *fault.Fault
	// Awaits is the load balancer whose clean-up its deletion waits for.
	Awaits *Balancer
	// Finished says that it is being deleted and has nothing left to recycle.
	Finished bool

	// Excess is what the claim asks for beyond the limits of its class and its namespace.
	Excess Excess

	demand  demand
	refusal *fault.Fault
	// unaddressed says that Problem arose in giving it an address.
	unaddressed bool
}

// Owner is the object that a person wrote: the claim, or the Gateway that it stands in for.
func (c *Claim) Owner() berthv1.ClaimRef {
	if c.Gateway != nil {
		return berthv1.ClaimRef{Kind: berthv1.KindGateway, Namespace: c.Gateway.Namespace, Name: c.Gateway.Name}
	}
	return berthv1.ClaimRef{Kind: berthv1.KindLoadBalancerClaim, Namespace: c.Stored.Namespace, Name: c.Stored.Name}
}

// Title names the owner in a message, such as "claim shop/web" or "Gateway shop/web".
func (c *Claim) Title() string { return title(c.Owner()) }

// Key is the claim's namespace and name.
func (c *Claim) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: c.Stored.Namespace, Name: c.Stored.Name}
}

// Service is the plan for one Service of type LoadBalancer.
type Service struct {
	Stored   *corev1.Service
	Balancer *Balancer
	// Addresses are what its status should list.
	Addresses []netip.Addr
	Problem   *fault.Fault
	// Barred says that its status must list nothing, whoever wrote it: the address there is another's, or would be served open.
	Barred bool

	asked serviceRequest
}

// Key is the Service's namespace and name.
func (s *Service) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: s.Stored.Namespace, Name: s.Stored.Name}
}

// Pool is the state of one pool.
type Pool struct {
	Stored     *berthv1.AddressPool
	Used, Free int64
	Problem    *fault.Fault
	// Skipped names the reserved addresses that it lists, if any.
	Skipped string
	// NoneUsable says that it has no address to hand out, whether free or in use.
	NoneUsable bool
	// OutsidePools warns that addresses which it has handed out are still in use, and are in no pool any more.
	OutsidePools *fault.Fault
}

// Class is the state of one class.
type Class struct {
	Stored  *berthv1.LoadBalancerClass
	Problem *fault.Fault
}

// Targets lists the claims that Ingresses can bind to.
func (p Plan) Targets() []ingress.Target {
	var targets []ingress.Target
	for _, balancer := range p.Balancers {
		if balancer.Serving != nil {
			targets = append(targets, balancer.Serving.Target)
		}
	}
	return targets
}
