// Package resolve turns a snapshot into the plan and the route tables. It runs the planner and then the Ingress and
// Gateway API translators. The operator, `berth run` and the other commands all use this package, so they cannot disagree.
//
// A snapshot has the cluster's objects at one moment. A translator turns Ingresses or Gateway API routes into route
// tables. A target is a claim as the Ingress translator sees it. A load balancer's children are the objects that run its
// proxies. A call is a connection that a route makes a proxy open to a host or IP address that the route gives.
//
// Start with Resolution and Cluster in resolve.go. Then read Resolver in resolver.go, which has the pipeline itself and
// reuses earlier results. trial.go translates objects that are not in the cluster yet. The other files each compute one
// input of the pipeline.
package resolve

import (
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/certificate"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/ipam"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// Resolution is the plan and the route tables for one snapshot.
type Resolution struct {
	Input plan.Input
	Plan  plan.Plan
	// Routes is the result of the Ingress translation. Its tables are complete: they also have the Gateways' routes
	// and the issued certificates.
	Routes   ingress.Result
	Gateways gateway.Result
	// RoutesInput is the input of the Ingress translation.
	RoutesInput ingress.Input
	// Network has the addresses of the cluster's nodes and pods, as the translation saw them.
	Network ingress.Network
	// HostRecord has the stored record of which namespace owns each host of a shared claim.
	HostRecord hosts.Record
	// OwnSecrets has the Secrets of Berth's namespace, by name.
	OwnSecrets map[string]*corev1.Secret
	// ValidUntil is when the resolution becomes outdated even if no object changes. The zero time means never.
	ValidUntil time.Time
}

// Cluster resolves one snapshot of a cluster in which Berth runs in the given namespace.
// The ledger may be nil. Stored LoadBalancers keep their addresses either way, but the plan then knows of no released
// address, and may give a new claim another address than the operator would.
func Cluster(snap *snapshot.Snapshot, namespace string, ledger ipam.Ledger, now time.Time) Resolution {
	return NewResolver(namespace).Cluster(snap, ledger, now)
}

// Files resolves a snapshot that comes from manifests, for `berth run`.
// There is no API server to store LoadBalancers between reconciles, so the caller's buildPlan makes the plan.
// That function must add the LoadBalancers that it has stored to the input, and plan again until nothing changes.
func Files(snap *snapshot.Snapshot, buildPlan func(*plan.Input) plan.Plan, now time.Time) Resolution {
	r := NewResolver("")
	next := Resolution{Input: r.planInput(snap, nil, now)}
	next.Input.Standalone = true
	next.Input.Services = nil // A Service of type LoadBalancer needs kube-proxy.
	next.Plan = buildPlan(&next.Input)
	return r.translate(snap, next, ReadGateways(snap.GatewayAPI, &next.Input), true)
}

// ReadGateways finds Berth's Gateways, and stores their requests for load balancers in the plan's input.
func ReadGateways(objects gateway.Objects, in *plan.Input) *gateway.Reading {
	reading := gateway.Read(gateway.Source{
		Objects:         objects,
		BalancerClasses: in.Classes,
		DefaultClass:    plan.DefaultClass(in.Classes),
		NamespaceLabels: in.NamespaceLabels,
		Provisioned:     plan.ProvisionedGateways(in.LoadBalancers),
	})
	in.Gateways = reading.Requests
	return reading
}

// IssuedCertificate returns the stored default certificate of a load balancer, or an empty Bundle if there is none.
func (r *Resolution) IssuedCertificate(balancer *plan.Balancer) certificate.Bundle {
	if stored := r.issuedSecret(balancer); stored != nil {
		return certificate.FromSecret(stored)
	}
	return certificate.Bundle{}
}

// issuedSecret returns the Secret with a load balancer's default certificate, or nil.
// It ignores a Secret that was issued while the load balancer belonged to another namespace.
func (r *Resolution) issuedSecret(balancer *plan.Balancer) *corev1.Secret {
	stored := r.OwnSecrets[plan.ChildName(balancer.Object.Name)]
	if stored == nil || stored.Labels[berthv1.LabelClaimNamespace] != balancer.Claim.Stored.Namespace {
		return nil
	}
	return stored
}

// serviceCIDRs returns the cluster's ranges for Service IPs.
func serviceCIDRs(snap *snapshot.Snapshot, namespace string) []string {
	var cidrs []string
	for _, each := range snap.ServiceCIDRs {
		cidrs = append(cidrs, each.Spec.CIDRs...)
	}
	if len(snap.ServiceCIDRs) > 0 {
		return cidrs
	}
	// An older cluster does not publish its ranges. The feed's Service has an IP in each range, so those IPs
	// are used instead. They at least tell the plan which IP families the cluster has.
	for _, service := range snap.Services {
		if service.Namespace != namespace || service.Name != children.FeedName {
			continue
		}
		for _, text := range service.Spec.ClusterIPs {
			if ip, err := netip.ParseAddr(text); err == nil {
				cidrs = append(cidrs, netip.PrefixFrom(ip, ip.BitLen()).String())
			}
		}
	}
	return cidrs
}

// UsersServices returns the Services that have or want an external address: those of type LoadBalancer or with external IPs.
// It omits Berth's own Services in front of proxies, whose addresses belong to their claims.
// The exception is exposure ClusterLoadBalancer, whose Service gets its address as a user's Service does.
func UsersServices(services []*corev1.Service, namespace string) []*corev1.Service {
	var users []*corev1.Service
	for _, service := range services {
		if service.Spec.Type != corev1.ServiceTypeLoadBalancer && len(service.Spec.ExternalIPs) == 0 {
			continue
		}
		isChild := service.Namespace == namespace && plan.IsChildName(service.Name)
		if !isChild || children.UsesClusterLoadBalancer(service) {
			users = append(users, service)
		}
	}
	return users
}
