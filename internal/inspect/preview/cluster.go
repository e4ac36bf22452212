package preview

import (
	"cmp"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// Cluster is what is being served. No function of this package modifies it.
type Cluster struct {
	Objects  *snapshot.Snapshot
	Resolved resolve.Resolution
	// Has reports whether a Secret or ConfigMap exists that Objects lacks. It is nil if Objects has them all.
	Has func(objectref.Ref) bool
	// ForAdmin is true if the report may name the objects of namespaces that the files do not change.
	ForAdmin bool
	Now      time.Time
}

// Preview says what applying the files would change. It keeps the plan, so it does not check claims or Gateways.
func (c Cluster) Preview(files Files) Report {
	x := c.excerptFor(files)
	assumed := map[objectref.Ref]bool{}
	// A Secret that nothing refers to yet is not read, so that a user who may not read Secrets cannot probe their content.
	x.trial.Ingress.Assume = func(object objectref.Ref) bool {
		exists := files.Withheld[object] || x.own[object.Namespace] && c.Has != nil && c.Has(object)
		if exists {
			assumed[object] = true
		}
		return exists
	}
	result := comparison{files: files, isVisible: func(namespace string) bool { return c.ForAdmin || x.own[namespace] }}
	result.after = translate(x.trial, x.after)
	x.trial.Ingress.Assume = nil
	x.trial.Ingress.NamespaceLabels = c.Resolved.Input.NamespaceLabels
	x.trial.Gateway.NamespaceLabels = c.Resolved.Input.NamespaceLabels
	result.before = translate(x.trial, x.before)

	// The class of a claim that the files create is no mistake, however much it resembles another class.
	result.addFaults(func(each fault.Fault) bool {
		return each.Reason == ingress.ReasonWrongClass && files.has(each.Object) && x.isPendingClass(each.Object)
	})
	result.addRoutes(files, result.after, result.describeOther)
	result.addLostPaths()
	hasFault := map[objectref.Ref]bool{}
	for _, each := range result.after.faults {
		hasFault[each.Object] = true
	}
	for ref := range files.Objects {
		_, isBound := result.after.bindings[ref.Key()]
		switch {
		case ref.Kind == objectref.Ingress && !isBound && (!hasFault[ref] || x.isPendingClass(ref)):
			x.explainUnbound(&result.Report, ref)
		case ref.IsGatewayRoute() || ref.Kind == objectref.ListenerSet:
			x.checkParents(&result.Report, ref)
		}
	}
	x.listUnchecked(&result.Report, assumed)
	result.tidy()
	return result.Report
}

// asApplied returns a copy of an object of the files as the API server would store it. The live object is nil if there is none.
func (c Cluster) asApplied(written, live metav1.Object) metav1.Object {
	object := deepCopy(written)
	object.SetDeletionTimestamp(nil)
	// Age decides conflicts. A second is added, because the API server's clock may be ahead.
	object.SetCreationTimestamp(metav1.NewTime(c.Now.Add(time.Second)))
	if live != nil {
		object.SetCreationTimestamp(live.GetCreationTimestamp())
	}
	switch typed := object.(type) {
	case *networkingv1.Ingress:
		typed.Status = networkingv1.IngressStatus{}
		if ingress.ClassOf(typed) == "" {
			typed.Spec.IngressClassName = c.defaultClass(live)
		}
	case *corev1.Service:
		stored, _ := live.(*corev1.Service)
		allocate(&typed.Spec, stored)
	}
	return object
}

// defaultClass returns the class that an Ingress gets if its file names none. The API server gives a new Ingress the
// newest default IngressClass, and a live Ingress keeps what it was given then.
func (c Cluster) defaultClass(live metav1.Object) *string {
	if stored, isLive := live.(*networkingv1.Ingress); isLive {
		return stored.Spec.IngressClassName
	}
	var newest *networkingv1.IngressClass
	for _, class := range c.Objects.IngressClasses {
		isDefault := class.Annotations[networkingv1.AnnotationIsDefaultIngressClass] == "true"
		if isDefault && (newest == nil || class.CreationTimestamp.After(newest.CreationTimestamp.Time)) {
			newest = class
		}
	}
	if newest == nil {
		return nil
	}
	return &newest.Name
}

// allocate fills in what the API server allocates for a Service. The stored Service is nil if there is none.
// A cluster IP in a file is ignored, because it could be another team's.
func allocate(spec *corev1.ServiceSpec, stored *corev1.Service) {
	const someNodePort = 30000
	if spec.ClusterIP != corev1.ClusterIPNone {
		spec.ClusterIP = ""
	}
	spec.ClusterIPs = nil
	if stored != nil && spec.Type != corev1.ServiceTypeExternalName {
		spec.ClusterIP, spec.ClusterIPs = stored.Spec.ClusterIP, stored.Spec.ClusterIPs
		spec.IPFamilies = stored.Spec.IPFamilies
	}
	if spec.Type == corev1.ServiceTypeNodePort || spec.Type == corev1.ServiceTypeLoadBalancer {
		for i := range spec.Ports {
			spec.Ports[i].NodePort = cmp.Or(spec.Ports[i].NodePort, someNodePort)
		}
	}
}

// labelsAfter returns the labels of each namespace once the files are applied. A namespace of the files need not exist yet.
func (c Cluster) labelsAfter(files Files) map[string]labels.Set {
	live := c.Resolved.Input.NamespaceLabels
	changed := map[string]labels.Set{}
	for ref := range files.Objects {
		if _, exists := live[ref.Namespace]; !exists && ref.Namespace != "" {
			changed[ref.Namespace] = labels.Set{corev1.LabelMetadataName: ref.Namespace}
		}
	}
	for ref, object := range files.Objects {
		if ref.Kind == kindNamespace {
			changed[ref.Name] = labels.Merge(live[ref.Name], object.GetLabels())
		}
	}
	if len(changed) == 0 {
		return live
	}
	all := map[string]labels.Set{}
	maps.Copy(all, live)
	maps.Copy(all, changed)
	return all
}
