package supervisor

import (
	"maps"
	"strconv"
	"strings"
	"testing"
)

const connectionTable = `  sl  local_address rem_address   st tx_queue rx_queue
   0: 0100007F:0050 00000000:0000 0A 00000000:00000000
   1: 0100007F:0050 0100007F:D431 01 00000000:00000000
   2: 0100007F:0050 0100007F:D432 06 00000000:00000000
   3: 0100007F:D431 0100007F:0050 01 00000000:00000000
   4: 00000000000000000000000001000000:0050 00000000000000000000000001000000:D433 01
   5: 0100007F:0050 0100007F:D434 08 00000000:00000000
   6: 0100007F:0050 0100007F:D435 04 00000000:00000000
   7: 0100007F:0050`

func listed(table string, port uint16) map[string]bool {
	found := map[string]bool{}
	parseConnections(
		strings.NewReader(table), map[uint16]bool{port: true}, func(each connection) { found[each.addresses] = each.open },
	)
	return found
}

func TestParseConnections(t *testing.T) {
	want := map[string]bool{
		"0100007F:0050 0100007F:D431": true,
		"0100007F:0050 0100007F:D432": false,
		"0100007F:0050 0100007F:D434": true,
		"0100007F:0050 0100007F:D435": false,
		"00000000000000000000000001000000:0050 00000000000000000000000001000000:D433": true,
	}
	if got := listed(connectionTable, 80); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func FuzzParseConnections(f *testing.F) {
	f.Add(connectionTable, uint16(80))
	f.Add("0: :10050 : 01\n0: : : :\n", uint16(80))
	f.Fuzz(func(t *testing.T, table string, port uint16) {
		for connection := range listed(table, port) {
			local, remote, _ := strings.Cut(connection, " ")
			_, hex, _ := strings.Cut(local, ":")
			if got, err := strconv.ParseUint(hex, 16, 64); err != nil || got != uint64(port) || remote == "" || !strings.Contains(table, remote) {
				t.Errorf("%q is no connection of the table to port %d", connection, port)
			}
		}
	})
}
