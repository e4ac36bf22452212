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

// size is the cost.Sizer of the resolver's objects. It parses nothing, so a refused object never has its Secrets read.
func (r *Resolver) size(reference cost.Reference) int64 {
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

// entryBytes is what a map or list keeps for each user of a password file, and for each header.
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
	return sizeOfEntries(s.Data) + sizeOfEntries(s.StringData) + entryBytes*int64(bytes.Count(secretValue(s, "auth"), []byte("\n")))
}

// sizeOfBackend counts at least one endpoint, so that the first pod of a Service changes nothing.
func (r *Resolver) sizeOfBackend(name types.NamespacedName) int64 {
	size := cost.Backend + cost.Endpoint*int64(max(r.services.countAddresses(name), 1))
	service := r.services.services[name]
	if service == nil {
		return size
	}
	size += cost.DataCopies * int64(len(service.Annotations[berthv1.AnnotationHealthCheck]))
	if authorities := service.Annotations[berthv1.AnnotationTLSCASecret]; authorities != "" {
		// The requests and the health check each have a copy.
		size += 2 * sizeOfSecret(r.secrets.secrets[types.NamespacedName{Namespace: name.Namespace, Name: strings.TrimSpace(authorities)}])
	}
	return size
}
