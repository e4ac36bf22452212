package preview

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
)

// outcome is the result of translating one set of objects.
type outcome struct {
	tables   map[types.NamespacedName]*routing.Table
	bindings map[types.NamespacedName]types.NamespacedName
	faults   []fault.Fault
	// winners has the route that gets the requests of each match.
	winners map[match]routing.Route
}

// match identifies the requests that a route asks for.
type match struct {
	claim                   types.NamespacedName
	virtualHost, host, when string
	path                    routing.PathMatch
}

func matchOf(claim types.NamespacedName, route routing.Route) match {
	when := fmt.Sprint(route.When.Method, route.When.Headers, route.When.Query)
	return match{claim: claim, virtualHost: route.VirtualHost, host: route.Host, path: route.Path, when: when}
}

// describe returns a route's host, path and conditions.
func describe(route routing.Route) string {
	if when := route.When.String(); when != "" {
		return route.Key() + " if " + when
	}
	return route.Key()
}

func translate(trial resolve.Trial, objects objectSet) outcome {
	objects.fill(&trial)
	routes, gateways := trial.Translate()
	o := outcome{
		tables: routes.Tables, bindings: routes.Bindings,
		faults: slices.Concat(routes.Faults, gateways.Faults), winners: map[match]routing.Route{},
	}
	for claim, table := range o.tables {
		for _, route := range table.Routes {
			key := matchOf(claim, route)
			if rival, taken := o.winners[key]; !taken || route.Order < rival.Order {
				o.winners[key] = route
			}
		}
	}
	return o
}

// addRoutes lists the routes of the files' objects. It reports each Gateway API route whose requests all go to another
// object's equal match. Gateway API accepts both routes, so the translator has no fault for that.
func (r *Report) addRoutes(files Files, after outcome, describeOther func(objectref.Ref) string) {
	type conflict struct {
		loser  objectref.Ref
		winner string
	}
	lost := map[conflict][]string{}
	for claim, table := range after.tables {
		for _, route := range table.Routes {
			if !files.replaces(route.Source) {
				continue
			}
			if winner := after.winners[matchOf(claim, route)].Source; winner != route.Source {
				key := conflict{route.Source, describeOther(winner)}
				lost[key] = append(lost[key], describe(route))
			} else {
				r.Routes = append(r.Routes, Route{Object: route.Source, Match: describe(route), Closed: route.IsClosed()})
			}
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(lost), func(x, y conflict) int { return strings.Compare(x.winner, y.winner) }) {
		r.addProblem(key.loser, fault.New(ingress.ReasonPathConflict, "%s comes first, and would get all requests for %s",
			key.winner, listOf(lost[key])).WithRemedy("change the hostname or the match, or remove it from one of the routes"))
	}
}

// comparison compares the translations of some namespaces before and after their files are applied.
type comparison struct {
	Report
	files         Files
	before, after outcome
	// isVisible reports whether the reader may know of a namespace's objects.
	isVisible func(namespace string) bool
}

// describeOther names an object in a finding about another object.
func (c *comparison) describeOther(other objectref.Ref) string {
	if !c.isVisible(other.Namespace) {
		return "a route of another namespace"
	}
	return other.String()
}

// addLiveProblem reports what the files would do to a live object. It says nothing about an object that the reader may not see.
func (c *comparison) addLiveProblem(object objectref.Ref, why *fault.Fault) {
	if c.isVisible(object.Namespace) {
		c.addProblem(object, why)
		return
	}
	c.addProblem(objectref.Ref{}, fault.New(findingHarmsOthers, "these files would break or displace a live route of another namespace").
		WithRemedy("check the paths and the annotation %s on the hosts that you share, or ask an admin to run this command",
			berthv1.AnnotationShareHostsWith))
}

// addFaults reports every fault of the files' objects, and each new fault of any other object.
func (c *comparison) addFaults(skip func(fault.Fault) bool) {
	existing := map[fault.Fault]bool{}
	for _, each := range c.before.faults {
		existing[each] = true
	}
	for _, each := range c.after.faults {
		switch {
		case skip(each):
		case c.files.replaces(each.Object):
			c.addProblem(each.Object, &each)
		case !existing[each]:
			c.addLiveProblem(each.Object, fault.New(each.Reason, "with these files applied, %w", &each))
		}
	}
}

// addLostPaths reports the paths that are served now, and would be closed, taken by another object or removed.
func (c *comparison) addLostPaths() {
	closed := map[objectref.Ref][]string{}
	taken := map[objectref.Ref][]string{}
	removed := map[objectref.Ref][]string{}
	for key, live := range c.before.winners {
		next, exists := c.after.winners[key]
		switch {
		case live.IsClosed():
		case exists && next.IsClosed():
			closed[live.Source] = append(closed[live.Source], describe(live))
		case exists && (next.Source == live.Source || c.files.replaces(live.Source)):
			// The path stays open. The files may move it from one of their objects to another.
		case c.files.replaces(live.Source):
			removed[live.Source] = append(removed[live.Source], describe(live))
		default:
			taken[live.Source] = append(taken[live.Source], describe(live))
		}
	}
	for object, paths := range closed {
		c.addLiveProblem(object, fault.New(findingClosesPaths, "these live paths would close, and answer every request with an error: %s",
			listOf(paths)))
	}
	for object, paths := range taken {
		c.addLiveProblem(object, fault.New(findingRemovesPaths, "it is not in these files, but would lose these live paths: %s", listOf(paths)))
	}
	for object, paths := range removed {
		c.addNotice(object, fault.New(findingRemovesPaths, "its load balancer would stop serving these live paths: %s", listOf(paths)))
	}
}
