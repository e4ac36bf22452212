package ingress

import (
	"maps"
	"reflect"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/routing"
)

// This file has the order of a translation. Each Ingress is bound to a target, which is the claim that serves its class,
// and becomes a member of that claim's table. Members that share hosts form a group. A change marks the groups that it
// affects as outdated, and only those groups are translated again.

// Translator translates one input after another, and takes time in proportion to what has changed between them.
// It detects a changed object by its pointer, so the caller must not modify an input's objects or slices afterwards.
type Translator struct {
	// input is the latest input.
	input    Input
	resolver *Resolver
	// emptyResolver has no objects. The memory estimate uses it, so that the estimate depends only on the Ingress.
	emptyResolver *Resolver
	limits        *limitTracker
	tables        map[types.NamespacedName]*claimTable
	// byClass has the table for each IngressClass name. The empty name is for Ingresses that name no class.
	byClass map[string]*claimTable
	// classes is built when an unbound Ingress first needs it, and dropped when a target changes.
	classes *classIndex
	members map[*networkingv1.Ingress]*member
	// dependents has, for each dependency, the groups that must be translated again when it changes.
	dependents map[dependency][]*group

	// gatewayDependencies and gatewayPorts record what the Gateway translator read in the last call of WithResolver.
	// gatewayDependencies becomes nil when any of that changes, which means that the Gateways must be translated again.
	gatewayDependencies map[dependency]bool
	gatewayPorts        []portState

	// rebuilt has the claims whose tables the latest Translate changed in more than their endpoints.
	rebuilt map[types.NamespacedName]bool
	// endpoints has the changes to endpoints that the latest Translate found.
	endpoints endpointChanges

	// bindings maps each bound Ingress to its claim.
	bindings map[types.NamespacedName]types.NamespacedName
	// ownsBindings is false once a Result shares the map of bindings. The map must then be copied before a change.
	ownsBindings bool
	// unbound has a fault for each Ingress that names a target's class, but whose namespace the target does not accept.
	// It also has one for each Ingress whose class is a near miss.
	unbound map[*networkingv1.Ingress]fault.Fault
	// faults caches the sorted list of all faults. It must be collected again if faultsStale is true.
	faults      []fault.Fault
	faultsStale bool

	// singleGroup puts all of a table's Ingresses in one group. Tests set it to show that grouping does not change the result.
	singleGroup bool
}

// NewTranslator returns a Translator that has seen no input yet.
func NewTranslator() *Translator {
	return &Translator{
		resolver:      newResolver(),
		emptyResolver: newResolver(),
		limits:        newLimitTracker(),
		tables:        map[types.NamespacedName]*claimTable{},
		members:       map[*networkingv1.Ingress]*member{},
		dependents:    map[dependency][]*group{},
		bindings:      map[types.NamespacedName]types.NamespacedName{},
		unbound:       map[*networkingv1.Ingress]fault.Fault{},
	}
}

// Translate binds each Ingress to the target that it names, and builds every target's table from scratch.
func Translate(in Input) Result {
	result := NewTranslator().Translate(in)
	result.Edits = nil
	return result
}

// Translate returns the same result as the function Translate, but reuses the work that was done for the previous input.
// A table that has not changed is the same pointer as in the previous result.
func (t *Translator) Translate(in Input) Result {
	t.endpoints = endpointChanges{services: map[types.NamespacedName]bool{}, resolved: map[portOnClaim]resolvedPort{}}
	t.rebuilt = map[types.NamespacedName]bool{}
	for _, changed := range t.resolver.update(t.input, in) {
		t.markDependentsOutdated(changed)
	}

	removed, toBind := diffLists(t.input.Ingresses, in.Ingresses)
	for _, ingress := range removed {
		t.unbind(ingress)
	}
	targetsChanged := t.updateTargets(in.Targets)
	if targetsChanged {
		t.classes = nil
	}
	classesChanged := !reflect.DeepEqual(t.input.KnownClasses, in.KnownClasses) // DeepEqual returns at once for equal pointers.
	if targetsChanged || classesChanged || !maps.EqualFunc(t.input.NamespaceLabels, in.NamespaceLabels, maps.Equal[labels.Set, labels.Set]) {
		toBind = in.Ingresses // Any Ingress may now belong to another target.
	}
	secretsChanged := !slices.Equal(t.input.Secrets, in.Secrets)
	earlierDemands := t.input.GatewayDemands
	t.input = in
	for _, ingress := range toBind {
		t.bind(ingress)
	}
	t.applyLimits(earlierDemands)
	// New endpoints may have changed the faults of a Service port that a Gateway uses. The ports are checked against the
	// zero Target, as in WithResolver. Gateways have no default-backend annotation, hence false.
	if t.gatewayDependencies != nil && t.anyPortChanged(t.gatewayPorts, Target{}, false) {
		t.gatewayDependencies = nil
	}

	result := t.updateTables(secretsChanged)
	result.Bindings = t.bindings
	t.ownsBindings = false
	result.Faults = t.allFaults()
	result.Refused = t.limits.refused
	result.Needs = t.limits.limiter.Needs()
	result.Requests = t.limits.limiter.Requests()
	return result
}

