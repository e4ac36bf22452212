// Package hosts decides which namespace owns each host of a shared claim. A host belongs to the namespace that routed
// it first, and any other namespace needs a grant. The package does no I/O.
//
// The Ingress and Gateway API translators collect a Use for each host of each object, and pass the uses to Decide.
// They ask the resulting Owners before they add a route or a certificate. The operator stores the owners as a Record.
//
// Terms:
//   - use: the fact that one object routes one host, or has the host in its certificate.
//   - entry: a host's owner, and how the owner routes and shares the host.
//   - record: the entries that the operator has stored in a ConfigMap. A recorded owner keeps its host.
//   - reservation: the time for which an owner keeps a host after it has stopped routing the host.
//   - merging: Gateway API's rule that the routes of several namespaces on one host are all served.
//   - over and under: *.b.test and *.test are wildcards over a.b.test, which is a name under both.
//
// Start with Decide in decide.go. The rules are in owners.go, and the stored record is in record.go.
package hosts

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/cowmap"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
)

// ReasonNotGranted is the reason of the fault that a refused Use gets.
const ReasonNotGranted = "HostNotGranted"

// Any is the host of a rule that names no host.
const Any = "*"

// Key is the part of a Use that decides whether the use is allowed.
type Key struct {
	Namespace string
	// Host is an exact name, a wildcard such as *.example.com, or Any.
	Host string
	// Gateway is true for a Gateway API object and false for an Ingress. Gateway API routes of different namespaces can
	// share a host. A Gateway API wildcard covers any number of labels, while an Ingress wildcard covers one.
	Gateway bool
}

// Use records that one object routes one host.
type Use struct {
	Key
	// Object is the Ingress, route or other object that names the host.
	Object objectref.Ref
	// Created is the object's creation time. A host with no recorded owner goes to the oldest object.
	Created time.Time
	// SharedWith lists the namespaces that the object grants its hosts to.
	SharedWith []string
	// InCertificate is true if the host comes from the object's certificate and not from one of its rules.
	InCertificate bool
}

// Input is what Decide needs to know about one shared claim.
type Input struct {
	// Namespace is the claim's namespace. Its wildcards are fallbacks for every team, so they reserve no name.
	Namespace string
	// Grants are the hostGrants of the claim's class.
	Grants []berthv1.HostGrant
	Uses   []Use
	// Recorded has the owners that the operator stored earlier.
	Recorded Hosts
}

// Owners has the owner of each host of one shared claim. It is immutable.
// A nil *Owners represents a claim that is not shared, and allows everything.
type Owners struct {
	// namespace is the claim's namespace.
	namespace string
	// granted has the class's hostGrants. Gateway is false in every key.
	granted map[Key]bool
	// hosts has the owner and the uses of each host.
	hosts cowmap.Map[hostDecision]
	// ownersUnder counts the owners of the names under each wildcard. Its key is the wildcard's suffix, such as ".example.com".
	ownersUnder cowmap.Map[map[ownerBelow]int]
	// contested has the wildcards that a team is newly asking for. Each is allowed or refused depending on who owns the
	// names under it.
	contested map[string]bool
}

// hostDecision has the owner and the uses of one host. Its Entry is the zero value while the host has no owner.
type hostDecision struct {
	Entry
	// countedAsMerging is the value of ownerBelow.merges under which the owner was counted in Owners.ownersUnder. Entry
	// can change after the count, and Revise must subtract from the same counter.
	countedAsMerging bool
	// allowed has the keys of the allowed uses, sorted.
	allowed []Key
	// refused has the uses that need a grant.
	refused map[Key][]Use
}

// ownerBelow describes the owner of a name under a wildcard.
type ownerBelow struct {
	namespace string
	// direct is true if the name is exactly one label below the wildcard's suffix.
	direct bool
	// merges is true if the owner routes the name only on Gateways. See Entry.mergesRoutes.
	merges bool
}

