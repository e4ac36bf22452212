// Package cost limits the memory that routes take. There are two limits. Each namespace has a limit for its routes on
// all load balancers together. Each load balancer has a capacity, which follows from its proxies' memory limit.
// The package does no I/O.
//
// The Ingress and Gateway API translators describe each object as a Demand, which is much cheaper than translating it.
// They then translate only the objects that the Limiter does not refuse.
//
// Terms:
//   - demand: an estimate of the memory that one object, such as an Ingress, needs on one load balancer.
//   - refusal: the decision that a demand does not fit, so that its object is not served.
//   - closing: answering every request for a refused object's hosts with an error, so that none bypasses its access rule.
//   - account: the demands of one namespace on one load balancer.
//   - share: the part of a load balancer's capacity that one account gets, when not all accounts fit.
//   - tally: a running total of demands, in which a cost that several demands have in common counts once.
//
// Start with Limiter.Decide in limiter.go. The input types are in demand.go, and the size estimates are in prices.go.
package cost

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/objectref"
)

// Key identifies one object on one load balancer.
type Key struct {
	Claim types.NamespacedName
	// Object counts towards the limit of its own namespace.
	Object objectref.Ref
}

// Demand estimates the memory that one object needs on one load balancer. It must not change once a Limiter has it.
type Demand struct {
	Key
	Created time.Time
	// OperatorBytes is the memory that the object needs in the operator. The Limiter adds OperatorPerRoute for each path in Hosts.
	// This memory counts towards the namespace's limit, but not towards the load balancer's capacity.
	OperatorBytes int64
	// ProxyBytes is the memory that the object needs in a proxy, not counting Hosts and Uses.
	ProxyBytes int64
	// Hosts and Uses are the costs that the object can share with other objects of its namespace.
	Hosts []HostDemand
	Uses  []Use
	// ClosingBytes is the memory that a proxy needs to refuse all requests for the object's hosts.
	// It is zero if the object has no access rule.
	ClosingBytes int64
}

// HostDemand is the memory that one Ingress needs for one host. The annotations of an Ingress also apply to the paths that
// other Ingresses of its namespace have on the host, so the Limiter prices all of those Ingresses together.
type HostDemand struct {
	Host string
	// Paths is the number of paths that the Ingress has on the host.
	Paths int64
	// Bytes is the memory for those paths as they are written.
	Bytes int64
	// ExtraRegexBytes is the extra memory that the paths need if they become regular expressions.
	ExtraRegexBytes int64
	// MakesExpressions is true if the Ingress turns every path of the host into a regular expression.
	MakesExpressions bool
	// PerPath is the memory for the filters that the Ingress adds to every path of the host.
	PerPath int64
	// AliasCount is the number of the host's aliases. Each alias gets a copy of all the host's paths.
	AliasCount int64
	// Aliases is the list of aliases as one string. A list that several Ingresses repeat is counted once.
	Aliases string
}

// Use records that a route table has copies of another object, such as a certificate or a Service's endpoints.
// Equal uses in one namespace are counted once for each load balancer.
type Use struct {
	Reference
	// Variant distinguishes copies that a table stores separately, such as the endpoints of two ports of one Service.
	Variant string
	Copies  int64
}

// Reference identifies a Service, Secret or ConfigMap. Its size can change while the routes that use it stay the same.
type Reference struct {
	Kind Kind
	types.NamespacedName
}

// Kind tells which part of a referenced object a table contains.
type Kind uint8

// The kinds of references.
const (
	// Endpoints means the endpoints of one port of a Service, with the settings for connecting to them.
	Endpoints Kind = iota
	// Certificate means the chain and the key in a Secret.
	Certificate
	// Secret means all of a Secret.
	Secret
	// ConfigMap means all of a ConfigMap.
	ConfigMap
)

// Sizer returns the bytes that a proxy needs for one copy of a referenced object.
type Sizer func(Reference) int64