// markDependentsOutdated marks the work that must be done again because one dependency has changed.
func (t *Translator) markDependentsOutdated(changed dependency) {
	if slices.Contains([]dependencyKind{onService, onEndpoints, onSecret, onConfigMap}, changed.kind) {
		// The object's size may have changed, and with it the memory that the routes which use it need.
		t.limits.limiter.MarkResized(changed.name.Namespace)
	}
	if changed.kind == onEndpoints || changed.kind == onNode {
		t.recordEndpointChange(changed)
		return
	}
	if t.gatewayDependencies[changed] {
		t.gatewayDependencies = nil
	}
	for _, g := range t.dependents[changed] {
		g.table.outdated[g] = true
	}
}

// updateTables brings every table up to date. It returns a result that has only the Tables, the Edits and the HostOwners.
func (t *Translator) updateTables(secretsChanged bool) Result {
	result := Result{
		Tables:     make(map[types.NamespacedName]*routing.Table, len(t.tables)),
		Edits:      map[types.NamespacedName]routing.Edits{},
		HostOwners: map[types.NamespacedName]*hosts.Owners{},
	}
	for claim, table := range t.tables {
		t.decideOwners(table, secretsChanged)
		if table.ownership.owners != nil {
			result.HostOwners[claim] = table.ownership.owners
		}
		t.markOutdatedByEndpoints(table)
		if len(table.outdated)+len(table.ungrouped) > 0 {
			before := table.served
			result.Edits[claim] = t.rebuild(table)
			t.rebuilt[claim] = table.served != before
		}
		if len(table.withChangedEndpoints) > 0 {
			result.Edits[claim] = t.refreshTable(table, result.Edits[claim])
		}
		result.Tables[claim] = table.served
	}
	return result
}

// WithResolver passes a Resolver for the latest input's objects to a function, and records which objects the function reads.
// The Gateway translator runs in this way, so that GatewayInputsUnchanged can tell when it must run again.
func (t *Translator) WithResolver(use func(*Resolver)) {
	t.gatewayDependencies = map[dependency]bool{}
	t.resolver.recordReadsIn(t.gatewayDependencies)
	use(t.resolver)
	t.gatewayPorts = t.statesOfResolvedPorts(Target{}, false)
	t.resolver.recordReadsIn(nil)
}

// GatewayInputsUnchanged reports whether the Services, Secrets and ConfigMaps that were read in the last call of WithResolver
// are unchanged. Changes that RefreshEndpoints can apply do not count.
func (t *Translator) GatewayInputsUnchanged() bool { return t.gatewayDependencies != nil }

// WasRebuilt reports whether the latest Translate changed more of a claim's table than its endpoints.
func (t *Translator) WasRebuilt(claim types.NamespacedName) bool { return t.rebuilt[claim] }

