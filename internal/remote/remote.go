// Package remote picks the driver for a provider outside the cluster, and says what it should serve.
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

// Driver holds connections, which Close drops.
type Driver interface {
	remoteapi.Driver
	Close()
}

// Open makes a driver, and sends nothing.
func Open(engine berthv1.Engine, credentials remoteapi.Credentials) (Driver, error) {
	if engine.F5 != nil {
		return f5.New(*engine.F5, credentials)
	}
	return gcp.New(*engine.GCP, credentials)
}

// DryRun lists the writes that would create a load balancer.
func DryRun(engine berthv1.Engine, desired remoteapi.Desired) ([]remoteapi.Request, []fault.Fault, error) {
	if engine.F5 != nil {
		return f5.DryRun(*engine.F5, desired)
	}
	return gcp.DryRun(*engine.GCP, desired)
}

// Credentials reads the Secret that the settings name, which is nil if it is missing from the namespace.
func Credentials(engine berthv1.Engine, namespace string, stored *corev1.Secret) (remoteapi.Credentials, error) {
	name := plan.RemoteSettings(engine.Engines).CredentialsSecretName
	if name == "" {
		return remoteapi.Credentials{}, nil
	}
	keys := []string{berthv1.ServiceAccountKeyKey}
	if engine.F5 != nil {
		keys = []string{berthv1.UsernameKey, berthv1.PasswordKey}
	}
	if stored == nil {
		return remoteapi.Credentials{}, fault.New(remoteapi.ReasonCredentials, "Secret %s/%s does not exist", namespace, name).
			WithRemedy("ask an admin to create it, with %s", strings.Join(keys, " and "))
	}
	for _, key := range keys {
		if len(stored.Data[key]) == 0 {
			return remoteapi.Credentials{}, fault.New(remoteapi.ReasonCredentials, "Secret %s/%s has no %s", namespace, name, key).
				WithRemedy("ask an admin to add it")
		}
	}
	// A Secret that is made from a file ends with a newline, which no password does.
	line := func(key string) string { return strings.TrimRight(string(stored.Data[key]), "\r\n") }
	return remoteapi.Credentials{
		Username: line(berthv1.UsernameKey), Password: []byte(line(berthv1.PasswordKey)),
		ServiceAccountKey: stored.Data[berthv1.ServiceAccountKeyKey], CA: stored.Data[berthv1.CAKey],
	}, nil
}

// Owner marks a load balancer's objects at a provider.
func Owner(engine berthv1.Engine, balancer string) remoteapi.Owner {
	return remoteapi.Owner{Cluster: plan.RemoteSettings(engine.Engines).ClusterName, LoadBalancer: balancer}
}

// Describe says what a load balancer's provider should serve. The table's certificates are yet to be completed.
func Describe(balancer *plan.Balancer, table *routing.Table, nodes []*corev1.Node, endpointSlices []*discoveryv1.EndpointSlice) remoteapi.Desired {
	there, families := balancer.Serving.Remote, balancer.Serving.Settings.IPFamilies
	desired := remoteapi.Desired{Owner: Owner(there.Engine, balancer.Object.Name), Addresses: there.Addresses, Table: table}
	desired.IPv4, desired.IPv6 = len(families) == 0 || slices.Contains(families, corev1.IPv4Protocol), slices.Contains(families, corev1.IPv6Protocol)
	if there.GCP != nil && there.GCP.HybridZone == "" {
		desired.Machines = machines(table, nodes, endpointSlices)
	}
	return desired
}

// machines finds the VM of each of the table's endpoints, be it a node's address or a pod's.
func machines(table *routing.Table, nodes []*corev1.Node, endpointSlices []*discoveryv1.EndpointSlice) map[netip.Addr]remoteapi.Machine {
	used := map[netip.Addr]bool{}
	for _, backend := range table.Backends {
		for _, endpoint := range backend.Endpoints {
			used[endpoint.Address.Addr()] = true
		}
	}
	found, byNode := map[netip.Addr]remoteapi.Machine{}, map[string]remoteapi.Machine{}
	for _, node := range nodes {
		id, isVM := strings.CutPrefix(node.Spec.ProviderID, "gce://")
		if parts := strings.Split(id, "/"); isVM && len(parts) == 3 {
			byNode[node.Name] = remoteapi.Machine{Project: parts[0], Zone: parts[1], Name: parts[2]}
			for _, ip := range plan.NodeIPs(node) {
				if used[ip] {
					found[ip], used[ip] = byNode[node.Name], false
				}
			}
		}
	}
	for _, slice := range endpointSlices {
		for endpoint := range endpoints.In(slice, 0) {
			ip := endpoint.Address.Addr()
			machine, isVM := byNode[endpoint.Node]
			// Anyone can write a slice, so only its node's pod range makes an address a VM's, where the node has one.
			hosts := func(node *corev1.Node) bool { return node.Name == endpoint.Node && mayHost(node, ip) }
			if used[ip] && isVM && slices.ContainsFunc(nodes, hosts) {
				found[ip] = machine
			}
		}
	}
	return found
}

func mayHost(node *corev1.Node, ip netip.Addr) bool {
	return len(node.Spec.PodCIDRs) == 0 || slices.ContainsFunc(node.Spec.PodCIDRs, func(text string) bool {
		cidr, err := netip.ParsePrefix(text)
		return err == nil && cidr.Contains(ip)
	})
}
