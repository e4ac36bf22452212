package gateway

import (
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
)

// grants is the set of cross-namespace references that ReferenceGrants allow.
type grants map[grant]bool

// grant lets the objects of one kind in one namespace refer to an object in another namespace.
// If to.Name is empty, they may refer to every object of toKind in to.Namespace.
type grant struct {
	fromKind, fromNamespace, toKind string
	to                              types.NamespacedName
}

// indexGrants collects the grants from Gateway API kinds to core kinds, such as Services and Secrets.
func indexGrants(all []*gatewayv1.ReferenceGrant) grants {
	index := grants{}
	for _, each := range all {
		for _, from := range each.Spec.From {
			for _, to := range each.Spec.To {
				if from.Group == gatewayv1.GroupName && to.Group == "" {
					target := types.NamespacedName{Namespace: each.Namespace, Name: string(ptr.Deref(to.Name, ""))}
					index[grant{string(from.Kind), string(from.Namespace), string(to.Kind), target}] = true
				}
			}
		}
	}
	return index
}

// check returns a fault if one object may not refer to another object of the given kind and name. Call check before
// looking up the other object, so that a fault never reveals whether another namespace has that object.
func (g grants) check(from objectref.Ref, kind string, to types.NamespacedName) *fault.Fault {
	if to.Namespace == from.Namespace {
		return nil
	}
	anyName := types.NamespacedName{Namespace: to.Namespace}
	if g[grant{from.Kind, from.Namespace, kind, to}] || g[grant{from.Kind, from.Namespace, kind, anyName}] {
		return nil
	}
	return fault.New(gatewayv1.RouteReasonRefNotPermitted, "%s %s is in another namespace", kind, to).
		WithRemedy("ask that namespace's owner for a ReferenceGrant that allows references from kind %s in namespace %s",
			from.Kind, from.Namespace)
}
