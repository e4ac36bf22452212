//go:build e2e && linux

package speaker_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netns"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker"
)

// TestMain runs a speaker instead of the tests if SPEAKER_NODE is set. That speaker reads configs from standard input,
// and writes events to standard output.
func TestMain(m *testing.M) {
	node := os.Getenv("SPEAKER_NODE")
	if node == "" {
		os.Exit(m.Run())
	}
	out := json.NewEncoder(os.Stdout)
	var mu sync.Mutex
	emit := func(e event) {
		mu.Lock()
		defer mu.Unlock()
		_ = out.Encode(e)
	}
	s := speaker.New(speaker.Options{
		Node:            node,
		Logger:          slog.New(slog.NewTextHandler(os.Stderr, nil)).With("node", node, "pid", os.Getpid()),
		AssignAddresses: os.Getenv("SPEAKER_ASSIGN") == "true",
		OnReport:        func(r speakerapi.Report) { emit(event{Report: &r}) },
	})
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	go func() {
		defer stop()
		for in := json.NewDecoder(os.Stdin); ; {
			var config speakerapi.Config
			if in.Decode(&config) != nil {
				return
			}
			s.Apply(config)
		}
	}()
	go func() {
		<-s.Settled()
		emit(event{Settled: true})
	}()
	if err := s.Run(ctx); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

type event struct {
	Report  *speakerapi.Report
	Settled bool
}

// network is a bridge in a namespace of its own, with no route out.
type network struct {
	t      *testing.T
	bridge *host
	client *host
	nodes  []*host
	config speakerapi.Config
}

// host is a network namespace that plays one machine.
type host struct {
	*network
	name, namespace string
	number          int
	speaker         *process
}

func newNetwork(t *testing.T, nodes int) *network {
	n := &network{t: t, config: speakerapi.Config{
		Cluster:   speakerapi.Cluster{ID: "test", Key: []byte("a key for the tests")},
		Nodes:     map[string]speakerapi.Node{},
		Addresses: map[netip.Addr]speakerapi.Address{},
	}}
	n.bridge = n.addNamespace("bridge", 0)
	n.bridge.sh("ip link add br0 up type bridge")
	n.client = n.addHost("client", 9)
	for i := 1; i <= nodes; i++ {
		node := n.addHost(fmt.Sprint("node", i), i)
		// Like kube-proxy, rules take in traffic for addresses that are on no interface.
		node.sh(`nft 'table inet service { chain in { type nat hook prerouting priority dstnat; tcp dport 80 redirect to :8080; }; }'`)
		node.serveName(":8080")
		n.nodes = append(n.nodes, node)
		n.config.Nodes[node.name] = speakerapi.Node{IPs: []netip.Addr{node.ip()}}
	}
	return n
}

func (n *network) addNamespace(name string, number int) *host {
	h := &host{network: n, name: name, number: number, namespace: fmt.Sprintf("speaker-%d-%s", os.Getpid(), name)}
	n.run("ip", "netns", "add", h.namespace)
	n.t.Cleanup(func() { n.run("ip", "netns", "del", h.namespace) })
	return h
}

func (n *network) addHost(name string, number int) *host {
	h := n.addNamespace(name, number)
	n.bridge.sh("ip link add %s up master br0 type veth peer name eth0 address %s netns %s", name, h.mac(), h.namespace)
	h.sh(`echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad; ip link set lo up; ip link set eth0 up
		ip addr add %s/24 dev eth0; ip addr add fd18::%d/64 dev eth0 nodad`, h.ip(), number)
	return h
}

func (n *network) run(command ...string) string {
	n.t.Helper()
	out, err := exec.Command(command[0], command[1:]...).CombinedOutput()
	if err != nil {
		n.t.Fatalf("%v: %v\n%s", command, err, out)
	}
	return string(out)
}

func (h *host) sh(format string, args ...any) string {
	h.t.Helper()
	return h.run("ip", "netns", "exec", h.namespace, "sh", "-ec", fmt.Sprintf(format, args...))
}

func (h *host) ip() netip.Addr { return v4(h.number) }
func (h *host) mac() string    { return fmt.Sprintf("02:00:00:00:00:%02x", h.number) }

func v4(n int) netip.Addr { return netip.AddrFrom4([4]byte{198, 18, 0, byte(n)}) }
func v6(n int) netip.Addr { return netip.MustParseAddr(fmt.Sprintf("fd18::1:%x", n)) }

// inside runs f in the host's network namespace, so that the sockets which f opens belong to the host.
func (h *host) inside(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // Never unlocked, so the thread ends with the goroutine.
		handle, err := netns.GetFromName(h.namespace)
		if err == nil {
			defer handle.Close()
			err = netns.Set(handle)
			if err == nil {
				err = f()
			}
		}
		done <- err
	}()
	return <-done
}

func (h *host) serve(address string, handler http.HandlerFunc) *http.Server {
	var listener net.Listener
	err := h.inside(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	})
	if err != nil {
		h.t.Fatal(err)
	}
	server := &http.Server{Handler: handler}
	go server.Serve(listener) //nolint:errcheck // It ends with Close.
	h.t.Cleanup(func() { server.Close() })
	return server
}

func (h *host) serveName(address string) {
	h.serve(address, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, h.name) })
}

