// Package remoteapi defines what the operator and the drivers of the remote providers (F5 and Google Cloud) share: the
// Driver interface, its input and result, and helpers that flatten a route table. It does no I/O.
//
// A driver is the code that programs one provider through its API. An owner is the load balancer that an object at the
// provider belongs to, and the owner's mark is what the driver writes on the object to record that.
//
// Start reading at remoteapi.go. hostrules.go turns routes into the ordered lists of hosts and paths that providers
// need.
package remoteapi

import (
	"context"
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/routing"
)

// Driver programs one device or project. Calls for different owners may run concurrently. A driver needs no state from
// earlier calls, so a new driver can finish the work after a crash at any step.
type Driver interface {
	// Sync makes the owner's objects at the provider match the desired state, and returns once the provider has applied
	// every change. It changes only objects that carry the owner's mark. It may return a partial result with an error.
	Sync(ctx context.Context, desired Desired) (Result, error)
	// Remove deletes the owner's objects. It returns nil only when none is left.
	Remove(ctx context.Context, owner Owner) error
}

// Owner identifies the load balancer that an object at a provider belongs to. Object names and ownership marks are
// derived only from the Owner, so a cluster that is restored from a backup finds its objects again.
type Owner struct {
	// Cluster is a DNS label of at most 32 bytes.
	Cluster string
	// LoadBalancer is the name of the LoadBalancer object: a DNS name of at most 253 bytes.
	LoadBalancer string
}

// Desired is what a provider should serve for one load balancer.
type Desired struct {
	Owner
	// Addresses come from a pool. The list is empty for a provider that allocates addresses itself.
	Addresses []netip.Addr
	// IPv4 and IPv6 tell a provider that allocates addresses itself which families need an address.
	IPv4, IPv6 bool
	// Table has already been restricted to the provider's capabilities. Every certificate in it matches its key. The
	// default certificate has the name routing.DefaultCertificate.
	Table *routing.Table
	// Machines maps an endpoint's address to the Google Cloud VM that hosts it, if that VM is known.
	Machines map[netip.Addr]Machine
}

// Machine identifies a Google Cloud VM.
type Machine struct{ Project, Zone, Name string }

// Result is what a Sync achieved.
type Result struct {
	// Addresses are where clients connect, IPv4 first.
	Addresses []netip.Addr
	// Refusals describe what the driver left out or closed, such as a certificate over a limit. The rest is served.
	Refusals []fault.Fault
}

// Credentials are the entries of a class's Secret.
type Credentials struct {
	Username                    string
	Password, ServiceAccountKey secret.Bytes
	// CA holds the PEM certificates that verify the provider. If it is empty, the system's roots are used.
	CA []byte
}

// Request is one write of a dry run. Its body holds no key and no credential.
type Request struct {
	Method, URL string
	// Body is JSON.
	Body []byte
}

// These are the reasons of the faults that a driver returns. Programs match on them, so they must not change. Tenants
// can read a fault, so its text must not include a credential, a key or the body of a provider's reply.
const (
	// ReasonUnreachable and ReasonBusy are transient: they should clear without a person's help.
	ReasonUnreachable = "ProviderUnreachable"
	ReasonBusy        = "ProviderBusy"
	// ReasonCredentials also covers a missing permission, and a certificate that cannot be verified.
	ReasonCredentials = "ProviderCredentials"
	ReasonQuota       = "ProviderQuota"
	ReasonRefused     = "ProviderRefused"
	// ReasonConflict means that an object with a different owner is in the way.
	ReasonConflict = "ProviderConflict"
)

// IsTransient reports whether a driver's fault may clear by itself, so that a retry is enough.
func IsTransient(f *fault.Fault) bool { return f.Reason == ReasonUnreachable || f.Reason == ReasonBusy }

// UnsupportedFilter returns the error with which a driver closes a route that has a filter unknown to the driver.
// Skipping the filter instead could admit a client that the filter would reject.
func UnsupportedFilter(provider string, filter routing.Filter) error {
	return fault.Errorf("provider %s cannot apply filter %s", provider, filter).
		WithRemedy("remove the setting that adds the filter, or use a class with provider builtin")
}

// Members returns the sorted addresses to which a provider should send a backend's traffic. They are those of the ready
// endpoints or, if none is ready, of the endpoints that are marked LastResort.
func Members(backend routing.Backend) []netip.AddrPort {
	var ready, lastResorts []netip.AddrPort
	for _, endpoint := range backend.Endpoints {
		if endpoint.LastResort {
			lastResorts = append(lastResorts, endpoint.Address)
		} else {
			ready = append(ready, endpoint.Address)
		}
	}
	if len(ready) == 0 {
		ready = lastResorts
	}
	slices.SortFunc(ready, netip.AddrPort.Compare)
	return slices.Compact(ready)
}
