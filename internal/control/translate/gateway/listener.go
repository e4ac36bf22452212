package gateway

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
)

// This file checks the listeners of a Gateway and its ListenerSets, first each by itself and then for conflicts. A
// listener's parent is the Gateway or ListenerSet that lists it. virtualhosts.go later adds the accepted listeners to a
// route table.

// listener is a listener of a Gateway or ListenerSet, as checked by Read. It has only what does not depend on the plan
// or on other objects. See listenerState for the rest.
type listener struct {
	gatewayv1.Listener
	parent *parent
	// host is the listener's hostname. It is empty if the listener takes every host, and for TCP and UDP.
	host string
	// balancerPort is the port that the load balancer must open.
	balancerPort Port
	// kinds has the kinds of route that the listener takes.
	kinds []string
	// badKind is set if allowedRoutes lists a kind that the listener's protocol cannot carry.
	badKind *fault.Fault
	// refusal tells why the listener is not accepted.
	refusal *fault.Fault
}

// virtualHostName returns the listener's key in a route table.
func (l *listener) virtualHostName() string {
	key := l.parent.key
	return key.Kind + "/" + key.Namespace + "/" + key.Name + "/" + string(l.Name)
}

func (l *listener) protocol() routing.Protocol { return routing.Protocol(l.Protocol) }

// passesThrough reports whether the listener has TLS mode Passthrough.
func (l *listener) passesThrough() bool {
	return l.TLS != nil && ptr.Deref(l.TLS.Mode, "") == gatewayv1.TLSModePassthrough
}

// terminates reports whether the proxy terminates TLS on this listener.
func (l *listener) terminates() bool {
	return l.balancerPort.Protocol == routing.HTTPS && !l.passesThrough()
}

// readListener checks one listener by itself. markConflicts later compares it with the other listeners.
func readListener(p *parent, spec gatewayv1.Listener) *listener {
	socket := Port{Number: uint16(spec.Port), Protocol: routing.Protocol(spec.Protocol)} //nolint:gosec // The port is checked below.
	l := &listener{Listener: spec, parent: p, balancerPort: socket}
	var supportedKinds []string
	switch l.protocol() {
	case routing.HTTP, routing.HTTPS:
		supportedKinds = []string{objectref.HTTPRoute, objectref.GRPCRoute}
		l.host = string(ptr.Deref(spec.Hostname, ""))
	case routing.TLS:
		supportedKinds = []string{objectref.TLSRoute}
		l.host = string(ptr.Deref(spec.Hostname, ""))
		// TLS and HTTPS listeners can share a port, so both need the same kind of port.
		l.balancerPort.Protocol = routing.HTTPS
	case routing.TCP:
		supportedKinds = []string{objectref.TCPRoute}
	case routing.UDP:
		supportedKinds = []string{objectref.UDPRoute}
	default:
		l.refusal = fault.New(gatewayv1.ListenerReasonUnsupportedProtocol, "listener %s has protocol %q", spec.Name, spec.Protocol).
			WithRemedy("write HTTP, HTTPS, TLS, TCP or UDP")
		return l
	}
	switch {
	case spec.Port < 1 || spec.Port > math.MaxUint16:
		l.refusal = fault.New(gatewayv1.ListenerReasonPortUnavailable, "listener %s has port %d", spec.Name, spec.Port).
			WithRemedy("choose one from 1 to 65535")
	case l.host != "" && !isHost(l.host):
		l.refusal = fault.New(gatewayv1.ListenerReasonUnsupportedValue, "listener %s has hostname %.300q", spec.Name, l.host).
			WithRemedy("write it like shop.example.com or *.example.com")
	case l.protocol() == routing.HTTPS && l.passesThrough():
		l.refusal = fault.New(gatewayv1.ListenerReasonUnsupportedValue, "listener %s is HTTPS with mode Passthrough", spec.Name).
			WithRemedy("use protocol TLS and a TLSRoute")
	}
	allowedKinds := ptr.Deref(spec.AllowedRoutes, gatewayv1.AllowedRoutes{}).Kinds
	if len(allowedKinds) == 0 {
		l.kinds = supportedKinds
	}
	for _, kind := range allowedKinds {
		switch {
		case ptr.Deref(kind.Group, gatewayv1.GroupName) != gatewayv1.GroupName || !slices.Contains(supportedKinds, string(kind.Kind)):
			l.badKind = fault.New(gatewayv1.ListenerReasonInvalidRouteKinds, "listener %s allows kind %q, which protocol %s cannot carry",
				spec.Name, kind.Kind, spec.Protocol).WithRemedy("write %s", strings.Join(supportedKinds, " or "))
		case !slices.Contains(l.kinds, string(kind.Kind)):
			l.kinds = append(l.kinds, string(kind.Kind))
		}
	}
	return l
}

// isHost reports whether host is a DNS name or a wildcard such as *.example.com.
func isHost(host string) bool {
	return len(validation.IsDNS1123Subdomain(strings.TrimPrefix(host, "*."))) == 0
}

