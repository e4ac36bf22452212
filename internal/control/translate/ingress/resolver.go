package ingress

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/routing"
)

// Resolver looks up the Services, Secrets and ConfigMaps that routes refer to.
// The Gateway translator uses it too, so Ingresses and Gateways follow the same rules.
type Resolver struct {
	// recorder is shared with the two indexes.
	recorder   *readRecorder
	services   *serviceIndex
	secrets    *secretIndex
	configMaps map[types.NamespacedName]map[string]string
	// assumptions is shared with the two indexes.
	assumptions *assumptions
}

// assumptions says which of the objects that the input lacks are assumed to be valid. Its fields are copies of the Input's.
type assumptions struct {
	secretsHidden, configMapsHidden bool
	assume                          func(objectref.Ref) bool
}

// covers reports whether an object that the input lacks is assumed to be valid.
func (a *assumptions) covers(kind string, name types.NamespacedName) bool {
	kindIsHidden := kind == objectref.Secret && a.secretsHidden || kind == objectref.ConfigMap && a.configMapsHidden
	return kindIsHidden || a.assume != nil && a.assume(objectref.To(kind, name))
}

// NewResolver returns a Resolver for the input's objects.
func NewResolver(in Input) *Resolver {
	r := newResolver()
	r.update(Input{}, in)
	return r
}

// newResolver returns a Resolver that has no objects.
func newResolver() *Resolver {
	recorder := &readRecorder{}
	secrets := &secretIndex{
		readRecorder: recorder,
		secrets:      map[types.NamespacedName]*corev1.Secret{},
		pairs:        map[types.NamespacedName]keyPair{},
		assumptions:  &assumptions{},
	}
	services := &serviceIndex{
		readRecorder: recorder,
		services:     map[types.NamespacedName]*corev1.Service{},
		slices:       endpoints.Index{},
		secrets:      secrets,
		backends:     map[string]namedBackend{},
		addresses:    newAddressIndex(),
		grants:       newGrantIndex(),
	}
	return &Resolver{
		recorder: recorder, services: services, secrets: secrets, assumptions: secrets.assumptions,
		configMaps: map[types.NamespacedName]map[string]string{},
	}
}

// recordReadsIn makes the resolver add each later lookup to the given set. A nil set stops the recording.
// It also empties the cache of backends, because a cached backend would hide the lookups that built it.
func (r *Resolver) recordReadsIn(dependencies map[dependency]bool) {
	r.recorder.dependencies = dependencies
	if len(r.services.backends) > 0 {
		r.services.backends = map[string]namedBackend{}
	}
}

// update replaces the objects of one input with those of the next, and returns the dependencies that have changed.
func (r *Resolver) update(before, after Input) (changed []dependency) {
	wholeService := func(service *corev1.Service) *corev1.Service { return service }
	wholeSecret := func(secret *corev1.Secret) *corev1.Secret { return secret }
	dataOf := func(configMap *corev1.ConfigMap) map[string]string { return configMap.Data }
	changed = reindex(changed, onService, r.services.services, before.Services, after.Services, wholeService)
	changed = reindex(changed, onSecret, r.secrets.secrets, before.Secrets, after.Secrets, wholeSecret)
	changed = reindex(changed, onConfigMap, r.configMaps, before.ConfigMaps, after.ConfigMaps, dataOf)
	for _, each := range changed {
		if each.kind == onSecret {
			delete(r.secrets.pairs, each.name)
		}
	}

	removed, added := diffLists(before.EndpointSlices, after.EndpointSlices)
	for _, slice := range removed {
		service := endpoints.ServiceOf(slice)
		removeFromList(r.services.slices, service, slice)
		changed = append(changed, dependency{onEndpoints, service})
	}
	for _, slice := range added {
		service := endpoints.ServiceOf(slice)
		r.services.slices[service] = append(r.services.slices[service], slice)
		changed = append(changed, dependency{onEndpoints, service})
	}

	for _, nodes := range [...]map[string]bool{before.UnreachableNodes, after.UnreachableNodes} {
		for node := range nodes {
			if before.UnreachableNodes[node] != after.UnreachableNodes[node] {
				changed = append(changed, dependency{onNode, types.NamespacedName{Name: node}})
			}
		}
	}
	r.services.unreachableNodes = after.UnreachableNodes
	r.services.oneNamespace = after.OneNamespace
	r.services.observer = after.Observe
	*r.assumptions = assumptions{after.SecretsHidden, after.ConfigMapsHidden, after.Assume}
	changed = append(changed, r.services.addresses.update(before, after)...)
	return r.services.updateGrants(before.Services, after.Services, changed)
}

