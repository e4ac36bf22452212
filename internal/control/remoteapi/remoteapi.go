// Package remoteapi is what the providers outside the cluster have in common. It is pure.
package remoteapi

import (
	"context"
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/routing"
)

// Driver programs one device or project. It is safe for concurrent use on different owners. It remembers
// nothing that it needs, so after a crash at any step a new driver's call finishes the work.
type Driver interface {
	// Sync makes the owner's objects match, whatever their state, and returns once the provider
	// has taken it all. It changes nothing that lacks the owner's mark. A result may come with an error.
	Sync(ctx context.Context, desired Desired) (Result, error)
	// Remove returns nil once no object of the owner's is left.
	Remove(ctx context.Context, owner Owner) error
}

// Owner is whose an object is. Names and marks follow from it alone, so that a restored cluster finds its own.
type Owner struct {
	// Cluster is a DNS label of at most 32 bytes.
	Cluster string
	// LoadBalancer is the object's name: a DNS name of at most 253 bytes.
	LoadBalancer string
}

// Desired is one load balancer.
type Desired struct {
	Owner
	// Addresses come from a pool. A provider that gives its own gets none, and gives one of each family asked for.
	Addresses  []netip.Addr
	IPv4, IPv6 bool
	// Table has been through Restrict. Every certificate has a good pair, and the default one is routing.DefaultCertificate.
	Table *routing.Table
	// Machines has the Google Cloud VM behind each endpoint's address, where there is one.
	Machines map[netip.Addr]Machine
}

// Machine is a VM.
type Machine struct{ Project, Zone, Name string }

// Result is what the provider made of it.
type Result struct {
	// Addresses are where clients connect, IPv4 first.
	Addresses []netip.Addr
	// Refusals are what was left out or closed, such as a certificate past a limit. The rest is served.
	Refusals []fault.Fault
}

// Credentials are the entries of a class's Secret.
type Credentials struct {
	Username                    string
	Password, ServiceAccountKey secret.Bytes
	// CA is PEM. Without it the system's roots verify the provider.
	CA []byte
}

// Request is one write of a dry run. Its body holds no key and no credential.
type Request struct {
	Method, URL string
	// Body is JSON.
	Body []byte
}

// The reasons of a driver's errors, which are faults. Programs match on them, so they never change.
// Tenants read a fault's text, so it holds no credential, key or reply's body.
const (
	// ReasonUnreachable and ReasonBusy should pass with no one's help.
	ReasonUnreachable = "ProviderUnreachable"
	ReasonBusy        = "ProviderBusy"
	// ReasonCredentials also covers a missing permission, and a certificate that cannot be verified.
	ReasonCredentials = "ProviderCredentials"
	ReasonQuota       = "ProviderQuota"
	ReasonRefused     = "ProviderRefused"
	// ReasonConflict is another's object in the way.
	ReasonConflict = "ProviderConflict"
)

// Passing says that trying again may be all that a driver's fault takes.
func Passing(f *fault.Fault) bool { return f.Reason == ReasonUnreachable || f.Reason == ReasonBusy }

// CannotApply is why a driver closes a route with a filter that it does not know. To skip the filter could admit a client.
func CannotApply(provider string, filter routing.Filter) error {
	return fault.Errorf("provider %s cannot apply filter %s", provider, filter).WithRemedy("do without, or use a class with provider builtin")
}

// Members are a backend's ready endpoints, or while it has none its last resorts, sorted.
func Members(backend routing.Backend) []netip.AddrPort {
	var ready, spare []netip.AddrPort
	for _, endpoint := range backend.Endpoints {
		if endpoint.LastResort {
			spare = append(spare, endpoint.Address)
		} else {
			ready = append(ready, endpoint.Address)
		}
	}
	if len(ready) == 0 {
		ready = spare
	}
	slices.SortFunc(ready, netip.AddrPort.Compare)
	return slices.Compact(ready)
}
