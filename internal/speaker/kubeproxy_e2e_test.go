//go:build e2e && linux

package speaker_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/routing"
)

const healthCheckPort = 30000

// referenceService plays the part of the Service berth-feed, which has rules on every node.
func referenceService() netip.AddrPort { return netip.AddrPortFrom(v4(250), 9443) }

// pod is a namespace behind a node. It serves its name on port 80, and a liveness stream on the admin port.
type pod struct {
	*host
	node   *host
	v4, v6 netip.Addr
	admin  *http.Server
}

// newCluster is a network whose nodes route to pods, and have rules only for the reference Service.
func newCluster(t *testing.T, nodes int) *network {
	n := newNetwork(t, nodes)
	for _, node := range n.nodes {
		node.sh(`sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv6.conf.default.accept_dad=0
			ip link add pods up type bridge; ip addr add 10.244.%[1]d.1/24 dev pods; ip addr add fd18:244:%[1]d::1/64 dev pods nodad`, node.number)
		for _, peer := range n.nodes {
			if peer != node {
				node.sh("ip route add 10.244.%d.0/24 via %s", peer.number, peer.ip())
			}
		}
		node.forward(nil)
	}
	return n
}

func (h *host) addPod(name string, number int) *pod {
	p := &pod{
		host: h.addNamespace(name, number), node: h,
		v4: netip.MustParseAddr(fmt.Sprintf("10.244.%d.%d", h.number, number)),
		v6: netip.MustParseAddr(fmt.Sprintf("fd18:244:%d::%d", h.number, number)),
	}
	h.sh("ip link add %s up master pods type veth peer name eth0 netns %s", name, p.namespace)
	p.sh(`echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad; ip link set eth0 up; ip addr add %s/24 dev eth0; ip addr add %s/64 dev eth0 nodad
		ip route add default via 10.244.%[3]d.1; ip route add default via fd18:244:%[3]d::1`, p.v4, p.v6, h.number)
	p.serve(":80", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, name) })
	p.admin = p.serve(fmt.Sprint(":", routing.AdminPort), func(w http.ResponseWriter, r *http.Request) {
		for r.Context().Err() == nil {
			_, _ = w.Write([]byte{'.'})
			_ = http.NewResponseController(w).Flush()
			time.Sleep(100 * time.Millisecond)
		}
	})
	return p
}

func (p *pod) ipLike(address netip.Addr) netip.Addr {
	if address.Is4() {
		return p.v4
	}
	return p.v6
}

// forward replaces the node's rules as kube-proxy does. They apply to clients and to the node itself.
func (h *host) forward(to map[netip.Addr]*pod) {
	// A rule that reads the state turns tracking on for both families.
	rules := fmt.Sprintf("ct state invalid drop; ip daddr %s dnat ip to 10.244.%d.250; ", referenceService().Addr(), h.number)
	for address, p := range to {
		family := "ip"
		if address.Is6() {
			family = "ip6"
		}
		rules += fmt.Sprintf("%[1]s daddr %s meta l4proto { tcp, udp } dnat %[1]s to %[3]s; ", family, address, p.ipLike(address))
	}
	h.sh(`nft 'flush ruleset; table inet service {
		chain in { type nat hook prerouting priority -100; %[1]s }; chain out { type nat hook output priority -100; %[1]s }; }'`, rules)
}

// offerClaim lists the pods as the address's proxies.
func (n *network) offerClaim(address netip.Addr, terminating *pod, pods ...*pod) {
	n.offer(address)
	n.edit(address, func(a *speakerapi.Address) {
		a.NeedsProxy, a.HealthCheckPort = true, healthCheckPort
		a.Forwarding = speakerapi.Forwarding{To: netip.AddrPortFrom(address, 80), Reference: referenceService()}
		for _, p := range pods {
			node, stops := p.node.name, p == terminating
			a.Proxies = append(a.Proxies, speakerapi.Proxy{Node: node, Admin: netip.AddrPortFrom(p.v4, routing.AdminPort), Draining: stops})
			a.Forwarding.Endpoints = append(a.Forwarding.Endpoints, speakerapi.Endpoint{IP: p.ipLike(address), Node: node, Terminating: stops})
		}
	})
}

// offerService lists the pods as the endpoints of a Service with the traffic policy Cluster.
func (n *network) offerService(address netip.Addr, udp bool, pods ...*pod) {
	n.offer(address)
	n.edit(address, func(a *speakerapi.Address) {
		a.Forwarding = speakerapi.Forwarding{To: netip.AddrPortFrom(address, 80), UDP: udp, Reference: referenceService()}
		for _, p := range pods {
			a.Forwarding.Endpoints = append(a.Forwarding.Endpoints, speakerapi.Endpoint{IP: p.ipLike(address)})
		}
	})
}

