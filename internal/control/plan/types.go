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

// This file has the input and the result of Build.
//
// A load balancer is bound to the claim or Services that use it. A claim's accepted settings are those of its last spec
// that passed every check. The package comment defines the other terms.

// Input is everything that a plan depends on. Build never changes its objects.
// The order of the lists does not matter, except for Gateways.
type Input struct {
	Claims         []*berthv1.LoadBalancerClaim
	Classes        []*berthv1.LoadBalancerClass
	Pools          []*berthv1.AddressPool
	LoadBalancers  []*berthv1.LoadBalancer
	IngressClasses []*networkingv1.IngressClass
	Nodes          []*corev1.Node
	// Services are the Services that have type LoadBalancer or have external IPs.
	// The Services that Berth creates for claims' virtual IPs are left out.
	Services []*corev1.Service
	// Allowances has the limits of each namespace, by name. A namespace with no entry has the limits of DefaultTotals.
	Allowances map[string]Allowance
	// LimitRanges are the LimitRanges of Berth's namespace, where the proxies run.
	LimitRanges []*corev1.LimitRange
	// Gateways are the Gateways that Berth serves, oldest first.
	Gateways []gateway.Request
	// ServiceCIDRs are the ranges that the cluster takes ClusterIPs from.
	ServiceCIDRs []string
	// Reserved has the network, broadcast and gateway addresses of the nodes' networks.
	Reserved speakerapi.Reserved
	// WaitingForNetworks is true if the reserved addresses are not known yet, and a speaker is about to report them. No free
	// address is picked for a speaker meanwhile, because the pick could be a gateway or broadcast address.
	WaitingForNetworks bool
	// NamespaceLabels has the labels of every namespace, by name.
	NamespaceLabels map[string]labels.Set
	// Ledger is the stored record of who owns each address.
	Ledger ipam.Ledger
	// StillAnswered is the set of addresses that some speaker still answers for.
	StillAnswered map[netip.Addr]bool
	// DisconnectedHolders maps a released address to a node that may still answer for it.
	// The node's speaker is not connected to the operator, so it may not know of the release.
	DisconnectedHolders map[netip.Addr]string
	// Paused stops all allocation. Load balancers keep the addresses that they have.
	Paused bool
	// CannotSave is true while `berth run` cannot write its state file.
	// A claim then gets only an address that is already recorded as its own.
	CannotSave bool
	// Standalone is true for `berth run`, which has no tenants, and can use a loopback address that is in no pool.
	Standalone bool
	// OnlyNamedAddresses refuses a claim that does not name its addresses. The choice of a free address depends on
	// the ledger, so hosts that each keep their own ledger could choose different addresses for one claim.
	OnlyNamedAddresses bool
	Now                time.Time
}

// Plan is what the caller should store and serve. Its lists are sorted by name.
type Plan struct {
	// Ledger must be stored before any of the load balancers. Storing it fails if another operator has changed it,
	// which keeps two operators from giving out one address.
	Ledger    ipam.Ledger
	Balancers []*Balancer
	// Claims has the real claims, and the synthetic claims of Gateways.
	Claims   []*Claim
	Gateways []*Gateway
	// Services has only the Services that Berth serves.
	Services []*Service
	// IgnoredServices has the Services that have no address, and that Berth would serve after a change.
	IgnoredServices []IgnoredService
	Pools           []Pool
	Classes         []Class
	// ValidUntil is when the plan must be built again even if no object changes. Zero means never.
	ValidUntil time.Time
}

// Balancer is the plan for one LoadBalancer.
type Balancer struct {
	// Stored is the LoadBalancer as it was read. It is nil if the LoadBalancer has not been created yet.
	Stored *berthv1.LoadBalancer
	// Object is the LoadBalancer as it should be stored. The plan sets its spec, and status fields such as
	// the phase, the owner and the accepted settings.
	Object *berthv1.LoadBalancer
	// Recycle is true if the LoadBalancer should be deleted, because its owner is gone.
	Recycle bool
	// Claim is the claim that is bound to the load balancer, or nil.
	Claim *Claim
	// Services are the Services that are bound to the load balancer. It never has both a claim and Services.
	// The first Service owns the LoadBalancer, and the others share its addresses.
	Services []*Service
	// Announced lists the addresses that speakers should answer for. An address is listed only once it is stored,
	// so that Berth never serves an address whose write could still fail.
	Announced []Address
	// Serving describes what to run for the claim. It is nil until the addresses are stored, and always nil for
	// Services.
	Serving *Serving
	// PendingCleanups are the devices and cloud projects that no longer serve the load balancer,
	// and may still have objects of it.
	PendingCleanups []berthv1.RemoteTarget
	// DeferCreation is true if the LoadBalancer must not be created yet.
	// Another LoadBalancer, which is about to be deleted or edited, still lists one of its addresses.
	DeferCreation bool
	// Problem is what is wrong with the LoadBalancer object itself.
	Problem *fault.Fault
	// ExternalIPConflicts lists the Services that can take the load balancer's traffic through spec.externalIPs.
	ExternalIPConflicts []ExternalIPConflict
	// ExternalIPFault tells the owner about the first of those conflicts.
	ExternalIPFault *fault.Fault
	// ReservedAddressFault is set if the load balancer has an address that is in Input.Reserved.
	// The load balancer keeps the address, but is not ready.
	ReservedAddressFault *fault.Fault
	// OutsidePools is set if no pool lists one of the addresses any more. The load balancer stays ready.
	OutsidePools *fault.Fault

	// storedAddresses lists the addresses that are stored as this load balancer's, and that the ledger gives to it.
	// An address that this plan has only just chosen is in Object.Spec, and is not here.
	storedAddresses []netip.Addr
}

