package handshake

import (
	"net"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-lb/berth/internal/dataplane/synfilter"
	"github.com/berth-lb/berth/internal/feed/reachapi"
)

func listenAsBackend(t *testing.T) (*net.TCPListener, netip.AddrPort) {
	t.Helper()
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	listener, err := config.Listen(t.Context(), "tcp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener.(*net.TCPListener), netip.MustParseAddrPort(listener.Addr().String())
}

func TestABackendDoesNotSeeTheHandshakes(t *testing.T) {
	listener, address := listenAsBackend(t)
	const attempts = 40
	for range attempts {
		got := Try(t.Context(), address)
		if got != reachapi.Connected {
			t.Fatalf("got %s", got)
		}
	}
	last, err := net.Dial("tcp", address.String())
	if err != nil {
		t.Fatal(err)
	}
	defer last.Close()
	// The kernel completes a handshake by itself if this process stalls for 200 ms, so a few may be seen.
	for seen := 0; seen < attempts/2; seen++ {
		conn, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		_ = conn.Close()
		if conn.RemoteAddr().String() == last.LocalAddr().String() {
			return
		}
	}
	t.Error("the backend accepted most of the attempts")
}

func TestHandshakesThatFail(t *testing.T) {
	listener, address := listenAsBackend(t)
	// The test needs a port that refuses connections. A client's own port does, and no other program can listen there.
	// Binding it also keeps Try from using it as its source port, and so from connecting to itself.
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}}
	client, err := dialer.Dial("tcp", address.String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	err = synfilter.ByTTL(listener)
	if err != nil {
		t.Fatal(err)
	}
	for endpoint, want := range map[netip.AddrPort]reachapi.Outcome{
		address: reachapi.Silent, netip.MustParseAddrPort(client.LocalAddr().String()): reachapi.Refused,
	} {
		got := Try(t.Context(), endpoint)
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	got := outcomeOf(unix.EADDRNOTAVAIL)
	if got != reachapi.Unknown {
		t.Errorf("a lack of local ports counts as %s", got)
	}
}
