package hosts

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/objectref"
)

// This file picks the owners. A use records that one object routes one host. The record has the owners that the operator
// stored earlier, with one Entry for each host.

// Decide gives each host an owner. A recorded owner keeps its host, and any other host goes to its oldest Use.
// Age alone would not be safe, because a team can add any host to an old Ingress.
func Decide(in Input) *Owners {
	o := &Owners{namespace: in.Namespace, granted: map[Key]bool{}, contested: map[string]bool{}}
	for _, grant := range in.Grants {
		for _, namespace := range grant.Namespaces {
			o.granted[Key{Namespace: namespace, Host: grant.Host}] = true
		}
	}
	for _, use := range in.Uses {
		recorded := in.Recorded[use.Host]
		unowned := recorded.Namespace == ""
		newOnGateway := use.Gateway && !recorded.Gateway
		// A team's wildcard depends on the owners of the names under it, unless the record already gives the wildcard an
		// owner for this kind of route. IsIndependent needs to know which wildcards those are.
		if isWildcard(use.Host) && use.Namespace != in.Namespace && (unowned || newOnGateway) {
			o.contested[use.Host] = true
		}
	}
	newDraft(o).decide(in.Uses, in.Recorded)
	return o
}

// IsIndependent reports whether a host's owner can change without changing the owner of any other host.
// Only such a host may be passed to Revise.
func (o *Owners) IsIndependent(host string) bool {
	isContested := func(wildcard string) bool { return o.contested[wildcard] }
	return !isWildcard(host) && !slices.ContainsFunc(WildcardsOver(host), isContested)
}

// Revise returns new Owners in which only the changed hosts are decided again. The result equals that of Decide, but the
// work is proportional to the number of changed hosts. IsIndependent must be true of each changed host.
// The caller passes every use of the changed hosts, and the claim's whole record.
func (o *Owners) Revise(changed map[string]bool, uses []Use, recorded Hosts) *Owners {
	d := newDraft(&Owners{
		namespace:   o.namespace,
		granted:     o.granted,
		contested:   o.contested,
		hosts:       o.hosts.Fork(),
		ownersUnder: o.ownersUnder.Fork(),
	})
	recordedOfChanged := Hosts{}
	for host := range changed {
		if _, owned := d.entry(host); owned {
			d.countBelow(host, -1)
		}
		d.hosts.Delete(host)
		if entry, known := recorded[host]; known {
			recordedOfChanged[host] = entry
		}
	}
	d.decide(uses, recordedOfChanged)
	return d.Owners
}

// WildcardsOver returns the wildcards that could cover a host: *.b.test and *.test for a.b.test.
func WildcardsOver(host string) (wildcards []string) {
	for suffix := range wildcardSuffixes(host) {
		wildcards = append(wildcards, "*"+suffix)
	}
	return wildcards
}

func isWildcard(host string) bool { return strings.HasPrefix(host, "*") }

// draft is an Owners that Decide or Revise is still filling in.
type draft struct {
	*Owners
	// copied has the suffixes whose map in Owners.ownersUnder the draft may modify. The other maps are shared with an earlier Owners.
	copied map[string]bool
}

func newDraft(o *Owners) draft { return draft{Owners: o, copied: map[string]bool{}} }

// decide picks an owner for each host in the uses and the record, and then allows or refuses each use.
// The draft must not have any of these hosts yet.
func (d draft) decide(all []Use, recorded Hosts) {
	for host, entry := range recorded {
		d.assign(host, entry)
	}
	var uses []Use
	for _, use := range all {
		// A wildcard covers more names on a Gateway than on an Ingress. So a wildcard that was recorded for an Ingress
		// is checked again when a Gateway API route uses it.
		entry, known := recorded[use.Host]
		newOnGateway := known && use.Gateway && !entry.Gateway
		if newOnGateway && !d.isGranted(use.Key) && d.coversOtherNamespace(use.Key) {
			d.refuse(use)
		} else {
			uses = append(uses, use)
		}
	}
	// Update each recorded entry to show how its owner routes and shares the host now.
	entryIfOwner := entriesAsOwner(uses)
	for host, entry := range recorded {
		if current, stillRouted := entryIfOwner[Key{Namespace: entry.Namespace, Host: host}]; stillRouted {
			d.hosts.Set(host, hostDecision{Entry: current, countedAsMerging: entry.mergesRoutes(), refused: d.hosts.Get(host).refused})
		}
	}
	d.assignByAge(uses, entryIfOwner)
	for _, use := range uses {
		if _, owned := d.entry(use.Host); owned && d.mayUseOwnedHost(use.Key) {
			d.allow(use.Key)
		} else {
			d.refuse(use)
		}
	}
	d.sortRefused(all)
}

