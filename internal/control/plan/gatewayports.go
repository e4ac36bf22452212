package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/routing"
)

// This file opens the ports that Gateways ask for, as a step of buildServing. A Gateway's Placement is what the plan
// tells the Gateway API translator, which writes the Gateway's status from it.

// maxListeners is the most listeners of one load balancer. The CRD sets the same limit for a claim.
const maxListeners = 64

// openGatewayPorts appends a listener to serving.Settings for each port that the claim's Gateways ask for.
// It records why a port is refused in that Gateway's Placement.
//
// These listeners are not stored with the accepted settings. Settings are accepted or refused as a whole,
// whereas Gateway API accepts or refuses each listener alone.
func (b *builder) openGatewayPorts(claim *Claim, serving *Serving) {
	settings := &serving.Settings
	settings.Listeners = slices.Clone(settings.Listeners) // The accepted settings share this slice.
	status := &claim.Balancer.Object.Status
	openBefore := status.GatewayPorts
	status.GatewayPorts = nil
	for _, g := range claim.Gateways {
		for _, port := range g.Ports {
			listener := listenerFor(port)
			portName := fmt.Sprintf("%d/%s", port.Number, port.Protocol)

			// The Gateway can use a port that is open already, but only for the same protocol, and only if the port is not
			// a TCP or UDP listener that the claim sends to a backend.
			i := slices.IndexFunc(settings.Listeners, func(other berthv1.Listener) bool { return useSamePort(other, listener) })
			if i >= 0 {
				if existing := settings.Listeners[i]; existing.Protocol != listener.Protocol || existing.Backend != nil {
					g.Placement.ClosedPorts[port] = fault.Errorf("port %d of %s already carries %s",
						port.Number, claim.Title(), existing.Protocol).WithRemedy("choose another port")
				}
				continue
			}
			// The claim may be refused because an admin has withdrawn its exposure on the nodes.
			// The Gateways' open ports keep serving, but no new port is opened on the nodes.
			if claim.Problem != nil && serving.UsesNodeAddresses() && !slices.Contains(openBefore, portName) {
				g.Placement.ClosedPorts[port] = fault.Errorf("port %d is not opened on the nodes while %s is refused",
					port.Number, claim.Title()).WithRemedy("fix that first: %s", claim.Problem.Message())
				continue
			}
			if problem := b.checkGatewayPort(claim, serving, listener); problem != nil {
				g.Placement.ClosedPorts[port] = problem
				continue
			}
			settings.Listeners = append(settings.Listeners, listener)
			status.GatewayPorts = append(status.GatewayPorts, portName)
		}
	}
	// The proxies' Service must have a port. This placeholder answers 404 until the Gateway has a usable listener.
	if len(settings.Listeners) == 0 {
		settings.Listeners = []berthv1.Listener{listenerFor(gateway.Port{Number: 80, Protocol: routing.HTTP})}
	}
}

// listenerFor returns the listener for a Gateway's port. It has a name such as gateway-https-443.
func listenerFor(port gateway.Port) berthv1.Listener {
	return berthv1.Listener{
		Name:     fmt.Sprintf("gateway-%s-%d", strings.ToLower(string(port.Protocol)), port.Number),
		Protocol: berthv1.Protocol(port.Protocol),
		Port:     int32(port.Number),
	}
}

// checkGatewayPort checks that a Gateway's listener can be added to the listeners that the load balancer has so far.
func (b *builder) checkGatewayPort(claim *Claim, serving *Serving, listener berthv1.Listener) *fault.Fault {
	isHostAdminPort := serving.Direct != nil && listener.Port == serving.Direct.AdminPort
	hasSameName := func(other berthv1.Listener) bool { return other.Name == listener.Name }
	switch {
	case listener.Port == routing.AdminPort || isHostAdminPort:
		return fault.New(ReasonInvalidValue, "port %d is the proxy's admin port", listener.Port).WithRemedy("choose another port")
	case len(serving.Settings.Listeners) >= maxListeners:
		return fault.New(ReasonLimitExceeded, "%s already has %d ports, which is the limit", claim.Title(), maxListeners).
			WithRemedy("use one of the existing ports, or move the listener to another Gateway")
	case slices.ContainsFunc(serving.Settings.Listeners, hasSameName):
		return fault.New(ReasonInvalidValue,
			"%s already has a listener named %s, which is the name that Berth needs for port %d", claim.Title(), listener.Name, listener.Port).
			WithRemedy("rename that listener")
	}
	// Run the checks for a claim's own listeners on settings that have only this listener.
	settings := berthv1.Settings{Exposure: serving.Settings.Exposure, Listeners: []berthv1.Listener{listener}}
	if class := b.classOf(claim); class != nil {
		return cmp.Or(checkExposedPorts(settings), checkProviderSupports(settings, class))
	}
	return checkExposedPorts(settings)
}
