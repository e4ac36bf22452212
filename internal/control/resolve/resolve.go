// Package resolve works out what a snapshot asks for. The operator, `berth run` and the other commands share it, so they cannot disagree.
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

// Resolution is the plan and the route tables.
type Resolution struct {
	Input plan.Input
	Plan  plan.Plan
	// Routes has the whole tables, with what Gateways add to them.
	Routes   ingress.Result
	Gateways gateway.Result
	// Network says who had the cluster's addresses.
	Network ingress.Network
	// HostRecord has the stored owners of shared claims' hosts.
	HostRecord hosts.Record
	// OwnSecrets are those of Berth's namespace, by name.
	OwnSecrets map[string]*corev1.Secret
	// ValidUntil, unless zero, is when time alone outdates it.
	ValidUntil time.Time
}

// Cluster resolves a world in which Berth has this namespace. The ledger may be nil, which loses only the order of reuse.
func Cluster(world *snapshot.World, namespace string, ledger ipam.Ledger, now time.Time) Resolution {
	return NewResolver(namespace).Cluster(world, ledger, now)
}

// Files resolves a world that comes from manifests, for `berth run`. With no API server to store load balancers
// between passes, settle makes the plan. It adds what it has stored to the input, and plans until nothing changes.
func Files(world *snapshot.World, settle func(*plan.Input) plan.Plan, now time.Time) Resolution {
	r := NewResolver("")
	next := Resolution{Input: r.planInput(world, nil, now)}
	next.Input.Standalone, next.Input.Services = true, nil // A Service of type LoadBalancer needs kube-proxy.
	next.Plan = settle(&next.Input)
	return r.translate(world, next, ReadGateways(world.GatewayAPI, &next.Input), true)
}

// ReadGateways adds what Berth's Gateways ask for to a plan's input.
func ReadGateways(objects gateway.Objects, in *plan.Input) *gateway.Reading {
	reading := gateway.Read(gateway.Source{
		Objects: objects, BalancerClasses: in.Classes, DefaultClass: plan.DefaultClass(in.Classes),
		NamespaceLabels: in.NamespaceLabels, Provisioned: plan.Provisioned(in.LoadBalancers),
	})
	in.Gateways = reading.Requests
	return reading
}

// IssuedTo leaves out a certificate from when the load balancer was another team's.
func (r *Resolution) IssuedTo(balancer *plan.Balancer) certificate.Bundle {
	if stored := r.issuedSecret(balancer); stored != nil {
		return certificate.FromSecret(stored)
	}
	return certificate.Bundle{}
}

func (r *Resolution) issuedSecret(balancer *plan.Balancer) *corev1.Secret {
	stored := r.OwnSecrets[plan.ChildName(balancer.Object.Name)]
	if stored == nil || stored.Labels[berthv1.LabelClaimNamespace] != balancer.Claim.Stored.Namespace {
		return nil
	}
	return stored
}

func serviceCIDRs(world *snapshot.World, namespace string) []string {
	var cidrs []string
	for _, each := range world.ServiceCIDRs {
		cidrs = append(cidrs, each.Spec.CIDRs...)
	}
	if len(world.ServiceCIDRs) > 0 {
		return cidrs
	}
	// An older cluster does not publish its ranges, but the feed's Service has an address in each.
	for _, service := range world.Services {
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

// UsersServices are those that have or want an address: of type LoadBalancer, or with external IPs.
// It leaves out the Services in front of proxies whose addresses are their claims'.
func UsersServices(services []*corev1.Service, namespace string) []*corev1.Service {
	var users []*corev1.Service
	for _, service := range services {
		addressed := service.Spec.Type == corev1.ServiceTypeLoadBalancer || len(service.Spec.ExternalIPs) > 0
		if addressed && (service.Namespace != namespace || !plan.IsChildName(service.Name) || children.AsksCluster(service)) {
			users = append(users, service)
		}
	}
	return users
}
