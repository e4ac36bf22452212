// Package objectref names Kubernetes objects without importing Kubernetes, so that the proxy can use the names too.
package objectref

import (
	"cmp"
	"strings"
)

// The kinds that routes and faults refer to.
const (
	Claim            = "LoadBalancerClaim"
	Ingress          = "Ingress"
	Service          = "Service"
	Secret           = "Secret"
	ConfigMap        = "ConfigMap"
	GatewayClass     = "GatewayClass"
	Gateway          = "Gateway"
	ListenerSet      = "ListenerSet"
	HTTPRoute        = "HTTPRoute"
	GRPCRoute        = "GRPCRoute"
	TLSRoute         = "TLSRoute"
	TCPRoute         = "TCPRoute"
	UDPRoute         = "UDPRoute"
	BackendTLSPolicy = "BackendTLSPolicy"
)

// Ref names one object. A cluster-wide object has no namespace. The zero value names no object.
type Ref struct {
	Kind, Namespace, Name string
}

// Key has the fields of Kubernetes' types.NamespacedName, so either can be used as the other.
type Key = struct{ Namespace, Name string }

// Named is the part of a Kubernetes object that Of reads.
type Named interface {
	GetNamespace() string
	GetName() string
}

// Of refers to an object.
func Of(kind string, object Named) Ref {
	return Ref{Kind: kind, Namespace: object.GetNamespace(), Name: object.GetName()}
}

// To refers to the object with this namespace and name.
func To(kind string, key Key) Ref {
	return Ref{Kind: kind, Namespace: key.Namespace, Name: key.Name}
}

// Key is the object's namespace and name.
func (r Ref) Key() Key { return Key{r.Namespace, r.Name} }

// IsZero reports whether r names no object.
func (r Ref) IsZero() bool { return r == Ref{} }

// IsGatewayRoute reports whether the object is one of Gateway API's routes.
func (r Ref) IsGatewayRoute() bool {
	switch r.Kind {
	case HTTPRoute, GRPCRoute, TLSRoute, TCPRoute, UDPRoute:
		return true
	}
	return false
}

// Compare orders by kind, then by namespace, then by name.
func Compare(a, b Ref) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// String is "Ingress shop/store", "GatewayClass berth", or empty for the zero value.
func (r Ref) String() string {
	switch {
	case r.IsZero():
		return ""
	case r.Namespace == "":
		return r.Kind + " " + r.Name
	}
	return r.Kind + " " + r.Namespace + "/" + r.Name
}

// Len is the length of String for a namespaced object.
func (r Ref) Len() int { return len(r.Kind) + len(" ") + len(r.Namespace) + len("/") + len(r.Name) }

// MarshalText gives the feed and the CLI's JSON the same form as String.
func (r Ref) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (r *Ref) UnmarshalText(text []byte) error {
	kind, name, _ := strings.Cut(string(text), " ")
	*r = Ref{Kind: kind, Name: name}
	if namespace, rest, namespaced := strings.Cut(name, "/"); namespaced {
		r.Namespace, r.Name = namespace, rest
	}
	return nil
}
