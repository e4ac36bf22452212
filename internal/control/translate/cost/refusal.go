package cost

import (
	"k8s.io/apimachinery/pkg/api/resource"

	berthv1 "github.com/berth-lb/berth/api/v1"

	"github.com/berth-lb/berth/internal/base/fault"
)

// Reason is that of the event or condition of a refused object.
const Reason = "LimitExceeded"

// Refusal says why an object is not served. It is zero for an object that is served.
type Refusal struct {
	// Exactly one of these is set: the namespace's limit, or the memory limit of the proxies that have no room.
	NamespaceLimit, ProxyLimit int64
	// ClosesHosts says that all requests for the object's hosts must be refused, so that none gets round its access rule.
	ClosesHosts bool
}

// Refuses is false of the zero value.
func (r Refusal) Refuses() bool { return r != Refusal{} }

// Fault is for an author in a namespace. Its cause begins with the effect, such as "the Ingress is not served".
// It has no figure that changes with the routes, so that one refusal makes one event.
func (r Refusal) Fault(effect, namespace string) *fault.Fault {
	if r.ClosesHosts {
		effect += ", and its hosts are closed because it has an access rule"
	}
	if r.ProxyLimit != 0 {
		return fault.New(Reason, "%s: the load balancer's routes would not fit in its proxies' memory limit of %s", effect, Quantity(r.ProxyLimit)).
			WithRemedy("raise resources.limits.memory on its claim, or move routes to another claim")
	}
	return fault.New(Reason, "%s: the routes of namespace %s would need more memory than its limit of %s", effect, namespace, Quantity(r.NamespaceLimit)).
		WithRemedy("delete or simplify routes, or ask an admin to raise the namespace's annotation %s", berthv1.AnnotationRouteMemory)
}

// Quantity writes bytes as Kubernetes does, such as 64Mi.
func Quantity(bytes int64) string { return resource.NewQuantity(bytes, resource.BinarySI).String() }
