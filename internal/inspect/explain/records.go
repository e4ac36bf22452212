package explain

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/routing"
)

// This file is `berth dns`. It lists the DNS records that point each served name at its load balancer, and formats them
// as a hosts file or a zone file.

// Record is a DNS record that a load balancer needs.
type Record struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Value string `json:"value"`
	Claim string `json:"claim"`
}

// Conflict is a DNS name that several load balancers serve.
type Conflict struct {
	Name   string   `json:"name"`
	Claims []string `json:"claims"`
	// claimTitles names the claims in a message.
	claimTitles string
}

func (c Conflict) String() string {
	return fmt.Sprintf("%s is served by %s; point it at one, or remove it from the others", c.Name, c.claimTitles)
}

// RecordSet is the output of `berth dns`: the records that should be published.
type RecordSet struct {
	// Records are sorted by name.
	Records   []Record   `json:"records"`
	Conflicts []Conflict `json:"conflicts"`
	// Notes say which names have no record, and why.
	Notes []string `json:"notes"`
}

// servedNames lists the DNS names that need a record for a load balancer, sorted. With a namespace, it lists only the hosts of
// that namespace's routes. With "", it lists the hosts of all routes and the names in the default certificate.
func servedNames(table *routing.Table, serving *plan.Serving, namespace string) []string {
	var names []string
	for _, route := range table.Routes {
		if namespace == "" || route.Owner == namespace {
			names = append(names, route.Host)
		}
	}
	if namespace == "" {
		names = append(names, table.DefaultCertificateNames...)
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		_, err := netip.ParseAddr(name)
		isIPAddress := err == nil
		isBalancersOwnName := slices.Contains(serving.Reachable, name)
		return name == "" || isIPAddress || isBalancersOwnName
	})
}

