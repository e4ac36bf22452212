package operator

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/status"
)

// ruleDelay is how long kube-proxy may take over a changed Service: it syncs at most once a second.
const ruleDelay = 1500 * time.Millisecond

// runChildren creates and repairs a load balancer's children, and says what runs.
func (p *pass) runChildren(ctx context.Context, balancer *plan.Balancer) status.Observation {
	observation := p.observe(balancer)
	name := plan.ChildName(balancer.Object.Name)
	observation.Deployment, _ = p.existing[objectref.Ref{Kind: "Deployment", Namespace: p.options.namespace(), Name: name}].(*appsv1.Deployment)
	children := children.Render(p.options.Proxies, balancer, observation.Proxies, observation.Sites, observation.Deployment)

	var err error
	var rulesDue time.Duration
	if children.Service == nil {
		observation.Deployment = nil
		err = p.runHosts(ctx, balancer, &observation)
	} else {
		p.withholdAwaited(balancer, children.Service)
		wait := children.ExcuseMissing(observation.Deployment, observation.Proxies, p.now)
		if wait > 0 {
			p.againIn(wait)
		}
		err = p.runBehindService(ctx, children, observation)
		observation.Service = p.view.ownServices[name]
		rulesDue = ruleDelay - time.Since(p.rulesChangedAt(balancer, children))
	}
	if children.IngressClass != nil {
		err = worse(err, p.ensureIngressClass(ctx, children.IngressClass))
	}

	switch {
	case isRefusal(err):
		observation.ChildProblem = p.childRefused(err)
	case !p.check(err) && !wasReady(balancer), children.Service != nil && observation.Service == nil, rulesDue > 0:
		p.againIn(max(rulesDue, 100*time.Millisecond))
		observation.ChildProblem = fault.Waitingf(status.ReasonProvisioning, "the load balancer's Service and proxies are being set up")
	}
	return observation
}

func (p *pass) childRefused(err error) *fault.Fault {
	p.againIn(refusalRest)
	return fault.New(status.ReasonChildRefused, "the API server refuses what this load balancer needs").
		WithRemedy("mend the field that it names, or ask an admin: %s", err.Error())
}

func (p *pass) ensureIngressClass(ctx context.Context, class *networkingv1.IngressClass) error {
	return ensureChild(ctx, p, class, func(from, to *networkingv1.IngressClass) { to.Spec = from.Spec })
}

// rulesChangedAt is when kube-proxy was last given work that Ready must wait for. Only for a
// virtual IP do speakers tell that it has the endpoints, and only there does Berth write the address.
func (p *pass) rulesChangedAt(balancer *plan.Balancer, wanted children.Children) time.Time {
	record := p.memory.children[idOf(wanted.Service)]
	if live := p.view.ownServices[wanted.Service.Name]; live != nil && children.AsksCluster(live) &&
		slices.ContainsFunc(live.Status.LoadBalancer.Ingress, func(point corev1.LoadBalancerIngress) bool {
			return point.IP != "" && !slices.Contains(balancer.Serving.Reachable, point.IP)
		}) {
		record.changedAt = time.Now()
		p.memory.children[idOf(wanted.Service)] = record
	}
	latest := record.changedAt
	for _, slice := range wanted.Slices {
		if at := p.memory.children[idOf(slice)].changedAt; balancer.Serving.Direct != nil && !wasReady(balancer) && at.After(latest) {
			latest = at
		}
	}
	return latest
}

// withholdAwaited keeps an address that was asked for by name out of the Service until a speaker has taken it. Another
// system may still serve it, and kube-proxy would divert that system's traffic on every node as soon as it is listed.
func (p *pass) withholdAwaited(balancer *plan.Balancer, desired *corev1.Service) {
	if !balancer.Named() {
		return
	}
	var listed []corev1.LoadBalancerIngress
	if live := p.view.ownServices[desired.Name]; live != nil {
		listed = live.Status.LoadBalancer.Ingress
	}
	points := &desired.Status.LoadBalancer.Ingress
	*points = slices.DeleteFunc(*points, func(point corev1.LoadBalancerIngress) bool {
		ip, _ := netip.ParseAddr(point.IP) // Berth wrote it.
		return !p.evidence.answered[ip] && !slices.ContainsFunc(listed, func(other corev1.LoadBalancerIngress) bool { return other.IP == point.IP })
	})
}

