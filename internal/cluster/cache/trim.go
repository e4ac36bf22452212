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

// FieldManager is the operator's name in the managedFields of the objects that it writes.
const FieldManager = "berth-operator"

// trim removes the parts of an object that Berth never reads. That saves memory, and keeps other people's secrets out of the process.
func (c *Cache) trim(object client.Object) {
	var managed []metav1.ManagedFieldsEntry
	switch typed := object.(type) {
	case *networkingv1.Ingress, *corev1.Service:
		// WroteStatus needs this one entry of managedFields.
		if i := slices.IndexFunc(object.GetManagedFields(), ownsAddresses); i >= 0 {
			managed = append(managed, object.GetManagedFields()[i])
		}
		// kubectl's last-applied annotation is dropped, except from a load balancer's own Service. The operator writes
		// that whole object back, and would otherwise delete the annotation.
		if object.GetLabels()[berthv1.LabelLoadBalancer] == "" {
			delete(object.GetAnnotations(), corev1.LastAppliedConfigAnnotation)
		}
		if len(object.GetAnnotations()) == 0 {
			object.SetAnnotations(nil)
		}
	case *discoveryv1.EndpointSlice:
		if typed.Namespace != c.namespace {
			typed.Annotations = nil
			typed.OwnerReferences = nil
			typed.GenerateName = ""
			typed.Generation = 0
			maps.DeleteFunc(typed.Labels, func(key, _ string) bool { return key != discoveryv1.LabelServiceName })
		}
	case *corev1.Secret:
		c.trimSecret(typed)
	case *corev1.ConfigMap:
		if typed.Namespace != c.namespace {
			trimConfigMap(typed)
		}
	case *gatewayv1.HTTPRoute, *gatewayv1.GRPCRoute, *gatewayv1.TLSRoute, *gatewayv1.TCPRoute, *gatewayv1.UDPRoute:
		object.SetAnnotations(ingress.RouteAnnotations(object.GetAnnotations()))
	case *corev1.Pod:
		c.trimPod(typed)
	case *corev1.Node:
		typed.Annotations = nil
		typed.Status.Images = nil
		typed.Status.VolumesInUse = nil
		typed.Status.VolumesAttached = nil
		for i := range typed.Status.Conditions {
			// This time changes with each status update of the kubelet, which would otherwise count as a change of the
			// Node.
			typed.Status.Conditions[i].LastHeartbeatTime = metav1.Time{}
		}
	}
	object.SetManagedFields(managed)
}

func dropMetadata(object metav1.Object) {
	object.SetAnnotations(nil)
	object.SetLabels(nil)
	object.SetOwnerReferences(nil)
}

// trimSecret removes the values that Berth does not need from a Secret.
func (c *Cache) trimSecret(secret *corev1.Secret) {
	// Berth's own Secrets keep their metadata, because the operator finds them by label and writes them back.
	isBerths := secret.Labels[berthv1.LabelManagedBy] == berthv1.ManagedByBerth
	if !isBerths {
		dropMetadata(secret)
	}
	delete(secret.Annotations, corev1.LastAppliedConfigAnnotation)
	for key, value := range secret.Data {
		switch {
		case c.needsSecretKey(secret.Namespace, key, value):
		case isBerths:
			delete(secret.Data, key)
		default:
			// The key stays, because it may be a user of an auth-map Secret whose unsupported hash must be reported.
			secret.Data[key] = nil
		}
	}
}

// trimConfigMap trims a ConfigMap outside Berth's namespace.
// It keeps all the data if that could be a list of HTTP headers. Otherwise it keeps only a CA certificate.
func trimConfigMap(configMap *corev1.ConfigMap) {
	dropMetadata(configMap)
	configMap.BinaryData = nil
	if mayBeHeaders(configMap.Data) {
		return
	}
	ca, hasCA := configMap.Data[berthv1.CAKey]
	configMap.Data = nil
	if hasCA {
		configMap.Data = map[string]string{berthv1.CAKey: ca}
	}
}