// Records lists the DNS records for every name that is served.
// With a namespace, it lists only the names of that namespace's claims, and of its routes on other namespaces' claims.
func Records(in Input, namespace string) RecordSet {
	set := RecordSet{Records: []Record{}, Conflicts: []Conflict{}, Notes: []string{}}
	claimsByName := map[string][]*plan.Claim{}
	listed := map[string]bool{}
	for _, claim := range in.Plan.Claims {
		if !isServing(claim) {
			continue
		}
		table := in.Routes.Tables[claim.Key()]
		serving := claim.Balancer.Serving
		for _, name := range servedNames(table, serving, "") {
			claimsByName[name] = append(claimsByName[name], claim)
		}
		// For the namespace's own claim, list every name. For another namespace's claim, list only this namespace's
		// routes.
		routeNamespace := namespace
		if claim.Stored.Namespace == namespace {
			routeNamespace = ""
		}
		for _, name := range servedNames(table, serving, routeNamespace) {
			listed[name] = true
			set.Records = append(set.Records, recordsFor(name, claimName(claim), serving.Reachable)...)
			if len(serving.Reachable) == 0 {
				set.Notes = append(set.Notes, fmt.Sprintf("%s has no record, since %s has no address yet", name, claim.Title()))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(listed)) {
		if len(claimsByName[name]) > 1 {
			set.Conflicts = append(set.Conflicts, newConflict(name, claimsByName[name]))
		}
	}
	slices.SortStableFunc(set.Records, func(a, b Record) int { return cmp.Compare(a.Name, b.Name) })
	return set
}

func newConflict(name string, claims []*plan.Claim) Conflict {
	conflict := Conflict{Name: name}
	var titles []string
	for _, claim := range claims {
		conflict.Claims = append(conflict.Claims, claimName(claim))
		titles = append(titles, claim.Title())
	}
	if slices.ContainsFunc(claims, func(claim *plan.Claim) bool { return claim.Gateway != nil }) {
		conflict.claimTitles = JoinFirst(titles, " and ")
	} else {
		conflict.claimTitles = "claims " + JoinFirst(conflict.Claims, " and ")
	}
	return conflict
}

// recordsFor returns the records that point a name at a load balancer, which is reachable at IP addresses or host names.
// It returns a CNAME only if there is no IP address, because a CNAME must be the only record of its name.
func recordsFor(name, claim string, reachable []string) []Record {
	var records []Record
	for _, text := range reachable {
		address, err := netip.ParseAddr(text)
		if err != nil {
			continue
		}
		record := Record{Name: name, Type: "AAAA", Value: text, Claim: claim}
		if address.Is4() {
			record.Type = "A"
		}
		records = append(records, record)
	}
	if len(records) == 0 && len(reachable) > 0 {
		return []Record{{Name: name, Type: "CNAME", Value: strings.TrimSuffix(reachable[0], "."), Claim: claim}}
	}
	return records
}

// InZone returns only the records that the zone with this origin can have. It adds a note for each name that it drops.
func (s RecordSet) InZone(origin string) RecordSet {
	isOutside := func(name string) bool { return !strings.HasSuffix("."+name, "."+origin) }
	kept := RecordSet{Records: []Record{}, Notes: slices.Clone(s.Notes)}
	kept.Conflicts = slices.DeleteFunc(slices.Clone(s.Conflicts), func(conflict Conflict) bool { return isOutside(conflict.Name) })
	for _, record := range s.Records {
		switch {
		case isOutside(record.Name):
			kept.Notes = append(kept.Notes, record.Name+" is outside zone "+origin)
		case record.Name == origin && record.Type == "CNAME":
			kept.Notes = append(kept.Notes, "a zone's apex cannot be a CNAME; give "+origin+" your DNS provider's alias to "+record.Value)
		default:
			kept.Records = append(kept.Records, record)
		}
	}
	kept.Notes = slices.Compact(kept.Notes)
	return kept
}

// HostsLines formats the records as the lines of a hosts file.
func (s RecordSet) HostsLines() []string {
	return s.formatLines("# ", func(r Record) string {
		switch {
		case r.Type == "CNAME":
			return fmt.Sprintf("# %s is an alias of %s, which a hosts file cannot hold; use --format zone", r.Name, r.Value)
		case strings.HasPrefix(r.Name, "*."):
			return fmt.Sprintf("# %s %s: a hosts file cannot hold a wildcard; list each name, or use --format zone", r.Value, r.Name)
		}
		return r.Value + " " + r.Name
	})
}

// ZoneLines formats the records as the lines of a zone file. If the origin is not empty, the names are relative to it.
func (s RecordSet) ZoneLines(origin string, ttl uint32) []string {
	lines := s.formatLines("; ", func(r Record) string {
		name := r.Name + "."
		if r.Name == origin {
			name = "@"
		} else if origin != "" {
			name = strings.TrimSuffix(r.Name, "."+origin)
		}
		if r.Type == "CNAME" {
			r.Value += "."
		}
		return fmt.Sprintf("%s %d IN %s %s", name, ttl, r.Type, r.Value)
	})
	if origin != "" {
		return append([]string{"$ORIGIN " + origin + "."}, lines...)
	}
	return lines
}

// formatLines formats the notes as comments, and then the records. If several load balancers serve a name, the records of all except
// the first are commented out. Otherwise a client could reach any of them, and would get different routes from each.
func (s RecordSet) formatLines(commentPrefix string, format func(Record) string) []string {
	var lines []string
	for _, note := range s.Notes {
		lines = append(lines, commentPrefix+note)
	}
	var firstOfName Record
	for _, record := range s.Records {
		if record.Name != firstOfName.Name {
			firstOfName = record
			if i := slices.IndexFunc(s.Conflicts, func(c Conflict) bool { return c.Name == record.Name }); i >= 0 {
				lines = append(lines, commentPrefix+s.Conflicts[i].String())
			}
		}
		line := format(record)
		if record.Claim != firstOfName.Claim {
			line = commentPrefix + strings.TrimPrefix(line, commentPrefix)
		}
		lines = append(lines, line)
	}
	return lines
}