// countOneEndpoint serves a health check port that always counts one endpoint, whatever happens.
func (h *host) countOneEndpoint() {
	h.serve(fmt.Sprint(":", healthCheckPort), func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"localEndpoints": 1}`)
	})
}

func (n *network) awaitAnswer(address netip.Addr, from *pod) {
	n.t.Helper()
	n.await(fmt.Sprint(from.name, " to answer at ", address), func() bool { return n.ask(address, 200*time.Millisecond) == from.name })
}

// applyAndAwait returns once the node's speaker has acted on the config, which it shows by taking one more address.
func (n *network) applyAndAwait(node *host, marker netip.Addr) {
	n.t.Helper()
	n.config.Addresses[marker] = speakerapi.Address{Nodes: []string{node.name}}
	n.applyAll()
	n.await(node.name+" to take "+marker.String(), func() bool { return node.state(marker).Holding })
}

func TestHolderWithOldRulesGivesWay(t *testing.T) {
	n, claim, service := newCluster(t, 2), v4(100), v4(101)
	stuck, healthy := n.nodes[0], n.nodes[1]
	old, next, standby := stuck.addPod("old", 2), stuck.addPod("next", 3), healthy.addPod("standby", 2)
	stuck.countOneEndpoint()
	healthy.countOneEndpoint()
	stuck.forward(map[netip.Addr]*pod{claim: old, service: old})
	n.offerClaim(claim, nil, old)
	n.offerService(service, false, old)
	n.edit(service, func(a *speakerapi.Address) { a.Nodes = []string{stuck.name} })
	n.startAll()
	n.awaitAnswer(claim, old)
	n.awaitAnswer(service, old)

	t.Log("the pods are replaced, and only the standby's rules follow")
	healthy.forward(map[netip.Addr]*pod{claim: standby, service: standby})
	n.offerClaim(claim, old, old, next, standby)
	n.offerService(service, false, standby)
	n.applyAndAwait(stuck, v4(102))
	n.awaitAnswer(claim, old)

	old.admin.Close()
	n.awaitAnswer(claim, standby)
	n.awaitAnswer(service, standby)
	for _, address := range []netip.Addr{claim, service} {
		n.await("the reason to be reported", func() bool { return stuck.state(address).Obstacle == speakerapi.ObstacleNoRules })
	}

	stuck.forward(map[netip.Addr]*pod{claim: next, service: standby})
	n.await("the node to be eligible again", func() bool { return stuck.state(claim).Obstacle == "" && stuck.state(service).Obstacle == "" })
}

func TestAddressWithoutRulesIsNotTaken(t *testing.T) {
	n := newCluster(t, 1)
	node, claim, claim6, service, udpService, unchecked := n.nodes[0], v4(100), v6(100), v4(101), v6(101), v4(102)
	p := node.addPod("pod", 2)
	var datagrams net.PacketConn
	err := p.inside(func() (err error) {
		datagrams, err = net.ListenPacket("udp", ":80")
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	defer datagrams.Close()
	n.offerClaim(claim, nil, p)
	n.offerClaim(claim6, nil, p)
	n.offerService(service, false, p)
	n.offerService(udpService, true, p)
	// No health check port answers. An address that cannot be traced is taken once the speaker has given up on its port.
	n.offer(unchecked)
	n.edit(unchecked, func(a *speakerapi.Address) { a.HealthCheckPort = healthCheckPort })
	n.startAll()
	n.await("the address that cannot be traced to be taken", func() bool { return node.state(unchecked).Holding })
	traced := map[netip.Addr]*pod{claim: p, claim6: p, service: p, udpService: p}
	for address := range traced {
		if state := node.state(address); state.Holding || state.Obstacle != speakerapi.ObstacleNoRules {
			t.Errorf("%s has no rules, but its state is %+v", address, state)
		}
	}

	node.forward(traced)
	for address := range traced {
		n.await("the node to take "+address.String(), func() bool { return node.state(address).Holding })
	}
	_ = datagrams.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
	if _, from, err := datagrams.ReadFrom(make([]byte, 1)); err == nil {
		t.Errorf("the pod received a trace from %s", from)
	}
	n.awaitAnswer(claim, p)
	n.awaitAnswer(claim6, p)
}

func TestHolderOfNamedAddressSaysThatItAwaitsRules(t *testing.T) {
	n, claim := newCluster(t, 1), v4(100)
	node := n.nodes[0]
	p := node.addPod("pod", 2)
	node.countOneEndpoint()
	n.offerClaim(claim, nil, p)
	n.edit(claim, func(a *speakerapi.Address) { a.Forwarding = speakerapi.Forwarding{Withheld: true} })
	n.startAll()
	n.await("the node to take the address", func() bool { return node.state(claim).Holding })
	if !node.state(claim).AwaitsRules {
		t.Errorf("kube-proxy has not been given the address, but its state is %+v", node.state(claim))
	}

	n.offerClaim(claim, nil, p)
	n.applyAndAwait(node, v4(101))
	if state := node.state(claim); !state.Holding || !state.AwaitsRules {
		t.Errorf("the address has no rules, but its state is %+v", state)
	}

	node.forward(map[netip.Addr]*pod{claim: p})
	n.await("the rules to be seen", func() bool { return !node.state(claim).AwaitsRules && node.state(claim).Obstacle == "" })
	n.awaitAnswer(claim, p)
}

// A replacement for kube-proxy that uses eBPF changes a socket's destination when it connects, so conntrack never sees the Service.
// The rules that kube-proxy left behind then apply only to the speaker's own packets, which have no TCP options.
func TestRulesThatAReplacementBypassesDoNotCount(t *testing.T) {
	n, service := newCluster(t, 1), v4(100)
	node := n.nodes[0]
	p := node.addPod("pod", 2)
	node.sh(`nft 'table ip sockets { chain out { type route hook output priority raw; ip daddr %s tcp doff > 5 ip daddr set %s; }; }'`,
		referenceService().Addr(), p.v4)
	n.offerService(service, false, p)
	n.startAll()
	n.await("the node to take the address", func() bool { return node.state(service).Holding })
}

// connectFrom connects the client from a given port.
func (n *network) connectFrom(port int, address netip.Addr) (conn *net.TCPConn, err error) {
	err = n.client.inside(func() error {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{Port: port}, Timeout: time.Second, Control: resetOnClose}
		connected, err := dialer.DialContext(context.Background(), "tcp", netip.AddrPortFrom(address, 80).String())
		conn, _ = connected.(*net.TCPConn)
		return err
	})
	return conn, err
}

// resetOnClose keeps the port free. A dial that connects just as it times out would otherwise leave the port in TIME_WAIT.
func resetOnClose(_, _ string, raw syscall.RawConn) error {
	var err error
	controlErr := raw.Control(func(fd uintptr) {
		err = syscall.SetsockoptLinger(int(fd), syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1})
	})
	return errors.Join(controlErr, err)
}

func askOn(conn net.Conn) (string, error) {
	_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
	_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: test\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	name, err := io.ReadAll(response.Body)
	return string(name), err
}

func TestClientPortIsUsableAfterItsProxyHasGone(t *testing.T) {
	const reusedPort, livePort = 20000, 20001
	for name, address := range map[string]netip.Addr{"IPv4": v4(100), "IPv6": v6(100)} {
		t.Run(name, func(t *testing.T) {
			n := newCluster(t, 1)
			node := n.nodes[0]
			old, next := node.addPod("old", 2), node.addPod("next", 3)
			node.countOneEndpoint()
			node.forward(map[netip.Addr]*pod{address: old})
			n.offerClaim(address, nil, old)
			n.startAll()
			n.awaitAnswer(address, old)
			connect := func(port int, want *pod) *net.TCPConn {
				var conn *net.TCPConn
				n.await(fmt.Sprint("a connection from port ", port), func() bool {
					conn, _ = n.connectFrom(port, address)
					return conn != nil
				})
				t.Cleanup(func() { conn.Close() })
				if got, err := askOn(conn); got != want.name {
					t.Fatalf("%q answered, want %s: %v", got, want.name, err)
				}
				return conn
			}

			// The node does not see this connection end, and so keeps its entry.
			ended := connect(reusedPort, old)
			n.client.sh(`nft 'table inet lose { chain out { type filter hook output priority 0; tcp flags rst drop; }; }'`)
			ended.Close()
			n.client.sh("nft delete table inet lose")

			// The next proxy is not in the speaker's config yet. The speaker must leave its connection alone.
			node.forward(map[netip.Addr]*pod{address: next})
			node.sh("echo 0 >/proc/sys/net/netfilter/nf_conntrack_tcp_loose") // Or the kernel would make a lost entry again.
			live := connect(livePort, next)
			node.sh("ip link del old")
			n.offerClaim(address, nil)
			n.applyAll()

			connect(reusedPort, next)
			if got, err := askOn(live); got != next.name {
				t.Errorf("the live connection gave %q: %v", got, err)
			}
		})
	}
}
