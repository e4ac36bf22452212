package conntrack

import (
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

func FuzzParseFlow(f *testing.F) {
	entry := []byte{unix.AF_INET, 0, 0, 0}
	for _, end := range []struct{ tuple, ip, port int }{
		{nl.CTA_TUPLE_ORIG, nl.CTA_IP_V4_DST, nl.CTA_PROTO_DST_PORT},
		{nl.CTA_TUPLE_REPLY, nl.CTA_IP_V4_SRC, nl.CTA_PROTO_SRC_PORT},
	} {
		tuple := nl.NewRtAttr(unix.NLA_F_NESTED|end.tuple, nil)
		tuple.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_IP, nil).AddRtAttr(end.ip, ip(byte(end.tuple)).AsSlice())
		tuple.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_PROTO, nil).AddRtAttr(end.port, []byte{443 >> 8, 443 & 0xff})
		entry = append(entry, tuple.Serialize()...)
	}
	got, ok := parseFlow(entry)
	if want := flow(nl.CTA_TUPLE_ORIG, nl.CTA_TUPLE_REPLY); !ok || got != want {
		f.Fatalf("the flow is %v, want %v", got, want)
	}
	f.Add(entry)
	f.Fuzz(func(t *testing.T, entry []byte) {
		_, ok := parseFlow(entry)
		// Removing an entry that names no connection would empty the table.
		if ok && attribute(entry[nl.SizeofNfgenmsg:], nl.CTA_TUPLE_ORIG) == nil {
			t.Error("an entry with no original tuple was accepted")
		}
	})
}
