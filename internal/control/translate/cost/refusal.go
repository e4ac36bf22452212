package cost

import (
	"k8s.io/apimachinery/pkg/api/resource"

	berthv1 "github.com/berth-lb/berth/api/v1"

	"github.com/berth-lb/berth/internal/base/fault"
)

// Reason is the reason in the event or condition of a refused object.
const Reason = "LimitExceeded"

// Refusal tells which limit keeps an object from being served. It is the zero value for an object that is served.
type Refusal struct {
	// NamespaceLimit is the namespace's limit, if the object exceeds that limit.
	NamespaceLimit int64
	// ProxyLimit is the proxies' memory limit, if the object exceeds their capacity. Only one of the two limits is set.
	ProxyLimit int64
	// ClosesHosts is true if all requests for the object's hosts must be refused, so that none bypasses its access rule.
	ClosesHosts bool
}

// IsRefused reports whether the object is refused, that is, whether r is not the zero value.
func (r Refusal) IsRefused() bool { return r != Refusal{} }

// Fault explains the refusal to the author of an object in the given namespace. The message begins with the given effect,
// such as "the Ingress is not served".
// The message has no number that changes with the routes, so one refusal makes only one event.
func (r Refusal) Fault(effect, namespace string) *fault.Fault {
	if r.ClosesHosts {
		effect += ", and its hosts are closed because it has an access rule"
	}
	if r.ProxyLimit != 0 {
		return fault.New(Reason, "%s: the load balancer's routes would not fit in its proxies' memory limit of %s",
			effect, FormatBytes(r.ProxyLimit)).
			WithRemedy("raise resources.limits.memory on the load balancer's claim, or move routes to another claim")
	}
	return fault.New(Reason, "%s: the routes of namespace %s would need more memory than the namespace's limit of %s",
		effect, namespace, FormatBytes(r.NamespaceLimit)).
		WithRemedy("delete or simplify routes, or ask an admin to raise the namespace's annotation %s", berthv1.AnnotationRouteMemory)
}

// FormatBytes formats a size as Kubernetes does, such as 64Mi.
func FormatBytes(bytes int64) string { return resource.NewQuantity(bytes, resource.BinarySI).String() }
