package resolve

import (
	"maps"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// Trial is the input of both translators, for a caller that wants to know how some objects would be served under a given plan.
type Trial struct {
	// Ingress needs no GatewayHosts and no GatewayDemands.
	Ingress    ingress.Input
	Gateway    gateway.Source
	Placements map[types.NamespacedName]gateway.Placement
}

// Translate runs the translators as a Resolver does. The tables of the first result include the Gateways' routes.
func (t Trial) Translate() (ingress.Result, gateway.Result) {
	reading := gateway.Read(t.Gateway)
	in := t.Ingress
	in.GatewayHosts = reading.HostUses(t.Placements)
	in.GatewayDemands = new(gateway.Estimator).Demands(reading, t.Placements, in.Targets)
	translator := ingress.NewTranslator()
	routes := translator.Translate(in)
	gateways := translateGateways(translator, in, routes, reading, t.Placements)
	maps.Copy(routes.Tables, gateways.Tables)
	return routes, gateways
}

// translateGateways adds the Gateways' routes to the tables that the translator has just made from an input.
func translateGateways(
	translator *ingress.Translator, in ingress.Input, routes ingress.Result,
	reading *gateway.Reading, placements map[types.NamespacedName]gateway.Placement,
) (result gateway.Result) {
	translator.WithResolver(func(objects *ingress.Resolver) {
		result = gateway.Translate(gateway.Input{
			Reading:    reading,
			Placements: placements,
			Ingress:    in,
			Resolver:   objects,
			Tables:     routes.Tables,
			HostOwners: routes.HostOwners,
			Refused:    routes.Refused,
		})
	})
	return result
}
