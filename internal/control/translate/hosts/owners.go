// Package hosts decides which namespace owns each host of a shared claim. A host belongs to the namespace that routed
// it first, and another namespace needs a grant. The package is pure.
//
// The translators collect a Use for each host of an Ingress or a Gateway API route, call Decide, and ask the Owners
// before they add a route or a certificate. The operator stores the outcome as a Record. Start reading at Decide.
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

// Any stands for the host of a rule that names none.
const Any = "*"

// Key is what the rule looks at in a Use.
type Key struct {
	Namespace string
	// Host is exact, a wildcard such as *.example.com, or Any.
	Host string
	// Gateway is true for Gateway API's objects. Their routes merge with each other, and their wildcards cover any number of labels.
	Gateway bool
}

// Use says that one object routes one host.
type Use struct {
	Key
	// Object is the kind, namespace and name, such as "Ingress shop/store".
	Object objectref.Ref
	// Created is the object's creation time. It settles a host that has no recorded owner.
	Created time.Time
	// SharedWith are the namespaces that the object grants its hosts to.
	SharedWith []string
	// InCertificate says that the host is a name in the object's certificate, and not one of its rules'.
	InCertificate bool
}

// Input is what is known of one shared claim.
type Input struct {
	// Namespace is the claim's own. Its wildcards are fallbacks for every team, so they reserve no name.
	Namespace string
	Grants    []berthv1.HostGrant
	Uses      []Use
	Recorded  Hosts
}

// Owners is the decision for one shared claim. It never changes once made.
// The nil value stands for a claim that is not shared, and allows everything.
type Owners struct {
	namespace string
	granted   map[Key]bool
	hosts     cowmap.Map[hostDecision]
	// below counts the owners of the names under each wildcard, by the wildcard's suffix, such as ".example.com".
	below cowmap.Map[map[ownerBelow]int]
	// contested has the wildcards whose answer depends on who owns the names under them.
	contested map[string]bool
}

// hostDecision is the answer for one host. Its Entry is the zero value while the host has no owner.
type hostDecision struct {
	Entry
	// merged says that the owner is counted in Owners.below as one whose routes merge.
	merged bool
	// users are the allowed uses, sorted.
	users []Key
	// refused has the other uses.
	refused map[Key][]Use
}

// ownerBelow is an owner of some name under a wildcard.
type ownerBelow struct {
	namespace string
	// direct says that the name is one label below the wildcard.
	direct bool
	merges bool
}

// entry finds the owner of exactly this host.
func (o *Owners) entry(host string) (entry Entry, owned bool) {
	entry = o.hosts.Get(host).Entry
	return entry, entry.Namespace != ""
}

// Allows says whether a namespace may route a host, or set its certificate.
func (o *Owners) Allows(key Key) bool {
	if o == nil {
		return true
	}
	if len(o.RefusedUses(key)) > 0 {
		return false
	}
	if _, owned := o.entry(key.Host); owned {
		return o.admits(key)
	}
	return o.isFree(key.Namespace, key.Host, Entry{Ingress: !key.Gateway, Gateway: key.Gateway})
}

// Holds says that a namespace owns a host, or has an admin's grant for it. The wildcard certificate of such a namespace serves every team.
func (o *Owners) Holds(namespace, host string) bool {
	return o == nil || o.hosts.Get(host).Namespace == namespace || o.isGranted(Key{Namespace: namespace, Host: host})
}

// TakenByGateway says that another namespace may route the host on a Gateway, and does. Such a route takes the whole host from Ingresses.
func (o *Owners) TakenByGateway(namespace, host string) bool {
	return o != nil && slices.ContainsFunc(o.hosts.Get(host).users, func(user Key) bool { return user.Gateway && user.Namespace != namespace })
}

// Refused lists the uses that need a grant, sorted.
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

// RefusedUses has one use for each object behind one of Refused.
func (o *Owners) RefusedUses(key Key) []Use { return o.hosts.Get(key.Host).refused[key] }

