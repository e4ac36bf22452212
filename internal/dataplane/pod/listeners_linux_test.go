package pod

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/synfilter"
	"github.com/berth-lb/berth/internal/routing"
)

func TestAStoppingProxyIgnoresNewClientsAndRefusesNone(t *testing.T) {
	for name, filter := range map[string]func(syscall.Conn) error{
		"as this kernel and user allow":   synfilter.Filter,
		"where socket filters are denied": func(syscall.Conn) error { return os.ErrPermission },
	} {
		t.Run(name, func(t *testing.T) {
			front := listenerSet{binder: binder{addresses: []netip.Addr{netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback()}}}
			sockets, err := front.listen(routing.Listener{Protocol: routing.HTTP})
			must(t, err)
			earlier, err := net.Dial("tcp", sockets[0].Addr().String())
			must(t, err)
			defer earlier.Close()
			release, err := front.ignoreNewClients(filter)
			must(t, err)
			defer release()

			accepted, err := sockets[0].Accept()
			must(t, err)
			defer accepted.Close()
			_, err = earlier.Write([]byte{1})
			must(t, errors.Join(err, accepted.SetDeadline(time.Now().Add(time.Minute))))
			_, err = accepted.Read(make([]byte, 1))
			must(t, err)
			for _, socket := range sockets {
				socket.Close()
				// Loopback answers a SYN before connect returns, so any wait shows that it was dropped.
				if _, err := net.DialTimeout("tcp", socket.Addr().String(), 50*time.Millisecond); !os.IsTimeout(err) {
					t.Errorf("a new client of %s got %v, want no answer", socket.Addr(), err)
				}
			}
		})
	}
}

func TestAProxyAnswersAgainAfterAPause(t *testing.T) {
	for _, filter := range []func(syscall.Conn) error{synfilter.Filter, func(syscall.Conn) error { return os.ErrPermission }} {
		front := listenerSet{binder: binder{addresses: []netip.Addr{netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback()}}}
		sockets, err := front.listen(routing.Listener{Protocol: routing.HTTP})
		must(t, err)
		release, err := front.ignoreNewClients(filter)
		must(t, err)
		release()
		must(t, front.answerNewClients())
		for _, socket := range sockets {
			conn, err := net.DialTimeout("tcp", socket.Addr().String(), time.Minute)
			must(t, err)
			must(t, errors.Join(conn.Close(), socket.Close()))
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestATakenPortIsNoted(t *testing.T) {
	other, err := net.Listen("tcp", "127.0.0.2:0")
	must(t, err)
	defer other.Close()
	spec := routing.Listener{Protocol: routing.HTTP, Port: netip.MustParseAddrPort(other.Addr().String()).Port()}
	b := binder{addresses: []netip.Addr{netip.MustParseAddr("127.0.0.3"), netip.MustParseAddr("127.0.0.2")}}
	_, err = b.listen(spec)
	if _, failed := errors.AsType[*net.OpError](err); !failed || !slices.Equal(b.taken, []string{portName(spec)}) {
		t.Fatalf("got %v, and noted %v", err, b.taken)
	}
	other.Close()
	sockets, err := b.listen(spec)
	if err != nil {
		t.Fatalf("the first attempt left a socket open: %v", err)
	}
	for _, socket := range sockets {
		socket.Close()
	}
}