func (p *pass) runBehindService(ctx context.Context, children children.Children, observation status.Observation) error {
	live := observation.Deployment
	if live != nil {
		keepRestart(live, children.Deployment)
	}
	// The Service comes first, so that no proxy starts for an address that the cluster cannot route.
	err := p.ensureService(ctx, children.Service)
	for _, slice := range children.Slices {
		err = worse(err, ensureChild(ctx, p, slice, func(from, to *discoveryv1.EndpointSlice) {
			to.AddressType, to.Ports, to.Endpoints = from.AddressType, from.Ports, from.Endpoints
		}))
	}
	p.holdRolloutIfNeeded(children, observation)
	if live != nil || !isRefusal(err) {
		err = worse(err, ensureChild(ctx, p, children.Deployment, func(from, to *appsv1.Deployment) { to.Spec = from.Spec }))
	}
	return worse(err, ensureChild(ctx, p, children.Budget, func(from, to *policyv1.PodDisruptionBudget) { to.Spec = from.Spec }))
}

func ensureChild[T any, P builtinObject[T]](ctx context.Context, p *pass, desired P, copyOwned func(from, to P)) error {
	live, _ := p.existing[idOf(desired)].(P)
	_, err := ensure(ctx, p, desired, live, copyOwned)
	return err
}

func (p *pass) ensureService(ctx context.Context, desired *corev1.Service) error {
	live, _ := p.existing[idOf(desired)].(*corev1.Service)
	// A Service's first family cannot change. Where there are two their order means nothing; otherwise it is made again.
	if live != nil && len(live.Spec.IPFamilies) > 0 && live.Spec.IPFamilies[0] != desired.Spec.IPFamilies[0] {
		if len(desired.Spec.IPFamilies) == 1 {
			return cmp.Or(p.writes.delete(ctx, live.DeepCopy()), errStale)
		}
		slices.Reverse(desired.Spec.IPFamilies)
	}
	// The API server keeps the ClusterIPs and the node ports that an update leaves out.
	stored, err := ensure(ctx, p, desired, live, children.CopyService)
	if children.AsksCluster(desired) {
		return err
	}
	if isRefusal(err) {
		stored = live // even so, it must not go on listing an address that has been released
	}
	if stored == nil || equality.Semantic.DeepEqual(stored.Status.LoadBalancer, desired.Status.LoadBalancer) {
		return err
	}
	if live != nil {
		record := p.memory.children[idOf(desired)]
		record.changedAt = time.Now()
		p.memory.children[idOf(desired)] = record
	}
	return worse(err, setStatus(ctx, p.writes, stored.DeepCopy(), "/status/loadBalancer", desired.Status.LoadBalancer))
}

// keepRestart lets `kubectl rollout restart` work: undoing it would be a second rollout.
func keepRestart(live, desired *appsv1.Deployment) {
	const key = "kubectl.kubernetes.io/restartedAt"
	if at, restarted := live.Spec.Template.Annotations[key]; restarted {
		metav1.SetMetaDataAnnotation(&desired.Spec.Template.ObjectMeta, key, at)
	}
}

// worse keeps the error that says most.
func worse(x, y error) error {
	if isRefusal(y) && !isRefusal(x) || y != nil && errors.Is(x, errStale) {
		return y
	}
	return cmp.Or(x, y)
}

// forgetGone drops what is remembered of objects that no longer matter.
func (p *pass) forgetGone() {
	maps.DeleteFunc(p.memory.children, func(_ objectref.Ref, record childRecord) bool { return !record.pass.Equal(p.now) })
	maps.DeleteFunc(p.memory.lagging, func(_ string, behind lag) bool { return !behind.pass.Equal(p.now) })
	maps.DeleteFunc(p.memory.contested, func(_ objectref.Ref, at time.Time) bool { return time.Since(at) > 2*contestRest })
}