// Obstacle finds another namespace's host that is in the way of a refused one: the same host, else the first that overlaps it.
// It is for admins: no tenant is told.
func (o *Owners) Obstacle(key Key) (host string, entry Entry) {
	if same, owned := o.entry(key.Host); owned && same.Namespace != key.Namespace {
		return key.Host, same
	}
	for suffix := range suffixes(key.Host) {
		wider, owned := o.entry("*" + suffix)
		if owned && wider.Namespace != key.Namespace && wider.Namespace != o.namespace {
			return "*" + suffix, wider
		}
	}
	suffix := strings.TrimPrefix(key.Host, "*")
	for name, below := range o.hosts.All() {
		ofAnother := below.Namespace != "" && below.Namespace != key.Namespace
		if ofAnother && strings.HasSuffix(name, suffix) && (host == "" || name < host) {
			host, entry = name, below.Entry
		}
	}
	return host, entry
}

// Owner names the namespace that has exactly this host. It is for admins: no tenant is told.
func (o *Owners) Owner(host string) (namespace string, owned bool) {
	entry, owned := o.entry(host)
	return entry.Namespace, owned
}

// NotGranted words the refusal of a host. It names nothing of the owner's.
func NotGranted(key Key) *fault.Fault {
	subject := "host " + key.Host + " belongs to"
	switch {
	case key.Host == Any:
		subject = "the requests for unknown hosts belong to"
	case strings.HasPrefix(key.Host, "*."):
		subject = "host " + key.Host + ", or a name that it covers, belongs to"
	}
	return fault.New(ReasonNotGranted, "%s another namespace on this load balancer", subject).
		WithRemedy("use another host, or ask its owner (annotation %s) or an admin (the class's hostGrants) to grant it to namespace %s. "+
			"A host stays its owner's for %.0f minutes after its last route is deleted", berthv1.AnnotationShareHostsWith, key.Namespace, Hold.Minutes())
}

// admits is the rule for a host that has an owner.
func (o *Owners) admits(key Key) bool {
	return o.hosts.Get(key.Host).admits(key.Namespace, key.Gateway) || o.isGranted(key)
}

func (o *Owners) isGranted(key Key) bool {
	return o.granted[Key{Namespace: key.Namespace, Host: key.Host}]
}

// isFree is the rule for a host that has no owner: no other namespace may have a wildcard over it, or a name under it.
func (o *Owners) isFree(namespace, host string, as Entry) bool {
	if o.isGranted(Key{Namespace: namespace, Host: host}) {
		return true
	}
	for suffix, direct := range suffixes(host) {
		wider, owned := o.entry("*" + suffix)
		if !owned || wider.Namespace == o.namespace || !direct && !wider.Gateway {
			continue
		}
		if !wider.admits(namespace, as.merges()) && !o.isGranted(Key{Namespace: namespace, Host: "*" + suffix}) {
			return false
		}
	}
	return (!as.Ingress || !o.coversOthers(Key{namespace, host, false})) && (!as.Gateway || !o.coversOthers(Key{namespace, host, true}))
}

// coversOthers says that a wildcard covers a name of another namespace.
func (o *Owners) coversOthers(key Key) bool {
	suffix, wild := strings.CutPrefix(key.Host, "*")
	if !wild || key.Namespace == o.namespace {
		return false
	}
	for owner := range o.below.Get(suffix) {
		covered := owner.direct || key.Gateway
		if covered && owner.namespace != key.Namespace && (!owner.merges || !key.Gateway) {
			return true
		}
	}
	return false
}

// suffixes yields ".b.test" and ".test" for a.b.test. direct is true where an Ingress's wildcard with that suffix covers the host.
func suffixes(host string) iter.Seq2[string, bool] {
	return func(yield func(suffix string, direct bool) bool) {
		rest, wild := strings.CutPrefix(host, "*.")
		for direct := !wild; strings.Contains(rest, "."); direct = false {
			rest = rest[strings.IndexByte(rest, '.'):]
			if !yield(rest, direct) {
				return
			}
			rest = rest[1:]
		}
	}
}

func compareKeys(x, y Key) int {
	return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Host, y.Host), falseFirst(x.Gateway, y.Gateway))
}

func falseFirst(x, y bool) int {
	switch {
	case x == y:
		return 0
	case x:
		return 1
	}
	return -1
}
