package capability

import (
	"strconv"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/features"
)

// ReasonUnsupported is the reason of every fault that a provider finds in a route table.
const ReasonUnsupported = "UnsupportedFeature"

// Refusals collects the faults that a provider finds in a table, without duplicates. The zero value is empty.
type Refusals struct {
	Faults []fault.Fault
	seen   map[fault.Fault]bool
}

// Record adds a fault that does not necessarily stop traffic.
// object is the Ingress or route at fault, or zero if the fault is in the claim's own settings.
func (r *Refusals) Record(object objectref.Ref, cause *fault.Fault) {
	r.add(unsupportedFault(object, cause))
}

// Refuse adds a fault that makes the provider refuse traffic. Its arguments are those of Record.
func (r *Refusals) Refuse(object objectref.Ref, cause *fault.Fault) {
	r.Record(object, cause.Closing())
}

func (r *Refusals) add(refusals ...fault.Fault) {
	if r.seen == nil {
		r.seen = map[fault.Fault]bool{}
	}
	for _, refusal := range refusals {
		if !r.seen[refusal] {
			r.seen[refusal] = true
			r.Faults = append(r.Faults, refusal)
		}
	}
}

// unsupportedFault returns a copy of a fault, with the given object and the reason ReasonUnsupported.
func unsupportedFault(object objectref.Ref, cause *fault.Fault) fault.Fault {
	refusal := *cause
	refusal.Object = object
	refusal.Reason = ReasonUnsupported
	return refusal
}

// Explain returns a fault about a feature that the provider lacks. The remedy names the providers that have it.
func (p Provider) Explain(feature features.Feature) *fault.Fault {
	if feature == features.UnknownFilter { // No provider of this release has it, so another class would not help.
		return fault.Errorf("provider %s does not know one of the route's filters, which may come from a later release", p.Name).
			WithRemedy("upgrade the proxy to the operator's release")
	}
	var alternatives []string
	for _, other := range All() {
		if other.Has(feature) {
			alternatives = append(alternatives, other.Name)
		}
	}
	return fault.Errorf("provider %s does not support %s", p.Name, feature).
		WithRemedy("remove the setting that needs it, or use a class with provider %s", strings.Join(alternatives, " or "))
}

// missingFeatureFault returns the fault for an object that needs a missing feature.
// The argument effect starts the message, and says what happens to the object's traffic.
func (p Provider) missingFeatureFault(object objectref.Ref, effect string, feature features.Feature) fault.Fault {
	return unsupportedFault(object, fault.Errorf("%s: %w", effect, p.Explain(feature)))
}

// closedFault returns the fault for a route or listener that is closed because a feature is missing.
// The argument subject names the route or listener in the message.
func (p Provider) closedFault(object objectref.Ref, subject string, feature features.Feature) fault.Fault {
	return *p.missingFeatureFault(object, subject+" is closed", feature).Closing()
}

// describeRoute names a route in a message, as in "the route shop.example.com/cart".
func describeRoute(route routing.Route) string {
	// The path is shortened because an event has a maximum length, and the remedy at its end must not be cut off.
	const maxShown = 80
	// A tenant writes the path. Escaping keeps a newline in it from forging a line of output.
	quoted := strconv.Quote(route.Path.Value[:min(len(route.Path.Value), maxShown)])
	path := quoted[1 : len(quoted)-1]
	if len(route.Path.Value) > maxShown {
		path += "..."
	}
	switch {
	case route.Path.Type == routing.PathFallback && route.Host == "":
		return "the default backend"
	case route.Path.Type == routing.PathFallback:
		return "the default backend of " + route.Host
	case route.Host == "" && route.Path.Type == routing.PathStream:
		return "the route"
	case route.Host == "":
		return "path " + path
	}
	return "the route " + route.Host + path
}
