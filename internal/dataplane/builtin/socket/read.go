package socket

import (
	"errors"
	"io"
	"syscall"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
)

var (
	// ErrFull means that MaxBuffered bytes are waiting to be discarded.
	ErrFull = errors.New("the read buffer is full")
	// ErrNotQuiet means that the peer closed the connection or spoke out of turn, and that nothing was sent.
	ErrNotQuiet = errors.New("the peer closed the connection, or spoke before it was asked")
)

// errWouldBlock is temporary to crypto/tls, which then lets a read be tried again.
const errWouldBlock = syscall.EAGAIN

// maxTLSRecord is the most that one read from crypto/tls returns.
const maxTLSRecord = 16 << 10

// pollStep is what to do when the poller next offers the socket.
type pollStep uint8

const (
	awaitBytes pollStep = iota
	checkQuiet
	checkQuietAndFlush
	awaitDatagram
)

type input struct {
	block      *Block
	start, end int
	// nextSize is that of the next block. It follows the traffic.
	nextSize int

	// The rest carries arguments and results past RawConn.Read, where a closure would allocate.
	onReadable func(fd uintptr) bool
	step       pollStep
	polling    bool
	fd         uintptr
	err        error
}

// Buffered is the bytes that have been read and not discarded. They last until the next Fill or Trim.
func (c *Conn) Buffered() []byte {
	if c.in.block == nil {
		return nil
	}
	return c.in.block.Bytes[c.in.start:c.in.end]
}

// Discard passes over buffered bytes.
func (c *Conn) Discard(count int) { c.in.start += count }

// ReleaseReadBuffer returns the read buffer if it is empty.
func (c *Conn) ReleaseReadBuffer() {
	if c.in.start == c.in.end {
		c.buffers.Return(c.in.block)
		c.in.block, c.in.start, c.in.end = nil, 0, 0
	}
}

// Fill waits for more bytes.
func (c *Conn) Fill() error {
	if c.raw == nil {
		return c.readOnce()
	}
	return c.poll(awaitBytes)
}

// IsQuiet reports, without waiting, whether the connection is open and has nothing to read.
func (c *Conn) IsQuiet() bool { return c.raw == nil || c.poll(checkQuiet) == nil }

// FlushAndAwaitReply is Quiet, Flush and Fill. The check is free: it is the read that would have found nothing after the write.
func (c *Conn) FlushAndAwaitReply() error {
	if c.raw != nil {
		return c.poll(checkQuietAndFlush)
	}
	if err := c.Flush(); err != nil {
		return err
	}
	return c.readOnce()
}

// ReadDatagram waits for one, which lasts until the next call.
func (c *Conn) ReadDatagram() ([]byte, error) {
	c.Discard(len(c.Buffered()))
	c.ReleaseReadBuffer()
	var err error
	if c.raw == nil {
		err = c.receiveDatagram()
	} else {
		err = c.poll(awaitDatagram)
	}
	return c.Buffered(), err
}

// Read is io.Reader's.
func (c *Conn) Read(into []byte) (int, error) {
	if len(c.Buffered()) == 0 {
		if err := c.Fill(); err != nil {
			return 0, err
		}
	}
	count := copy(into, c.Buffered())
	c.Discard(count)
	return count, nil
}

func (c *Conn) poll(first pollStep) error {
	c.in.step = first
	if err := c.raw.Read(c.in.onReadable); err != nil {
		return err
	}
	return c.in.err
}

func (c *Conn) tryRead(fd uintptr) (done bool) {
	in := &c.in
	in.fd, in.polling = fd, true
	if in.step == awaitDatagram {
		in.err = c.receiveDatagram()
	} else {
		in.err = c.readOnce()
	}
	in.polling = false
	blocked := in.err == error(errWouldBlock) //nolint:errorlint // It is never wrapped, and this is the hottest path.
	switch {
	case in.step == awaitBytes || in.step == awaitDatagram:
		return !blocked
	case !blocked:
		in.err = ErrNotQuiet
	case in.step == checkQuiet:
		in.err = nil
	default:
		in.step, in.err = awaitBytes, c.Flush()
		return in.err != nil
	}
	return true
}

func (c *Conn) readOnce() error {
	if err := c.ensureReadSpace(); err != nil {
		return err
	}
	in := &c.in
	count, err := c.readPlaintext(in.block.Bytes[in.end:])
	if count == 0 {
		c.ReleaseReadBuffer()
		return err
	}
	in.end += count
	in.nextSize = NextSize(len(in.block.Bytes), in.end)
	return nil // An error that came with bytes comes again.
}

func (c *Conn) readPlaintext(into []byte) (int, error) {
	if c.tlsConn == nil {
		return c.receive(into)
	}
	total := 0
	for {
		count, err := c.tlsConn.Read(into[total:])
		if total += count; err != nil || count < maxTLSRecord || total == len(into) || !c.in.polling {
			return total, err
		}
	}
}

func (c *Conn) receive(into []byte) (int, error) {
	if !c.in.polling {
		return c.plain.Read(into)
	}
	count, err := receive(c.in.fd, into)
	if count == 0 && err == nil {
		return 0, io.EOF
	}
	return count, err
}

func (c *Conn) receiveDatagram() (err error) {
	c.in.block = c.buffers.ForceGet(MaxBuffered)
	if c.in.polling {
		c.in.end, err = receive(c.in.fd, c.in.block.Bytes)
	} else {
		c.in.end, err = c.plain.Read(c.in.block.Bytes)
	}
	c.ReleaseReadBuffer()
	return err
}

func (c *Conn) ensureReadSpace() error {
	in := &c.in
	c.ReleaseReadBuffer()
	switch {
	case in.block == nil:
		in.block = c.buffers.GetOrSmallest(in.nextSize)
	case in.end < len(in.block.Bytes):
	case in.start > 0:
		in.start, in.end = 0, copy(in.block.Bytes, c.Buffered())
	case in.end == MaxBuffered:
		return ErrFull
	default:
		larger := c.buffers.Get(in.end + 1)
		if larger == nil {
			return budget.ErrExhausted
		}
		copy(larger.Bytes, c.Buffered())
		c.buffers.Return(in.block)
		in.block = larger
	}
	return nil
}
