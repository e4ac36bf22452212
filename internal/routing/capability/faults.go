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

// Refusals collects a provider's faults, each once. The zero value is empty.
type Refusals struct {
	Faults []fault.Fault
	said   map[fault.Fault]bool
}

// Record notes a fault that may leave the traffic flowing. The object asked for the route, and is zero for the claim's own settings.
func (r *Refusals) Record(object objectref.Ref, cause *fault.Fault) { r.add(addressed(object, cause)) }

// Refuse is Record for a fault because of which traffic is refused.
func (r *Refusals) Refuse(object objectref.Ref, cause *fault.Fault) {
	r.Record(object, cause.Closing())
}

func (r *Refusals) add(refusals ...fault.Fault) {
	if r.said == nil {
		r.said = map[fault.Fault]bool{}
	}
	for _, refusal := range refusals {
		if !r.said[refusal] {
			r.Faults, r.said[refusal] = append(r.Faults, refusal), true
		}
	}
}

func addressed(object objectref.Ref, cause *fault.Fault) fault.Fault {
	refusal := *cause
	refusal.Object, refusal.Reason = object, ReasonUnsupported
	return refusal
}

// Explain names a feature that the provider lacks, and the providers that have it.
func (p Provider) Explain(feature features.Feature) *fault.Fault {
	var able []string
	for _, other := range All() {
		if other.Has(feature) {
			able = append(able, other.Name)
		}
	}
	return fault.Errorf("provider %s has no %s", p.Name, feature).WithRemedy("do without, or use a class with provider %s", strings.Join(able, " or "))
}

// lacking is the fault of an object for which a feature is missing. The effect says what the provider does instead.
func (p Provider) lacking(object objectref.Ref, effect string, feature features.Feature) fault.Fault {
	return addressed(object, fault.Errorf("%s: %w", effect, p.Explain(feature)))
}

// closed is the fault of a route or listener that refuses its traffic because a feature is missing.
func (p Provider) closed(object objectref.Ref, subject string, feature features.Feature) fault.Fault {
	return *p.lacking(object, subject+" is closed", feature).Closing()
}

func describe(route routing.Route) string {
	// A path is a tenant's text, and must not be able to forge a line.
	const shown = 80
	quoted := strconv.Quote(route.Path.Value[:min(len(route.Path.Value), shown)])
	path := quoted[1 : len(quoted)-1]
	if len(route.Path.Value) > shown { // An event is cut short, and the remedy comes last.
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
