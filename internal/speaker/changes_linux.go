package speaker

import (
	"net/netip"
	"reflect"
	"slices"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/heartbeat"
)

// This file runs at the start of each round of the loop, and takes in what other goroutines have left in the inbox. A
// peer is another node that may hold one of this node's addresses. A sibling is a second speaker on this node.

// applyChanges takes in a new config, new interfaces and new check results. If anything has changed, it assesses every
// address again and gives the results to the election.
func (l *loop) applyChanges() error {
	if err := l.in.failure.Load(); err != nil {
		return *err
	}
	// setupChanged is true if the interfaces or the config have changed, so that other checks and ports may be needed.
	setupChanged := false
	if all := l.in.interfaces.Swap(nil); all != nil {
		setupChanged = !reflect.DeepEqual(l.interfaces, *all)
		l.interfaces = *all
		l.hasInterfaces = true
		l.leases.renewSoonIfMissing(l.interfaces)
	}
	if !l.hasInterfaces {
		return nil
	}
	if config := l.speaker.config.Swap(nil); config != nil {
		if err := l.configure(config); err != nil {
			return err
		}
		setupChanged = true
	}
	if l.config == nil {
		return nil
	}
	node := localNode{
		name:             l.speaker.options.Node,
		assignsAddresses: l.speaker.options.AssignAddresses,
		interfaces:       l.interfaces,
		withoutIPv6:      l.leases.withoutIPv6,
		checks:           l.monitor,
	}
	if setupChanged {
		l.monitor.Watch(node.healthTargets(l.config))
		l.sweeper.Watch(node.name, l.config)
	}
	silent := l.machine.SilentPeers()
	resultsChanged := l.in.resultsChanged.Swap(false)
	if !resultsChanged && !setupChanged && slices.Equal(silent, l.silent) {
		return nil
	}
	l.checker.Watch(node.forwardingTargets(l.config, silent))
	l.silent = silent
	node.services = l.checker.Results()

	l.assessAddresses(node)
	if setupChanged {
		return l.syncPorts()
	}
	return nil
}

// assessAddresses works out this node's eligibility for each of its addresses, and tells the election.
func (l *loop) assessAddresses(node localNode) {
	assessed := make(map[netip.Addr]eligibility, len(l.eligibility))
	now := l.now()
	for address := range l.machine.Addresses() {
		spec := l.config.Addresses[address]
		before := l.eligibility[address]
		next := node.assess(address, spec, before.iface.Name)
		next.awaitsRules = node.awaitsRules(address, spec.Forwarding, before.awaitsRules)
		assessed[address] = next
		l.machine.ObserveEvidence(now, address, next.Evidence)
	}
	l.eligibility = assessed
	l.reporter.stale = true
}

// configure opens or closes the heartbeat socket as a new config requires, loads its keys, and passes it to the
// election.
func (l *loop) configure(config *speakerapi.Config) error {
	options := l.speaker.options
	hasPeers := false
	for name := range config.Nodes {
		hasPeers = hasPeers || name != options.Node
	}
	// A speaker that assigns addresses needs heartbeats only if it has peers. In a cluster they are needed even on a
	// single node, because an upgrade runs two speakers there.
	alone := len(config.Key) == 0 || (options.AssignAddresses && !hasPeers)
	if alone && hasPeers {
		l.log.Error("the config has peers but no heartbeat key, so this speaker exchanges no heartbeats; " +
			"only ARP and NDP probes keep two nodes from holding one address")
	}
	switch {
	case alone && l.socket != nil:
		l.socket.Close()
		l.socket = nil
	case !alone && l.socket == nil:
		// Two speakers that assign addresses must not run together, because each would remove the other's addresses.
		allowSibling := !options.AssignAddresses
		socket, err := heartbeat.Listen(options.Port, allowSibling)
		if err != nil {
			return err
		}
		l.socket = socket
	}
	newKeys := l.config == nil || !reflect.DeepEqual(l.config.Cluster, config.Cluster)
	l.config = config
	l.codec = heartbeat.NewCodec(config.Cluster)
	if newKeys && options.OnKeys != nil {
		options.OnKeys(config.Cluster)
	}
	l.machine.Configure(l.now(), *config, alone)
	return nil
}
