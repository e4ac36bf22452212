package conntrack

import "testing"

func TestTracesDoNotRepeatASourcePort(t *testing.T) {
	var tracer Tracer
	seen := map[uint16]bool{}
	for range 2000 {
		port, release, err := tracer.reservePort(false, false)
		if err != nil {
			t.Fatal(err)
		}
		release()
		if seen[port] {
			t.Fatalf("port %d came again after %d others", port, len(seen))
		}
		seen[port] = true
	}
}
