package ingress

import (
	"bytes"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/routing"
)

// This file measures the Services, Secrets and ConfigMaps that routes use. Package cost adds these sizes to the estimates
// from demand.go, to decide which objects fit in the memory limits.

// sizeOf estimates the bytes that a proxy needs for one copy of an object. It is the cost.Sizer for the resolver's objects.
// It only measures lengths, so the Secrets of an object that exceeds a limit are never parsed.
func (r *Resolver) sizeOf(reference cost.Reference) int64 {
	name := reference.NamespacedName
	switch reference.Kind {
	case cost.Endpoints:
		return r.sizeOfBackend(name)
	case cost.Certificate:
		size := int64(routing.PairBytes)
		if s := r.secrets.secrets[name]; s != nil {
			size += cost.DataCopies * int64(len(secretValue(s, corev1.TLSCertKey))+len(secretValue(s, corev1.TLSPrivateKeyKey)))
		}
		return size
	case cost.Secret:
		return sizeOfSecret(r.secrets.secrets[name])
	default:
		return sizeOfEntries(r.configMaps[name])
	}
}

// entryBytes is the overhead of one entry in a proxy's map or list, such as a user of a password file or a header.
const entryBytes = 150

func sizeOfEntries[V string | []byte](data map[string]V) (size int64) {
	for key, value := range data {
		size += entryBytes + cost.DataCopies*int64(len(key)+len(value))
	}
	return size
}

func sizeOfSecret(s *corev1.Secret) int64 {
	if s == nil {
		return 0
	}
	// The key "auth" holds an htpasswd file, which has a line for each user.
	users := bytes.Count(secretValue(s, "auth"), []byte("\n"))
	return sizeOfEntries(s.Data) + sizeOfEntries(s.StringData) + entryBytes*int64(users)
}

// sizeOfBackend estimates the backend for one port of a Service.
// It counts at least one endpoint, so that a Service's first pod cannot push an Ingress over a limit.
func (r *Resolver) sizeOfBackend(name types.NamespacedName) int64 {
	size := cost.BackendBytes + cost.EndpointBytes*int64(max(r.services.countAddresses(name), 1))
	service := r.services.services[name]
	if service == nil {
		return size
	}
	size += cost.DataCopies * int64(len(service.Annotations[berthv1.AnnotationHealthCheck]))
	if caSecret := service.Annotations[berthv1.AnnotationTLSCASecret]; caSecret != "" {
		secretName := types.NamespacedName{Namespace: name.Namespace, Name: strings.TrimSpace(caSecret)}
		// The backend has one copy of the CA for requests, and one for its health check.
		size += 2 * sizeOfSecret(r.secrets.secrets[secretName])
	}
	return size
}
