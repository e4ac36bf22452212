package manifest

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth-lb/berth/internal/base/objectref"
)

// InNamespace returns a copy of the set in which each object that names no namespace is in the given one, as with
// `kubectl apply -n`. If two objects then have the same name, the later one is left out with a problem.
func (s *Set) InNamespace(namespace string) *Set {
	moved := &Set{Findings: slices.Clone(s.Findings), Files: s.Files}
	defined := map[objectref.Ref]Position{}
	for _, object := range s.Objects {
		if object.OmitsNamespace {
			object.Key.Namespace = namespace
			object.Value = object.Value.(runtime.Object).DeepCopyObject().(metav1.Object)
			object.Value.SetNamespace(namespace)
		}
		if first, isRepeated := defined[object.Key]; isRepeated {
			cause := fmt.Sprintf("%s is already defined at %s", object.Key, first)
			moved.Findings = append(moved.Findings, Finding{At: object.At, Cause: cause, Remedy: "remove or rename one"})
			continue
		}
		defined[object.Key] = object.At
		moved.Objects = append(moved.Objects, object)
	}
	return moved
}