// entry returns the owner of exactly this host. It ignores wildcards over the host.
func (o *Owners) entry(host string) (entry Entry, owned bool) {
	entry = o.hosts.Get(host).Entry
	return entry, entry.Namespace != ""
}

// Allows reports whether a namespace may route a host, or set the host's certificate.
func (o *Owners) Allows(key Key) bool {
	if o == nil {
		return true
	}
	if len(o.RefusedUses(key)) > 0 {
		return false
	}
	if _, owned := o.entry(key.Host); owned {
		return o.mayUseOwnedHost(key)
	}
	return o.mayTakeUnownedHost(key.Namespace, key.Host, Entry{Ingress: !key.Gateway, Gateway: key.Gateway})
}

// OwnsOrIsGranted reports whether a namespace owns a host or has an admin's grant for it.
// If this is true of a wildcard, the namespace's certificate for the wildcard serves every team.
func (o *Owners) OwnsOrIsGranted(namespace, host string) bool {
	return o == nil || o.hosts.Get(host).Namespace == namespace || o.isGranted(Key{Namespace: namespace, Host: host})
}

// IsTakenByGateway reports whether another namespace has an allowed Gateway API route for the host.
// Such a route takes the whole host away from Ingresses.
func (o *Owners) IsTakenByGateway(namespace, host string) bool {
	if o == nil {
		return false
	}
	return slices.ContainsFunc(o.hosts.Get(host).allowed, func(user Key) bool {
		return user.Gateway && user.Namespace != namespace
	})
}

// Refused returns the keys of the uses that need a grant, sorted.
func (o *Owners) Refused() []Key {
	if o == nil {
		return nil
	}
	var keys []Key
	for _, decided := range o.hosts.All() {
		keys = slices.AppendSeq(keys, maps.Keys(decided.refused))
	}
	slices.SortFunc(keys, compareKeys)
	return keys
}

// RefusedUses returns the refused uses that have this key, one for each object.
func (o *Owners) RefusedUses(key Key) []Use { return o.hosts.Get(key.Host).refused[key] }

// Obstacle finds the host of another namespace that causes a use to be refused. It tries the same host, then the
// wildcards over the host, and then the names under it. Show the result only to admins, because it names another team.
func (o *Owners) Obstacle(key Key) (host string, entry Entry) {
	if same, owned := o.entry(key.Host); owned && same.Namespace != key.Namespace {
		return key.Host, same
	}
	for suffix := range wildcardSuffixes(key.Host) {
		wider, owned := o.entry("*" + suffix)
		if owned && wider.Namespace != key.Namespace && wider.Namespace != o.namespace {
			return "*" + suffix, wider
		}
	}
	suffix := strings.TrimPrefix(key.Host, "*")
	for name, below := range o.hosts.All() {
		ownedByOther := below.Namespace != "" && below.Namespace != key.Namespace
		sortsFirst := host == "" || name < host
		if ownedByOther && strings.HasSuffix(name, suffix) && sortsFirst {
			host, entry = name, below.Entry
		}
	}
	return host, entry
}

// Owner returns the namespace that owns exactly this host. Show the result only to admins.
func (o *Owners) Owner(host string) (namespace string, owned bool) {
	entry, owned := o.entry(host)
	return entry.Namespace, owned
}

// Entries returns the current owners of the wanted hosts, in the form of a record. Show the result only to admins.
func (o *Owners) Entries(wanted func(host string) bool) Hosts {
	entries := Hosts{}
	for host, decided := range o.hosts.All() {
		if decided.Namespace != "" && wanted(host) {
			entries[host] = decided.Entry
		}
	}
	return entries
}