// Serving describes how a claim's load balancer should carry traffic.
type Serving struct {
	// Addresses is set for exposure VirtualIP.
	Addresses []Address
	// Direct is set for every other exposure.
	Direct *Direct
	// Remote is set for a remote provider. The load balancer then has no proxies, and Addresses is empty.
	Remote *Remote
	// Engine is zero for the builtin provider.
	Engine EngineConfig
	// Reachable lists every address and host name at which clients may reach the load balancer.
	Reachable []string
	// Settings are the claim's last accepted settings, with every default filled in.
	Settings berthv1.Settings
	// IngressClassName names the IngressClass that Berth creates for the claim.
	// It is empty for a Gateway, and if another controller has an IngressClass of that name.
	IngressClassName string
	// Target tells the Ingress translator which Ingresses this load balancer serves, and how.
	Target ingress.Target
	// Class is the claim's class, or nil if the class has been deleted.
	Class *berthv1.LoadBalancerClass
}

// Address is an IP address, with the network and the nodes on which it may be announced.
type Address struct {
	IP      netip.Addr
	Network speakerapi.Network
	// NodeSelector selects the nodes that may hold the address. Nil selects all nodes.
	NodeSelector *metav1.LabelSelector
}

// Claim is the plan for one claim. The claim is either real or synthetic. Build makes a synthetic claim for each
// Gateway that needs a load balancer of its own, so that Gateways and claims go through the same code.
type Claim struct {
	// Stored is the claim as it was read. For a synthetic claim, Build makes it up, and it must never be written.
	Stored *berthv1.LoadBalancerClaim
	// Gateway is the Gateway that a synthetic claim was made for. It is nil for a real claim.
	Gateway *gatewayv1.Gateway
	// Gateways lists every Gateway that the claim's load balancer should serve, oldest first.
	Gateways  []*Gateway
	ClassName string
	// Balancer is the load balancer that the claim is bound to, or nil.
	Balancer *Balancer
	// Problem is why the claim's current spec is refused. A claim can have both a Balancer and a Problem,
	// because the last accepted settings keep serving after a refused edit.
	Problem *fault.Fault
	// AwaitedCleanup is the load balancer that the claim's deletion waits for, because a remote provider still has
	// objects of it. It is nil otherwise.
	AwaitedCleanup *Balancer
	// CanRemoveFinalizer is true if the claim is being deleted, and its LoadBalancer is already deleted or unbound.
	CanRemoveFinalizer bool

	// Excess is what the claim asks for beyond the limits of its class and its namespace.
	Excess Excess

	demand demand
	// gatewayRefusal is set on a synthetic claim whose Gateway was refused before the claim was planned.
	gatewayRefusal *fault.Fault
	// addressFailed is true if Problem comes from the last step of admission, which gives the claim its addresses.
	addressFailed bool
}

// Owner returns the object that a person wrote: the claim itself, or the Gateway of a synthetic claim.
func (c *Claim) Owner() berthv1.ClaimRef {
	if c.Gateway != nil {
		return berthv1.ClaimRef{Kind: berthv1.KindGateway, Namespace: c.Gateway.Namespace, Name: c.Gateway.Name}
	}
	return berthv1.ClaimRef{Kind: berthv1.KindLoadBalancerClaim, Namespace: c.Stored.Namespace, Name: c.Stored.Name}
}

// Title names the owner for a message, such as "claim shop/web" or "Gateway shop/web".
func (c *Claim) Title() string { return title(c.Owner()) }

// Key returns the claim's namespace and name.
func (c *Claim) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: c.Stored.Namespace, Name: c.Stored.Name}
}

// Service is the plan for one Service of type LoadBalancer.
type Service struct {
	// Stored is the Service as it was read.
	Stored *corev1.Service
	// Balancer is the load balancer that the Service owns or shares, or nil.
	Balancer *Balancer
	// Addresses are the addresses that the Service's status should list.
	Addresses []netip.Addr
	// Problem is why the Service's current spec is refused. The Service may still keep its earlier addresses.
	Problem *fault.Fault
	// ClearStatus is true if the Service's status must list no address, even one that another controller wrote. Either
	// the address belongs to another load balancer, or the Service has an annotation for an access rule, which
	// kube-proxy does not enforce.
	ClearStatus bool

	request serviceRequest
}

// Key returns the Service's namespace and name.
func (s *Service) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: s.Stored.Namespace, Name: s.Stored.Name}
}

// Pool is what the status of one AddressPool should say.
type Pool struct {
	Stored *berthv1.AddressPool
	// Used counts the pool's addresses that have an owner. Free counts the usable addresses that have none.
	Used, Free int64
	Problem    *fault.Fault
	// Skipped describes the reserved addresses that the pool lists and does not hand out. It may be empty.
	Skipped string
	// NoneUsable is true if every address of the pool is reserved, invalid or part of a clash.
	NoneUsable bool
	// OutsidePools is set if addresses that came from this pool are still in use, and no pool lists them any more.
	OutsidePools *fault.Fault
}

// Class is what the status of one LoadBalancerClass should say.
type Class struct {
	Stored  *berthv1.LoadBalancerClass
	Problem *fault.Fault
}

// Targets returns the Ingress translator's target for each claim that serves.
func (p Plan) Targets() []ingress.Target {
	var targets []ingress.Target
	for _, balancer := range p.Balancers {
		if balancer.Serving != nil {
			targets = append(targets, balancer.Serving.Target)
		}
	}
	return targets
}
