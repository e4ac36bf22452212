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

// openGatewayPorts adds the ports that a claim's Gateways ask for, and returns how many listeners were there before.
// They are never stored with the accepted settings, since each is taken or refused alone.
func (b *builder) openGatewayPorts(claim *Claim, serving *Serving) (own int) {
	settings := &serving.Settings
	own, settings.Listeners = len(settings.Listeners), slices.Clone(settings.Listeners)
	status := &claim.Balancer.Object.Status
	accepted := status.GatewayPorts
	status.GatewayPorts = nil
	for _, g := range claim.Gateways {
		for _, port := range g.Ports {
			listener, name := listenerFor(port), fmt.Sprintf("%d/%s", port.Number, port.Protocol)
			i := slices.IndexFunc(settings.Listeners, func(other berthv1.Listener) bool {
				return other.Port == listener.Port && Transport(other) == Transport(listener)
			})
			switch {
			case i >= 0 && (settings.Listeners[i].Protocol != listener.Protocol || settings.Listeners[i].Backend != nil):
				g.Placement.ClosedPorts[port] = fault.Errorf("port %d of %s already carries %s", port.Number, claim.Title(), settings.Listeners[i].Protocol).
					WithRemedy("choose another port")
			case i >= 0:
			case claim.Problem != nil && serving.OnNodes() && !slices.Contains(accepted, name):
				// The admin may have taken the exposure back. What serves goes on, and gains nothing.
				g.Placement.ClosedPorts[port] = fault.Errorf("port %d is not opened on the nodes while %s is refused", port.Number, claim.Title()).
					WithRemedy("mend that first: %s", claim.Problem.Message())
			default:
				if problem := b.checkGatewayPort(claim, serving, listener); problem != nil {
					g.Placement.ClosedPorts[port] = problem
				} else {
					settings.Listeners, status.GatewayPorts = append(settings.Listeners, listener), append(status.GatewayPorts, name)
				}
			}
		}
	}
	// A Service needs a port. This one answers 404 until a listener is usable.
	if len(settings.Listeners) == 0 {
		settings.Listeners = []berthv1.Listener{listenerFor(gateway.Port{Number: 80, Protocol: routing.HTTP})}
	}
	return own
}

func listenerFor(port gateway.Port) berthv1.Listener {
	return berthv1.Listener{
		Name: fmt.Sprintf("gateway-%s-%d", strings.ToLower(string(port.Protocol)), port.Number), Protocol: berthv1.Protocol(port.Protocol), Port: int32(port.Number),
	}
}

func (b *builder) checkGatewayPort(claim *Claim, serving *Serving, listener berthv1.Listener) *fault.Fault {
	const mostListeners = 64 // as for a claim
	switch {
	case listener.Port == routing.AdminPort, serving.Direct != nil && listener.Port == serving.Direct.AdminPort:
		return fault.New(ReasonInvalidValue, "port %d is the proxy's admin port", listener.Port).WithRemedy("choose another")
	case len(serving.Settings.Listeners) >= mostListeners:
		return fault.New(ReasonLimitExceeded, "%s already has %d ports, which is the limit", claim.Title(), mostListeners).
			WithRemedy("use one of those, or another Gateway")
	case slices.ContainsFunc(serving.Settings.Listeners, func(other berthv1.Listener) bool { return other.Name == listener.Name }):
		return fault.New(ReasonInvalidValue, "%s has a listener named %s, which port %d needs", claim.Title(), listener.Name, listener.Port).
			WithRemedy("rename that listener")
	}
	alone := berthv1.Settings{Exposure: serving.Settings.Exposure, Listeners: []berthv1.Listener{listener}}
	if class := b.classOf(claim); class != nil {
		return cmp.Or(checkExposedPorts(alone), checkEngine(alone, class))
	}
	return checkExposedPorts(alone)
}
