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

// tlsRecord is the most that one read from crypto/tls returns.
const tlsRecord = 16 << 10

// step is what to do when the poller next offers the socket.
type step uint8

const (
	awaitBytes step = iota
	checkQuiet
	checkQuietAndFlush
	awaitDatagram
)

type input struct {
	block      *Block
	start, end int
	// size is that of the next block. It follows the traffic.
	size int

	// The rest carries arguments and results past RawConn.Read, where a closure would allocate.
	onReadable func(fd uintptr) bool
	step       step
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

// Trim returns the read buffer if it is empty.
func (c *Conn) Trim() {
	if c.in.start == c.in.end {
		c.buffers.Return(c.in.block)
		c.in.block, c.in.start, c.in.end = nil, 0, 0
	}
}

// Fill waits for more bytes.
func (c *Conn) Fill() error {
	if c.raw == nil {
		return c.read()
	}
	return c.poll(awaitBytes)
}

// Quiet reports, without waiting, whether the connection is open and has nothing to read.
func (c *Conn) Quiet() bool { return c.raw == nil || c.poll(checkQuiet) == nil }

// Ask is Quiet, Flush and Fill. The check is free: it is the read that would have found nothing after the write.
func (c *Conn) Ask() error {
	if c.raw != nil {
		return c.poll(checkQuietAndFlush)
	}
	if err := c.Flush(); err != nil {
		return err
	}
	return c.read()
}

// Datagram waits for one, which lasts until the next call.
func (c *Conn) Datagram() ([]byte, error) {
	c.Discard(len(c.Buffered()))
	c.Trim()
	var err error
	if c.raw == nil {
		err = c.readDatagram()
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

func (c *Conn) poll(first step) error {
	c.in.step = first
	if err := c.raw.Read(c.in.onReadable); err != nil {
		return err
	}
	return c.in.err
}

func (c *Conn) readable(fd uintptr) (done bool) {
	in := &c.in
	in.fd, in.polling = fd, true
	if in.step == awaitDatagram {
		in.err = c.readDatagram()
	} else {
		in.err = c.read()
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

func (c *Conn) read() error {
	if err := c.makeRoom(); err != nil {
		return err
	}
	in := &c.in
	count, err := c.decrypt(in.block.Bytes[in.end:])
	if count == 0 {
		c.Trim()
		return err
	}
	in.end += count
	in.size = NextSize(len(in.block.Bytes), in.end)
	return nil // An error that came with bytes comes again.
}

func (c *Conn) decrypt(into []byte) (int, error) {
	if c.secure == nil {
		return c.receive(into)
	}
	total := 0
	for {
		count, err := c.secure.Read(into[total:])
		if total += count; err != nil || count < tlsRecord || total == len(into) || !c.in.polling {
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

func (c *Conn) readDatagram() (err error) {
	c.in.block = c.buffers.Force(MaxBuffered)
	if c.in.polling {
		c.in.end, err = receive(c.in.fd, c.in.block.Bytes)
	} else {
		c.in.end, err = c.plain.Read(c.in.block.Bytes)
	}
	c.Trim()
	return err
}

func (c *Conn) makeRoom() error {
	in := &c.in
	c.Trim()
	switch {
	case in.block == nil:
		in.block = c.buffers.Want(in.size)
	case in.end < len(in.block.Bytes):
	case in.start > 0:
		in.start, in.end = 0, copy(in.block.Bytes, c.Buffered())
	case in.end == MaxBuffered:
		return ErrFull
	default:
		larger := c.buffers.Need(in.end + 1)
		if larger == nil {
			return budget.ErrExhausted
		}
		copy(larger.Bytes, c.Buffered())
		c.buffers.Return(in.block)
		in.block = larger
	}
	return nil
}