// assignByAge gives each host that has no owner yet to the oldest use that may take it.
func (d draft) assignByAge(uses []Use, entryIfOwner map[Key]Entry) {
	unrecorded := slices.DeleteFunc(slices.Clone(uses), func(use Use) bool {
		_, owned := d.entry(use.Host)
		return owned
	})
	slices.SortFunc(unrecorded, func(x, y Use) int { return cmp.Or(x.Created.Compare(y.Created), compareKeys(x.Key, y.Key)) })
	for _, use := range unrecorded {
		entry := entryIfOwner[Key{Namespace: use.Namespace, Host: use.Host}]
		if _, taken := d.entry(use.Host); !taken && d.mayTakeUnownedHost(use.Namespace, use.Host, entry) {
			d.assign(use.Host, entry)
		}
	}
}

// assign makes the entry's namespace the owner of a host.
func (d draft) assign(host string, entry Entry) {
	if entry.Namespace == "" {
		return // Only a record that was edited by hand has an entry with no namespace.
	}
	d.hosts.Set(host, hostDecision{Entry: entry, countedAsMerging: entry.mergesRoutes()})
	d.countBelow(host, 1)
}

// countBelow updates Owners.ownersUnder for each wildcard over a host. A sign of 1 adds the host's owner, and -1 removes
// that owner.
func (d draft) countBelow(host string, sign int) {
	decided := d.hosts.Get(host)
	for suffix, direct := range wildcardSuffixes(host) {
		if !d.copied[suffix] {
			own := map[ownerBelow]int{}
			maps.Copy(own, d.ownersUnder.Get(suffix))
			d.ownersUnder.Set(suffix, own)
			d.copied[suffix] = true
		}
		counts := d.ownersUnder.Get(suffix)
		owner := ownerBelow{namespace: decided.Namespace, direct: direct, merges: decided.countedAsMerging}
		counts[owner] += sign
		if counts[owner] == 0 {
			delete(counts, owner)
		}
		if len(counts) == 0 {
			d.ownersUnder.Delete(suffix)
			delete(d.copied, suffix)
		}
	}
}

func (d draft) allow(key Key) {
	decided := d.hosts.Get(key.Host)
	if i, listed := slices.BinarySearchFunc(decided.allowed, key, compareKeys); !listed {
		decided.allowed = slices.Insert(decided.allowed, i, key)
		d.hosts.Set(key.Host, decided)
	}
}

func (d draft) refuse(use Use) {
	decided := d.hosts.Get(use.Host)
	if decided.refused == nil {
		decided.refused = map[Key][]Use{}
		d.hosts.Set(use.Host, decided)
	}
	decided.refused[use.Key] = append(decided.refused[use.Key], use)
}

// sortRefused sorts the refused uses of each key, and keeps one use for each object.
// If an object has the host both in a rule and in its certificate, the rule's use is kept.
func (d draft) sortRefused(all []Use) {
	sorted := map[Key]bool{}
	for _, use := range all {
		uses := d.RefusedUses(use.Key)
		if len(uses) < 2 || sorted[use.Key] {
			continue
		}
		sorted[use.Key] = true
		slices.SortFunc(uses, func(x, y Use) int {
			return cmp.Or(objectref.Compare(x.Object, y.Object), compareBools(x.InCertificate, y.InCertificate))
		})
		d.hosts.Get(use.Host).refused[use.Key] = slices.CompactFunc(uses, func(x, y Use) bool { return x.Object == y.Object })
	}
}

// entriesAsOwner returns, for each namespace and host in the uses, the Entry to record if that namespace owns the host.
func entriesAsOwner(uses []Use) map[Key]Entry {
	wanted := make(map[Key]Entry, len(uses))
	for _, use := range uses {
		key := Key{Namespace: use.Namespace, Host: use.Host}
		entry := wanted[key]
		entry.Namespace = use.Namespace
		entry.Gateway = entry.Gateway || use.Gateway
		entry.Ingress = entry.Ingress || !use.Gateway
		entry.SharedWith = append(entry.SharedWith, use.SharedWith...)
		wanted[key] = entry
	}
	for key, entry := range wanted {
		if len(entry.SharedWith) > 0 {
			slices.Sort(entry.SharedWith)
			entry.SharedWith = slices.Compact(entry.SharedWith)
			wanted[key] = entry
		}
	}
	return wanted
}
