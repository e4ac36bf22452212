package feed

// Signal tells one goroutine that it has work to do. The goroutine receives from the channel, and wakes once however
// often the signal was raised meanwhile.
type Signal chan struct{}

// NewSignal makes a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise wakes the goroutine that waits for the signal, now or at its next receive. It never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