// isReadOnly reports whether the object is one that the operator never writes.
func (c *Cache) isReadOnly(object client.Object) bool {
	switch object.(type) {
	case *corev1.Node, *corev1.Namespace, *corev1.Pod:
		return true
	case *corev1.Secret, *corev1.ConfigMap, *discoveryv1.EndpointSlice:
		return object.GetNamespace() != c.namespace
	}
	return false
}

// needsSecretKey reports whether Berth may need one entry of a Secret. It needs certificates and password hashes from any namespace.
// From its own namespace it also needs the remote providers' credentials and the metrics token.
func (c *Cache) needsSecretKey(namespace, key string, value []byte) bool {
	switch key {
	// "ca.crl" is a list of revoked client certificates, and "auth" is an htpasswd file for basic auth.
	case corev1.TLSCertKey, corev1.TLSPrivateKeyKey, berthv1.CAKey, "ca.crl", "auth":
		return true
	case berthv1.UsernameKey, berthv1.PasswordKey, berthv1.ServiceAccountKeyKey, adminauth.SecretKey:
		if namespace == c.namespace {
			return true
		}
	}
	// With the annotation value auth-map for basic auth, each key of a Secret is a user's name. So such an entry can be
	// recognised only by its value, which is short and starts with the prefix of a password hash scheme.
	schemes := []string{"$apr1$", "$1$", "$2a$", "$2b$", "$2y$", "$5$", "$6$", "{SHA}", "{SSHA}", "{PLAIN}"}
	return len(value) < 256 && slices.ContainsFunc(schemes, func(scheme string) bool {
		return bytes.HasPrefix(bytes.TrimSpace(value), []byte(scheme))
	})
}

// mayBeHeaders reports whether a ConfigMap's data could be HTTP headers for an annotation to refer to.
// That is so if the data is small and each value is one line. It rules out most ConfigMaps that contain files.
func mayBeHeaders(data map[string]string) bool {
	size := 0
	for name, value := range data {
		size += len(name) + len(value)
		if size > 16<<10 || strings.Contains(strings.TrimSpace(value), "\n") {
			return false
		}
	}
	return true
}

// WroteStatus reports whether the operator wrote the addresses in the status of an Ingress or Service.
// It reads the object's managedFields, so the answer survives a restart and Berth needs no annotation of its own on the object.
func WroteStatus(object metav1.Object) bool {
	return slices.ContainsFunc(object.GetManagedFields(), ownsAddresses)
}

// ownsAddresses reports whether an entry of managedFields records the operator's write of status.loadBalancer.ingress.
func ownsAddresses(entry metav1.ManagedFieldsEntry) bool {
	if entry.Manager != FieldManager || entry.Subresource != "status" || entry.FieldsV1 == nil {
		return false
	}
	return bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:ingress"`))
}

// trimPod keeps only the name and IPs of a pod outside Berth's namespace, so that other changes of the pod cause no new snapshot.
// A pod that is being evicted also keeps its node and its DisruptionTarget condition, which show that the node is being drained.
func (c *Cache) trimPod(pod *corev1.Pod) {
	if pod.Namespace == c.namespace {
		return
	}
	node := pod.Spec.NodeName
	evicted := IsEvicted(pod)
	*pod = corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, ResourceVersion: pod.ResourceVersion},
		Status:     corev1.PodStatus{PodIP: pod.Status.PodIP, PodIPs: pod.Status.PodIPs},
	}
	if evicted {
		pod.Spec.NodeName = node
		pod.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: reasonEvicted},
		}
	}
}

// reasonEvicted is the reason that the API server gives when it accepts an eviction.
const reasonEvicted = "EvictionByEvictionAPI"

// IsEvicted reports whether a pod is stopping because of an eviction, which is how `kubectl drain` removes pods.
func IsEvicted(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.DisruptionTarget && condition.Status == corev1.ConditionTrue && condition.Reason == reasonEvicted
	})
}
