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

// Record is one that DNS needs.
type Record struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Value string `json:"value"`
	Claim string `json:"claim"`
}

// Conflict is a name that several load balancers serve.
type Conflict struct {
	Name   string   `json:"name"`
	Claims []string `json:"claims"`
	// servers names the claims for a reader.
	servers string
}

// Names is what DNS should hold.
type Names struct {
	Records   []Record   `json:"records"`
	Conflicts []Conflict `json:"conflicts"`
	// Notes say what has no record, and why.
	Notes []string `json:"notes"`
}

// namesOf lists the DNS names that a load balancer serves, of one namespace's rules or, with none, of all.
func namesOf(table *routing.Table, serving *plan.Serving, namespace string) []string {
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
		return name == "" || err == nil || slices.Contains(serving.Reachable, name)
	})
}

// Records are for all that is served or, given a namespace, for its claims and Ingresses.
func Records(in Input, namespace string) Names {
	names := Names{Records: []Record{}, Conflicts: []Conflict{}, Notes: []string{}}
	servers, wanted := map[string][]*plan.Claim{}, map[string]bool{}
	for _, claim := range in.Plan.Claims {
		if !isServing(claim) {
			continue
		}
		table, serving, key, owner := in.Routes.Tables[claim.Key()], claim.Balancer.Serving, nameOf(claim), namespace
		for _, name := range namesOf(table, serving, "") {
			servers[name] = append(servers[name], claim)
		}
		if claim.Stored.Namespace == namespace {
			owner = ""
		}
		for _, name := range namesOf(table, serving, owner) {
			wanted[name] = true
			names.Records = append(names.Records, recordsOf(name, key, serving.Reachable)...)
			if len(serving.Reachable) == 0 {
				names.Notes = append(names.Notes, fmt.Sprintf("%s has no record, since %s has no address yet", name, claim.Title()))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if len(servers[name]) > 1 {
			names.Conflicts = append(names.Conflicts, conflictOf(name, servers[name]))
		}
	}
	slices.SortStableFunc(names.Records, func(a, b Record) int { return cmp.Compare(a.Name, b.Name) })
	return names
}

func conflictOf(name string, claims []*plan.Claim) Conflict {
	var keys, titles []string
	for _, claim := range claims {
		keys = append(keys, nameOf(claim))
		titles = append(titles, claim.Title())
	}
	if slices.ContainsFunc(claims, func(claim *plan.Claim) bool { return claim.Gateway != nil }) {
		return Conflict{name, keys, strings.Join(titles, " and ")}
	}
	return Conflict{name, keys, "claims " + strings.Join(keys, " and ")}
}

// recordsOf prefers addresses, since a CNAME must be its name's only record.
func recordsOf(name, claim string, reachable []string) []Record {
	var records []Record
	for _, text := range reachable {
		if address, err := netip.ParseAddr(text); err == nil && address.Is4() {
			records = append(records, Record{name, "A", text, claim})
		} else if err == nil {
			records = append(records, Record{name, "AAAA", text, claim})
		}
	}
	if len(records) == 0 && len(reachable) > 0 {
		return []Record{{name, "CNAME", strings.TrimSuffix(reachable[0], "."), claim}}
	}
	return records
}

// Within keeps the names of one zone, and notes the others.
func (n Names) Within(origin string) Names {
	outside := func(name string) bool { return !strings.HasSuffix("."+name, "."+origin) }
	kept := Names{Records: []Record{}, Notes: slices.Clone(n.Notes)}
	kept.Conflicts = slices.DeleteFunc(slices.Clone(n.Conflicts), func(conflict Conflict) bool { return outside(conflict.Name) })
	for _, record := range n.Records {
		switch {
		case outside(record.Name):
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

// HostsLines are those of a hosts file.
func (n Names) HostsLines() []string {
	return n.lines("# ", func(r Record) string {
		switch {
		case r.Type == "CNAME":
			return fmt.Sprintf("# %s is an alias of %s, which a hosts file cannot hold; use --format zone", r.Name, r.Value)
		case strings.HasPrefix(r.Name, "*."):
			return fmt.Sprintf("# %s %s: a hosts file cannot hold a wildcard; list each name, or use --format zone", r.Value, r.Name)
		}
		return r.Value + " " + r.Name
	})
}

// ZoneLines are records of a zone file, relative to the origin if there is one.
func (n Names) ZoneLines(origin string, ttl uint32) []string {
	lines := n.lines("; ", func(r Record) string {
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

// lines comments out all but the first load balancer of a name, since clients would otherwise get either one's routes.
func (n Names) lines(comment string, format func(Record) string) []string {
	var lines []string
	for _, note := range n.Notes {
		lines = append(lines, comment+note)
	}
	var first Record
	for _, record := range n.Records {
		if record.Name != first.Name {
			first = record
			if i := slices.IndexFunc(n.Conflicts, func(c Conflict) bool { return c.Name == record.Name }); i >= 0 {
				lines = append(lines, comment+n.Conflicts[i].String())
			}
		}
		line := format(record)
		if record.Claim != first.Claim {
			line = comment + strings.TrimPrefix(line, comment)
		}
		lines = append(lines, line)
	}
	return lines
}

func (c Conflict) String() string {
	return fmt.Sprintf("%s is served by %s; point it at one, or remove it from the others", c.Name, c.servers)
}
