package install

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/control/limitrange"
)

// fitLimitRanges changes the resources of the operator and the speakers so that the namespace's LimitRanges admit their pods.
func (s *Session) fitLimitRanges(ctx context.Context, desired []*unstructured.Unstructured) error {
	var listed corev1.LimitRangeList
	err := s.api.List(ctx, &listed, client.InNamespace(Namespace))
	if err != nil {
		return fmt.Errorf("list the LimitRanges of namespace %s: %w", Namespace, err)
	}
	var ranges []*corev1.LimitRange
	for i := range listed.Items {
		ranges = append(ranges, &listed.Items[i])
	}
	for _, object := range desired {
		err := fitContainers(object, ranges)
		if err != nil {
			return fmt.Errorf("fit %s to the LimitRanges of namespace %s: %w", describe(object), Namespace, err)
		}
	}
	return nil
}

// fitContainers fits the resources of each container in the object's pod template. It ignores objects with no
// template.
func fitContainers(object *unstructured.Unstructured, ranges []*corev1.LimitRange) error {
	path := []string{"spec", "template", "spec", "containers"}
	containers, found, _ := unstructured.NestedSlice(object.Object, path...)
	if !found || len(ranges) == 0 {
		return nil
	}
	for _, each := range containers {
		container, _ := each.(map[string]any)
		shipped, _ := container["resources"].(map[string]any)
		var resources corev1.ResourceRequirements
		err := runtime.DefaultUnstructuredConverter.FromUnstructured(shipped, &resources)
		if err != nil {
			return err
		}
		container["resources"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(fitResources(resources.Requests, ranges))
		if err != nil {
			return err
		}
	}
	return unstructured.SetNestedSlice(object.Object, containers, path...)
}

// fitResources returns requests and limits that the LimitRanges allow. It chooses the highest limits, because the
// operator and the speakers are meant to have none.
func fitResources(requests corev1.ResourceList, ranges []*corev1.LimitRange) *corev1.ResourceRequirements {
	fitted := &corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	for name, request := range requests {
		allowed := limitrange.Of(ranges, name)
		amounts := allowed.Fit(limitrange.Amounts{Request: request, Limit: allowed.Max()})
		fitted.Requests[name] = amounts.Request
		if amounts.Limit != nil {
			fitted.Limits[name] = *amounts.Limit
		}
	}
	return fitted
}