// refuseDuplicateNames refuses the first listener of each repeated name, and drops the others.
// Two listeners of one name would become one virtual host with the routes of both. Only objects from files can repeat a name.
func refuseDuplicateNames(p *parent) {
	first := map[gatewayv1.SectionName]*listener{}
	for _, l := range p.listeners {
		if other := first[l.Name]; other != nil {
			other.refusal = fault.New(gatewayv1.ListenerReasonUnsupportedValue, "several listeners are named %q", l.Name).
				WithRemedy("give each listener a different name")
		} else {
			first[l.Name] = l
		}
	}
	p.listeners = slices.DeleteFunc(p.listeners, func(l *listener) bool { return first[l.Name] != l })
}

// markConflicts refuses the conflicting listeners of a Gateway and its ListenerSets.
// The Gateway's listeners win over a ListenerSet's, and an older ListenerSet's win over a newer one's.
// If two listeners of one object conflict, both are refused.
func markConflicts(gateway *parent) {
	taken := listenerIndex{}
	for _, p := range append([]*parent{gateway}, gateway.listenerSets...) {
		refuseDuplicateNames(p)
		// The refusals are stored only after all are found. Otherwise the second of two conflicting listeners would win.
		refusals := make([]*fault.Fault, len(p.listeners))
		for i, l := range p.listeners {
			refusals[i] = findRefusal(l, taken)
		}
		for i, l := range p.listeners {
			l.refusal = refusals[i]
			if l.refusal == nil {
				taken.add(l)
			}
		}
	}
}

// findRefusal returns why a listener is not accepted, or nil. It looks for three causes, in this order:
//   - a fault in the listener itself
//   - a conflict with a listener in the index, which has the accepted listeners of earlier objects
//   - a conflict with another listener of the same object, if that other listener has neither of the first two faults
func findRefusal(l *listener, taken listenerIndex) *fault.Fault {
	if l.refusal != nil {
		return l.refusal
	}
	if conflict := taken.conflict(l); conflict != nil {
		return conflict
	}
	for _, sibling := range l.parent.listeners {
		if sibling == l || sibling.refusal != nil || taken.conflict(sibling) != nil {
			continue
		}
		if conflict := conflictOf(l, sibling); conflict != nil {
			return conflict
		}
	}
	return nil
}

// listenerIndex finds the listener that has taken a port, or a host on a port.
type listenerIndex map[listenerKey]*listener

// listenerKey identifies one host on a port, or a whole port.
type listenerKey struct {
	number uint16
	// wholePort is true if the key stands for the port itself, and not for one host.
	udp, wholePort bool
	host           string
}

// keys returns the key of the listener's port, and the key of its host on that port.
func (l *listener) keys() (port, host listenerKey) {
	udp := l.protocol() == routing.UDP
	return listenerKey{number: l.balancerPort.Number, udp: udp, wholePort: true},
		listenerKey{number: l.balancerPort.Number, udp: udp, host: l.host}
}

// add records that a listener has its host. The first listener on a port also sets the port's protocol.
func (x listenerIndex) add(l *listener) {
	port, host := l.keys()
	x[host] = l
	if x[port] == nil {
		x[port] = l
	}
}

// conflict returns the listener's conflict with a listener in the index, or nil.
func (x listenerIndex) conflict(l *listener) *fault.Fault {
	port, host := l.keys()
	return cmp.Or(conflictOf(l, x[port]), conflictOf(l, x[host]))
}

// conflictOf returns the first listener's fault if two listeners have the same port, and either different protocols or
// the same hostname. The second listener may be nil.
func conflictOf(l, other *listener) *fault.Fault {
	if other == nil {
		return nil
	}
	port, _ := l.keys()
	otherPort, _ := other.keys()
	switch {
	case port != otherPort:
		return nil
	case l.balancerPort.Protocol != other.balancerPort.Protocol:
		return fault.New(gatewayv1.ListenerReasonProtocolConflict, "listener %s uses port %d for %s, but listener %s of %s uses that port for %s",
			l.Name, l.Port, l.Protocol, other.Name, other.parent.key, other.Protocol).WithRemedy("move one of the listeners to another port")
	case l.host == other.host:
		return fault.New(gatewayv1.ListenerReasonHostnameConflict, "listener %s has the same port and hostname as listener %s of %s",
			l.Name, other.Name, other.parent.key).WithRemedy("change one listener's port or hostname")
	}
	return nil
}

// isConflict reports whether a listener's refusal came from conflictOf. The refusal may be nil.
func isConflict(refusal *fault.Fault) bool {
	if refusal == nil {
		return false
	}
	reason := gatewayv1.ListenerConditionReason(refusal.Reason)
	return reason == gatewayv1.ListenerReasonProtocolConflict || reason == gatewayv1.ListenerReasonHostnameConflict
}

// commonHosts returns the intersection of the listener's hostname and a route's hostnames, sorted.
// Where one name is a wildcard over the other, the result has the narrower name. An empty string means every host.
func (l *listener) commonHosts(hostnames []gatewayv1.Hostname) []string {
	if len(hostnames) == 0 {
		return []string{l.host}
	}
	var hosts []string
	for _, hostname := range hostnames {
		host := string(hostname)
		switch {
		case !isHost(host):
			// An invalid hostname matches nothing.
		case routing.HostCovers(l.host, host):
			hosts = append(hosts, host)
		case routing.HostCovers(host, l.host):
			hosts = append(hosts, l.host)
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}
