package speaker

import (
	"net/netip"
	"reflect"
	"slices"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/heartbeat"
)

// takeNews passes on what has changed in the config, the interfaces and the health checks.
func (l *loop) takeNews() error {
	if err := l.in.failure.Load(); err != nil {
		return *err
	}
	replan := false
	if all := l.in.interfaces.Swap(nil); all != nil {
		replan = !reflect.DeepEqual(l.interfaces, *all)
		l.interfaces, l.listed = *all, true
		l.leases.doubt(l.interfaces)
	}
	if !l.listed {
		return nil
	}
	if config := l.speaker.config.Swap(nil); config != nil {
		if err := l.configure(config); err != nil {
			return err
		}
		replan = true
	}
	if l.config == nil {
		return nil
	}
	node := localNode{name: l.speaker.options.Node, assigns: l.speaker.options.AssignAddresses, interfaces: l.interfaces, checks: l.monitor}
	if replan {
		l.monitor.Watch(node.targets(l.config))
		l.sweeper.Watch(node.name, l.config)
	}
	silent := l.machine.Silent()
	if !l.in.verdicts.Swap(false) && !replan && slices.Equal(silent, l.silent) {
		return nil
	}
	l.checker.Watch(node.forwardingTargets(l.config, silent))
	l.silent, node.services = silent, l.checker.Results()

	standings := make(map[netip.Addr]standing, len(l.standings))
	now := l.now()
	for address := range l.machine.Addresses() {
		spec, before := l.config.Addresses[address], l.standings[address]
		next := node.assess(address, spec, before.on.Name)
		next.awaitsRules = node.awaitsRules(address, spec.Forwarding, before.awaitsRules)
		standings[address] = next
		l.machine.Observe(now, address, next.Evidence)
	}
	l.standings, l.reporter.stale = standings, true
	if replan {
		return l.openPorts()
	}
	return nil
}

func (l *loop) configure(config *speakerapi.Config) error {
	options := l.speaker.options
	hasPeers := false
	for name := range config.Nodes {
		hasPeers = hasPeers || name != options.Node
	}
	// Even the only node of a cluster has a sibling during an upgrade.
	alone := len(config.Key) == 0 || options.AssignAddresses && !hasPeers
	if alone && hasPeers {
		l.log.Error("the config has peers but no key, so no heartbeats are exchanged and only probes keep two nodes from holding one address")
	}
	switch {
	case alone && l.socket != nil:
		l.socket.Close()
		l.socket = nil
	case !alone && l.socket == nil:
		// Siblings would take each other's addresses off the interface.
		socket, err := heartbeat.Listen(options.Port, !options.AssignAddresses)
		if err != nil {
			return err
		}
		l.socket = socket
	}
	newKeys := l.config == nil || !reflect.DeepEqual(l.config.Cluster, config.Cluster)
	l.config, l.codec = config, heartbeat.NewCodec(config.Cluster)
	if newKeys && options.OnKeys != nil {
		options.OnKeys(config.Cluster)
	}
	l.machine.Configure(l.now(), *config, alone)
	return nil
}
