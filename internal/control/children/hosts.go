package children

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/plan"
)

// annotationReplacing marks a node whose proxy served until a rollout came to it. No
// other is replaced until it serves again, so settings that cannot run cost one node.
const annotationReplacing = berthv1.AnnotationPrefix + "replacing"

// Host is one node's part of a load balancer with exposure HostNetwork.
type Host struct {
	Site
	// Desired is the Deployment to store. If it is nil, Live stays as it is or, with Remove, goes.
	Desired, Live *appsv1.Deployment
	Remove        bool
	Proxies       []Proxy
	// Outdated says that its proxy is not yet the one that the settings ask for.
	Outdated bool
	// LacksPorts says that its proxy serves, but not every listener.
	LacksPorts bool
}

// Serves says that a proxy takes requests on the node's addresses, and is not about to stop.
func (h Host) Serves() bool { return len(h.Served()) > 0 }

// Served are the node's addresses that a proxy answers on. After one of two has changed, that is only the other.
func (h Host) Served() []string {
	if h.Remove || h.linkDown() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(h.Addresses), func(address string) bool {
		return !slices.ContainsFunc(h.Proxies, func(proxy Proxy) bool {
			return proxy.Serving && proxy.DeletionTimestamp == nil && listensOn(proxy.Spec, address)
		})
	})
}

// Halts says that a rollout waits for this node.
func (h Host) Halts() bool {
	return h.Live != nil && !h.Remove && h.Live.Annotations[annotationReplacing] != "" && !h.runs(h.Live) && !plan.OutOfTouch(h.Node)
}

func (h Host) runs(deployment *appsv1.Deployment) bool {
	return slices.ContainsFunc(h.Proxies, func(proxy Proxy) bool {
		return proxy.Serving && proxy.DeletionTimestamp == nil && proxy.Annotations[annotationRevision] == revisionOf(deployment)
	})
}

func revisionOf(deployment *appsv1.Deployment) string {
	return deployment.Spec.Template.Annotations[annotationRevision]
}

// PlanHosts says what each selected node should run. Existing has the host Deployments of every load balancer, by node.
func PlanHosts(options Options, balancer *plan.Balancer, sites []Site, proxies []Proxy, existing map[string][]*appsv1.Deployment) []Host {
	serving, meta := balancer.Serving, childMeta(options, balancer)
	hosts := make([]Host, len(sites))
	for i, site := range sites {
		host := Host{Site: site, Desired: hostDeployment(options, meta, serving, site)}
		if at := slices.IndexFunc(existing[site.Name], func(live *appsv1.Deployment) bool { return live.Name == host.Desired.Name }); at >= 0 {
			host.Live = existing[site.Name][at]
		}
		for _, proxy := range proxies {
			if proxy.Labels[labelHost] == host.Desired.Labels[labelHost] {
				host.Proxies = append(host.Proxies, proxy)
			}
		}
		host.admit(serving, existing[site.Name])
		hosts[i] = host
	}
	limitHosts(hosts, int(serving.Direct.MaxNodes))
	roll(hosts)
	return hosts
}

// admit leaves a node out if it cannot have a proxy.
func (h *Host) admit(serving *plan.Serving, neighbours []*appsv1.Deployment) {
	occupied := slices.ContainsFunc(h.Proxies, func(proxy Proxy) bool { return proxy.Spec.NodeName != "" && proxy.DeletionTimestamp == nil })
	taint := untolerated(serving.Settings.Tolerations, h.Node)
	if taint != nil && !occupied {
		h.Obstacle = tainted(h.Name, taint)
	}
	if h.Obstacle != nil {
		h.Desired, h.Remove = nil, !h.Obstacle.Waiting
		return
	}
	h.Outdated = h.Live != nil && (revisionOf(h.Live) != revisionOf(h.Desired) || h.Serves() && !h.runs(h.Desired))
	h.LacksPorts = h.Outdated && h.Serves() && !slices.ContainsFunc(h.Proxies, func(proxy Proxy) bool { return hasPorts(proxy.Spec, h.Desired.Spec.Template.Spec) })
	// The next proxy could not be scheduled, and a node that is left out would not stop the rollout.
	if taint != nil && h.Outdated && h.Serves() {
		h.Obstacle, h.Desired = tainted(h.Name, taint), nil
		return
	}
	// A pending pod would take the port the moment that the other claim's proxy is replaced.
	for _, other := range neighbours {
		theirs := other.Spec.Template.Spec
		ports := clashes(h.Desired.Spec.Template.Spec, theirs)
		if other == h.Live || len(ports) == 0 || h.Live != nil && (other.CreationTimestamp.IsZero() || OlderFirst(h.Live, other) < 0) && len(clashes(h.Live.Spec.Template.Spec, theirs)) > 0 {
			continue
		}
		holder := describeClaim(other.Labels, h.Desired.Labels[berthv1.LabelClaimNamespace])
		h.Obstacle, h.Desired, h.Remove = portTaken(h.Name, ports, holder), nil, !h.Serves()
		return
	}
}

