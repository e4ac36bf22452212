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

// This file writes a load balancer's children: the Service, EndpointSlices, Deployment, PodDisruptionBudget and
// IngressClass that the operator creates for it. Package children renders them, and ensure writes each one.
//
// An observation is what the cache and the pods' reports show about the load balancer. A refusal is an error with which
// the API server rejects an object's content or the operator's rights.

// kubeProxySyncDelay is how long kube-proxy may need to apply a changed Service. kube-proxy syncs at most once a second.
const kubeProxySyncDelay = 1500 * time.Millisecond

// syncChildren creates and repairs the children that run a load balancer's proxies. It returns what is observed to be running.
func (r *reconciliation) syncChildren(ctx context.Context, balancer *plan.Balancer) status.Observation {
	observation := r.observe(balancer)
	name := plan.ChildName(balancer.Object.Name)
	observation.Deployment = r.existingDeployment(name)
	wanted := children.Render(r.options.Proxies, balancer, observation.Proxies, observation.Candidates, observation.Deployment)

	var err error
	var kubeProxyWait time.Duration
	if wanted.Service == nil { // The exposure is HostNetwork.
		observation.Deployment = nil
		err = r.syncHostNetwork(ctx, balancer, &observation)
	} else {
		r.withholdUnheldAddresses(balancer, wanted.Service)
		// This widens the PodDisruptionBudget by the number of proxies that cannot run, and says when to check that
		// again.
		wait := wanted.AllowMissingProxies(observation.Deployment, observation.Proxies, r.now)
		if wait > 0 {
			r.requeueAfter(wait)
		}
		err = r.syncBehindService(ctx, wanted, observation)
		observation.Service = r.view.ownServices[name]
		kubeProxyWait = kubeProxySyncDelay - time.Since(r.rulesChangedAt(balancer, wanted))
	}
	if wanted.IngressClass != nil {
		err = moreSerious(err, r.ensureIngressClass(ctx, wanted.IngressClass))
	}
	if isRefusal(err) {
		observation.ChildProblem = r.faultForRefusedChild(err)
		return observation
	}

	// A write that will be retried does not make a ready load balancer unready.
	written := r.noteResult(err)
	awaitsWrite := !written && !wasReady(balancer)
	awaitsService := wanted.Service != nil && observation.Service == nil
	if awaitsWrite || awaitsService || kubeProxyWait > 0 {
		r.requeueAfter(max(kubeProxyWait, 100*time.Millisecond))
		observation.ChildProblem = fault.Waitingf(status.ReasonProvisioning, "the load balancer's Service and proxies are being set up")
	}
	return observation
}

// existingDeployment returns a Deployment of Berth's namespace from the cache, or nil.
func (r *reconciliation) existingDeployment(name string) *appsv1.Deployment {
	ref := objectref.Ref{Kind: "Deployment", Namespace: r.options.namespace(), Name: name}
	deployment, _ := r.existing[ref].(*appsv1.Deployment)
	return deployment
}

// faultForRefusedChild turns the API server's refusal of a child into a fault for the claim, and schedules a retry.
func (r *reconciliation) faultForRefusedChild(err error) *fault.Fault {
	r.requeueAfter(refusalRetryDelay)
	return fault.New(status.ReasonChildRefused, "the API server refuses an object that this load balancer needs").
		WithRemedy("correct the field that this error names, or ask an admin: %s", err.Error())
}

func (r *reconciliation) ensureIngressClass(ctx context.Context, class *networkingv1.IngressClass) error {
	return ensureChild(ctx, r, class, func(from, to *networkingv1.IngressClass) { to.Spec = from.Spec })
}

// rulesChangedAt returns the time of the latest change that kube-proxy must apply before the load balancer is ready.
//
// A write to the Service always counts. Two more changes count for exposures other than VirtualIP:
// a new IP that the cluster's own load balancer puts in the Service's status, and a write to an EndpointSlice.
// With VirtualIP, Berth writes that status itself, and the speakers report when kube-proxy has the endpoints.
func (r *reconciliation) rulesChangedAt(balancer *plan.Balancer, wanted children.Children) time.Time {
	record := r.state.childRecords[refOf(wanted.Service)]
	live := r.view.ownServices[wanted.Service.Name]
	hasNewIP := func(ingress corev1.LoadBalancerIngress) bool {
		return ingress.IP != "" && !slices.Contains(balancer.Serving.Reachable, ingress.IP)
	}
	if live != nil && children.UsesClusterLoadBalancer(live) && slices.ContainsFunc(live.Status.LoadBalancer.Ingress, hasNewIP) {
		record.changedAt = time.Now()
		r.state.childRecords[refOf(wanted.Service)] = record
	}
	latest := record.changedAt
	// Direct is nil for exposure VirtualIP. EndpointSlices do not count for a ready load balancer either, or every
	// change of a proxy would make it unready.
	if balancer.Serving.Direct == nil || wasReady(balancer) {
		return latest
	}
	for _, slice := range wanted.Slices {
		if at := r.state.childRecords[refOf(slice)].changedAt; at.After(latest) {
			latest = at
		}
	}
	return latest
}

