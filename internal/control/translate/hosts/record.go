package hosts

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// This file stores the owners of hosts in a ConfigMap, as a Record. Without it, a team could take another team's host by
// adding the host to an older Ingress. A host stays reserved for its owner for ReservationPeriod after the owner stops
// routing it.

const (
	// ConfigMapName is the name of the ConfigMap in Berth's namespace that stores the Record.
	ConfigMapName = "berth-hosts"
	// recordKey is the Record's key in that ConfigMap. A new format must use a new key.
	recordKey = "hosts.v1.json"

	// ReservationPeriod is how long an owner keeps a host after it stops routing the host.
	// The owner may just be deleting and re-applying its Ingress.
	ReservationPeriod = 10 * time.Minute

	// maxRecordBytes keeps the record small enough for a ConfigMap, and maxNamespaceBytes keeps one namespace from filling it.
	// A host that does not fit is not recorded, so its owner is the namespace of the oldest object that uses it.
	maxRecordBytes    = 900 << 10
	maxNamespaceBytes = 256 << 10
)

// Record is the stored form of the host owners of all shared claims. Its key is the claim's NAMESPACE/NAME.
type Record map[string]Hosts

// Equal reports whether two records have the same entries.
func (r Record) Equal(other Record) bool {
	return maps.EqualFunc(r, other, func(x, y Hosts) bool { return maps.EqualFunc(x, y, Entry.equal) })
}

// Hosts maps each host of one claim to its owner.
type Hosts map[string]Entry

