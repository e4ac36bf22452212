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

// CheckWrites checks Berth's writes in a part of the audit log. Berth must never write a tenant's objects, except for
// status, events, finalizers and a Gateway's Service. During the idle span it may write only leases.
func (j *Judge) CheckWrites(writes []Write, idle Span) {
	renewals := 0
	for _, w := range writes {
		tenants := w.Namespace == schedule.TenantA || w.Namespace == schedule.TenantB
		// The audit log does not show whether a write changed a claim's finalizer or its spec. CheckObject catches a
		// changed spec.
		finalizer := w.Resource == "loadbalancerclaims" && (w.Verb == "patch" || w.Verb == "update")
		alias := w.Resource == "services" && strings.HasSuffix(w.Name, AliasSuffix)
		if tenants && w.Subresource != "status" && w.Resource != "events" && !finalizer && !alias {
			j.RecordBreach(UsersSpec, w.At, w.Resource+" in "+w.Namespace, "%s %s", w.Verb, w.URI)
		}
		switch {
		case !idle.overlaps(instant(w.At)):
		case w.Resource == "leases":
			renewals++
		default:
			j.RecordBreach(NoIdleWrites, w.At, w.Resource, "%s %s", w.Verb, w.URI)
		}
	}
	if renewals == 0 {
		j.RecordBreach(NoIdleWrites, idle.From, "the audit log", "it shows no leader election, so its silence proves nothing")
	}
}

// Stored identifies the content of a user's object. The zero value is an object that does not exist.
type Stored struct {
	UID string
	// Generation counts the changes of a spec, in the kinds that have one.
	Generation int64
}

// CheckObject records a breach if a user's object differs from what the user last wrote.
func (j *Judge) CheckObject(at time.Time, name string, wrote, found Stored) {
	if wrote != found {
		j.RecordBreach(UsersSpec, at, name, "its author left it as %+v, and it is %+v", wrote, found)
	}
}

// LeftoverObjects lists the objects that exist after every frontend was deleted, and did not exist before the run.
func LeftoverObjects(before, after []string) []string {
	// The operator makes these when it first needs them, and keeps them until Berth is removed.
	kept := []string{"secret/berth-ca", "configmap/berth-addresses", "configmap/berth-nodes"}
	return slices.DeleteFunc(slices.Clone(after), func(name string) bool {
		return slices.Contains(before, name) || slices.Contains(kept, name)
	})
}
