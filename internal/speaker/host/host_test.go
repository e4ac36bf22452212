package host

import (
	"fmt"
	"testing"
)

func FuzzNameServers(f *testing.F) {
	const known = "# nameserver 192.0.2.1\nsearch a\nnameserver 192.0.2.53\r\n\tnameserver fe80::1%eth0 # router\nnameserver\nnameserver bad"
	f.Add(known)
	f.Fuzz(func(t *testing.T, text string) {
		servers := nameServers(text)
		if text == known && fmt.Sprint(servers) != "[192.0.2.53 fe80::1]" {
			t.Errorf("got %v", servers)
		}
		for _, server := range servers {
			if !server.IsValid() || server.Zone() != "" {
				t.Errorf("got %v from %q", server, text)
			}
		}
	})
}
