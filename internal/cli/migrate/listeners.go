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

// This file gives the claim the same ports that clients use on the ingress-nginx controller. A stream is one entry of the
// controller's ConfigMap of TCP or UDP ports.

// maxListeners is the most listeners that the API allows in a claim.
const maxListeners = 64

const reasonStreamLeftOut = "StreamLeftOut"

// addListeners gives the claim a listener for each port at which clients reach the controller's HTTP, HTTPS, TCP
// and UDP ports.
func (t *takeover) addListeners() {
	usesProxyProtocol := isTrue(t.setting("use-proxy-protocol")) && len(t.claim.TrustedProxies) > 0
	webListeners := []berthv1.Listener{
		{Name: "http", Protocol: berthv1.ProtocolHTTP, Port: 80},
		{Name: "https", Protocol: berthv1.ProtocolHTTPS, Port: 443},
	}
	for _, web := range webListeners {
		podPort, _ := parsePort(t.Controller.Arguments[web.Name+"-port"])
		for i, port := range t.clientPorts(cmp.Or(podPort, web.Port), web.Name, corev1.ProtocolTCP) {
			listener := berthv1.Listener{Name: web.Name, Protocol: web.Protocol, Port: port, ProxyProtocol: usesProxyProtocol}
			if i > 0 {
				listener.Name = fmt.Sprintf("%s-%d", web.Name, port)
			}
			t.claim.Listeners = append(t.claim.Listeners, listener)
		}
	}
	if len(t.claim.Listeners) == 0 {
		t.addFinding(Blocked, "NoListener",
			"no port of Service %s or of a node leads to the controller's HTTP or HTTPS port; "+
				"name the right Service with --%s", cmp.Or(t.Controller.Service, "none"), ArgService)
	}
	t.addStreams(ArgTCP, corev1.ProtocolTCP)
	t.addStreams(ArgUDP, corev1.ProtocolUDP)
}

// isReachedOnNodes reports whether clients connect to the controller's host ports, and not through a Service.
func (t *takeover) isReachedOnNodes() bool {
	c := t.Controller
	return c.usesHostPorts() && (c.service == nil || !isExposed(c.service) || t.claim.Exposure == berthv1.ExposureHostNetwork)
}

// clientPorts returns the ports at which clients reach the given port of the controller's pod. A Service's targetPort may
// be a name, so the pod port's name is needed too. If the pod is unknown or does not declare the port, usualName is
// assumed.
func (t *takeover) clientPorts(podPort int32, usualName string, protocol corev1.Protocol) []int32 {
	c := t.Controller
	name := usualName
	if t.isReachedOnNodes() {
		if port := c.hostPort(podPort, protocol); port != 0 {
			return []int32{port}
		}
		return nil
	}
	if c.service == nil {
		return []int32{podPort}
	}
	if c.pod != nil {
		for _, port := range controllerContainer(c.pod).Ports {
			if port.ContainerPort == podPort && cmp.Or(port.Protocol, corev1.ProtocolTCP) == protocol {
				name = port.Name
			}
		}
	}
	var ports []int32
	for _, port := range c.service.Spec.Ports {
		leadsToPodPort := cmp.Or(port.TargetPort.IntVal, port.Port) == podPort
		if port.TargetPort.StrVal != "" {
			leadsToPodPort = port.TargetPort.StrVal == name
		}
		if leadsToPodPort && cmp.Or(port.Protocol, corev1.ProtocolTCP) == protocol {
			ports = append(ports, port.Port)
		}
	}
	return ports
}

// addStreams adds listeners for the entries of the controller's TCP or UDP ConfigMap. An entry that gets no
// listener gets a finding.
func (t *takeover) addStreams(argument string, protocol corev1.Protocol) {
	entries := t.configMaps[argument]
	protocolName := strings.ToLower(string(protocol))
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		// leaveOut reports that the entry gets no listener. With --without, the user can accept a loss that would block.
		leaveOut := func(outcome Outcome, why string) {
			name := protocolName + "/" + key
			switch {
			case outcome != Blocked:
			case slices.Contains(t.options.Without, name):
				outcome = Different
				why = "you gave it up with --without"
			default:
				why += fmt.Sprintf(", or give it up with --without %.24s", name)
			}
			t.addFinding(outcome, reasonStreamLeftOut, "%s port %.20s (%.100q) gets no listener: %s", protocol, key, entries[key], why)
		}
		s, err := parseStream(key, entries[key])
		if err != nil {
			leaveOut(Blocked, err.Error())
			continue
		}
		// The PROXY fields of a UDP entry are ignored.
		if protocol == corev1.ProtocolUDP {
			s.acceptsProxy, s.sendsProxy = false, false
		}
		ports := t.clientPorts(s.port, key+"-"+protocolName, protocol)
		switch {
		case len(ports) > 0:
		case t.isReachedOnNodes():
			leaveOut(Same, "the controller has no hostPort for it either")
		case t.Controller.hostPort(s.port, protocol) != 0:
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

// addStream adds a listener for the stream on the given port. It returns "", or the reason why it added none.
func (t *takeover) addStream(s stream, port int32, protocol corev1.Protocol) string {
	usesPort := func(other berthv1.Listener) bool {
		return other.Port == port && (other.Protocol == berthv1.ProtocolUDP) == (protocol == corev1.ProtocolUDP)
	}
	switch {
	case port == routing.AdminPort || slices.ContainsFunc(t.claim.Listeners, usesPort):
		return "the port is taken by another listener or by the proxy's admin port; choose another"
	case len(t.claim.Listeners) == maxListeners:
		return fmt.Sprintf("a claim has at most %d listeners; put this port in another claim", maxListeners)
	case s.acceptsProxy && len(t.claim.TrustedProxies) == 0:
		return "the port accepts a PROXY header from any client; name the proxies in front with --trusted-proxies"
	}
	name := fmt.Sprintf("%s-%d", strings.ToLower(string(protocol)), port)
	backend, why := t.backendFor(name, s, protocol)
	if backend != nil {
		t.claim.Listeners = append(t.claim.Listeners, berthv1.Listener{
			Name:          name,
			Protocol:      berthv1.Protocol(protocol),
			Port:          port,
			Backend:       backend,
			ProxyProtocol: s.acceptsProxy,
		})
	}
	return why
}
