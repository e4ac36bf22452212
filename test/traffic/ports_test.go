package traffic

import (
	"net"
	"testing"
)

func TestUniquePortsSkipOneThatIsTaken(t *testing.T) {
	server, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	ports, seen := newSourcePorts(), map[string]bool{}
	start := ports.next.Load()
	for range 3 {
		ports.next.Store(start)
		conn, err := ports.dial(t.Context(), net.Dialer{}, "tcp", server.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		if port := conn.LocalAddr().(*net.TCPAddr).Port; port < firstPort || port >= firstPort+portCount {
			t.Errorf("port %d is outside the range", port)
		}
		seen[conn.LocalAddr().String()] = true
	}
	if len(seen) != 3 {
		t.Errorf("three connections came from %v", seen)
	}
}
