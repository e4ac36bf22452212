package gateway

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
)

// Objects has the Gateway API objects of a snapshot. This package does not modify them, and their order does not matter.
// Objects that come from files lack the defaults that an API server would fill in.
type Objects struct {
	Classes      []*gatewayv1.GatewayClass
	Gateways     []*gatewayv1.Gateway
	ListenerSets []*gatewayv1.ListenerSet
	HTTPRoutes   []*gatewayv1.HTTPRoute
	GRPCRoutes   []*gatewayv1.GRPCRoute
	TLSRoutes    []*gatewayv1.TLSRoute
	TCPRoutes    []*gatewayv1.TCPRoute
	UDPRoutes    []*gatewayv1.UDPRoute
	Grants       []*gatewayv1.ReferenceGrant
	Policies     []*gatewayv1.BackendTLSPolicy
	// RetryField is true if the cluster's HTTPRoute CRD has the field rules[].retry. Only the experimental channel has it.
	RetryField bool
}

// Source is the input of Read.
type Source struct {
	Objects
	BalancerClasses []*berthv1.LoadBalancerClass
	// DefaultClass is the name of the LoadBalancerClass for a GatewayClass that has no parametersRef.
	DefaultClass    string
	NamespaceLabels map[string]labels.Set
	// Provisioned has the Gateways that have a LoadBalancer. Such a Gateway stays Berth's while its GatewayClass is missing.
	// So does a Gateway whose status has the condition berthv1.ConditionServiceReady.
	Provisioned map[types.NamespacedName]bool
}

// Request is what one of Berth's Gateways needs from the plan.
type Request struct {
	Gateway *gatewayv1.Gateway
	// Claim is the name of the claim, in the Gateway's namespace, whose load balancer the Gateway shares.
	// It is empty if the Gateway wants a load balancer of its own.
	Claim string
	// ClassName is the LoadBalancerClass for the Gateway's own load balancer.
	// If it is empty, an existing load balancer keeps its class, and a new one gets the default class.
	ClassName string
	// Addresses has the values in the Gateway's spec.addresses, unparsed.
	Addresses []string
	// Ports has the ports of the valid listeners of the Gateway and its ListenerSets, with no duplicates.
	// A listener's port is listed even while its certificate is broken.
	Ports []Port
	// Refusal tells why the Gateway is not accepted. A refused Gateway gets no new load balancer, but keeps one that it has.
	Refusal *fault.Fault
}

// Key returns the Gateway's namespace and name.
func (r Request) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: r.Gateway.Namespace, Name: r.Gateway.Name}
}

// Port is a port that a load balancer must open for one or more listeners.
type Port struct {
	Number uint16
	// Protocol is HTTP, HTTPS, TCP or UDP. A listener of protocol TLS needs an HTTPS port.
	Protocol routing.Protocol
}

// Placement is the plan's answer to a Request.
type Placement struct {
	// Target names the claim whose load balancer serves the Gateway. It equals the Claim of one of the ingress.Targets.
	// It is zero while no load balancer serves the Gateway.
	Target types.NamespacedName
	// ClosedPorts has each requested port that the load balancer does not open, with the reason.
	ClosedPorts map[Port]*fault.Fault
	// Refusal, if set, makes the Gateway's condition Accepted false.
	Refusal *fault.Fault
	// Obstacle, if set, makes the Gateway's condition Programmed false.
	Obstacle *fault.Fault
}

// Input is the input of Translate.
type Input struct {
	Reading *Reading
	// Placements has an entry for every Request, by its Key.
	Placements map[types.NamespacedName]Placement
	// Ingress is the input of the Ingress translation. Translate reads only its Targets.
	Ingress ingress.Input
	// Resolver looks up the Services, Secrets and ConfigMaps that objects refer to. It may be nil if Berth has no Gateway.
	Resolver *ingress.Resolver
	// Refused has the objects that exceed a memory limit.
	Refused map[cost.Key]cost.Refusal
	// Tables has the route table that the Ingress translation made for each claim. Translate does not modify these tables.
	Tables map[types.NamespacedName]*routing.Table
	// HostOwners has the owners of each shared claim's hosts, from the Ingress translation.
	HostOwners map[types.NamespacedName]*hosts.Owners
}

// Result is the output of Translate. It does not depend on the order of the input's objects.
type Result struct {
	// Tables has a route table for each claim that serves a Gateway. Each table includes the claim's Ingress routes.
	Tables map[types.NamespacedName]*routing.Table
	// Attached lists each Gateway's accepted routes, sorted.
	Attached map[types.NamespacedName][]objectref.Ref
	// Faults has the faults of all objects, sorted.
	Faults []fault.Fault

	// state is kept for the methods of Result. It is nil in the zero Result.
	state *translation
}

// BalancerStatus is the observed state of the load balancer that serves a Gateway.
type BalancerStatus struct {
	// Addresses are IP addresses or host names.
	Addresses []string
	// Ready is the claim's condition Ready. It decides the Gateway's condition Programmed.
	// The Gateway also shows it as berthv1.ConditionServiceReady.
	Ready metav1.Condition
	// ExtraConditions are copied to the Gateway. Their types must start with berthv1.AnnotationPrefix.
	ExtraConditions []metav1.Condition
	// Refused has the routes that a remote provider has refused, with the reason.
	Refused map[objectref.Ref]*fault.Fault
}

// Update is a status that must be written.
type Update struct {
	Key objectref.Ref
	// Stored is the object as it is now. Next is a copy of it with the new status.
	Stored, Next metav1.Object
}