// Differences returns the hosts that are in only one of the two maps, or whose entries differ.
func (h Hosts) Differences(other Hosts) (hosts []string) {
	for host, ours := range h {
		if theirs, found := other[host]; !found || !ours.equal(theirs) {
			hosts = append(hosts, host)
		}
	}
	for host := range other {
		if _, found := h[host]; !found {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// Entry is a host's owner, and how the owner last routed the host.
type Entry struct {
	Namespace string `json:"namespace"`
	// SharedWith lists the namespaces that the owner grants the host to.
	SharedWith []string `json:"sharedWith,omitempty"`
	// Ingress and Gateway tell which kinds of object the owner routes the host with.
	Ingress bool `json:"ingress,omitempty"`
	Gateway bool `json:"gateway,omitempty"`
	// Released is when the owner stopped routing the host. It is zero while the owner routes the host.
	Released time.Time `json:"released,omitzero"`
}

func (e Entry) equal(other Entry) bool {
	return e.Namespace == other.Namespace && slices.Equal(e.SharedWith, other.SharedWith) &&
		e.Ingress == other.Ingress && e.Gateway == other.Gateway && e.Released.Equal(other.Released)
}

// mergesRoutes reports whether the owner routes the host only on Gateways. Other namespaces' Gateway API routes then
// need no grant, because Gateway API merges all the routes that a listener allows.
func (e Entry) mergesRoutes() bool { return e.Gateway && !e.Ingress }

// allows reports whether a namespace may route the entry's host with no grant from an admin.
func (e Entry) allows(namespace string, byGateway bool) bool {
	return e.Namespace == namespace || slices.Contains(e.SharedWith, namespace) || byGateway && e.mergesRoutes()
}

// ReadRecord decodes the record from its ConfigMap. A missing or damaged record reads as empty,
// so each host then goes to the namespace of the oldest object that uses it.
func ReadRecord(stored *corev1.ConfigMap) Record {
	var record Record
	if stored == nil || json.Unmarshal([]byte(stored.Data[recordKey]), &record) != nil {
		return nil
	}
	return record
}

// Data encodes the record as the data of its ConfigMap.
func (r Record) Data() (map[string]string, error) {
	encoded, err := json.Marshal(r)
	return map[string]string{recordKey: string(encoded)}, err
}

// Next returns the record to store after these decisions. It also returns when the next reservation ends, at which time
// the caller must call Next again. That time is zero if no host is reserved.
func (r Record) Next(decisions map[types.NamespacedName]*Owners, now time.Time) (next Record, due time.Time) {
	byClaim := make(map[string]*Owners, len(decisions))
	for claim, owners := range decisions {
		byClaim[claim.String()] = owners
	}
	for claim, recorded := range r {
		// The claim is gone or no longer shared. It may come back, so its hosts get the usual reservation.
		if byClaim[claim] == nil {
			byClaim[claim] = Decide(Input{Recorded: recorded})
		}
	}
	var rows []row
	for claim, owners := range byClaim {
		rows = slices.Grow(rows, len(r[claim]))
		for host, decided := range owners.hosts.All() {
			entry, kept := decided.nextEntry(now)
			if !kept {
				continue
			}
			end := entry.Released.Add(ReservationPeriod)
			if end.After(now) && (due.IsZero() || end.Before(due)) {
				due = end
			}
			_, recorded := r[claim][host]
			rows = append(rows, row{claim: claim, host: host, Entry: entry, recorded: recorded})
		}
	}
	next = Record{}
	for _, each := range rowsThatFit(rows) {
		if next[each.claim] == nil {
			next[each.claim] = Hosts{}
		}
		next[each.claim][each.host] = each.Entry
	}
	return next, due
}

// nextEntry returns the entry to store for a host, or false if the host should leave the record.
//
// When the owner stops routing the host, a reservation starts. When the reservation ends, the host goes to the namespace
// that still routes it. If several namespaces do, the old entry stays, so that none of them loses its grant.
func (h hostDecision) nextEntry(now time.Time) (entry Entry, kept bool) {
	entry = h.Entry
	if entry.Namespace == "" {
		return Entry{}, false
	}
	if slices.ContainsFunc(h.allowed, func(user Key) bool { return user.Namespace == entry.Namespace }) {
		return entry, true
	}
	if entry.Released.IsZero() {
		entry.Released = now.UTC().Truncate(time.Second)
	}
	if now.Before(entry.Released.Add(ReservationPeriod)) {
		return entry, true
	}
	if len(h.allowed) == 0 {
		return Entry{}, false
	}
	newOwner := Entry{Namespace: h.allowed[0].Namespace}
	for _, user := range h.allowed {
		if user.Namespace != newOwner.Namespace {
			return entry, true
		}
		newOwner.Gateway = newOwner.Gateway || user.Gateway
		newOwner.Ingress = newOwner.Ingress || !user.Gateway
	}
	return newOwner, true
}

// row is one host of the record.
type row struct {
	claim, host string
	Entry
	// recorded is true if the host is in the stored record already.
	recorded bool
}

// size returns an upper bound on the row's length in JSON. It does not include the claim's name.
func (r row) size() int {
	size := len(`"":{"namespace":"","ingress":true,"gateway":true},`) + len(r.host) + len(r.Namespace)
	if !r.Released.IsZero() {
		size += len(`,"released":"2006-01-02T15:04:05Z"`)
	}
	if len(r.SharedWith) > 0 {
		size += len(`,"sharedWith":[""]`) + len(strings.Join(r.SharedWith, `","`))
	}
	return size
}

// rowsThatFit returns the rows that fit in maxRecordBytes and maxNamespaceBytes.
// The namespaces that need the fewest bytes get space first. Within a namespace, dropOrder decides.
func rowsThatFit(rows []row) []row {
	neededBytes := map[string]int{}
	claims := map[string]bool{}
	free := maxRecordBytes
	var total, largest int
	for _, each := range rows {
		neededBytes[each.Namespace] += each.size()
		total += each.size()
		largest = max(largest, neededBytes[each.Namespace])
		if !claims[each.claim] {
			claims[each.claim] = true
			free -= len(`"":{},`) + len(each.claim)
		}
	}
	if total <= free && largest <= maxNamespaceBytes {
		return rows
	}
	byNamespace := map[string][]row{}
	for _, each := range rows {
		byNamespace[each.Namespace] = append(byNamespace[each.Namespace], each)
	}
	smallestFirst := slices.SortedFunc(maps.Keys(neededBytes), func(x, y string) int {
		return cmp.Or(cmp.Compare(neededBytes[x], neededBytes[y]), cmp.Compare(x, y))
	})
	var kept []row
	for _, namespace := range smallestFirst {
		own := byNamespace[namespace]
		bytesLeft := min(free, maxNamespaceBytes)
		if neededBytes[namespace] > bytesLeft {
			slices.SortFunc(own, func(x, y row) int {
				return cmp.Or(cmp.Compare(x.dropOrder(), y.dropOrder()), cmp.Compare(x.claim, y.claim), cmp.Compare(x.host, y.host))
			})
		}
		for _, each := range own {
			if each.size() <= bytesLeft {
				bytesLeft -= each.size()
				free -= each.size()
				kept = append(kept, each)
			}
		}
	}
	return kept
}

// dropOrder ranks a namespace's rows for when they do not all fit. Rows with a higher number are dropped first:
// reserved hosts, then new hosts, and last the routed hosts that are recorded already.
func (r row) dropOrder() int {
	switch {
	case !r.Released.IsZero():
		return 2
	case !r.recorded:
		return 1
	}
	return 0
}
