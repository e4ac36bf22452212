//go:build !race

package builtin

import (
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"testing"
)

// A grown stack stays large while its connection is idle, so one large frame on the way to a backend doubles the memory.
func TestAnIdleConnectionKeepsAStackOf4KiB(t *testing.T) {
	// The test runs itself alone, with no garbage collection. A collection would shrink the stacks,
	// and other tests change the size that a stack starts with.
	if os.Getenv("GOGC") != "off" {
		alone := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		alone.Env = append(os.Environ(), "GOGC=off")
		if output, err := alone.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return
	}
	r := newRig(t, tableTo(scriptedEndpoint(t, func(w rawConn) {
		for line, err := w.reader.ReadSlice('\n'); err == nil; line, err = w.reader.ReadSlice('\n') {
			if len(line) == len("\r\n") {
				_, _ = io.WriteString(w, plainOK)
			}
		}
	})))
	stacksAfter := func(connections int) uint64 {
		for range connections {
			conn := must(net.Dial("tcp", r.addresses[80]))
			t.Cleanup(func() { _ = conn.Close() })
			must(io.WriteString(conn, plainGet))
			must(conn.Read(make([]byte, 1024)))
		}
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return stats.StackInuse
	}
	const connections = 400
	before := stacksAfter(20) // The first requests dial the backend, which needs a larger stack.
	// Stacks double, so the next size is 8 KiB.
	each := (stacksAfter(connections) - before) / connections
	t.Logf("an idle connection keeps a stack of %d bytes", each)
	if each > 6<<10 {
		t.Error("the stack has grown; move what few requests need into functions of its own")
	}
}
