//go:build e2e && linux

package cli

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netns"

	"github.com/berth-lb/berth/test/nameserver"
)

// output runs a command that must succeed, and returns what it printed.
func output(t *testing.T, command ...string) string {
	t.Helper()
	out, err := exec.Command(command[0], command[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", command, err, out)
	}
	return string(out)
}

// eventually waits for check to pass, and otherwise fails with its last error.
func eventually(t *testing.T, what string, check func() error) {
	t.Helper()
	began := time.Now()
	for err := check(); err != nil; err = check() {
		if time.Since(began) > 3*time.Minute {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		time.Sleep(100 * time.Millisecond)
	}
	t.Logf("waited %s for %s", time.Since(began).Round(100*time.Millisecond), what)
}

// lan is a switch with no route out, in a network namespace of its own.
type lan struct {
	t         *testing.T
	namespace string
}

const dnsAddress = "192.0.2.53"

func newLAN(t *testing.T) *lan {
	l := &lan{t: t, namespace: fmt.Sprintf("berth-%d-%s", os.Getpid(), t.Name())}
	output(t, "ip", "netns", "add", l.namespace)
	t.Cleanup(func() { output(t, "ip", "netns", "delete", l.namespace) })
	l.ip("link add br0 up type bridge")
	return l
}

func (l *lan) ip(args string) string {
	l.t.Helper()
	return output(l.t, append([]string{"ip", "-n", l.namespace}, strings.Fields(args)...)...)
}

// host is a simulated machine on the LAN. Only its disk survives powerOff.
type host struct {
	lan
	bridge        *lan
	name, address string
	disk          string
	on            bool
	programs      map[string]*program
}

// addHost returns a host that is on the LAN with its address.
func (l *lan) addHost(name, address string) *host {
	h := &host{
		lan:      lan{l.t, l.namespace + "-" + name},
		bridge:   l,
		name:     name,
		address:  address,
		disk:     l.t.TempDir(),
		programs: map[string]*program{},
	}
	h.write("resolv.conf", "nameserver "+dnsAddress+"\noptions timeout:1 attempts:1\n")
	l.t.Cleanup(func() {
		h.powerOff()
		logs, _ := filepath.Glob(h.file("*.log"))
		for _, path := range logs {
			if text, _ := os.ReadFile(path); l.t.Failed() {
				l.t.Logf("%s on %s:\n%s", filepath.Base(path), name, text[max(0, len(text)-6000):])
			}
		}
	})
	h.powerOn()
	h.plugIn()
	h.takeAddress()
	return h
}

func (h *host) file(name string) string { return filepath.Join(h.disk, name) }

func (h *host) write(name, content string) {
	must(h.t, os.MkdirAll(filepath.Dir(h.file(name)), 0o700))
	must(h.t, os.WriteFile(h.file(name)+".tmp", []byte(content), 0o600))
	must(h.t, os.Rename(h.file(name)+".tmp", h.file(name)))
}

// powerOn gives the host a new network namespace, with no interface but loopback.
func (h *host) powerOn() {
	output(h.t, "ip", "netns", "add", h.namespace)
	h.on = true
	h.ip("link set lo up")
}

func (h *host) plugIn() {
	mac := fmt.Sprintf("02:00:00:00:00:%02x", netip.MustParseAddr(h.address).As4()[3])
	h.bridge.ip(fmt.Sprintf("link add %s up master br0 type veth peer name eth0 address %s netns %s", h.name, mac, h.namespace))
}

func (h *host) takeAddress() {
	h.ip("link set eth0 up")
	h.ip("address add " + h.address + "/24 dev eth0")
}

// powerOff disconnects the host before it kills the programs, so that no peer sees their connections close.
func (h *host) powerOff() {
	if !h.on {
		return
	}
	if strings.Contains(h.bridge.ip("link"), ": "+h.name+"@") {
		h.bridge.ip("link delete " + h.name)
	}
	for _, p := range h.programs {
		p.stop(syscall.SIGKILL)
	}
	output(h.t, "ip", "netns", "delete", h.namespace)
	h.on = false
}

func (h *host) has(address string) bool {
	return h.on && strings.Contains(h.ip("address"), " "+address+"/")
}

// command returns a command that runs in the host's network namespace, with the host's resolver and an empty /run.
func (h *host) command(args ...string) *exec.Cmd {
	const mounts = `mount --bind "$0" /etc/resolv.conf; mount -t tmpfs tmpfs /run; exec "$@"`
	command := exec.Command("ip", append([]string{"netns", "exec", h.namespace, "sh", "-ec", mounts, h.file("resolv.conf")}, args...)...)
	command.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + h.disk}
	return command
}

// program is a process that runs on a host and writes to a log file.
type program struct {
	t       *testing.T
	command *exec.Cmd
	log     string
	// read is the number of bytes at the start of the log that printed ignores.
	read int
	done chan struct{}
}

func (h *host) start(name string, args ...string) *program {
	p := &program{t: h.t, command: h.command(args...), log: h.file(name + ".log"), done: make(chan struct{})}
	log, err := os.OpenFile(p.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(h.t, err)
	defer log.Close()
	p.skip()
	p.command.Stdout, p.command.Stderr = log, log
	must(h.t, p.command.Start())
	go func() {
		defer close(p.done)
		_ = p.command.Wait()
	}()
	h.programs[name] = p
	return p
}

func (p *program) stop(signal syscall.Signal) {
	_ = p.command.Process.Signal(signal)
	<-p.done
}

func (p *program) printed() string {
	text, err := os.ReadFile(p.log)
	must(p.t, err)
	return string(text[p.read:])
}

// skip makes printed and expect ignore everything that the program has printed so far.
func (p *program) skip() { p.read += len(p.printed()) }

// expect waits for a text that was printed since the start, or since skip.
func (p *program) expect(text string) {
	p.t.Helper()
	eventually(p.t, fmt.Sprintf("%q", text), func() error {
		if !strings.Contains(p.printed(), text) {
			return fmt.Errorf("%s does not have it", p.log)
		}
		return nil
	})
}

// inside runs f in the host's network namespace, so the sockets that f opens belong to the host.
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

// serveDNS answers for NAME.example.com of each of the hosts.
func (h *host) serveDNS(hosts ...*host) {
	var socket net.PacketConn
	must(h.t, h.inside(func() (err error) {
		socket, err = net.ListenPacket("udp", dnsAddress+":53")
		return err
	}))
	nameserver.Serve(h.t, socket, func(name string) netip.Addr {
		for _, named := range hosts {
			if name == named.name+".example.com" {
				return netip.MustParseAddr(named.address)
			}
		}
		return netip.Addr{}
	})
}
