// Package gateway translates Gateway API's objects into requests for load balancers, route tables and statuses. It is pure.
// Read comes before the plan, Translate after it, and Result.Report once it is known how the load balancers fare.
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

// Objects are only read, and their order does not matter. Those from files have no defaults filled in.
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
	// RetryField says that a cluster's HTTPRoutes can have rules[].retry, as only the experimental channel's can.
	RetryField bool
}

// Source is what Read needs.
type Source struct {
	Objects
	BalancerClasses []*berthv1.LoadBalancerClass
	// DefaultClass names the LoadBalancerClass of a GatewayClass that has no parameters.
	DefaultClass    string
	NamespaceLabels map[string]labels.Set
	// Provisioned holds the Gateways that have a LoadBalancer. Such a one stays Berth's while its GatewayClass is
	// missing, and so does one whose status has berthv1.ConditionServiceReady.
	Provisioned map[types.NamespacedName]bool
}

// Request is what one of Berth's Gateways asks of the plan.
type Request struct {
	Gateway *gatewayv1.Gateway
	// Claim, unless empty, names the claim in its namespace whose load balancer it shares.
	Claim string
	// ClassName is the LoadBalancerClass of its own load balancer. Empty is the one that it has, else the default.
	ClassName string
	// Addresses are those that it names, as written.
	Addresses []string
	// Ports are those of its listeners and its ListenerSets', each once. One stays while its certificate is at fault.
	Ports []Port
	// Refusal says why the Gateway is not accepted. It then gets no load balancer, and keeps any that it has.
	Refusal *fault.Fault
}

// Key is the Gateway's namespace and name.
func (r Request) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: r.Gateway.Namespace, Name: r.Gateway.Name}
}

// Port is a socket that listeners need. Protocol is HTTP, HTTPS, TCP or UDP: a TLS listener needs HTTPS.
type Port struct {
	Number   uint16
	Protocol routing.Protocol
}

// Placement is where the plan has put a Gateway.
type Placement struct {
	// Target is the Claim of the ingress.Target that serves it. It is zero while none does.
	Target types.NamespacedName
	// ClosedPorts says why each port that was asked for is not among that target's listeners.
	ClosedPorts map[Port]*fault.Fault
	// Refusal, if set, makes Accepted false. Obstacle makes Programmed false.
	Refusal, Obstacle *fault.Fault
}

// Input is everything that routes and statuses depend on.
type Input struct {
	Reading *Reading
	// Placements has an entry for every request, by its key.
	Placements map[types.NamespacedName]Placement
	// Ingress has the targets.
	Ingress ingress.Input
	// Resolver has the Services, Secrets and ConfigMaps that objects refer to. It is needed only if a Gateway is Berth's.
	Resolver *ingress.Resolver
	// Refused has the objects that are past a limit.
	Refused map[cost.Key]cost.Refusal
	// Tables are the Ingresses', by target. They are only read.
	Tables map[types.NamespacedName]*routing.Table
	// HostOwners are those of the Ingresses' translation.
	HostOwners map[types.NamespacedName]*hosts.Owners
}

// Result is the same for the same input, whatever its order.
type Result struct {
	// Tables has the whole table of each target that serves a Gateway.
	Tables map[types.NamespacedName]*routing.Table
	// Attached lists each Gateway's accepted routes, sorted.
	Attached map[types.NamespacedName][]objectref.Ref
	// Faults are sorted.
	Faults []fault.Fault

	verdicts *translation
}

// Standing is how a Gateway's load balancer fares.
type Standing struct {
	// Addresses are IP addresses or host names.
	Addresses []string
	// Ready is a claim's condition of that name. It decides Programmed, and is shown as berthv1.ConditionServiceReady.
	Ready metav1.Condition
	// More are further conditions for the Gateway, with types that start with berthv1.AnnotationPrefix.
	More []metav1.Condition
	// Refused is what a provider outside the cluster would not take, by a route's Source.
	Refused map[objectref.Ref]*fault.Fault
}

// Update is an object whose status differs from what it should be. Both are of the same type, and Next is a copy.
type Update struct {
	Key          objectref.Ref
	Stored, Next metav1.Object
}