// withholdUnheldAddresses removes addresses from the desired Service's status until a speaker holds them.
// It applies only to addresses that a person chose, because another system may still serve those.
// As soon as the Service lists an address, kube-proxy diverts that address's traffic on every node.
func (r *reconciliation) withholdUnheldAddresses(balancer *plan.Balancer, desired *corev1.Service) {
	if !balancer.HasNamedAddresses() {
		return
	}
	var listed []corev1.LoadBalancerIngress
	if live := r.view.ownServices[desired.Name]; live != nil {
		listed = live.Status.LoadBalancer.Ingress
	}
	desiredStatus := &desired.Status.LoadBalancer
	desiredStatus.Ingress = slices.DeleteFunc(desiredStatus.Ingress, func(ingress corev1.LoadBalancerIngress) bool {
		ip, _ := netip.ParseAddr(ingress.IP) // Berth rendered this IP, so it is valid.
		isListed := slices.ContainsFunc(listed, func(other corev1.LoadBalancerIngress) bool { return other.IP == ingress.IP })
		return !r.reports.heldAddresses[ip] && !isListed
	})
}

// syncBehindService writes the Service, EndpointSlices, Deployment and PodDisruptionBudget of proxies that run behind a Service.
func (r *reconciliation) syncBehindService(ctx context.Context, wanted children.Children, observation status.Observation) error {
	live := observation.Deployment
	if live != nil {
		copyRestartAnnotation(live, wanted.Deployment)
	}
	// The Service is written first. If the API server refuses it, no Deployment is created, because no traffic could reach its proxies.
	err := r.ensureService(ctx, wanted.Service)
	for _, slice := range wanted.Slices {
		sliceErr := ensureChild(ctx, r, slice, func(from, to *discoveryv1.EndpointSlice) {
			to.AddressType = from.AddressType
			to.Ports = from.Ports
			to.Endpoints = from.Endpoints
		})
		err = moreSerious(err, sliceErr)
	}
	r.pauseRolloutIfNeeded(wanted, observation)
	if live != nil || !isRefusal(err) {
		deploymentErr := ensureChild(ctx, r, wanted.Deployment, func(from, to *appsv1.Deployment) { to.Spec = from.Spec })
		err = moreSerious(err, deploymentErr)
	}
	budgetErr := ensureChild(ctx, r, wanted.Budget, func(from, to *policyv1.PodDisruptionBudget) { to.Spec = from.Spec })
	return moreSerious(err, budgetErr)
}

// ensureChild calls ensure with the cache's copy of a child.
func ensureChild[T any, P builtinObject[T]](ctx context.Context, r *reconciliation, desired P, copyOwned func(from, to P)) error {
	live, _ := r.existing[refOf(desired)].(P)
	_, err := ensure(ctx, r, desired, live, copyOwned)
	return err
}

// ensureService creates or updates the Service in front of a load balancer's proxies.
// It also writes the addresses in the Service's status, unless the cluster provides them.
func (r *reconciliation) ensureService(ctx context.Context, desired *corev1.Service) error {
	live, _ := r.existing[refOf(desired)].(*corev1.Service)
	// Kubernetes does not let a Service's first IP family change. A single-stack Service is deleted, and the next reconcile
	// creates it again. A dual-stack Service keeps its order of families, which makes no difference to Berth.
	if live != nil && len(live.Spec.IPFamilies) > 0 && live.Spec.IPFamilies[0] != desired.Spec.IPFamilies[0] {
		if len(desired.Spec.IPFamilies) == 1 {
			if err := r.writer.delete(ctx, live.DeepCopy()); err != nil {
				return err
			}
			return errStale
		}
		slices.Reverse(desired.Spec.IPFamilies)
	}
	// The API server keeps the ClusterIPs and the node ports that an update leaves out.
	stored, err := ensure(ctx, r, desired, live, children.CopyService)
	if children.UsesClusterLoadBalancer(desired) {
		return err
	}
	if isRefusal(err) {
		stored = live // The status is written anyway, so that the Service does not go on listing a released address.
	}
	if stored == nil || equality.Semantic.DeepEqual(stored.Status.LoadBalancer, desired.Status.LoadBalancer) {
		return err
	}
	if live != nil {
		record := r.state.childRecords[refOf(desired)]
		record.changedAt = time.Now()
		r.state.childRecords[refOf(desired)] = record
	}
	return moreSerious(err, setStatus(ctx, r.writer, stored.DeepCopy(), "/status/loadBalancer", desired.Status.LoadBalancer))
}

// copyRestartAnnotation keeps the annotation that `kubectl rollout restart` sets. Removing it would start a second rollout.
func copyRestartAnnotation(live, desired *appsv1.Deployment) {
	const key = "kubectl.kubernetes.io/restartedAt"
	if at, restarted := live.Spec.Template.Annotations[key]; restarted {
		metav1.SetMetaDataAnnotation(&desired.Spec.Template.ObjectMeta, key, at)
	}
}

// moreSerious returns the more serious of two errors, or the first if they are equally serious.
// From most to least serious, the order is: a refusal, any other failure, errStale, nil.
func moreSerious(first, second error) error {
	onlySecondIsRefusal := isRefusal(second) && !isRefusal(first)
	if onlySecondIsRefusal || second != nil && errors.Is(first, errStale) {
		return second
	}
	return cmp.Or(first, second)
}

// pruneState drops the leader's records of children and proxies that this reconcile did not use, and of old Ingress conflicts.
func (r *reconciliation) pruneState() {
	maps.DeleteFunc(r.state.childRecords, func(_ objectref.Ref, record childRecord) bool { return !record.lastUsed.Equal(r.now) })
	maps.DeleteFunc(r.state.laggingProxies, func(_ string, lag proxyLag) bool { return !lag.lastUsed.Equal(r.now) })
	maps.DeleteFunc(r.state.statusRetakenAt, func(_ objectref.Ref, at time.Time) bool {
		return time.Since(at) > 2*contestedStatusDelay
	})
}
