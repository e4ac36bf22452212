package socket

import (
	"errors"
	"io"
	"syscall"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
)

// This file has the reading side of a Conn. A blocking read would need its buffer for the whole wait. So a Conn waits
// in Go's network poller with no buffer, and takes a block from the pool only for each non-blocking read. A connection
// is "quiet" if it is open and has nothing to read.

var (
	// ErrFull means that MaxBuffered bytes are buffered. The caller must discard some before more can be read.
	ErrFull = errors.New("the read buffer is full")
	// ErrNotQuiet means that the peer closed the connection, or sent data, before it got a request. The request was not sent.
	ErrNotQuiet = errors.New("the peer closed the connection, or sent data before it got a request")
)

// errWouldBlock means that the socket is not ready. crypto/tls treats this error as temporary, so a TLS read can be tried again.
const errWouldBlock = syscall.EAGAIN

// maxTLSRecord is the most that one read from crypto/tls returns.
const maxTLSRecord = 16 << 10

// pollStep tells tryRead what to do when Go's network poller next calls it.
type pollStep uint8

const (
	awaitBytes         pollStep = iota // for Fill
	checkQuiet                         // for IsQuiet
	checkQuietAndFlush                 // for FlushAndAwaitReply
	awaitDatagram                      // for ReadDatagram
)

// input is the reading side of a Conn.
type input struct {
	// block is nil while there is no read buffer. The buffered bytes are block.Bytes[start:end].
	block      *Block
	start, end int
	// nextSize is the size of the next block. It grows and shrinks with the traffic.
	nextSize int

	// The remaining fields pass arguments and results through RawConn.Read. A new closure for each read would allocate.
	onReadable func(fd uintptr) bool
	step       pollStep
	// polling is true during tryRead, when reads use fd directly and do not block.
	polling bool
	fd      uintptr
	err     error
}

// Buffered returns the bytes that have been read and not discarded. They are valid until the next Fill or ReleaseReadBuffer.
func (c *Conn) Buffered() []byte {
	if c.in.block == nil {
		return nil
	}
	return c.in.block.Bytes[c.in.start:c.in.end]
}

// Discard consumes the first count buffered bytes.
func (c *Conn) Discard(count int) { c.in.start += count }

// ReleaseReadBuffer gives the read buffer back to the pool, if the buffer is empty.
func (c *Conn) ReleaseReadBuffer() {
	if c.in.start == c.in.end {
		c.buffers.Return(c.in.block)
		c.in.block = nil
		c.in.start, c.in.end = 0, 0
	}
}

// Fill waits until more bytes are buffered.
func (c *Conn) Fill() error {
	if c.raw == nil {
		return c.readOnce()
	}
	return c.poll(awaitBytes)
}

// IsQuiet reports, without waiting, whether the connection is open and has nothing to read.
// Without raw access to the socket it cannot tell, and returns true.
func (c *Conn) IsQuiet() bool { return c.raw == nil || c.poll(checkQuiet) == nil }

// FlushAndAwaitReply does the work of IsQuiet, Flush and Fill, in that order. If the connection is not quiet,
// it sends nothing and returns ErrNotQuiet.
//
// The check costs no extra system call. Go always tries one read before it waits,
// and this function makes that read before the write instead of after it.
func (c *Conn) FlushAndAwaitReply() error {
	if c.raw != nil {
		return c.poll(checkQuietAndFlush)
	}
	if err := c.Flush(); err != nil {
		return err
	}
	return c.readOnce()
}

// ReadDatagram waits for one datagram. The result is valid until the next call.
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

// Read implements io.Reader.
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

// poll has Go's network poller call tryRead at once, and again whenever the socket is readable, until tryRead is done.
func (c *Conn) poll(first pollStep) error {
	c.in.step = first
	if err := c.raw.Read(c.in.onReadable); err != nil {
		return err
	}
	return c.in.err
}

// tryRead makes one non-blocking read, and then acts on c.in.step. It returns false to wait for the socket to become readable.
func (c *Conn) tryRead(fd uintptr) (done bool) {
	in := &c.in
	in.fd = fd
	in.polling = true
	if in.step == awaitDatagram {
		in.err = c.receiveDatagram()
	} else {
		in.err = c.readOnce()
	}
	in.polling = false
	blocked := in.err == error(errWouldBlock) //nolint:errorlint // The error is never wrapped, and this is the hottest path.
	switch {
	case in.step == awaitBytes || in.step == awaitDatagram:
		return !blocked
	case !blocked: // The connection should be quiet, but the read gave bytes or an error.
		in.err = ErrNotQuiet
	case in.step == checkQuiet:
		in.err = nil
	default: // The connection is quiet, so send the request and wait for the reply.
		in.step = awaitBytes
		in.err = c.Flush()
		return in.err != nil
	}
	return true
}

// readOnce appends newly arrived bytes to the read buffer. If there are none, it releases an empty buffer.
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
	return nil // If an error came with the bytes, the next read returns it again.
}

// readPlaintext reads from the socket, through TLS if the connection uses it.
// While reads do not block, it goes on after each full TLS record, because another has probably arrived.
func (c *Conn) readPlaintext(into []byte) (int, error) {
	if c.tlsConn == nil {
		return c.receive(into)
	}
	total := 0
	for {
		count, err := c.tlsConn.Read(into[total:])
		total += count
		mayHaveMore := err == nil && count >= maxTLSRecord && total < len(into)
		if !mayHaveMore || !c.in.polling {
			return total, err
		}
	}
}

// receive reads bytes as they are on the wire. It blocks, except during tryRead.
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

// receiveDatagram reads one datagram into the largest block, because a smaller block could truncate it.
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

// ensureReadSpace makes sure that the read buffer has free space at its end.
func (c *Conn) ensureReadSpace() error {
	in := &c.in
	c.ReleaseReadBuffer()
	switch {
	case in.block == nil:
		in.block = c.buffers.GetOrSmallest(in.nextSize)
	case in.end < len(in.block.Bytes): // There is space already.
	case in.start > 0: // Move the buffered bytes to the front.
		in.end = copy(in.block.Bytes, c.Buffered())
		in.start = 0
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
