package judge

import (
	"slices"
	"strings"
	"time"

	"github.com/berth-lb/berth/test/soak/schedule"
)

// AliasSuffix ends the name of the Service that Berth makes for a Gateway, in the tenant's namespace.
const AliasSuffix = "-berth"

// Write is a request by Berth that stores or deletes something.
type Write struct {
	At                                                time.Time
	Verb, Namespace, Resource, Subresource, Name, URI string
}

// Writes judges a part of the audit log that ends with a rest.
func (j *Judge) Writes(writes []Write, rest Span) {
	renewals := 0
	for _, w := range writes {
		tenants := w.Namespace == schedule.TenantA || w.Namespace == schedule.TenantB
		// The log cannot tell a claim's finalizer from its spec. Object does.
		finalizer := w.Resource == "loadbalancerclaims" && (w.Verb == "patch" || w.Verb == "update")
		alias := w.Resource == "services" && strings.HasSuffix(w.Name, AliasSuffix)
		if tenants && w.Subresource != "status" && w.Resource != "events" && !finalizer && !alias {
			j.Broke(UsersSpec, w.At, w.Resource+" in "+w.Namespace, "%s %s", w.Verb, w.URI)
		}
		switch {
		case !rest.overlaps(instant(w.At)):
		case w.Resource == "leases":
			renewals++
		default:
			j.Broke(QuietAtRest, w.At, w.Resource, "%s %s", w.Verb, w.URI)
		}
	}
	if renewals == 0 {
		j.Broke(QuietAtRest, rest.From, "the audit log", "it shows no leader election, so its silence proves nothing")
	}
}

// Stored identifies the content of a user's object. The zero value is an object that does not exist.
type Stored struct {
	UID string
	// Generation counts the changes of a spec, in the kinds that have one.
	Generation int64
}

// Object compares a user's object with what the user last wrote.
func (j *Judge) Object(at time.Time, name string, wrote, found Stored) {
	if wrote != found {
		j.Broke(UsersSpec, at, name, "its author left it as %+v, and it is %+v", wrote, found)
	}
}

// Left lists the objects that exist once every site is gone, and did not before the first.
func Left(before, after []string) []string {
	// The operator makes these when it first needs them, and keeps them until Berth is removed.
	kept := []string{"secret/berth-ca", "configmap/berth-addresses", "configmap/berth-nodes"}
	return slices.DeleteFunc(slices.Clone(after), func(name string) bool { return slices.Contains(before, name) || slices.Contains(kept, name) })
}
