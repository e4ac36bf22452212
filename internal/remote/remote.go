// Package remote connects Berth to the providers that run outside the cluster. It picks the F5 or Google Cloud driver,
// reads its credentials, and builds the description of what it should serve. The operator and berth dry-run call it.
//
// Start reading at remote.go. The drivers are in f5 and gcp, and worker runs them in the background.
//
// A berthv1.Engine names a load balancer's provider and holds that provider's settings. Here the provider is always F5
// or Google Cloud, and never nginx or Traefik.
package remote

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/internal/remote/f5"
	"github.com/berth-lb/berth/internal/remote/gcp"
	"github.com/berth-lb/berth/internal/routing"
)

// Driver is a remoteapi.Driver with a Close method, which drops its idle connections.
type Driver interface {
	remoteapi.Driver
	Close()
}

// Open returns the driver for the provider that the settings name. It sends no request.
func Open(settings berthv1.Engine, credentials remoteapi.Credentials) (Driver, error) {
	if settings.F5 != nil {
		return f5.New(*settings.F5, credentials)
	}
	return gcp.New(*settings.GCP, credentials)
}

// DryRun lists the writes that would create a load balancer.
func DryRun(settings berthv1.Engine, desired remoteapi.Desired) ([]remoteapi.Request, []fault.Fault, error) {
	if settings.F5 != nil {
		return f5.DryRun(*settings.F5, desired)
	}
	return gcp.DryRun(*settings.GCP, desired)
}

// Credentials extracts a provider's credentials from the Secret that the provider's settings name. The caller passes a
// nil Secret if it does not exist in the namespace.
func Credentials(settings berthv1.Engine, namespace string, secret *corev1.Secret) (remoteapi.Credentials, error) {
	name := plan.RemoteSettings(settings.ProviderSettings).CredentialsSecretName
	if name == "" {
		return remoteapi.Credentials{}, nil
	}
	keys := []string{berthv1.ServiceAccountKeyKey}
	if settings.F5 != nil {
		keys = []string{berthv1.UsernameKey, berthv1.PasswordKey}
	}
	if secret == nil {
		return remoteapi.Credentials{}, fault.New(remoteapi.ReasonCredentials, "Secret %s/%s does not exist", namespace, name).
			WithRemedy("ask an admin to create it, with %s", strings.Join(keys, " and "))
	}
	for _, key := range keys {
		if len(secret.Data[key]) == 0 {
			return remoteapi.Credentials{}, fault.New(remoteapi.ReasonCredentials, "Secret %s/%s has no %s", namespace, name, key).
				WithRemedy("ask an admin to add it")
		}
	}
	// A value that was read from a file often ends with a newline, which is not part of the username or password.
	trimmed := func(key string) string { return strings.TrimRight(string(secret.Data[key]), "\r\n") }
	return remoteapi.Credentials{
		Username:          trimmed(berthv1.UsernameKey),
		Password:          []byte(trimmed(berthv1.PasswordKey)),
		ServiceAccountKey: secret.Data[berthv1.ServiceAccountKeyKey],
		CA:                secret.Data[berthv1.CAKey],
	}, nil
}

// Owner returns the identity that marks a load balancer's objects at its provider.
func Owner(settings berthv1.Engine, balancer string) remoteapi.Owner {
	return remoteapi.Owner{Cluster: plan.RemoteSettings(settings.ProviderSettings).ClusterName, LoadBalancer: balancer}
}

// Describe returns what a load balancer's provider should serve. The caller must still complete the table's
// certificates.
func Describe(
	balancer *plan.Balancer, table *routing.Table, nodes []*corev1.Node, endpointSlices []*discoveryv1.EndpointSlice,
) remoteapi.Desired {
	provider := balancer.Serving.Remote
	families := balancer.Serving.Settings.IPFamilies
	desired := remoteapi.Desired{Owner: Owner(provider.Engine, balancer.Object.Name), Addresses: provider.Addresses, Table: table}
	desired.IPv4 = len(families) == 0 || slices.Contains(families, corev1.IPv4Protocol)
	desired.IPv6 = slices.Contains(families, corev1.IPv6Protocol)
	// Google Cloud needs the VM of each endpoint, unless a hybrid zone lets it take bare IP addresses.
	if provider.GCP != nil && provider.GCP.HybridZone == "" {
		desired.Machines = findMachines(table, nodes, endpointSlices)
	}
	return desired
}

// findMachines maps each endpoint address in the table to its Google Cloud VM. An address may be a node's or a pod's.
// A node's own address takes precedence over what an EndpointSlice claims.
func findMachines(
	table *routing.Table, nodes []*corev1.Node, endpointSlices []*discoveryv1.EndpointSlice,
) map[netip.Addr]remoteapi.Machine {
	wanted := map[netip.Addr]bool{}
	for _, backend := range table.Backends {
		for _, endpoint := range backend.Endpoints {
			wanted[endpoint.Address.Addr()] = true
		}
	}
	found := map[netip.Addr]remoteapi.Machine{}
	byNode := map[string]remoteapi.Machine{}
	for _, node := range nodes {
		// The provider ID of a VM has the form gce://PROJECT/ZONE/NAME.
		id, isVM := strings.CutPrefix(node.Spec.ProviderID, "gce://")
		if parts := strings.Split(id, "/"); isVM && len(parts) == 3 {
			byNode[node.Name] = remoteapi.Machine{Project: parts[0], Zone: parts[1], Name: parts[2]}
			for _, ip := range plan.NodeIPs(node) {
				if wanted[ip] {
					found[ip] = byNode[node.Name]
					wanted[ip] = false
				}
			}
		}
	}
	for _, slice := range endpointSlices {
		for endpoint := range endpoints.InSlice(slice, 0) {
			ip := endpoint.Address.Addr()
			machine, isVM := byNode[endpoint.Node]
			// Tenants can write EndpointSlices, so the node that a slice names is trusted only if the node could host
			// the address.
			isHostingNode := func(node *corev1.Node) bool { return node.Name == endpoint.Node && mayHost(node, ip) }
			if wanted[ip] && isVM && slices.ContainsFunc(nodes, isHostingNode) {
				found[ip] = machine
			}
		}
	}
	return found
}

// mayHost reports whether ip is in one of the node's pod ranges. A node with no pod range may host any address.
func mayHost(node *corev1.Node, ip netip.Addr) bool {
	return len(node.Spec.PodCIDRs) == 0 || slices.ContainsFunc(node.Spec.PodCIDRs, func(text string) bool {
		cidr, err := netip.ParsePrefix(text)
		return err == nil && cidr.Contains(ip)
	})
}
