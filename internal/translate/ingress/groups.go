package ingress

import (
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/translate/nginx"
)

// table is one target's, with what it is put together from.
type table struct {
	target Target
	// whole is what the Ingresses ask for, and served as much of it as the provider takes.
	whole, served *routing.Table
	// refused are the provider's faults, and excess those of the members beyond MostPaths.
	refused, excess []Fault

	members map[*member]bool
	// claim stands for the claim's own default backend, listeners and certificate.
	claim *member
	// asked has the paths of all members, admitted or not.
	asked *tally
	// byHost has the members that name each host, and under those that name one under each wildcard.
	byHost, under map[string][]*member
	// outdated and ungrouped are the work that is due. recount says that the members have changed.
	outdated  map[*group]bool
	ungrouped map[*member]bool
	recount   bool

	faulty       map[*group]bool
	backendUsers map[string]int
	certifiers   map[string][]*group
}

// member is a bound Ingress.
type member struct {
	ingress *networkingv1.Ingress
	table   *table
	hosts   []string
	weights []siteWeight
	// group is nil until it has been translated, and while it is omitted.
	group    *group
	standing standing
	// guarded is nil until isGuarded has been asked.
	guarded *bool
}

// group is the members that can affect each other: those joined by a host, or by a host and the wildcard over it. It is translated alone.
type group struct {
	table   *table
	members []*member
	// These are what it gave the table.
	routes, backends []string
	certificates     map[string]routing.Certificate
	faults           []Fault
	dependencies     []dependency
}

func newTable(target Target) *table {
	t := &table{
		target: target, whole: &routing.Table{Routes: map[string]routing.Route{}, Backends: map[string]routing.Backend{}, Certificates: map[string]routing.Certificate{}},
		members: map[*member]bool{}, byHost: map[string][]*member{}, under: map[string][]*member{}, outdated: map[*group]bool{}, ungrouped: map[*member]bool{},
		faulty: map[*group]bool{}, backendUsers: map[string]int{}, certifiers: map[string][]*group{}, asked: newTally(),
	}
	t.claim = &member{table: t, hosts: []string{""}}
	t.add(t.claim)
	return t
}

// measure notes what a member's Ingress asks of its table.
func (t *Translator) measure(m *member) {
	var settings nginx.Settings
	if target := m.table.target; len(m.ingress.Annotations)+len(target.AnnotationDefaults) > 0 {
		t.resolver.record(nil)
		settings = newBuilder(target, t.resolver).readAnnotations(m.ingress).nginx
	}
	m.hosts, m.weights, m.guarded = hostsOf(m.ingress, &settings), weigh(m.ingress, len(settings.Aliases), settings.FromWWW), nil
	if t.together {
		m.hosts = []string{""}
	}
}

// hostsOf are all the hosts whose routes or certificate an Ingress can change. The empty one is for any host.
func hostsOf(ingress *networkingv1.Ingress, settings *nginx.Settings) []string {
	written := ruleHosts(ingress)
	if settings.FromWWW {
		for _, host := range written {
			written = append(written, "www."+host, strings.TrimPrefix(host, "www."))
		}
	}
	written = append(written, settings.Aliases...)
	for _, entry := range ingress.Spec.TLS {
		written = append(written, entry.Hosts...)
	}
	var hosts []string
	for _, each := range written {
		if host, problem := parseHost(each); problem == nil {
			hosts = append(hosts, host)
		}
	}
	if rules := ingress.Spec.Rules; len(rules) == 0 || slices.ContainsFunc(rules, func(rule networkingv1.IngressRule) bool { return rule.Host == "" }) {
		hosts = append(hosts, "")
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// reach are the hosts that a member is grouped by. Only the claim's namespace has routes for any host to seal.
func (m *member) reach() []string {
	if m.standing == sealing && m.ingress.Namespace == m.table.target.Claim.Namespace && !slices.Contains(m.hosts, "") {
		return append(slices.Clip(m.hosts), "")
	}
	return m.hosts
}

func (t *table) add(m *member) {
	t.members[m], t.recount = true, true
	t.asked.count(m, 1)
	t.enter(m)
}

func (t *table) remove(m *member) {
	delete(t.members, m)
	t.recount = true
	t.asked.count(m, -1)
	t.leave(m)
}

func (t *table) enter(m *member) {
	if m.standing == omitted {
		return
	}
	t.ungrouped[m] = true
	for _, host := range m.reach() {
		t.byHost[host] = append(t.byHost[host], m)
		t.under[routing.WildcardOver(host)] = append(t.under[routing.WildcardOver(host)], m)
	}
}

func (t *table) leave(m *member) {
	if m.standing == omitted {
		return
	}
	if delete(t.ungrouped, m); m.group != nil {
		t.outdated[m.group], m.group = true, nil
	}
	for _, host := range m.reach() {
		unlist(t.byHost, host, m)
		unlist(t.under, routing.WildcardOver(host), m)
	}
}

// retarget has everything translated again.
func (t *table) retarget(target Target, measure func(*member)) {
	t.target, t.asked, t.recount = target, newTally(), true
	clear(t.byHost)
	clear(t.under)
	for m := range t.members {
		if m.ingress != nil {
			measure(m)
		}
		if m.group != nil {
			t.outdated[m.group] = true
		}
		t.asked.count(m, 1)
		t.enter(m)
	}
}

// regroup makes new groups of the members that need one, and outdates the groups that those take in.
func (t *table) regroup() (groups []*group) {
	for g := range t.outdated {
		for _, m := range g.members {
			if m.group == g {
				t.ungrouped[m] = true
			}
		}
	}
	taken, followed, followedUnder := map[*member]bool{}, map[string]bool{}, map[string]bool{}
	for first := range t.ungrouped {
		if taken[first] {
			continue
		}
		g := &group{table: t}
		take := func(members ...*member) {
			for _, m := range members {
				if taken[m] {
					continue
				}
				if m.group != nil {
					t.outdated[m.group] = true
				}
				taken[m], m.group, g.members = true, g, append(g.members, m)
			}
		}
		take(first)
		for i := 0; i < len(g.members); i++ {
			for _, host := range g.members[i].reach() {
				for _, name := range [...]string{host, routing.WildcardOver(host)} {
					if !followed[name] {
						followed[name] = true
						take(t.byHost[name]...)
					}
				}
				if !followedUnder[host] {
					followedUnder[host] = true
					take(t.under[host]...)
				}
			}
		}
		groups = append(groups, g)
	}
	t.ungrouped = map[*member]bool{} // A cleared map stays as slow to walk as it was large.
	return groups
}