// NotGranted returns the fault for a refused host. The fault names neither the owner nor the owner's objects.
func NotGranted(key Key) *fault.Fault {
	subject := "host " + key.Host + " belongs to"
	switch {
	case key.Host == Any:
		subject = "the requests for unknown hosts belong to"
	case strings.HasPrefix(key.Host, "*."):
		subject = "host " + key.Host + ", or a name that it covers, belongs to"
	}
	return fault.New(ReasonNotGranted, "%s another namespace on this load balancer", subject).
		WithRemedy("use another host, or ask the host's owner (with annotation %s) or an admin (with the class's hostGrants) "+
			"to grant the host to namespace %s. The owner keeps a host for %.0f minutes after its last route is deleted",
			berthv1.AnnotationShareHostsWith, key.Namespace, ReservationPeriod.Minutes())
}

// mayUseOwnedHost reports whether the host's owner or an admin allows the use.
func (o *Owners) mayUseOwnedHost(key Key) bool {
	return o.hosts.Get(key.Host).allows(key.Namespace, key.Gateway) || o.isGranted(key)
}

// isGranted reports whether the class's hostGrants give the host to the namespace.
func (o *Owners) isGranted(key Key) bool {
	return o.granted[Key{Namespace: key.Namespace, Host: key.Host}]
}

// mayTakeUnownedHost reports whether a namespace may become the owner of a host that has none. Without a grant, the host
// must not be under another namespace's wildcard, and must not be a wildcard over another namespace's name.
// The Entry tells whether the namespace routes the host with Ingresses, with Gateways or with both.
func (o *Owners) mayTakeUnownedHost(namespace, host string, wanted Entry) bool {
	if o.isGranted(Key{Namespace: namespace, Host: host}) {
		return true
	}
	for suffix, direct := range wildcardSuffixes(host) {
		wider, owned := o.entry("*" + suffix)
		coversHost := direct || wider.Gateway
		// A wildcard reserves the host only if a team owns the wildcard, and the wildcard reaches that far down. The
		// wildcards of the claim's own namespace reserve nothing.
		if !owned || wider.Namespace == o.namespace || !coversHost {
			continue
		}
		if !wider.allows(namespace, wanted.mergesRoutes()) && !o.isGranted(Key{Namespace: namespace, Host: "*" + suffix}) {
			return false
		}
	}
	if wanted.Ingress && o.coversOtherNamespace(Key{Namespace: namespace, Host: host}) {
		return false
	}
	return !wanted.Gateway || !o.coversOtherNamespace(Key{Namespace: namespace, Host: host, Gateway: true})
}

// coversOtherNamespace reports whether the key's host is a wildcard that covers a name of another namespace.
// A name does not count if both namespaces use only Gateway API, because their routes then merge.
// It is always false for the claim's namespace, whose wildcards reserve no name.
func (o *Owners) coversOtherNamespace(key Key) bool {
	suffix, wild := strings.CutPrefix(key.Host, "*")
	if !wild || key.Namespace == o.namespace {
		return false
	}
	for owner := range o.ownersUnder.Get(suffix) {
		covered := owner.direct || key.Gateway
		routesMerge := owner.merges && key.Gateway
		if covered && owner.namespace != key.Namespace && !routesMerge {
			return true
		}
	}
	return false
}

// wildcardSuffixes yields the suffix of each wildcard over a host: ".b.test" and ".test" for a.b.test.
// With each suffix, it yields whether an Ingress wildcard of that suffix covers the host: *.b.test does, and *.test does not.
func wildcardSuffixes(host string) iter.Seq2[string, bool] {
	return func(yield func(suffix string, direct bool) bool) {
		rest, wild := strings.CutPrefix(host, "*.")
		direct := !wild
		for strings.Contains(rest, ".") {
			rest = rest[strings.IndexByte(rest, '.'):]
			if !yield(rest, direct) {
				return
			}
			rest = rest[1:]
			direct = false
		}
	}
}

func compareKeys(x, y Key) int {
	return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Host, y.Host), compareBools(x.Gateway, y.Gateway))
}

// compareBools sorts false before true.
func compareBools(x, y bool) int {
	switch {
	case x == y:
		return 0
	case x:
		return 1
	}
	return -1
}
