//go:build e2e && linux

package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"
)

// serveName simulates an API server. It sends the host's name, and keeps the connection open as a watch does.
func (h *host) serveName() {
	var listener net.Listener
	must(h.t, h.inside(func() (err error) {
		listener, err = net.Listen("tcp", ":6443")
		return err
	}))
	h.t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				fmt.Fprintln(conn, h.name)
				_, _ = io.Copy(io.Discard, conn)
			}()
		}
	}()
}

// newStreamNetwork returns a test network whose backends are serveName, with a TCP health check.
func newStreamNetwork(t *testing.T) *testNetwork {
	s := newTestNetwork(t)
	for _, h := range s.hosts {
		h.edit("etc/api-servers.yaml", "https:/readyz", "tcp")
		h.serveName()
	}
	return s
}

// watch opens a stream through the address to one of the backends. It has no keep-alive, so only Berth can end it.
func (s *testNetwork) watch(backends ...*host) (conn net.Conn) {
	s.t.Helper()
	eventually(s.t, "a stream through the address", func() error {
		dialer := net.Dialer{Timeout: time.Second, KeepAlive: -1}
		dial := func() (err error) {
			conn, err = dialer.Dial("tcp", vip+":8443")
			return err
		}
		if err := s.client.inside(dial); err != nil {
			return err
		}
		opened := conn
		s.t.Cleanup(func() { opened.Close() })
		must(s.t, conn.SetDeadline(time.Now().Add(5*time.Second)))
		name, err := bufio.NewReader(conn).ReadString('\n')
		if !slices.ContainsFunc(backends, func(h *host) bool { return h.name+"\n" == name }) {
			return cmp.Or(err, fmt.Errorf("it went to %q", name))
		}
		return nil
	})
	return conn
}

// awaitEnd waits for Berth to close or reset the connection.
func (s *testNetwork) awaitEnd(conn net.Conn) {
	s.t.Helper()
	// The deadline is shorter than the proxy's own TCP keep-alive, which would take over two minutes to end the
	// stream.
	must(s.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
		s.t.Fatalf("the stream was not ended: %v", err)
	}
}

func TestEndsOfAHolder(t *testing.T) {
	t.Parallel()
	s := newStreamNetwork(t)
	for _, h := range s.hosts {
		h.startBerth()
	}
	holder, other := s.awaitHolder(nil)
	other.berth().expect("standing by")

	t.Log("a holder that is stopped hands over, and closes its clients' connections")
	stream := s.watch(s.hosts...)
	holder.berth().stop(syscall.SIGTERM)
	if holder.has(vip) {
		t.Error("it left the address behind")
	}
	s.awaitEnd(stream)
	s.watch(s.hosts...)
	holder.startBerth().expect("standing by; " + other.address)

	t.Log("a holder that is killed loses the address")
	holder, other = s.awaitHolder(holder)
	holder.berth().stop(syscall.SIGKILL)
	s.awaitHolder(holder)
	s.watch(s.hosts...)

	t.Log("a process that starts removes the address that a killed process left")
	holder.ip("address add " + vip + "/32 dev eth0 valid_lft 10 preferred_lft 0")
	holder.startBerth().expect("standing by; " + other.address)
	if holder.has(vip) {
		t.Error("a host that stands by has the address")
	}
	s.watch(s.hosts...)

	t.Log("a stream to a backend that loses power is ended")
	stream = s.watch(holder)
	holder.powerOff()
	s.awaitEnd(stream)
	s.watch(other)
}

func TestHostsThatDisagree(t *testing.T) {
	t.Parallel()
	s := newStreamNetwork(t)
	first, second := s.hosts[0], s.hosts[1]
	first.startBerth().expect("serving on")

	t.Log("a host with a different key takes no address")
	second.write("etc/key", "not "+key)
	second.startBerth().expect("another host answers for address " + vip + ", but its heartbeats do not arrive here" +
		"; check that berth runs on that host with the same key")
	s.awaitHolder(second)
	second.berth().stop(syscall.SIGTERM)
	second.write("etc/key", key)

	t.Log("another address is reported on both hosts")
	second.edit("etc/claim.yaml", vip, "192.0.2.101")
	second.startBerth().expect("peer " + first.address + " does not serve address 192.0.2.101")
	first.berth().expect("peer " + second.address + " does not serve address " + vip)
	second.edit("etc/claim.yaml", "192.0.2.101", vip)
	second.berth().expect("standing by; " + first.address + " holds " + vip)

	t.Log("a holder that cannot open a port gives way")
	var squatter net.Listener
	must(t, first.inside(func() (err error) {
		squatter, err = net.Listen("tcp", ":9443")
		return err
	}))
	defer squatter.Close()
	for _, h := range s.hosts {
		h.edit("etc/claim.yaml", "  listeners:\n", "  listeners:\n    - {name: more, protocol: HTTP, port: 9443}\n")
	}
	s.awaitHolder(first)
	first.berth().expect("claim kube-system/api: stalled")
	s.watch(s.hosts...)
	first.berth().skip()
	must(t, squatter.Close())
	first.berth().expect("standing by; " + second.address)

	t.Log("a second process on a host cannot take its heartbeats")
	twin := first.start("twin", "berth", "run", "-f", first.file("etc"), "--share-ports",
		"--peer", "192.0.2.11,192.0.2.12", "--key-file", first.file("etc/key"))
	twin.expect("UDP port 7948 is in use by another program")
}

func TestThreeHostsOverIPv6(t *testing.T) {
	t.Parallel()
	const address = "2001:db8::100"
	s := newStreamNetwork(t)
	third := s.addHost("cp3", "192.0.2.13")
	must(t, os.CopyFS(third.file("etc"), os.DirFS(s.hosts[0].file("etc"))))
	s.client.ip("address add 2001:db8::9/64 dev eth0 nodad")
	running := append(slices.Clone(s.hosts), third)
	for i, h := range running {
		h.edit("etc/claim.yaml", vip, `"`+address+`"`)
		h.startBerth("--peer", "2001:db8::1,2001:db8::2,2001:db8::3")
		h.ip(fmt.Sprintf("address add 2001:db8::%d/64 dev eth0 nodad", i+1))
	}
	for len(running) > 0 {
		var holders []*host
		eventually(t, "one holder that serves", func() error {
			holders = slices.DeleteFunc(slices.Clone(running), func(h *host) bool { return !h.has(address) })
			if len(holders) != 1 {
				return fmt.Errorf("%d hosts have the address", len(holders))
			}
			return s.client.inside(func() error {
				conn, err := net.DialTimeout("tcp", "["+address+"]:8443", time.Second)
				if err != nil {
					return err
				}
				defer conn.Close()
				_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
				_, err = bufio.NewReader(conn).ReadString('\n')
				return err
			})
		})
		holders[0].berth().stop(syscall.SIGKILL)
		running = slices.DeleteFunc(running, func(h *host) bool { return h == holders[0] })
	}
}
