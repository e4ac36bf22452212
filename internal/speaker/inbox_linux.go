package speaker

import (
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/berth-lb/berth/internal/speaker/layer2"
)

// inbox is how other goroutines reach the loop, which sleeps in poll.
type inbox struct {
	bell       int
	interfaces atomic.Pointer[layer2.Interfaces]
	neighbours atomic.Pointer[[]layer2.Neighbour]
	verdicts   atomic.Bool
	failure    atomic.Pointer[error]
}

func newInbox() (*inbox, error) {
	bell, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create an event descriptor: %w", err)
	}
	return &inbox{bell: bell}, nil
}

// ring can fail only if the bell is already ringing.
func (in *inbox) ring() { _, _ = unix.Write(in.bell, []byte{1, 0, 0, 0, 0, 0, 0, 0}) }

func (in *inbox) silence() {
	var count [8]byte
	_, _ = unix.Read(in.bell, count[:])
}

func (in *inbox) close() { _ = unix.Close(in.bell) }