// updateTargets adds, updates and removes tables to match the targets. It reports whether any target has changed.
func (t *Translator) updateTargets(targets []Target) (changed bool) {
	earlier := t.input.Targets
	isSameSlice := len(targets) == len(earlier) && (len(targets) == 0 || &targets[0] == &earlier[0])
	if isSameSlice {
		return false
	}
	// The loop takes each table that is still needed out of leftOver.
	leftOver := t.tables
	t.tables = make(map[types.NamespacedName]*claimTable, len(targets))
	t.byClass = map[string]*claimTable{}
	for _, target := range targets {
		table := leftOver[target.Claim]
		delete(leftOver, target.Claim)
		switch {
		case table == nil:
			table = newClaimTable(target)
			t.analyze(table.claimMember)
			changed = true
		case !reflect.DeepEqual(table.target, target):
			table.setTarget(target, t.analyze)
			t.faultsStale = true
			changed = true
		}
		t.tables[target.Claim] = table
		for _, class := range target.ClassNames {
			if class != "" {
				t.byClass[class] = table
			}
		}
		if target.Classless {
			t.byClass[""] = table
		}
	}
	for _, table := range leftOver {
		t.forgetTable(table)
		changed = true
	}
	return changed
}

// forgetTable drops the dependencies, the faults and the claim's memory demand of a table whose target is gone.
func (t *Translator) forgetTable(table *claimTable) {
	for g := range table.outdated {
		t.forgetGroup(g)
	}
	t.limits.removeMember(table.claimMember)
	for m := range table.members {
		if m.group != nil {
			t.forgetGroup(m.group)
		}
	}
	t.faultsStale = true
}

// bind makes an Ingress a member of the table that serves its class, if that table's claim accepts the Ingress's namespace.
func (t *Translator) bind(ingress *networkingv1.Ingress) {
	class := ClassOf(ingress)
	table := t.byClass[class]
	if ingress.DeletionTimestamp != nil {
		table = nil
	}
	allowed := table != nil && t.acceptsNamespace(&table.target, ingress.Namespace)
	if m := t.members[ingress]; m != nil && m.table == table && allowed {
		return
	}
	t.unbind(ingress)
	switch {
	case allowed:
		m := &member{ingress: ingress, table: table}
		t.analyze(m)
		t.members[ingress] = m
		table.add(m)
		t.writableBindings()[nameOf(ingress)] = table.target.Claim
	case table != nil:
		t.unbound[ingress] = table.target.faultOn(ingress, namespaceNotAllowed(class, ingress.Namespace))
		t.faultsStale = true
	case ingress.DeletionTimestamp == nil:
		if problem := t.wrongClass(ingress); problem != nil {
			t.unbound[ingress] = problem.OnObject(sourceOf(ingress), objectref.Ref{})
			t.faultsStale = true
		}
	}
}

func (t *Translator) acceptsNamespace(target *Target, namespace string) bool {
	return target.Accepts(namespace, t.input.NamespaceLabels[namespace])
}

// unbind undoes bind. It does nothing for an Ingress that bind has not recorded.
func (t *Translator) unbind(ingress *networkingv1.Ingress) {
	if _, refused := t.unbound[ingress]; refused {
		delete(t.unbound, ingress)
		t.faultsStale = true
	}
	if m := t.members[ingress]; m != nil {
		delete(t.members, ingress)
		delete(t.writableBindings(), nameOf(ingress))
		m.table.remove(m)
		t.limits.removeMember(m)
		t.faultsStale = t.faultsStale || m.refusal.IsRefused()
	}
}

// writableBindings returns the map of bindings, after copying it if an earlier Result shares it.
func (t *Translator) writableBindings() map[types.NamespacedName]types.NamespacedName {
	if !t.ownsBindings {
		t.bindings = maps.Clone(t.bindings)
		t.ownsBindings = true
	}
	return t.bindings
}

// allFaults returns the faults of every table and of the unbound Ingresses, sorted and without duplicates.
func (t *Translator) allFaults() []fault.Fault {
	if !t.faultsStale {
		return t.faults
	}
	faults := slices.Collect(maps.Values(t.unbound))
	for _, table := range t.tables {
		faults = append(faults, table.providerFaults...)
		faults = slices.AppendSeq(faults, maps.Values(table.limitFaults))
		for g := range table.withFaults {
			faults = append(faults, g.faults...)
		}
	}
	slices.SortFunc(faults, compareFaults)
	t.faults = slices.Compact(faults)
	t.faultsStale = false
	return t.faults
}
