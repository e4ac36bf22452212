package gateway

import (
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
)

// grants holds what ReferenceGrants allow.
type grants map[grant]bool

// grant is to every object of the kind if the name is empty.
type grant struct {
	fromKind, fromNamespace, toKind string
	to                              types.NamespacedName
}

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

// check comes before any look at the object, so that its answer tells nothing of another namespace.
func (g grants) check(from objectref.Ref, kind string, to types.NamespacedName) *fault.Fault {
	if to.Namespace == from.Namespace || g[grant{from.Kind, from.Namespace, kind, to}] || g[grant{from.Kind, from.Namespace, kind, types.NamespacedName{Namespace: to.Namespace}}] {
		return nil
	}
	return fault.New(gatewayv1.RouteReasonRefNotPermitted, "%s %s is in another namespace", kind, to).
		WithRemedy("ask its owner for a ReferenceGrant from kind %s in namespace %s", from.Kind, from.Namespace)
}
