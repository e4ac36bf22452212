package preview

import (
	"cmp"
	"iter"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
)

// Files has the objects that a team is about to apply. No function of this package modifies them.
type Files struct {
	Objects map[objectref.Ref]metav1.Object
	// Withheld has the objects that are in the files, but whose content the caller does not have.
	Withheld map[objectref.Ref]bool
}

func (f Files) has(object objectref.Ref) bool { return f.Objects[object] != nil || f.Withheld[object] }

// replaces reports whether an object is translated as the files have it. Claims and Gateways stay as they were planned.
func (f Files) replaces(object objectref.Ref) bool {
	return f.Objects[object] != nil && object.Kind != objectref.Claim && object.Kind != objectref.Gateway
}

// The kinds that package objectref has no name for.
const (
	kindGrant     = "ReferenceGrant"
	kindSlice     = "EndpointSlice"
	kindNamespace = "Namespace"
)

// kind is one kind of object that the translators read, with its list in a snapshot.
type kind struct {
	name  string
	empty func() metav1.Object
	list  func(*snapshot.Snapshot) iter.Seq[metav1.Object]
	add   func(*snapshot.Snapshot, metav1.Object)
}

func kindOf[T any, P interface {
	*T
	metav1.Object
}](field func(*snapshot.Snapshot) *[]P) kind {
	return kind{
		name:  reflect.TypeFor[T]().Name(),
		empty: func() metav1.Object { return P(new(T)) },
		list: func(s *snapshot.Snapshot) iter.Seq[metav1.Object] {
			return func(yield func(metav1.Object) bool) {
				for _, object := range *field(s) {
					if !yield(object) {
						return
					}
				}
			}
		},
		add: func(s *snapshot.Snapshot, object metav1.Object) { *field(s) = append(*field(s), object.(P)) },
	}
}

// kinds returns the namespaced kinds that routes are translated from.
func kinds() []kind {
	type objects = snapshot.Snapshot
	return []kind{
		kindOf(func(s *objects) *[]*networkingv1.Ingress { return &s.Ingresses }),
		kindOf(func(s *objects) *[]*corev1.Service { return &s.Services }),
		kindOf(func(s *objects) *[]*discoveryv1.EndpointSlice { return &s.EndpointSlices }),
		kindOf(func(s *objects) *[]*corev1.Secret { return &s.Secrets }),
		kindOf(func(s *objects) *[]*corev1.ConfigMap { return &s.RouteConfigMaps }),
		kindOf(func(s *objects) *[]*gatewayv1.Gateway { return &s.GatewayAPI.Gateways }),
		kindOf(func(s *objects) *[]*gatewayv1.ListenerSet { return &s.GatewayAPI.ListenerSets }),
		kindOf(func(s *objects) *[]*gatewayv1.HTTPRoute { return &s.GatewayAPI.HTTPRoutes }),
		kindOf(func(s *objects) *[]*gatewayv1.GRPCRoute { return &s.GatewayAPI.GRPCRoutes }),
		kindOf(func(s *objects) *[]*gatewayv1.TLSRoute { return &s.GatewayAPI.TLSRoutes }),
		kindOf(func(s *objects) *[]*gatewayv1.TCPRoute { return &s.GatewayAPI.TCPRoutes }),
		kindOf(func(s *objects) *[]*gatewayv1.UDPRoute { return &s.GatewayAPI.UDPRoutes }),
		kindOf(func(s *objects) *[]*gatewayv1.ReferenceGrant { return &s.GatewayAPI.Grants }),
		kindOf(func(s *objects) *[]*gatewayv1.BackendTLSPolicy { return &s.GatewayAPI.Policies }),
	}
}

// objectSet has objects by their kind, namespace and name.
type objectSet map[objectref.Ref]metav1.Object

// addFrom adds the wanted objects of a snapshot.
func (set objectSet) addFrom(objects *snapshot.Snapshot, wanted func(objectref.Ref, metav1.Object) bool) {
	for _, k := range kinds() {
		for object := range k.list(objects) {
			if ref := objectref.Of(k.name, object); wanted(ref, object) {
				set[ref] = object
			}
		}
	}
}

// snapshot sorts the objects into a snapshot. It drops those that no translator reads.
func (set objectSet) snapshot() *snapshot.Snapshot {
	objects := &snapshot.Snapshot{}
	for _, k := range kinds() {
		for ref, object := range set {
			if ref.Kind == k.name {
				k.add(objects, object)
			}
		}
	}
	return objects
}

// fill puts the objects in a trial, in place of those that it has.
func (set objectSet) fill(trial *resolve.Trial) {
	objects := set.snapshot()
	in := &trial.Ingress
	in.Ingresses, in.Services = objects.Ingresses, objects.Services
	in.Secrets, in.ConfigMaps = objects.Secrets, objects.RouteConfigMaps
	in.EndpointSlices = objects.EndpointSlices
	objects.GatewayAPI.Classes = trial.Gateway.Classes
	trial.Gateway.Objects = objects.GatewayAPI
}

// parentRefsOf returns the parent references of a Gateway API route or a ListenerSet. For a route, the result is the
// route's own slice.
func parentRefsOf(object metav1.Object) []gatewayv1.ParentReference {
	switch typed := object.(type) {
	case *gatewayv1.HTTPRoute:
		return typed.Spec.ParentRefs
	case *gatewayv1.GRPCRoute:
		return typed.Spec.ParentRefs
	case *gatewayv1.TLSRoute:
		return typed.Spec.ParentRefs
	case *gatewayv1.TCPRoute:
		return typed.Spec.ParentRefs
	case *gatewayv1.UDPRoute:
		return typed.Spec.ParentRefs
	case *gatewayv1.ListenerSet:
		ref := typed.Spec.ParentRef
		return []gatewayv1.ParentReference{{Group: ref.Group, Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name}}
	}
	return nil
}

// parentOf returns the object that a child's reference names. It returns false for a parent outside Gateway API, such
// as a Service of a mesh.
func parentOf(child metav1.Object, ref gatewayv1.ParentReference) (objectref.Ref, bool) {
	namespace := cmp.Or(string(ptr.Deref(ref.Namespace, "")), child.GetNamespace())
	parent := objectref.Ref{Kind: string(ptr.Deref(ref.Kind, objectref.Gateway)), Namespace: namespace, Name: string(ref.Name)}
	return parent, ptr.Deref(ref.Group, gatewayv1.GroupName) == gatewayv1.GroupName
}

func deepCopy(object metav1.Object) metav1.Object {
	return object.(runtime.Object).DeepCopyObject().(metav1.Object)
}

// walkJSON calls visit for each value in decoded JSON, with the key that the value has in its parent.
// The items of a list have an empty key.
func walkJSON(key string, value any, visit func(key string, value any)) {
	visit(key, value)
	switch typed := value.(type) {
	case map[string]any:
		for childKey, child := range typed {
			walkJSON(childKey, child, visit)
		}
	case []any:
		for _, item := range typed {
			walkJSON("", item, visit)
		}
	}
}

// specOf returns an object's spec as decoded JSON.
func specOf(object metav1.Object) any {
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(object) // This cannot fail for a pointer to an API type.
	return fields["spec"]
}
