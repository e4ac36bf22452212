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

const (
	// ConfigMapName is the ConfigMap of Berth's namespace that holds the Record.
	ConfigMapName = "berth-hosts"
	// recordKey names the format. Another format takes another key.
	recordKey = "hosts.v1.json"

	// Hold is how long a host that nothing routes is kept for its last owner, which may be deleting and re-applying its Ingress.
	Hold = 10 * time.Minute

	// The record fits a ConfigMap, and one namespace cannot fill it. A host that is left out goes by age alone.
	recordBytes    = 900 << 10
	namespaceBytes = 256 << 10
)

// Record has the owners of the hosts of each shared claim, by the claim's NAMESPACE/NAME.
type Record map[string]Hosts

// Equal reports whether two records have the same entries.
func (r Record) Equal(other Record) bool {
	return maps.EqualFunc(r, other, func(x, y Hosts) bool { return maps.EqualFunc(x, y, Entry.equal) })
}

// Hosts has the owner of each host.
type Hosts map[string]Entry

// Differences lists the hosts that only one of two records has, or whose entries differ.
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
	// SharedWith are the namespaces that the owner grants the host to.
	SharedWith []string `json:"sharedWith,omitempty"`
	Ingress    bool     `json:"ingress,omitempty"`
	Gateway    bool     `json:"gateway,omitempty"`
	// Released is when the owner stopped routing the host.
	Released time.Time `json:"released,omitzero"`
}

func (e Entry) equal(other Entry) bool {
	return e.Namespace == other.Namespace && slices.Equal(e.SharedWith, other.SharedWith) &&
		e.Ingress == other.Ingress && e.Gateway == other.Gateway && e.Released.Equal(other.Released)
}

// merges says that the owner routes the host only on Gateways, where Gateway API merges the routes that a listener allows.
func (e Entry) merges() bool { return e.Gateway && !e.Ingress }

func (e Entry) admits(namespace string, byGateway bool) bool {
	return e.Namespace == namespace || slices.Contains(e.SharedWith, namespace) || byGateway && e.merges()
}

// ReadRecord treats a missing or damaged record as empty. Each host then goes to its oldest route.
func ReadRecord(stored *corev1.ConfigMap) Record {
	var record Record
	if stored == nil || json.Unmarshal([]byte(stored.Data[recordKey]), &record) != nil {
		return nil
	}
	return record
}

// Data is the content of the ConfigMap.
func (r Record) Data() (map[string]string, error) {
	encoded, err := json.Marshal(r)
	return map[string]string{recordKey: string(encoded)}, err
}

// Next gives the record to store after these decisions. Unless due is zero, a hold ends then, and Next must be called again.
func (r Record) Next(decisions map[types.NamespacedName]*Owners, now time.Time) (next Record, due time.Time) {
	byClaim := make(map[string]*Owners, len(decisions))
	for claim, owners := range decisions {
		byClaim[claim.String()] = owners
	}
	for claim, recorded := range r {
		// The claim is gone or no longer shared. It may come back, so its hosts are held like any others.
		if byClaim[claim] == nil {
			byClaim[claim] = Decide(Input{Recorded: recorded})
		}
	}
	var rows []row
	for claim, owners := range byClaim {
		rows = slices.Grow(rows, len(r[claim]))
		for host, decided := range owners.hosts.All() {
			entry, kept := decided.next(now)
			if !kept {
				continue
			}
			if end := entry.Released.Add(Hold); end.After(now) && (due.IsZero() || end.Before(due)) {
				due = end
			}
			_, recorded := r[claim][host]
			rows = append(rows, row{claim, host, entry, recorded})
		}
	}
	next = Record{}
	for _, each := range fitting(rows) {
		if next[each.claim] == nil {
			next[each.claim] = Hosts{}
		}
		next[each.claim][each.host] = each.Entry
	}
	return next, due
}

// next starts and ends the hold on a host. The host then goes to the one namespace that has shared it, if there is one.
// While several namespaces share it, the entry stays, so that none of them loses its grant.
func (h hostDecision) next(now time.Time) (entry Entry, kept bool) {
	entry, users := h.Entry, h.users
	if entry.Namespace == "" {
		return Entry{}, false
	}
	if slices.ContainsFunc(users, func(user Key) bool { return user.Namespace == entry.Namespace }) {
		return entry, true
	}
	if entry.Released.IsZero() {
		entry.Released = now.UTC().Truncate(time.Second)
	}
	if now.Before(entry.Released.Add(Hold)) {
		return entry, true
	}
	if len(users) == 0 {
		return Entry{}, false
	}
	heir := Entry{Namespace: users[0].Namespace}
	for _, user := range users {
		if user.Namespace != heir.Namespace {
			return entry, true
		}
		heir.Gateway = heir.Gateway || user.Gateway
		heir.Ingress = heir.Ingress || !user.Gateway
	}
	return heir, true
}

// row is one host of the record.
type row struct {
	claim, host string
	Entry
	recorded bool
}

// size is at least the row's length in JSON, counting the claim's name apart.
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

// fitting leaves out the rows that there is no room for. Room goes first to the namespaces that need least.
// Within a namespace it goes first to the hosts that are routed, and among them to those that are recorded already.
func fitting(rows []row) []row {
	need := map[string]int{}
	claims := map[string]bool{}
	room, total, largest := recordBytes, 0, 0
	for _, each := range rows {
		need[each.Namespace] += each.size()
		total += each.size()
		largest = max(largest, need[each.Namespace])
		if !claims[each.claim] {
			claims[each.claim] = true
			room -= len(`"":{},`) + len(each.claim)
		}
	}
	if total <= room && largest <= namespaceBytes {
		return rows
	}
	byNamespace := map[string][]row{}
	for _, each := range rows {
		byNamespace[each.Namespace] = append(byNamespace[each.Namespace], each)
	}
	namespaces := slices.SortedFunc(maps.Keys(need), func(x, y string) int { return cmp.Or(cmp.Compare(need[x], need[y]), cmp.Compare(x, y)) })
	var kept []row
	for _, namespace := range namespaces {
		own, allowance := byNamespace[namespace], min(room, namespaceBytes)
		if need[namespace] > allowance {
			slices.SortFunc(own, func(x, y row) int {
				return cmp.Or(cmp.Compare(x.rank(), y.rank()), cmp.Compare(x.claim, y.claim), cmp.Compare(x.host, y.host))
			})
		}
		for _, each := range own {
			if each.size() <= allowance {
				allowance -= each.size()
				room -= each.size()
				kept = append(kept, each)
			}
		}
	}
	return kept
}

func (r row) rank() int {
	switch {
	case !r.Released.IsZero():
		return 2
	case !r.recorded:
		return 1
	}
	return 0
}
