package ingress

import (
	"maps"
	"reflect"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/routing"
)

// Translator translates one input after another, at a cost in proportion to what has changed. An object
// has changed if its pointer has, so no object or list of an input may be altered afterwards.
type Translator struct {
	last     Input
	resolver *Resolver
	// blank has no objects.
	blank    *Resolver
	accounts *accounts
	tables   map[types.NamespacedName]*table
	byClass  map[string]*table
	members  map[*networkingv1.Ingress]*member
	// users has the groups that depend on each thing, and lent what was looked at through Lend.
	users     map[dependency][]*group
	lent      map[dependency]bool
	lentLooks []look
	// endpoints are the changes of the last step, and rebuilt the tables of which it changed more than endpoints.
	rebuilt   map[types.NamespacedName]bool
	endpoints endpointChanges

	bindings map[types.NamespacedName]types.NamespacedName
	// ownsBindings says that no result has the map yet.
	ownsBindings bool
	// unbound has why each Ingress that names a target's class is not bound to it.
	unbound map[*networkingv1.Ingress]fault.Fault
	// faults are all, sorted, unless stale.
	faults      []fault.Fault
	faultsStale bool

	// together puts all of a table's Ingresses in one group, so that a test can show that grouping changes nothing.
	together bool
}

// NewTranslator has seen no input.
func NewTranslator() *Translator {
	return &Translator{
		resolver: newResolver(), tables: map[types.NamespacedName]*table{}, members: map[*networkingv1.Ingress]*member{}, users: map[dependency][]*group{},
		bindings: map[types.NamespacedName]types.NamespacedName{}, unbound: map[*networkingv1.Ingress]fault.Fault{},
		blank: newResolver(), accounts: newAccounts(),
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
	t.endpoints = endpointChanges{services: map[types.NamespacedName]bool{}, read: map[portOnClaim]portReading{}}
	t.rebuilt = map[types.NamespacedName]bool{}
	for _, changed := range t.resolver.update(t.last, in) {
		if slices.Contains([]dependencyKind{onService, onEndpoints, onSecret, onConfigMap}, changed.kind) {
			t.accounts.ledger.Resized(changed.name.Namespace)
		}
		if changed.kind == onEndpoints || changed.kind == onNode {
			t.noteEndpoints(changed)
			continue
		}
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
	secretsChanged := !slices.Equal(t.last.Secrets, in.Secrets)
	earlierDemands := t.last.GatewayDemands
	t.last = in
	for _, ingress := range come {
		t.bind(ingress)
	}
	t.applyLimits(earlierDemands)
	if t.lent != nil && !t.looksHold(t.lentLooks, Target{}, false) {
		t.lent = nil
	}

	result := Result{Tables: make(map[types.NamespacedName]*routing.Table, len(t.tables)), Edits: map[types.NamespacedName]routing.Edits{}}
	result.HostOwners = map[types.NamespacedName]*hosts.Owners{}
	for claim, each := range t.tables {
		t.decideOwners(each, secretsChanged)
		if each.ownership.owners != nil {
			result.HostOwners[claim] = each.ownership.owners
		}
		t.checkLooks(each)
		if len(each.outdated)+len(each.ungrouped) > 0 {
			before := each.served
			result.Edits[claim] = t.rebuild(each)
			t.rebuilt[claim] = each.served != before
		}
		if len(each.moved) > 0 {
			result.Edits[claim] = t.refreshTable(each, result.Edits[claim])
		}
		result.Tables[claim] = each.served
	}
	result.Bindings, result.Faults, t.ownsBindings = t.bindings, t.allFaults(), false
	result.Refused, result.Needs = t.accounts.refused, t.accounts.ledger.Needs()
	return result
}

// Lend lets another translator use the objects of the last input, and notes what it looks at.
func (t *Translator) Lend(use func(*Resolver)) {
	t.lent = map[dependency]bool{}
	t.resolver.record(t.lent)
	use(t.resolver)
	t.lentLooks = t.looksOfLastUse(Target{}, false)
	t.resolver.record(nil)
}

// LentStands says that nothing has changed of what was looked at through the last Lend, but for what Refresh puts right.
func (t *Translator) LentStands() bool { return t.lent != nil }

// Rebuilt says that the last step changed more of a claim's table than its endpoints.
func (t *Translator) Rebuilt(claim types.NamespacedName) bool { return t.rebuilt[claim] }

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
			t.measure(each.claim)
		case !reflect.DeepEqual(each.target, target):
			each.retarget(target, t.measure)
			changed, t.faultsStale = true, true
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
		t.accounts.release(gone.claim)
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
		t.unbound[ingress], t.faultsStale = to.target.address(ingress, notAllowed(class, ingress.Namespace)), true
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
		t.accounts.release(m)
		t.faultsStale = t.faultsStale || m.refusal.Refuses()
	}
}

func (t *Translator) editBindings() map[types.NamespacedName]types.NamespacedName {
	if !t.ownsBindings {
		t.bindings, t.ownsBindings = maps.Clone(t.bindings), true
	}
	return t.bindings
}

func (t *Translator) allFaults() []fault.Fault {
	if !t.faultsStale {
		return t.faults
	}
	faults := slices.Collect(maps.Values(t.unbound))
	for _, each := range t.tables {
		faults = slices.AppendSeq(append(faults, each.refused...), maps.Values(each.excess))
		for g := range each.faulty {
			faults = append(faults, g.faults...)
		}
	}
	slices.SortFunc(faults, compareFaults)
	t.faults, t.faultsStale = slices.Compact(faults), false
	return t.faults
}
