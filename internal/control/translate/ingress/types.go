package ingress

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
)

// Input is everything that routes depend on. A translation never modifies these objects, and their order does not matter.
type Input struct {
	Targets        []Target
	Ingresses      []*networkingv1.Ingress
	Services       []*corev1.Service
	EndpointSlices []*discoveryv1.EndpointSlice
	Secrets        []*corev1.Secret
	// ConfigMaps need only include those that could hold headers.
	ConfigMaps []*corev1.ConfigMap
	// NamespaceLabels has an entry for every namespace.
	NamespaceLabels map[string]labels.Set
	// UnreachableNodes has the names of the nodes that have stopped reporting to the API server.
	// Kubernetes marks their pods not ready, though the pods may still serve.
	UnreachableNodes map[string]bool
	// HostRecord has the owners that the operator has stored for the hosts of shared claims.
	HostRecord hosts.Record
	// GatewayHosts has an entry for each claim whose address a Gateway shares.
	GatewayHosts map[types.NamespacedName]*GatewayHosts
	// Network has the IPs of the cluster's pods and nodes.
	Network Network
	// OneNamespace is true if the input has only one namespace's Services. Calls to other namespaces are then assumed to be granted.
	OneNamespace bool
	// SecretsHidden and ConfigMapsHidden are true if the user may not list objects of that kind.
	// An object that the input lacks is then assumed to be valid. The tables lack its content, so they can be shown but not served.
	// Neither field may change from one input of a Translator to the next.
	SecretsHidden, ConfigMapsHidden bool
	// Assume is optional. It is asked about each Service, Secret and ConfigMap that a route needs and the input lacks.
	// If it returns true, the object is assumed to be valid, as a hidden one is. Its answers must not change between inputs.
	Assume func(objectref.Ref) bool
	// KnownClasses is optional. With it, an Ingress whose class is a near miss of one of Berth's gets a fault.
	KnownClasses *KnownClasses
	// Observe is optional. It is passed each Call that an admin may need to act on.
	Observe func(Call)
	// Limits bound the memory that the routes of Ingresses and of Gateway API take together.
	Limits cost.Limits
	// GatewayDemands estimate the memory that Gateway API's objects need.
	GatewayDemands []*cost.Demand
}

// Target is a claim that Ingresses can bind to. No two targets share a class name, and at most one is Classless.
type Target struct {
	Claim types.NamespacedName
	// ClassNames are the IngressClasses that the claim serves.
	ClassNames []string
	// BalancerClass is the name of the claim's LoadBalancerClass.
	BalancerClass string
	// Classless is true if the claim also serves the Ingresses that name no class.
	Classless bool
	// Namespaces selects the other namespaces whose Ingresses may bind. If it is nil, only the claim's own namespace may.
	Namespaces labels.Selector
	// HostGrants come from the claim's class. They let a namespace route a host that another namespace owns.
	HostGrants     []berthv1.HostGrant
	DefaultBackend *networkingv1.IngressServiceBackend
	// Frontend has the claim's listeners, which do not name their backends yet.
	Frontend routing.Frontend
	// ListenerBackends has the Service of each TCP and UDP listener, by the listener's name.
	ListenerBackends  map[string]*networkingv1.IngressServiceBackend
	AllowExternalName bool
	// AnnotationDefaults are the claim's defaults for ingress-nginx's annotations.
	// ingress-nginx's own defaults apply too if Frontend.IngressNginx is true.
	AnnotationDefaults map[string]string
	// ClaimAnnotations say how to verify the URLs in AnnotationDefaults. URLTLSAnnotations selects them.
	ClaimAnnotations map[string]string
	// Access is the claim's own access rule, which applies to all of its routes.
	Access Access
	// Provider decides which features can be served. The zero value serves them all.
	Provider capability.Provider
	// NodePorts has the addresses of nodes, by node name. If it is not nil, a backend's endpoints are
	// the Service's node port on these nodes, in place of its pods.
	NodePorts map[string][]netip.Addr
	// DefaultCertificateSecret names a Secret in the claim's namespace, or is empty.
	DefaultCertificateSecret string
}

// Result is the outcome of a translation. Inputs that have the same objects in another order give the same result.
type Result struct {
	// Tables has a route table for every target, by claim.
	Tables map[types.NamespacedName]*routing.Table
	// Edits name the entries of each table that have changed since the Translator's previous result.
	Edits map[types.NamespacedName]routing.Edits
	// Bindings maps each bound Ingress to its claim.
	Bindings map[types.NamespacedName]types.NamespacedName
	// HostOwners has an entry for each shared claim.
	HostOwners map[types.NamespacedName]*hosts.Owners
	// Refused has each object that exceeds a memory limit, including the objects of Input.GatewayDemands.
	Refused map[cost.Key]cost.Refusal
	// Needs has the limits under which every object would be served.
	Needs cost.Needs
	// Requests has the memory that each namespace asks of each load balancer.
	Requests cost.Requests
	// Faults are sorted.
	Faults []fault.Fault
}