func tainted(node string, taint *corev1.Taint) *fault.Fault {
	return fault.New(ReasonTainted, "node %s has the taint %s", node, taint.ToString()).
		WithRemedy("add a toleration for it, or leave the node out with nodeSelector")
}

// limitHosts holds the proxies to the class's limit. It favours the nodes that serve, then those that have a proxy.
// One that the scheduler has turned down takes no place, unless it is about to be tried again or a rollout waits for it.
func limitHosts(hosts []Host, limit int) {
	if limit == 0 {
		return
	}
	var serving, starting, wanted []*Host
	for i := range hosts {
		switch host := &hosts[i]; {
		case host.Remove, host.Live == nil && host.Desired == nil:
		case host.Live == nil:
			wanted = append(wanted, host)
		case host.Serves() || host.Halts():
			serving = append(serving, host)
		case host.Unschedulable() == nil || host.Outdated:
			starting = append(starting, host)
		}
	}
	ranked := slices.Concat(serving, starting, wanted)
	for _, host := range ranked[min(limit, len(ranked)):] {
		host.Desired, host.Remove, host.Obstacle = nil, true, fault.New(plan.ReasonLimitExceeded, "node %s is beyond the limit of %d proxies", host.Name, limit).
			WithRemedy("narrow nodeSelector, or ask an admin to raise the class's limits.replicas or the namespace's total")
	}
}

// roll lets one serving proxy be replaced at a time. One that does not serve has nothing to lose.
func roll(hosts []Host) {
	wait := slices.ContainsFunc(hosts, Host.Halts)
	for i := range hosts {
		host := &hosts[i]
		if host.Desired == nil || host.Live == nil {
			continue
		}
		replacing := host.Live.Annotations[annotationReplacing] != "" && !host.runs(host.Live)
		if revisionOf(host.Live) != revisionOf(host.Desired) && host.Serves() && !replacing {
			if wait {
				host.Desired = nil
				continue
			}
			replacing, wait = true, true
		}
		if replacing {
			metav1.SetMetaDataAnnotation(&host.Desired.ObjectMeta, annotationReplacing, "true")
		}
	}
}

// CopyHostDeployment copies what Berth owns of a node's Deployment.
func CopyHostDeployment(from, to *appsv1.Deployment) {
	to.Spec = from.Spec
	delete(to.Annotations, annotationReplacing)
	if mark := from.Annotations[annotationReplacing]; mark != "" {
		metav1.SetMetaDataAnnotation(&to.ObjectMeta, annotationReplacing, mark)
	}
}

// NodeOf is the node that a host Deployment is for, or empty if a hand edit has lost it.
func NodeOf(deployment *appsv1.Deployment) string {
	for _, term := range requiredTerms(deployment) {
		for _, field := range term.MatchFields {
			if field.Operator == corev1.NodeSelectorOpIn && len(field.Values) == 1 {
				return field.Values[0]
			}
		}
	}
	return ""
}

// OlderFirst orders Deployments as they have a right to a port.
func OlderFirst(x, y *appsv1.Deployment) int {
	return cmp.Or(x.CreationTimestamp.Compare(y.CreationTimestamp.Time), cmp.Compare(x.Name, y.Name))
}
