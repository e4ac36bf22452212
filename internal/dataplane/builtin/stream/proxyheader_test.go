package stream

import (
	"net/netip"
	"testing"
)

func FuzzProxyHeader(f *testing.F) {
	for _, version := range []uint8{1, 2} {
		for _, addrs := range []ConnAddrs{
			{},
			{netip.MustParseAddrPort("192.0.2.1:1"), netip.MustParseAddrPort("192.0.2.2:2")},
			{netip.MustParseAddrPort("[2001:db8::1]:1"), netip.MustParseAddrPort("[2001:db8::2]:2")},
		} {
			header, err := FormatProxyHeader(version, addrs)
			var got ConnAddrs
			length, parseErr := parseProxyHeader(append(header, "GET /\r\n"...), &got)
			if err != nil || parseErr != nil || length != len(header) || got != addrs {
				f.Errorf("%q for %v was read as %v in %d bytes: %v, %v", header, addrs, got, length, err, parseErr)
			}
			f.Add(header)
		}
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		var addrs ConnAddrs
		length, err := parseProxyHeader(input, &addrs)
		if err != nil || length == 0 {
			return
		}
		// However the bytes arrive, the header must end in the same place.
		for arrived := range length {
			if early, err := parseProxyHeader(input[:arrived], &ConnAddrs{}); early != 0 || err != nil {
				t.Fatalf("its first %d bytes gave %d, %v", arrived, early, err)
			}
		}
		var alone ConnAddrs
		if again, err := parseProxyHeader(input[:length], &alone); again != length || err != nil || alone != addrs {
			t.Fatalf("with what follows it is %v, and alone %v, %v", addrs, alone, err)
		}
	})
}
