// Package objectref refers to Kubernetes objects by kind, namespace and name.
// Routes and faults use it to record which object they came from.
// It imports nothing from Kubernetes, so the proxy can use it too.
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

// Key has the same fields as Kubernetes' types.NamespacedName, so a value of either type can be assigned to the other.
type Key = struct{ Namespace, Name string }

// Named is the part of a Kubernetes object that Of reads.
type Named interface {
	GetNamespace() string
	GetName() string
}

// Of returns a reference to a Kubernetes object.
func Of(kind string, object Named) Ref {
	return Ref{Kind: kind, Namespace: object.GetNamespace(), Name: object.GetName()}
}

// To returns a reference to the object with a kind, namespace and name.
func To(kind string, key Key) Ref {
	return Ref{Kind: kind, Namespace: key.Namespace, Name: key.Name}
}

// Key returns the object's namespace and name.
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

// String returns text such as "Ingress shop/store" or "GatewayClass berth". It returns "" for the zero value.
func (r Ref) String() string {
	switch {
	case r.IsZero():
		return ""
	case r.Namespace == "":
		return r.Kind + " " + r.Name
	}
	return r.Kind + " " + r.Namespace + "/" + r.Name
}

// Len returns the length of String for a namespaced object, without building the string.
func (r Ref) Len() int { return len(r.Kind) + len(" ") + len(r.Namespace) + len("/") + len(r.Name) }

// MarshalText returns the same text as String. The feed and the CLI's JSON output use this form.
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