// serveProxy stands in for a proxy's admin port.
func (h *host) serveProxy(port uint16) (speakerapi.Proxy, *http.Server) {
	admin := netip.AddrPortFrom(h.ip(), port)
	return speakerapi.Proxy{Node: h.name, Admin: admin}, h.serve(admin.String(), func(w http.ResponseWriter, r *http.Request) {
		for r.Context().Err() == nil {
			_, _ = w.Write([]byte{'.'})
			_ = http.NewResponseController(w).Flush()
			select {
			case <-r.Context().Done():
			case <-time.After(time.Second):
			}
		}
	})
}

// ask sends a request from the client to an address. It returns the name of the host that answered, or "".
func (n *network) ask(address netip.Addr, timeout time.Duration) string {
	var conn net.Conn
	if n.client.inside(func() (err error) {
		conn, err = net.DialTimeout("tcp", netip.AddrPortFrom(address, 80).String(), timeout)
		return err
	}) != nil {
		return ""
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(timeout))
	_, _ = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
	reply, _ := io.ReadAll(conn)
	_, name, _ := strings.Cut(string(reply), "\r\n\r\n")
	return name
}

// offer lets every node hold the addresses.
func (n *network) offer(addresses ...netip.Addr) {
	for _, address := range addresses {
		spec := speakerapi.Address{Owner: "test"}
		for _, node := range n.nodes {
			spec.Nodes = append(spec.Nodes, node.name)
		}
		n.config.Addresses[address] = spec
	}
}

func (n *network) edit(address netip.Addr, change func(*speakerapi.Address)) {
	spec := n.config.Addresses[address]
	change(&spec)
	n.config.Addresses[address] = spec
}

func (n *network) startAll() {
	for _, node := range n.nodes {
		node.start(false)
	}
	for _, node := range n.nodes {
		n.await(node.name+" to settle", node.speaker.settled.Load)
	}
}

func (n *network) applyAll() {
	for _, node := range n.nodes {
		node.speaker.apply(n.config)
	}
}

func (n *network) await(what string, happened func() bool) {
	n.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			n.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// holders are the nodes whose running speakers report that they hold an address.
func (n *network) holders(address netip.Addr) (holders []*host) {
	for _, node := range n.nodes {
		if node.speaker != nil && !node.speaker.exited() && node.state(address).Holding {
			holders = append(holders, node)
		}
	}
	return holders
}

// awaitServed waits until the address has exactly one holder, and the client reaches it. The holder must differ from
// not.
func (n *network) awaitServed(address netip.Addr, not *host) (holder *host) {
	n.t.Helper()
	n.await(fmt.Sprint("one holder to serve ", address), func() bool {
		holders := n.holders(address)
		if len(holders) != 1 {
			return false
		}
		holder = holders[0]
		return holder != not && n.ask(address, 200*time.Millisecond) == holder.name
	})
	return holder
}

func (h *host) state(address netip.Addr) speakerapi.AddressState {
	return h.speaker.report.Load().Addresses[address]
}

func (h *host) cutPower() {
	h.bridge.sh("ip link set %s down", h.name)
	h.speaker.stop(syscall.SIGKILL)
}

func (h *host) plugIn() { h.bridge.sh("ip link set %s up", h.name) }

type process struct {
	t       *testing.T
	command *exec.Cmd
	configs *json.Encoder
	report  atomic.Pointer[speakerapi.Report]
	settled atomic.Bool
	// held is true if the speaker has ever reported that it holds an address.
	held atomic.Bool
	done chan struct{}
}

// start runs a speaker with the pod's privileges, or with root's if it assigns addresses.
func (h *host) start(assign bool) *process {
	self, err := os.Executable()
	if err != nil {
		h.t.Fatal(err)
	}
	args := []string{"netns", "exec", h.namespace}
	if !assign {
		args = append(args, "setpriv", "--bounding-set=-all,+net_admin,+net_raw", "--inh-caps=-all", "--no-new-privs")
	}
	p := &process{t: h.t, command: exec.Command("ip", append(args, self)...), done: make(chan struct{})}
	p.report.Store(&speakerapi.Report{})
	p.command.Env = append(os.Environ(), "SPEAKER_NODE="+h.name, fmt.Sprint("SPEAKER_ASSIGN=", assign))
	p.command.Stderr = h.t.Output()
	stdin, _ := p.command.StdinPipe()
	stdout, _ := p.command.StdoutPipe()
	if err := p.command.Start(); err != nil {
		h.t.Fatal(err)
	}
	go p.follow(stdout)
	h.t.Cleanup(func() { p.stop(syscall.SIGKILL) })
	p.configs = json.NewEncoder(stdin)
	p.apply(h.config)
	h.speaker = p
	return p
}

func (p *process) follow(stdout io.Reader) {
	defer close(p.done)
	for events := json.NewDecoder(bufio.NewReader(stdout)); ; {
		var e event
		if events.Decode(&e) != nil {
			_ = p.command.Wait()
			return
		}
		if e.Settled {
			p.settled.Store(true)
			continue
		}
		for _, state := range e.Report.Addresses {
			p.held.CompareAndSwap(false, state.Holding)
		}
		p.report.Store(e.Report)
	}
}

func (p *process) apply(config speakerapi.Config) {
	if err := p.configs.Encode(config); err != nil {
		p.t.Fatal(err)
	}
}

func (p *process) stop(signal syscall.Signal) {
	_ = p.command.Process.Signal(signal)
	<-p.done
}

func (p *process) exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}
