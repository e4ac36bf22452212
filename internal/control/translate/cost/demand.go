// Package cost limits the memory that routes take. Each namespace has a limit for its routes on all load balancers together,
// and each load balancer has the room that its proxies' memory limit leaves. The package is pure.
//
// A translator describes each object as a Demand, which is cheap, and translates only the objects that the Ledger lets it.
// Start reading at Ledger.Settle.
package cost

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/objectref"
)

// Key names one object on one load balancer.
type Key struct {
	Claim types.NamespacedName
	// Object's namespace pays for it.
	Object objectref.Ref
}

// Demand estimates the memory that one object needs for one load balancer, in bytes. It never changes once a Ledger has it.
type Demand struct {
	Key
	Created time.Time
	// Operator is what only the operator needs, beside OperatorPerRoute for each path of the Sites.
	// It counts towards the namespace's limit, but takes no room in a proxy.
	Operator int64
	// Proxy is what a proxy needs for this object alone, beside its Sites and Uses.
	Proxy int64
	Sites []Site
	Uses  []Use
	// Closing is what a proxy needs to refuse all requests for the object's hosts. It is zero if the object has no access rule.
	Closing int64
}

// Site is what Ingresses of one namespace ask of one host. Their annotations apply to each other's paths, so they are priced together.
type Site struct {
	Host  string
	Paths int64
	// Bytes is for the paths as they are. AsExpressions is what they need more if some Ingress sets MakesExpressions.
	Bytes, AsExpressions int64
	MakesExpressions     bool
	// PerPath is for the filters that this Ingress gives every path of the host.
	PerPath int64
	// AliasCount names each get a copy of all the host's paths. Aliases lists them, so that a list which Ingresses repeat is paid once.
	AliasCount int64
	Aliases    string
}

// Use is a number of copies of another object in a route table. Equal uses of one namespace are paid once for each load balancer.
type Use struct {
	Reference
	// Variant tells apart the copies that a table has separately, such as those for two ports of a Service.
	Variant string
	Copies  int64
}

// Reference is an object whose size can change while the routes that use it do not.
type Reference struct {
	Kind Kind
	types.NamespacedName
}

// Kind is what a table takes from an object.
type Kind uint8

// The kinds of references.
const (
	// Endpoints are those of one port of a Service, with the settings for speaking to them.
	Endpoints Kind = iota
	// Certificate is a Secret's chain and key, and Secret is all of a Secret.
	Certificate
	Secret
	ConfigMap
)

// Sizer gives the bytes that a proxy needs for one copy of an object.
type Sizer func(Reference) int64
