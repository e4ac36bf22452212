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

// listener is what can be known of one from its Gateway and ListenerSets alone.
type listener struct {
	gatewayv1.Listener
	parent *parent
	host   string
	socket Port
	// kinds are the routes that it takes, and badKind one that it was asked to and cannot.
	kinds   []string
	badKind *fault.Fault
	// refusal says why it is not accepted.
	refusal *fault.Fault
}

// name is that of its virtual host.
func (l *listener) name() string {
	key := l.parent.key
	return key.Kind + "/" + key.Namespace + "/" + key.Name + "/" + string(l.Name)
}

func (l *listener) protocol() routing.Protocol { return routing.Protocol(l.Protocol) }

func (l *listener) passesThrough() bool {
	return l.TLS != nil && ptr.Deref(l.TLS.Mode, "") == gatewayv1.TLSModePassthrough
}

func (l *listener) terminates() bool { return l.socket.Protocol == routing.HTTPS && !l.passesThrough() }

func readListener(p *parent, spec gatewayv1.Listener) *listener {
	l := &listener{Listener: spec, parent: p, socket: Port{uint16(spec.Port), routing.Protocol(spec.Protocol)}} //nolint:gosec // The port is checked below.
	var able []string
	switch l.protocol() {
	case routing.HTTP, routing.HTTPS:
		able, l.host = []string{objectref.HTTPRoute, objectref.GRPCRoute}, string(ptr.Deref(spec.Hostname, ""))
	case routing.TLS:
		able, l.host, l.socket.Protocol = []string{objectref.TLSRoute}, string(ptr.Deref(spec.Hostname, "")), routing.HTTPS
	case routing.TCP:
		able = []string{objectref.TCPRoute}
	case routing.UDP:
		able = []string{objectref.UDPRoute}
	default:
		l.refusal = fault.New(gatewayv1.ListenerReasonUnsupportedProtocol, "listener %s has protocol %q", spec.Name, spec.Protocol).
			WithRemedy("write HTTP, HTTPS, TLS, TCP or UDP")
		return l
	}
	switch {
	case spec.Port < 1 || spec.Port > math.MaxUint16:
		l.refusal = fault.New(gatewayv1.ListenerReasonPortUnavailable, "listener %s has port %d", spec.Name, spec.Port).WithRemedy("choose one from 1 to 65535")
	case l.host != "" && !isHost(l.host):
		l.refusal = fault.New(gatewayv1.ListenerReasonUnsupportedValue, "listener %s has hostname %.300q", spec.Name, l.host).
			WithRemedy("write it like shop.example.com or *.example.com")
	case l.protocol() == routing.HTTPS && l.passesThrough():
		l.refusal = fault.New(gatewayv1.ListenerReasonUnsupportedValue, "listener %s is HTTPS with mode Passthrough", spec.Name).
			WithRemedy("use protocol TLS and a TLSRoute")
	}
	asked := ptr.Deref(spec.AllowedRoutes, gatewayv1.AllowedRoutes{}).Kinds
	if len(asked) == 0 {
		l.kinds = able
	}
	for _, kind := range asked {
		switch {
		case ptr.Deref(kind.Group, gatewayv1.GroupName) != gatewayv1.GroupName || !slices.Contains(able, string(kind.Kind)):
			l.badKind = fault.New(gatewayv1.ListenerReasonInvalidRouteKinds, "listener %s allows kind %q, which protocol %s cannot carry",
				spec.Name, kind.Kind, spec.Protocol).WithRemedy("write %s", strings.Join(able, " or "))
		case !slices.Contains(l.kinds, string(kind.Kind)):
			l.kinds = append(l.kinds, string(kind.Kind))
		}
	}
	return l
}

func isHost(host string) bool {
	return len(validation.IsDNS1123Subdomain(strings.TrimPrefix(host, "*."))) == 0
}

// refuseNamesakes is for files. Two listeners of one name would be one virtual host, with the routes of both.
func refuseNamesakes(p *parent) {
	first := map[gatewayv1.SectionName]*listener{}
	for _, l := range p.listeners {
		if other := first[l.Name]; other != nil {
			other.refusal = fault.New(gatewayv1.ListenerReasonUnsupportedValue, "several listeners are named %q", l.Name).WithRemedy("give each a name of its own")
		} else {
			first[l.Name] = l
		}
	}
	p.listeners = slices.DeleteFunc(p.listeners, func(l *listener) bool { return first[l.Name] != l })
}

// markConflicts lets the Gateway's listeners win over its ListenerSets', and an older set's over a newer one's. Within one object none wins.
func markConflicts(gateway *parent) {
	taken := holders{}
	for _, p := range append([]*parent{gateway}, gateway.sets...) {
		refuseNamesakes(p)
		refusals := make([]*fault.Fault, len(p.listeners))
		for i, l := range p.listeners {
			if refusals[i] = l.refusal; l.refusal == nil {
				refusals[i] = taken.conflict(l)
			}
			for _, sibling := range p.listeners {
				if refusals[i] == nil && sibling != l && sibling.refusal == nil && taken.conflict(sibling) == nil {
					refusals[i] = conflictOf(l, sibling)
				}
			}
		}
		for i, l := range p.listeners {
			if l.refusal = refusals[i]; l.refusal == nil {
				taken.add(l)
			}
		}
	}
}

// holders are the listeners that have each port and host.
type holders map[place]*listener

// place has no host for the port as a whole.
type place struct {
	number     uint16
	udp, whole bool
	host       string
}

func (l *listener) places() (port, host place) {
	udp := l.protocol() == routing.UDP
	return place{number: l.socket.Number, udp: udp, whole: true}, place{number: l.socket.Number, udp: udp, host: l.host}
}

func (h holders) add(l *listener) {
	port, host := l.places()
	if h[host] = l; h[port] == nil {
		h[port] = l
	}
}

func (h holders) conflict(l *listener) *fault.Fault {
	port, host := l.places()
	return cmp.Or(conflictOf(l, h[port]), conflictOf(l, h[host]))
}

func conflictOf(l, other *listener) *fault.Fault {
	if other == nil {
		return nil
	}
	mine, _ := l.places()
	theirs, _ := other.places()
	switch {
	case mine != theirs:
	case l.socket != other.socket:
		return fault.New(gatewayv1.ListenerReasonProtocolConflict, "listener %s wants port %d for %s, and listener %s of %s for %s",
			l.Name, l.Port, l.Protocol, other.Name, other.parent.key, other.Protocol).WithRemedy("give one another port")
	case l.host == other.host:
		return fault.New(gatewayv1.ListenerReasonHostnameConflict, "listener %s has the port and hostname of listener %s of %s",
			l.Name, other.Name, other.parent.key).WithRemedy("change one of the two")
	}
	return nil
}

func isConflict(refusal *fault.Fault) bool {
	return refusal != nil && (refusal.Reason == string(gatewayv1.ListenerReasonProtocolConflict) || refusal.Reason == string(gatewayv1.ListenerReasonHostnameConflict))
}

// hostsFor are the hosts that both the listener and a route take.
func (l *listener) hostsFor(hostnames []gatewayv1.Hostname) []string {
	if len(hostnames) == 0 {
		return []string{l.host}
	}
	var hosts []string
	for _, hostname := range hostnames {
		switch host := string(hostname); {
		case !isHost(host):
		case routing.HostCovers(l.host, host):
			hosts = append(hosts, host)
		case routing.HostCovers(host, l.host):
			hosts = append(hosts, l.host)
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}
