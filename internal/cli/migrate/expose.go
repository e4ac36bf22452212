package migrate

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/ipam"
)

// This file decides how clients reach the claim. It keeps the address or the host ports of the ingress-nginx controller
// where it can, and adds a finding where it cannot.

// chooseExposure sets the claim's exposure and addresses, so that clients reach the claim as they reach the
// controller.
func (t *takeover) chooseExposure() {
	service, pod := t.Controller.service, t.Controller.pod
	hasSourceRanges := service != nil &&
		(len(service.Spec.LoadBalancerSourceRanges) > 0 || service.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey] != "")
	if hasSourceRanges {
		t.reportLostAccessRule("loadBalancerSourceRanges", "Service "+t.Controller.Service,
			"put the ranges in a firewall, or in whitelist-source-range, "+
				"which does not cover TCP or UDP ports and is overridden by an Ingress's own list")
	}
	addresses, hostname := t.addresses()
	switch {
	case t.options.NewAddress: // A claim that names no address gets a free one from a pool.
	case len(addresses) > 0:
		t.takeAddresses(addresses)
	case hostname != "":
		t.exposeAs(berthv1.ExposureClusterLoadBalancer)
		t.addFinding(Different, "NewAddress",
			"%s belongs to Service %s, so the claim gets a new name from the same load balancer controller; "+
				"copy that Service's annotations to the class's spec.service, and move DNS",
			hostname, t.Controller.Service)
	case t.Controller.usesHostPorts():
		t.exposeAs(berthv1.ExposureHostNetwork)
		t.claim.NodeSelector = pod.Spec.NodeSelector
		// Kubernetes adds the node.kubernetes.io tolerations to pods by itself, so they are not copied.
		t.claim.Tolerations = slices.DeleteFunc(slices.Clone(pod.Spec.Tolerations), func(each corev1.Toleration) bool {
			return strings.HasPrefix(each.Key, "node.kubernetes.io/")
		})
		t.class.AllowedTolerations = t.claim.Tolerations
		t.addFinding(Same, "HostPorts",
			"the controller listens on host ports; "+
				"a proxy starts on each node of the claim's nodeSelector once those ports are free there. "+
				"If clients connect to a keepalived address, give that address with --address")
	case service != nil && service.Spec.Type == corev1.ServiceTypeNodePort:
		t.exposeAs(berthv1.ExposureNodePort)
		t.addFinding(Different, "NewAddress",
			"Service %s holds its node ports, so the claim gets other node ports, on the nodes that have a proxy; "+
				"once that Service is deleted, set each listener's nodePort", t.Controller.Service)
	case service != nil && !isExposed(service):
		t.addFinding(Blocked, "NewlyExposed",
			"only the cluster reaches Service %s, but the claim would take an address on the LAN; "+
				"if you want that, give --address or --new-address", t.Controller.Service)
	default:
		t.addFinding(Different, "NewAddress",
			"the controller's address is unknown, so the claim takes a free one; to keep the old one, give --address")
	}
}

// exposeAs sets the claim's exposure, and allows that exposure in the class.
func (t *takeover) exposeAs(exposure berthv1.Exposure) {
	t.claim.Exposure, t.class.AllowedExposures = exposure, []berthv1.Exposure{exposure}
}

// addresses returns the addresses to take over, at most one of each family. They come from the options, or else
// from the controller's Service. If the Service's status has a host name, that name is returned too.
func (t *takeover) addresses() (addresses []netip.Addr, hostname string) {
	service := t.Controller.service
	if len(t.options.Addresses) > 0 || service == nil || t.options.NewAddress {
		return t.options.Addresses, ""
	}
	var listed []string
	for _, point := range service.Status.LoadBalancer.Ingress {
		listed = append(listed, point.IP)
		hostname = cmp.Or(hostname, point.Hostname)
	}
	// A Service from a manifest file may have no status, but it may ask MetalLB or another controller for addresses.
	asked := cmp.Or(service.Annotations["metallb.io/loadBalancerIPs"],
		service.Annotations["metallb.universe.tf/loadBalancerIPs"], service.Spec.LoadBalancerIP)
	for _, text := range slices.Concat(listed, strings.Split(asked, ","), service.Spec.ExternalIPs) {
		address, err := ipam.ParseAddress(strings.TrimSpace(text))
		switch {
		case err != nil || slices.Contains(addresses, address):
		case slices.ContainsFunc(addresses, func(other netip.Addr) bool { return other.Is4() == address.Is4() }):
			t.addFinding(Different, "AddressDropped",
				"Service %s also has address %s, but a claim has only one address of each IP family; "+
					"move that address's clients, or choose it with --address", t.Controller.Service, address)
		default:
			addresses = append(addresses, address)
		}
	}
	return addresses, hostname
}

// takeAddresses puts the addresses in the claim, and adds a pool for the addresses that no existing pool has.
func (t *takeover) takeAddresses(addresses []netip.Addr) {
	claim := t.Manifests.Claim
	name := fmt.Sprintf("%s.%s", claim.Namespace, claim.Name)
	var unpooled []string
	for _, address := range addresses {
		t.claim.Addresses = append(t.claim.Addresses, address.String())
		// The pool that an earlier run printed does not count. It is printed again, so that the manifests are complete.
		if !slices.ContainsFunc(t.in.Plan.Pools, func(pool *berthv1.AddressPool) bool {
			return pool.Name != name && ipam.RangesContain(pool.Spec.Addresses, address)
		}) {
			unpooled = append(unpooled, address.String())
		}
	}
	if len(unpooled) > 0 {
		t.Manifests.Pool = &berthv1.AddressPool{
			TypeMeta:   metav1.TypeMeta{APIVersion: berthv1.APIVersion, Kind: berthv1.KindAddressPool},
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec: berthv1.AddressPoolSpec{
				Addresses:         unpooled,
				AutoAssign:        new(false),
				NamespaceSelector: onlyNamespace(claim.Namespace),
			},
		}
	}
}
