package migrate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/routing"
)

// maxListeners is the API's limit.
const maxListeners = 64

const reasonStreamLeftOut = "StreamLeftOut"

func (t *takeover) addListeners() {
	proxied := isTrue(t.setting("use-proxy-protocol")) && len(t.claim.TrustedProxies) > 0
	for _, web := range []berthv1.Listener{{Name: "http", Protocol: berthv1.ProtocolHTTP, Port: 80}, {Name: "https", Protocol: berthv1.ProtocolHTTPS, Port: 443}} {
		inPod, _ := parsePort(t.Controller.Arguments[web.Name+"-port"])
		for i, port := range t.outerPorts(cmp.Or(inPod, web.Port), web.Name, corev1.ProtocolTCP) {
			listener := berthv1.Listener{Name: web.Name, Protocol: web.Protocol, Port: port, ProxyProtocol: proxied}
			if i > 0 {
				listener.Name = fmt.Sprintf("%s-%d", web.Name, port)
			}
			t.claim.Listeners = append(t.claim.Listeners, listener)
		}
	}
	if len(t.claim.Listeners) == 0 {
		t.tell(Blocked, "NoListener", "no port of Service %s or of a node leads to the controller's HTTP or HTTPS port; name the right Service with --%s", cmp.Or(t.Controller.Service, "none"), ArgService)
	}
	t.addStreams(ArgTCP, corev1.ProtocolTCP)
	t.addStreams(ArgUDP, corev1.ProtocolUDP)
}

// reachedOnNodes says that clients come to the controller's nodes' own ports, whatever a Service lists.
func (t *takeover) reachedOnNodes() bool {
	c := t.Controller
	return c.hasNodePorts() && (c.service == nil || !isExposed(c.service) || t.claim.Exposure == berthv1.ExposureHostNetwork)
}

// outerPorts are those at which clients reach a port of the controller's. With no pod to tell, it has the usual name.
func (t *takeover) outerPorts(inPod int32, usualName string, protocol corev1.Protocol) []int32 {
	c, name := t.Controller, usualName
	if t.reachedOnNodes() {
		if port := c.nodePort(inPod, protocol); port != 0 {
			return []int32{port}
		}
		return nil
	}
	if c.service == nil {
		return []int32{inPod}
	}
	if c.pod != nil {
		for _, port := range containerOf(c.pod).Ports {
			if port.ContainerPort == inPod && cmp.Or(port.Protocol, corev1.ProtocolTCP) == protocol {
				name = port.Name
			}
		}
	}
	var ports []int32
	for _, port := range c.service.Spec.Ports {
		leads := cmp.Or(port.TargetPort.IntVal, port.Port) == inPod
		if port.TargetPort.StrVal != "" {
			leads = port.TargetPort.StrVal == name
		}
		if leads && cmp.Or(port.Protocol, corev1.ProtocolTCP) == protocol {
			ports = append(ports, port.Port)
		}
	}
	return ports
}

func (t *takeover) addStreams(argument string, protocol corev1.Protocol) {
	entries, lower := t.configMaps[argument], strings.ToLower(string(protocol))
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		leaveOut := func(verdict Verdict, why string) {
			switch name := lower + "/" + key; {
			case verdict != Blocked:
			case slices.Contains(t.options.Without, name):
				verdict, why = Different, "it is given up, as asked"
			default:
				why += fmt.Sprintf(", or give it up with --without %.24s", name)
			}
			t.tell(verdict, reasonStreamLeftOut, "%s port %.20s (%.100q) gets no listener: %s", protocol, key, entries[key], why)
		}
		s, err := parseStream(key, entries[key])
		if err != nil {
			leaveOut(Blocked, err.Error())
			continue
		}
		if protocol == corev1.ProtocolUDP {
			s.acceptsProxy, s.sendsProxy = false, false
		}
		ports := t.outerPorts(s.port, key+"-"+lower, protocol)
		switch {
		case len(ports) > 0:
		case t.reachedOnNodes():
			leaveOut(Same, "the controller has no hostPort for it either")
		case t.Controller.nodePort(s.port, protocol) != 0:
			leaveOut(Blocked, "it is open on the controller's nodes, but not in Service "+t.Controller.Service+"; add it there")
		default:
			leaveOut(Same, "Service "+t.Controller.Service+" does not expose it either")
		}
		for _, port := range ports {
			if why := t.addStream(s, port, protocol); why != "" {
				leaveOut(Blocked, why)
			}
		}
	}
}

// addStream says why not, if it cannot.
func (t *takeover) addStream(s stream, port int32, protocol corev1.Protocol) string {
	switch {
	case port == routing.AdminPort || slices.ContainsFunc(t.claim.Listeners, func(other berthv1.Listener) bool {
		return other.Port == port && (other.Protocol == berthv1.ProtocolUDP) == (protocol == corev1.ProtocolUDP)
	}):
		return "the port is taken; choose another"
	case len(t.claim.Listeners) == maxListeners:
		return fmt.Sprintf("a claim has at most %d; put it in another claim", maxListeners)
	case s.acceptsProxy && len(t.claim.TrustedProxies) == 0:
		return "it takes a PROXY header from anyone; name the proxies in front with --trusted-proxies"
	}
	name := fmt.Sprintf("%s-%d", strings.ToLower(string(protocol)), port)
	backend, why := t.reach(name, s, protocol)
	if backend != nil {
		t.claim.Listeners = append(t.claim.Listeners, berthv1.Listener{Name: name, Protocol: berthv1.Protocol(protocol), Port: port, Backend: backend, ProxyProtocol: s.acceptsProxy})
	}
	return why
}
