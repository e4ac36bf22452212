package cache

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/feed/adminauth"
)

// FieldManager is the name under which the operator writes.
const FieldManager = "berth-operator"

// trim drops what the operator never reads, other people's secrets above all.
func (m *Cache) trim(object client.Object) {
	var managed []metav1.ManagedFieldsEntry
	switch typed := object.(type) {
	case *networkingv1.Ingress, *corev1.Service:
		if i := slices.IndexFunc(object.GetManagedFields(), ownsAddresses); i >= 0 {
			managed = append(managed, object.GetManagedFields()[i])
		}
		// A child is written back whole, so it keeps all else.
		if object.GetLabels()[berthv1.LabelLoadBalancer] == "" {
			delete(object.GetAnnotations(), corev1.LastAppliedConfigAnnotation)
		}
		if len(object.GetAnnotations()) == 0 {
			object.SetAnnotations(nil)
		}
	case *discoveryv1.EndpointSlice:
		if typed.Namespace != m.namespace {
			typed.Annotations, typed.OwnerReferences, typed.GenerateName, typed.Generation = nil, nil, "", 0
			maps.DeleteFunc(typed.Labels, func(key, _ string) bool { return key != discoveryv1.LabelServiceName })
		}
	case *corev1.Secret:
		// Berth's own are found by their labels, and written back.
		if typed.Labels[berthv1.LabelManagedBy] != berthv1.ManagedByBerth {
			typed.Annotations, typed.Labels, typed.OwnerReferences = nil, nil, nil
		}
		delete(typed.Annotations, corev1.LastAppliedConfigAnnotation)
		maps.DeleteFunc(typed.Data, func(key string, value []byte) bool { return !m.needs(typed.Namespace, key, value) })
	case *corev1.ConfigMap:
		if typed.Namespace != m.namespace {
			typed.Annotations, typed.Labels, typed.OwnerReferences, typed.BinaryData = nil, nil, nil, nil
			if !mayBeHeaders(typed.Data) {
				ca, isCA := typed.Data[berthv1.CAKey]
				if typed.Data = nil; isCA {
					typed.Data = map[string]string{berthv1.CAKey: ca}
				}
			}
		}
	case *gatewayv1.HTTPRoute, *gatewayv1.GRPCRoute, *gatewayv1.TLSRoute, *gatewayv1.TCPRoute, *gatewayv1.UDPRoute:
		object.SetAnnotations(ingress.RouteAnnotations(object.GetAnnotations()))
	case *corev1.Pod:
		m.trimPod(typed)
	case *corev1.Node:
		typed.Annotations, typed.Status.Images = nil, nil
		typed.Status.VolumesInUse, typed.Status.VolumesAttached = nil, nil
		for i := range typed.Status.Conditions {
			typed.Status.Conditions[i].LastHeartbeatTime = metav1.Time{}
		}
	}
	object.SetManagedFields(managed)
}

// isOnlyRead says that the operator never writes the object.
func (m *Cache) isOnlyRead(object client.Object) bool {
	switch object.(type) {
	case *corev1.Node, *corev1.Namespace, *corev1.Pod:
		return true
	case *corev1.Secret, *corev1.ConfigMap, *discoveryv1.EndpointSlice:
		return object.GetNamespace() != m.namespace
	}
	return false
}

// needs keeps certificates, the hashes of basic authentication, the credentials of providers, and the metrics token.
func (m *Cache) needs(namespace, key string, value []byte) bool {
	switch key {
	case corev1.TLSCertKey, corev1.TLSPrivateKeyKey, berthv1.CAKey, "ca.crl", "auth":
		return true
	case berthv1.UsernameKey, berthv1.PasswordKey, berthv1.ServiceAccountKeyKey, adminauth.SecretKey:
		if namespace == m.namespace {
			return true
		}
	}
	// In a Secret of type auth-map, the key is a user's name.
	return len(value) < 256 && slices.ContainsFunc([]string{"$apr1$", "$1$", "$2a$", "$2b$", "$2y$", "$5$", "$6$", "{SHA}", "{SSHA}", "{PLAIN}"}, func(scheme string) bool {
		return bytes.HasPrefix(bytes.TrimSpace(value), []byte(scheme))
	})
}

// mayBeHeaders tells a ConfigMap that an annotation could name from one of files.
func mayBeHeaders(data map[string]string) bool {
	size := 0
	for name, value := range data {
		if size += len(name) + len(value); size > 16<<10 || strings.Contains(strings.TrimSpace(value), "\n") {
			return false
		}
	}
	return true
}

// WroteStatus says that the addresses in the status of an Ingress or Service are
// Berth's. The API server keeps that record, so it holds across restarts with no mark on the object.
func WroteStatus(object metav1.Object) bool {
	return slices.ContainsFunc(object.GetManagedFields(), ownsAddresses)
}

func ownsAddresses(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == FieldManager && entry.Subresource == "status" &&
		entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:ingress"`))
}

// trimPod keeps only the name and addresses of a pod outside Berth's namespace, so no other change of it makes a snapshot.
// A pod that is being evicted also keeps its node and the condition that says so.
func (m *Cache) trimPod(pod *corev1.Pod) {
	if pod.Namespace == m.namespace {
		return
	}
	node, evicted := pod.Spec.NodeName, IsEvicted(pod)
	*pod = corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, ResourceVersion: pod.ResourceVersion},
		Status:     corev1.PodStatus{PodIP: pod.Status.PodIP, PodIPs: pod.Status.PodIPs},
	}
	if evicted {
		pod.Spec.NodeName = node
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: reasonEvicted}}
	}
}

// reasonEvicted is the reason that the API server gives when it accepts an eviction.
const reasonEvicted = "EvictionByEvictionAPI"

// IsEvicted says that a pod is stopping because of an eviction, which is how kubectl drain removes pods.
func IsEvicted(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.DisruptionTarget && condition.Status == corev1.ConditionTrue && condition.Reason == reasonEvicted
	})
}
