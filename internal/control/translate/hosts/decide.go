package hosts

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/objectref"
)

// Decide gives each host an owner. A recorded owner keeps its host, and any other host goes to its oldest Use.
// Age alone would not do, since a team can add any host to an old Ingress.
func Decide(in Input) *Owners {
	o := &Owners{namespace: in.Namespace, granted: map[Key]bool{}, contested: map[string]bool{}}
	for _, grant := range in.Grants {
		for _, namespace := range grant.Namespaces {
			o.granted[Key{Namespace: namespace, Host: grant.Host}] = true
		}
	}
	for _, use := range in.Uses {
		recorded := in.Recorded[use.Host]
		if isWildcard(use.Host) && use.Namespace != in.Namespace && (recorded.Namespace == "" || use.Gateway && !recorded.Gateway) {
			o.contested[use.Host] = true
		}
	}
	newDraft(o).decide(in.Uses, in.Recorded)
	return o
}

// StandsAlone says that a host can be decided again by itself, since its owner bears on no wildcard's.
func (o *Owners) StandsAlone(host string) bool {
	return !isWildcard(host) && !slices.ContainsFunc(WildcardsOver(host), func(wildcard string) bool { return o.contested[wildcard] })
}

// Revise gives what Decide would when only some hosts have changed, and takes time only for those.
// Each of them must stand alone. It takes all of their uses, and the claim's whole record.
func (o *Owners) Revise(changed map[string]bool, uses []Use, recorded Hosts) *Owners {
	d := newDraft(&Owners{namespace: o.namespace, granted: o.granted, contested: o.contested, hosts: o.hosts.Fork(), below: o.below.Fork()})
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

// WildcardsOver gives *.b.test and *.test for a.b.test.
func WildcardsOver(host string) (wildcards []string) {
	for suffix := range suffixes(host) {
		wildcards = append(wildcards, "*"+suffix)
	}
	return wildcards
}

func isWildcard(host string) bool { return strings.HasPrefix(host, "*") }

// draft is an Owners that is still being made.
type draft struct {
	*Owners
	// copied has the suffixes whose counts in below are not shared with an earlier Owners.
	copied map[string]bool
}

func newDraft(o *Owners) draft { return draft{Owners: o, copied: map[string]bool{}} }

// decide adds hosts that the draft does not have yet.
func (d draft) decide(all []Use, recorded Hosts) {
	for host, entry := range recorded {
		d.give(host, entry)
	}
	var uses []Use
	for _, use := range all {
		// On a Gateway a wildcard covers more names than it did on the Ingress for which it was recorded.
		entry, known := recorded[use.Host]
		if known && use.Gateway && !entry.Gateway && !d.isGranted(use.Key) && d.coversOthers(use.Key) {
			d.refuse(use)
		} else {
			uses = append(uses, use)
		}
	}
	wanted := entriesWanted(uses)
	for host, entry := range recorded {
		if current, stillRouted := wanted[Key{Namespace: entry.Namespace, Host: host}]; stillRouted {
			d.hosts.Set(host, hostDecision{Entry: current, merged: entry.merges(), refused: d.hosts.Get(host).refused})
		}
	}
	d.giveByAge(uses, wanted)
	for _, use := range uses {
		if _, owned := d.entry(use.Host); owned && d.admits(use.Key) {
			d.allow(use.Key)
		} else {
			d.refuse(use)
		}
	}
	d.sortRefused(all)
}

// giveByAge gives each host that has no owner yet to its oldest use that may have it.
func (d draft) giveByAge(uses []Use, wanted map[Key]Entry) {
	unrecorded := slices.DeleteFunc(slices.Clone(uses), func(use Use) bool {
		_, owned := d.entry(use.Host)
		return owned
	})
	slices.SortFunc(unrecorded, func(x, y Use) int { return cmp.Or(x.Created.Compare(y.Created), compareKeys(x.Key, y.Key)) })
	for _, use := range unrecorded {
		entry := wanted[Key{Namespace: use.Namespace, Host: use.Host}]
		if _, taken := d.entry(use.Host); !taken && d.isFree(use.Namespace, use.Host, entry) {
			d.give(use.Host, entry)
		}
	}
}

func (d draft) give(host string, entry Entry) {
	if entry.Namespace == "" {
		return // The record was edited by hand.
	}
	d.hosts.Set(host, hostDecision{Entry: entry, merged: entry.merges()})
	d.countBelow(host, 1)
}

// countBelow adds a host's owner (1) to the wildcards over the host, or takes it away (-1).
func (d draft) countBelow(host string, sign int) {
	decided := d.hosts.Get(host)
	for suffix, direct := range suffixes(host) {
		if !d.copied[suffix] {
			own := map[ownerBelow]int{}
			maps.Copy(own, d.below.Get(suffix))
			d.below.Set(suffix, own)
			d.copied[suffix] = true
		}
		counts, owner := d.below.Get(suffix), ownerBelow{decided.Namespace, direct, decided.merged}
		counts[owner] += sign
		if counts[owner] == 0 {
			delete(counts, owner)
		}
		if len(counts) == 0 {
			d.below.Delete(suffix)
			delete(d.copied, suffix)
		}
	}
}

func (d draft) allow(key Key) {
	decided := d.hosts.Get(key.Host)
	if i, listed := slices.BinarySearchFunc(decided.users, key, compareKeys); !listed {
		decided.users = slices.Insert(decided.users, i, key)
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

// sortRefused lists each refused object once. An object's rule stands for it before its certificate does.
func (d draft) sortRefused(all []Use) {
	sorted := map[Key]bool{}
	for _, use := range all {
		uses := d.RefusedUses(use.Key)
		if len(uses) < 2 || sorted[use.Key] {
			continue
		}
		sorted[use.Key] = true
		slices.SortFunc(uses, func(x, y Use) int {
			return cmp.Or(objectref.Compare(x.Object, y.Object), falseFirst(x.InCertificate, y.InCertificate))
		})
		d.hosts.Get(use.Host).refused[use.Key] = slices.CompactFunc(uses, func(x, y Use) bool { return x.Object == y.Object })
	}
}

// entriesWanted gives the entry that each namespace would have as the owner of each of its hosts.
func entriesWanted(uses []Use) map[Key]Entry {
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