// objectPointer is a pointer to a Kubernetes object.
type objectPointer interface {
	comparable
	metav1.Object
}

// reindex updates an index by name from an old list of objects to a new one. valueOf gives the part of an object that the
// index stores.
// It returns the list of changed dependencies, with one more of the given kind for each object that was removed or added.
func reindex[P objectPointer, V any](
	changed []dependency, kind dependencyKind, index map[types.NamespacedName]V, before, after []P, valueOf func(P) V,
) []dependency {
	removed, added := diffLists(before, after)
	for _, object := range removed {
		delete(index, nameOf(object))
		changed = append(changed, dependency{kind, nameOf(object)})
	}
	for _, object := range added {
		index[nameOf(object)] = valueOf(object)
		changed = append(changed, dependency{kind, nameOf(object)})
	}
	return changed
}

func (r *Resolver) configMap(name types.NamespacedName) (data map[string]string, exists bool) {
	r.recorder.recordRead(onConfigMap, name)
	data, exists = r.configMaps[name]
	return data, exists
}

// ResolvedBackend is the backend for one port of a Service.
type ResolvedBackend struct {
	// Name is the backend's name in a route table.
	Name    string
	Backend routing.Backend
	Service *corev1.Service
	// PortName is the Service's name for the port.
	PortName string
	// Refusal is set if some of the Service's endpoints get no traffic, because the namespace lacks a grant to call them.
	Refusal *fault.Fault
}

// Backend resolves a Service's port for a listener of the given protocol. The endpoints are pods or node ports, as the target needs.
// If the backend cannot be used, the error is a fault with a cause and a remedy.
func (r *Resolver) Backend(target Target, service types.NamespacedName, port int32, protocol routing.Protocol) (ResolvedBackend, error) {
	kind := streamTraffic(protocol == routing.UDP)
	if protocol == routing.HTTP || protocol == routing.HTTPS {
		kind = httpTraffic
	}
	reference := serviceBackend(service.Name, port)
	b := builder{target: target, Resolver: r}
	found := b.resolveBackend(service.Namespace, reference, kind)
	if !found.isUsable() {
		return ResolvedBackend{}, found.problems[slices.IndexFunc(found.problems, closesRoute)]
	}
	servicePort, _ := findPort(found.service, reference.Service.Port, kind.protocol())
	resolved := ResolvedBackend{Name: found.name, Backend: found.backend, Service: found.service, PortName: servicePort.Name}
	for _, problem := range found.problems {
		if problem.Reason == ReasonCallNotGranted {
			resolved.Refusal = problem
		}
	}
	return resolved, nil
}

// KeyPair returns a TLS Secret's certificate and key. With an error, exists is true for a broken Secret, and false for a missing one.
func (r *Resolver) KeyPair(secret types.NamespacedName) (pair routing.Certificate, exists bool, _ error) {
	if r.secrets.find(secret) == nil && !r.assumptions.covers(objectref.Secret, secret) {
		return pair, false, fault.Errorf("Secret %s does not exist", secret).
			WithRemedy("create it with type kubernetes.io/tls, or correct the name")
	}
	checked := r.secrets.keyPair(secret)
	if checked.problem != nil {
		return pair, true, checked.problem
	}
	return routing.Certificate{Chain: checked.chain, Key: checked.key}, true, nil
}

// CACertificates returns the certificates in the ca.crt of a Secret or a ConfigMap, as PEM.
// Anything else in that entry, such as a private key, is left out.
func (r *Resolver) CACertificates(kind string, name types.NamespacedName) ([]byte, error) {
	if kind == objectref.Secret {
		return r.secrets.caCertificates(name)
	}
	data, exists := r.configMap(name)
	if !exists {
		return caOfAbsentObject(kind, name, r.assumptions.covers(objectref.ConfigMap, name))
	}
	return parseCACertificates(kind, []byte(data[berthv1.CAKey]))
}
