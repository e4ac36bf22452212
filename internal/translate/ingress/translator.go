package ingress

import (
	"maps"
	"reflect"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/routing"
)

// Translator translates one input after another, at a cost in proportion to what has changed. An object
// has changed if its pointer has, so no object or list of an input may be altered afterwards.
type Translator struct {
	last     Input
	resolver *Resolver
	tables   map[types.NamespacedName]*table
	byClass  map[string]*table
	members  map[*networkingv1.Ingress]*member
	// users has the groups that depend on each thing, and lent what was looked at through Lend.
	users map[dependency][]*group
	lent  map[dependency]bool

	bindings map[types.NamespacedName]types.NamespacedName
	// ownsBindings says that no result has the map yet.
	ownsBindings bool
	// unbound has why each Ingress that names a target's class is not bound to it.
	unbound map[*networkingv1.Ingress]Fault
	// faults are all, sorted, unless stale.
	faults      []Fault
	faultsStale bool

	// together puts all of a table's Ingresses in one group, so that a test can show that grouping changes nothing.
	together bool
}

// NewTranslator has seen no input.
func NewTranslator() *Translator {
	return &Translator{
		resolver: newResolver(), tables: map[types.NamespacedName]*table{}, members: map[*networkingv1.Ingress]*member{}, users: map[dependency][]*group{},
		bindings: map[types.NamespacedName]types.NamespacedName{}, unbound: map[*networkingv1.Ingress]Fault{},
	}
}

// Translate binds each Ingress to the target that it names and builds every target's table.
func Translate(in Input) Result {
	result := NewTranslator().Translate(in)
	result.Edits = nil
	return result
}

// Translate gives what the function of that name would. A table that has not changed is the same one as before.
func (t *Translator) Translate(in Input) Result {
	for _, changed := range t.resolver.update(t.last, in) {
		if t.lent[changed] {
			t.lent = nil
		}
		for _, g := range t.users[changed] {
			g.table.outdated[g] = true
		}
	}
	gone, come := difference(t.last.Ingresses, in.Ingresses)
	for _, ingress := range gone {
		t.unbind(ingress)
	}
	if t.updateTargets(in.Targets) || !maps.EqualFunc(t.last.NamespaceLabels, in.NamespaceLabels, maps.Equal[labels.Set, labels.Set]) {
		come = in.Ingresses
	}
	t.last = in
	for _, ingress := range come {
		t.bind(ingress)
	}

	result := Result{Tables: make(map[types.NamespacedName]*routing.Table, len(t.tables)), Edits: map[types.NamespacedName]routing.Edits{}}
	for claim, each := range t.tables {
		if each.admit(); len(each.outdated)+len(each.ungrouped) > 0 {
			result.Edits[claim] = t.rebuild(each)
		}
		result.Tables[claim] = each.served
	}
	result.Bindings, result.Faults, t.ownsBindings = t.bindings, t.allFaults(), false
	return result
}

// Lend gives the objects of the last input to another translator, until the next call of Translate.
func (t *Translator) Lend() *Resolver {
	t.lent = map[dependency]bool{}
	t.resolver.record(t.lent)
	return t.resolver
}

// LentStands says that nothing has changed of what was looked at through the last Lend.
func (t *Translator) LentStands() bool { return t.lent != nil }

// updateTargets reports whether any has changed.
func (t *Translator) updateTargets(targets []Target) (changed bool) {
	if len(targets) == len(t.last.Targets) && (len(targets) == 0 || &targets[0] == &t.last.Targets[0]) {
		return false
	}
	earlier := t.tables
	t.tables, t.byClass = make(map[types.NamespacedName]*table, len(targets)), map[string]*table{}
	for _, target := range targets {
		each := earlier[target.Claim]
		switch delete(earlier, target.Claim); {
		case each == nil:
			each, changed = newTable(target), true
		case !reflect.DeepEqual(each.target, target):
			each.retarget(target, t.measure)
			changed = true
		}
		t.tables[target.Claim] = each
		for _, class := range target.ClassNames {
			if class != "" {
				t.byClass[class] = each
			}
		}
		if target.Classless {
			t.byClass[""] = each
		}
	}
	for _, gone := range earlier {
		for g := range gone.outdated {
			t.release(g)
		}
		for m := range gone.members {
			if m.group != nil {
				t.release(m.group)
			}
		}
		changed, t.faultsStale = true, true
	}
	return changed
}

func (t *Translator) bind(ingress *networkingv1.Ingress) {
	class := ClassOf(ingress)
	to := t.byClass[class]
	if ingress.DeletionTimestamp != nil {
		to = nil
	}
	allowed := to != nil && (ingress.Namespace == to.target.Claim.Namespace ||
		to.target.Namespaces != nil && to.target.Namespaces.Matches(t.last.NamespaceLabels[ingress.Namespace]))
	if m := t.members[ingress]; m != nil && m.table == to && allowed {
		return
	}
	switch t.unbind(ingress); {
	case allowed:
		m := &member{ingress: ingress, table: to}
		t.measure(m)
		t.members[ingress] = m
		to.add(m)
		t.editBindings()[nameOf(ingress)] = to.target.Claim
	case to != nil:
		t.unbound[ingress], t.faultsStale = Fault{
			Claim: to.target.Claim, Ingress: nameOf(ingress), Reason: ReasonNamespaceNotAllowed, Message: notAllowed(class, ingress.Namespace), Closes: true,
		}, true
	}
}

func (t *Translator) unbind(ingress *networkingv1.Ingress) {
	if _, refused := t.unbound[ingress]; refused {
		delete(t.unbound, ingress)
		t.faultsStale = true
	}
	if m := t.members[ingress]; m != nil {
		delete(t.members, ingress)
		delete(t.editBindings(), nameOf(ingress))
		m.table.remove(m)
	}
}

func (t *Translator) editBindings() map[types.NamespacedName]types.NamespacedName {
	if !t.ownsBindings {
		t.bindings, t.ownsBindings = maps.Clone(t.bindings), true
	}
	return t.bindings
}

func (t *Translator) allFaults() []Fault {
	if !t.faultsStale {
		return t.faults
	}
	faults := slices.Collect(maps.Values(t.unbound))
	for _, each := range t.tables {
		faults = append(append(faults, each.refused...), each.excess...)
		for g := range each.faulty {
			faults = append(faults, g.faults...)
		}
	}
	slices.SortFunc(faults, compareFaults)
	t.faults, t.faultsStale = slices.Compact(faults), false
	return t.faults
}
