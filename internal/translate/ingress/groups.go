package ingress

import (
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/berth-lb/berth/internal/routing"
)

// MostPaths is how many paths the Ingresses of one load balancer may have.
const MostPaths = 20_000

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
	paths int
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
	// group is nil until it has been translated, and while it is beyond MostPaths.
	group   *group
	leftOut bool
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
		faulty: map[*group]bool{}, backendUsers: map[string]int{}, certifiers: map[string][]*group{},
	}
	t.claim = &member{table: t, hosts: []string{""}}
	t.add(t.claim)
	return t
}

// hostsOf are all the hosts whose routes or certificate an Ingress can change. The empty one is for any host.
func (t *Translator) hostsOf(target Target, ingress *networkingv1.Ingress) []string {
	if t.together {
		return []string{""}
	}
	written := ruleHosts(ingress)
	if len(ingress.Annotations)+len(target.AnnotationDefaults) > 0 {
		t.resolver.record(nil)
		o := newBuilder(target, t.resolver).readAnnotations(ingress)
		for _, host := range written {
			if o.nginx.FromWWW {
				written = append(written, "www."+host, strings.TrimPrefix(host, "www."))
			}
		}
		written = append(written, o.nginx.Aliases...)
	}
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

func (m *member) paths() (count int) {
	if m.ingress != nil {
		for _, rule := range m.ingress.Spec.Rules {
			count += len(pathsOf(rule))
		}
	}
	return count
}

func (t *table) add(m *member) {
	t.members[m], t.paths, t.recount = true, t.paths+m.paths(), true
	t.enter(m)
}

func (t *table) remove(m *member) {
	delete(t.members, m)
	if t.paths, t.recount = t.paths-m.paths(), true; !m.leftOut {
		t.leave(m)
	}
}

func (t *table) enter(m *member) {
	t.ungrouped[m] = true
	for _, host := range m.hosts {
		t.byHost[host] = append(t.byHost[host], m)
		t.under[routing.WildcardOver(host)] = append(t.under[routing.WildcardOver(host)], m)
	}
}

func (t *table) leave(m *member) {
	if delete(t.ungrouped, m); m.group != nil {
		t.outdated[m.group], m.group = true, nil
	}
	for _, host := range m.hosts {
		unlist(t.byHost, host, m)
		unlist(t.under, routing.WildcardOver(host), m)
	}
}

// retarget has everything translated again.
func (t *table) retarget(target Target, hostsOf func(Target, *networkingv1.Ingress) []string) {
	t.target = target
	clear(t.byHost)
	clear(t.under)
	for m := range t.members {
		if m.ingress != nil {
			m.hosts = hostsOf(target, m.ingress)
		}
		if m.group != nil {
			t.outdated[m.group] = true
		}
		if !m.leftOut {
			t.enter(m)
		}
	}
}

// admit leaves out the newest members while there are too many paths.
func (t *table) admit() {
	due := t.recount && (t.paths > MostPaths || len(t.excess) > 0)
	if t.recount = false; !due {
		return
	}
	var members []*member
	for m := range t.members {
		if m != t.claim {
			members = append(members, m)
		}
	}
	slices.SortFunc(members, func(x, y *member) int { return compareAge(x.ingress, y.ingress) })
	t.excess, t.ungrouped[t.claim] = nil, true // With the claim's group, the faults are gathered again.
	paths := 0
	for _, m := range members {
		fits := paths+m.paths() <= MostPaths
		switch {
		case fits && m.leftOut:
			t.enter(m)
		case !fits && !m.leftOut:
			t.leave(m)
		}
		if m.leftOut = !fits; fits {
			paths += m.paths()
			continue
		}
		cause := problemf(ReasonLimitExceeded, "the Ingress is not served, since its load balancer would have more than %d paths, which is the limit; "+
			"delete other Ingresses, or give this one the class of another claim", MostPaths)
		t.excess = append(t.excess, Fault{Claim: t.target.Claim, Ingress: nameOf(m.ingress), Reason: cause.reason, Message: cause.message, Closes: true})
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
			for _, host := range g.members[i].hosts {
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
