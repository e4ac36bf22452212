package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

// asProxy is set in the environment of a test binary that is to be berth-proxy.
const asProxy = "BERTH_TEST_AS_PROXY"

func TestMain(m *testing.M) {
	if os.Getenv(asProxy) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheStopSignalOfTheNginxImageStopsTheProxyInOrder(t *testing.T) {
	// The test keeps a port on one loopback address, and the proxy takes the same port on another.
	reserved, err := net.Listen("tcp4", "127.0.0.1:0")
	must(t, err)
	defer reserved.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	proxy := exec.CommandContext(ctx, os.Args[0], "-feed-dir="+t.TempDir(), "-state-dir="+t.TempDir(),
		"-admin-addresses=127.0.0.2", fmt.Sprint("-admin-port=", reserved.Addr().(*net.TCPAddr).Port))
	proxy.Env = append(os.Environ(), asProxy+"=1")
	pipe, err := proxy.StderrPipe()
	must(t, err)
	must(t, proxy.Start())
	log := bufio.NewReader(pipe)
	for line := ""; !strings.Contains(line, `"starting"`); {
		line, err = log.ReadString('\n')
		must(t, err)
	}

	must(t, proxy.Process.Signal(syscall.SIGQUIT))
	rest, err := io.ReadAll(log)
	must(t, err)
	err = proxy.Wait()
	if err != nil {
		t.Errorf("the proxy ended with %v:\n%.600s", err, rest)
	}
}
