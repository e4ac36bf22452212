package socket

type output struct {
	// pending is in block, unless an append outgrew that.
	block   *Block
	pending []byte

	// The rest carries arguments and results past RawConn.Write.
	onWritable func(fd uintptr) bool
	unsent     []byte
	err        error
	// sent counts the bytes that the kernel took.
	sent int64
}

// Reserve returns the bytes that wait for Flush, with room to append more. Commit takes the result.
func (c *Conn) Reserve(room int) []byte {
	out := &c.out
	if out.block == nil || cap(out.pending)-len(out.pending) < room {
		larger := c.buffers.ForceGet(len(out.pending) + room)
		out.pending = append(larger.Bytes[:0], out.pending...)
		c.buffers.Return(out.block)
		out.block = larger
	}
	return out.pending
}

// Commit queues what was appended to the result of Reserve.
func (c *Conn) Commit(pending []byte) { c.out.pending = pending }

// Put queues a small piece, and sends a large one without copying it.
func (c *Conn) Put(piece []byte) error {
	if len(piece) <= smallestBlock && len(c.out.pending) <= MaxBuffered/2 {
		c.Commit(append(c.Reserve(len(piece)), piece...))
		return nil
	}
	if err := c.Flush(); err != nil {
		return err
	}
	return c.Send(piece)
}

// Flush sends what is queued.
func (c *Conn) Flush() error {
	var err error
	if len(c.out.pending) > 0 {
		err = c.Send(c.out.pending)
	}
	c.releaseWriteBuffer()
	return err
}

// Send writes bytes at once, ahead of any that are queued.
func (c *Conn) Send(bytes []byte) error {
	if c.tlsConn == nil {
		return c.transmit(bytes)
	}
	_, err := c.tlsConn.Write(bytes)
	return err
}

// BytesSent counts the bytes that have been written to the socket.
func (c *Conn) BytesSent() int64 { return c.out.sent }

func (c *Conn) releaseWriteBuffer() {
	c.buffers.Return(c.out.block)
	c.out.block, c.out.pending = nil, nil
}

func (c *Conn) transmit(bytes []byte) error {
	if c.raw == nil {
		count, err := c.plain.Write(bytes)
		c.out.sent += int64(count)
		return err
	}
	c.out.unsent = bytes
	err := c.raw.Write(c.out.onWritable)
	c.out.unsent = nil
	if err != nil {
		return err
	}
	return c.out.err
}

func (c *Conn) tryWrite(fd uintptr) (done bool) {
	out := &c.out
	for {
		var count int
		count, out.err = send(fd, out.unsent)
		out.sent += int64(count)
		if out.unsent = out.unsent[count:]; out.err != nil || len(out.unsent) == 0 {
			return out.err != error(errWouldBlock) //nolint:errorlint // It is never wrapped.
		}
	}
}
