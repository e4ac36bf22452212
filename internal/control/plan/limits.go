package plan

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"

	"github.com/berth-lb/berth/internal/base/fault"
)

// MaxBalancers is how many load balancers Berth provisions in a cluster. With two addresses each, and twice
// that while all are renumbered, the ledger stays within a ConfigMap's 1 MiB.
const MaxBalancers = 1024

// checkRoom refuses a new load balancer past the limit. Those that exist are never touched.
func (b *builder) checkRoom() *fault.Fault {
	if len(b.balancers) < MaxBalancers {
		return nil
	}
	return fault.New(ReasonLimitExceeded, "the cluster has reached Berth's limit of %d load balancers", MaxBalancers).
		WithRemedy("share one, or ask an admin to delete one that kubectl get loadbalancers lists")
}

// checkBalancerTotal refuses a new load balancer past its namespace's total. Those that exist are never touched.
func (b *builder) checkBalancerTotal(namespace string) *fault.Fault {
	allowance := b.allowanceOf(namespace)
	most := allowance.maxBalancers()
	if allowance.Exempt || b.countProvisioned(namespace) < most {
		return nil
	}
	return fault.New(ReasonLimitExceeded, "namespace %s has reached its total of %d load balancers", namespace, most).
		WithRemedy("share or delete one, or ask an admin to raise the namespace's annotation %s", berthv1.AnnotationMaxLoadBalancers)
}

// checkServiceTotal does not refuse a Service that brings its address from the controller that Berth replaces,
// since that would end its service. A tenant cannot write the status that shows the address.
// An address that Berth itself wrote there, for a Service that shared it, does not count.
func (b *builder) checkServiceTotal(service *corev1.Service) *fault.Fault {
	for _, address := range b.adoptable(service) {
		_, kept := b.keptUntil[address]
		if !kept && b.allocator.Owner(address) == "" {
			return nil
		}
	}
	return b.checkBalancerTotal(service.Namespace)
}

// checkRoomForHeir holds a Service that gives up a shared address to the limits on load balancers.
// A Service that stays on the address inherits it in a new load balancer, and is never refused.
func (b *builder) checkRoomForHeir(service *corev1.Service, own *Balancer, n need) *fault.Fault {
	for _, address := range own.held {
		if n.keeps(address.Is4()) == address && slices.Contains(b.familiesOf(n), address.Is4()) {
			continue
		}
		for _, other := range b.listedBy[address] {
			asked, _ := readServiceRequest(other)
			stays := len(asked.addresses) == 0 || slices.Contains(asked.addresses, address)
			if other != service && other.Namespace == service.Namespace && asked.sharingKey != "" && stays {
				return cmp.Or(b.checkRoom(), b.checkBalancerTotal(service.Namespace))
			}
		}
	}
	return nil
}

func (a Allowance) maxBalancers() int64 {
	return int64(a.total(berthv1.AnnotationMaxLoadBalancers) / 1000)
}

// countProvisioned counts the load balancers that Berth has made for a namespace, retained ones included.
func (b *builder) countProvisioned(namespace string) int64 {
	var count int64
	for _, name := range b.ownedBy[namespace] {
		if b.balancers[name].Provisioned() {
			count++
		}
	}
	return count
}
