package upstream

import (
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
	"github.com/berth-lb/berth/internal/routing"
)

func TestALocalErrorEjectsNoEndpoint(t *testing.T) {
	causes := []error{budget.ErrExhausted}
	for _, errno := range []syscall.Errno{
		syscall.EMFILE, syscall.ENFILE, syscall.EADDRNOTAVAIL, syscall.EADDRINUSE, syscall.EAGAIN,
		syscall.ENOBUFS, syscall.ENOMEM, syscall.ENOSPC,
	} {
		causes = append(causes, &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", errno)})
	}
	for _, cause := range causes {
		e := newRegistry(t)(specOf(routing.RoundRobin, 1)).endpoints.Load().all[0]
		e.ejectIfUnreachable(&ConnectError{cause})
		if e.state() != inUse {
			t.Errorf("the endpoint was ejected for %v", cause)
		}
	}
}
