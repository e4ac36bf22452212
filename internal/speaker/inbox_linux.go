package speaker

import (
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/berth-lb/berth/internal/speaker/layer2"
)

// inbox carries data from other goroutines to the loop. The loop sleeps in poll, where it cannot wait for a channel. So
// a sender stores its data in a field and then calls wake.
type inbox struct {
	// eventFD is an eventfd that the loop polls together with its sockets.
	eventFD    int
	interfaces atomic.Pointer[layer2.Interfaces]
	neighbours atomic.Pointer[[]layer2.Neighbour]
	// resultsChanged is true if a health check or a check of a Service's pods has a new result.
	resultsChanged atomic.Bool
	// failure is an error that must stop the speaker.
	failure atomic.Pointer[error]
}

func newInbox() (*inbox, error) {
	eventFD, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create an event descriptor: %w", err)
	}
	return &inbox{eventFD: eventFD}, nil
}

// wake ends the loop's sleep, by adding to the eventfd's 8-byte counter. The write can fail only if a wake-up is
// already pending.
func (in *inbox) wake() { _, _ = unix.Write(in.eventFD, []byte{1, 0, 0, 0, 0, 0, 0, 0}) }

// clearWake consumes the pending wake-ups, so that the next poll can sleep.
func (in *inbox) clearWake() {
	var count [8]byte
	_, _ = unix.Read(in.eventFD, count[:])
}

func (in *inbox) close() { _ = unix.Close(in.eventFD) }

// requestAssessment makes the loop assess every address again, because the result of a check has changed.
func (in *inbox) requestAssessment() {
	in.resultsChanged.Store(true)
	in.wake()
}
