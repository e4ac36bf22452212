package ingress

import (
	"cmp"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/berth-lb/berth/internal/routing"
)

const (
	// MostPaths is how many paths the Ingresses of one load balancer may have.
	MostPaths = 20_000
	// mostClosed is how many more it may have that are closed.
	mostClosed = 2_000
)

// standing is what the limit leaves of a member.
type standing int

const (
	admitted standing = iota
	// omitted has no access rule, and is as if it did not exist.
	omitted
	// shut keeps its paths, closed, so that their requests reach no broader route.
	shut
	// sealing has no room even for that, and closes its namespace's broader routes instead.
	sealing
)

type siteKey struct{ host, namespace string }

// weight is what is asked of a site. An alias copies all its paths, whichever Ingress they are of.
type weight struct{ paths, aliases int }

func (w weight) routes() int { return w.paths * (1 + w.aliases) }

type siteWeight struct {
	site siteKey
	weight
}

// weigh counts the aliases for every host, since only translation tells which one gets them.
func weigh(ingress *networkingv1.Ingress, aliases int, fromWWW bool) (weights []siteWeight) {
	rules := ingress.Spec.Rules
	if len(rules) == 0 {
		rules = []networkingv1.IngressRule{{}}
	}
	at := map[string]int{}
	for _, rule := range rules {
		host, _ := parseHost(rule.Host)
		if _, seen := at[host]; !seen {
			first := siteWeight{siteKey{host, ingress.Namespace}, weight{aliases: aliases}}
			if ingress.Spec.DefaultBackend != nil {
				first.paths++
			}
			if fromWWW {
				first.paths++
			}
			at[host], weights = len(weights), append(weights, first)
		}
		weights[at[host]].paths += len(pathsOf(rule))
	}
	return weights
}

// tally counts the paths of some members.
type tally struct {
	total       int
	sites       map[siteKey]weight
	byNamespace map[string]int
}

func newTally() *tally { return &tally{sites: map[siteKey]weight{}, byNamespace: map[string]int{}} }

// count adds a member, or with the sign -1 takes it out.
func (t *tally) count(m *member, sign int) {
	for _, w := range m.weights {
		before := t.sites[w.site]
		after := weight{before.paths + sign*w.paths, before.aliases + sign*w.aliases}
		if t.sites[w.site] = after; after == (weight{}) {
			delete(t.sites, w.site)
		}
		growth := after.routes() - before.routes()
		t.total += growth
		if t.byNamespace[w.site.namespace] += growth; t.byNamespace[w.site.namespace] == 0 {
			delete(t.byNamespace, w.site.namespace)
		}
	}
}

// take adds a member if it fits.
func (t *tally) take(m *member, limit int) bool {
	t.count(m, 1)
	fits := t.total <= limit
	if !fits {
		t.count(m, -1)
	}
	return fits
}

// admit leaves out members while there are too many paths.
func (t *table) admit() {
	due := t.recount && (t.asked.total > MostPaths || len(t.excess) > 0)
	if t.recount = false; !due {
		return
	}
	t.excess, t.ungrouped[t.claim] = nil, true // With the claim's group, the faults are gathered again.
	taken := newTally()
	var beyond []*member
	for _, m := range t.ranked() {
		if taken.take(m, MostPaths) {
			t.stand(m, admitted)
		} else {
			beyond = append(beyond, m)
		}
	}
	for _, m := range beyond {
		switch {
		case !m.isGuarded():
			t.stand(m, omitted)
		case taken.take(m, MostPaths+mostClosed):
			t.stand(m, shut)
		default:
			t.stand(m, sealing)
		}
		cause := problemf(ReasonLimitExceeded, "the Ingress is not served, since its load balancer would have more than %d paths, which is the limit; "+
			"delete other Ingresses, or give this one the class of another claim", MostPaths)
		t.excess = append(t.excess, Fault{Claim: t.target.Claim, Ingress: nameOf(m.ingress), Reason: cause.reason, Message: cause.message, Closes: true})
	}
}

// ranked puts the claim's namespace first and the largest last. By age alone, an old Ingress could grow until it had all the room.
func (t *table) ranked() (members []*member) {
	for m := range t.members {
		if m != t.claim {
			members = append(members, m)
		}
	}
	size := func(m *member) int {
		if m.ingress.Namespace == t.target.Claim.Namespace {
			return -1
		}
		return t.asked.byNamespace[m.ingress.Namespace]
	}
	slices.SortFunc(members, func(x, y *member) int {
		if order := cmp.Compare(size(x), size(y)); order != 0 {
			return order
		}
		return compareAge(x.ingress, y.ingress)
	})
	return members
}

func (t *table) stand(m *member, next standing) {
	if m.standing != next {
		t.leave(m)
		m.standing = next
		t.enter(m)
	}
}

// isGuarded reads the annotations as if no Secret or ConfigMap existed, so that the answer does not change with those.
func (m *member) isGuarded() bool {
	if m.guarded == nil {
		b := newBuilder(m.table.target, newResolver())
		o := b.readAnnotations(m.ingress)
		guards := slices.ContainsFunc(o.nginx.Filters(b.place(routing.Route{}, o)), routing.Filter.Guards)
		m.guarded = new(o.nginx.Canary == nil && (guards || o.closed || o.nginx.Host.Closed))
	}
	return *m.guarded
}

// seal closes the routes that would get the requests of the sealing Ingresses. It adds none, and touches only their own namespaces'.
func (b *builder) seal(ingresses []*networkingv1.Ingress) {
	if len(b.sealing) == 0 {
		return
	}
	named, broader := map[siteKey]*networkingv1.Ingress{}, map[siteKey]*networkingv1.Ingress{}
	for _, ingress := range b.sealing {
		broader[siteKey{"", ingress.Namespace}] = ingress
		for _, written := range append(ruleHosts(ingress), newBuilder(b.target, b.Resolver).readAnnotations(ingress).nginx.Aliases...) {
			if host, problem := parseHost(written); problem == nil {
				named[siteKey{host, ingress.Namespace}], broader[siteKey{routing.WildcardOver(host), ingress.Namespace}] = ingress, ingress
			}
		}
	}
	sources := map[string]*networkingv1.Ingress{}
	for _, ingress := range ingresses {
		sources[sourceOf(ingress)] = ingress
	}
	for key, route := range b.table.Routes {
		by := cmp.Or(named[siteKey{route.Host, route.Owner}], broader[siteKey{route.Host, route.Owner}])
		if by == nil && route.Path.Type == routing.PathFallback {
			by = named[siteKey{routing.WildcardOver(route.Host), route.Owner}] // A default backend yields to the wildcard's rules.
		}
		if by == nil || isSolver(route.Path) {
			continue
		}
		route.Backends, route.Filters = nil, nil
		b.table.Routes[key] = route
		b.report(sources[route.Source], closing(problemf(ReasonInvalidAccessRule, "no traffic is let through on host %q, since %s has an access rule and is beyond "+
			"the limit of %d paths; delete Ingresses, or move some to another claim", route.Host, sourceOf(by), MostPaths)))
	}
}
