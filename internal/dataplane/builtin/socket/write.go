package socket

// output is the writing side of a Conn.
type output struct {
	// pending has the bytes that wait for Flush. They are stored in block, unless an append outgrew the block.
	block   *Block
	pending []byte

	// The next three fields pass arguments and results through RawConn.Write. A new closure for each write would allocate.
	onWritable func(fd uintptr) bool
	unsent     []byte
	err        error
	// sent counts the bytes that the kernel has accepted.
	sent int64
}

// Reserve returns the bytes that wait for Flush, in a slice with room for extraBytes more. The caller appends to the
// slice, and passes the result to Commit. An append may exceed that room, so a caller that does not know the size
// passes zero.
func (c *Conn) Reserve(extraBytes int) []byte {
	out := &c.out
	if out.block == nil || cap(out.pending)-len(out.pending) < extraBytes {
		larger := c.buffers.ForceGet(len(out.pending) + extraBytes)
		out.pending = append(larger.Bytes[:0], out.pending...)
		c.buffers.Return(out.block)
		out.block = larger
	}
	return out.pending
}

// Commit queues what was appended to the result of Reserve.
func (c *Conn) Commit(pending []byte) { c.out.pending = pending }

// Put queues a small piece for Flush. For a large piece, it flushes the queue and sends the piece without copying it.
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

// BytesSent returns how many bytes have been written to the socket.
func (c *Conn) BytesSent() int64 { return c.out.sent }

func (c *Conn) releaseWriteBuffer() {
	c.buffers.Return(c.out.block)
	c.out.block, c.out.pending = nil, nil
}

// transmit writes bytes to the socket as they are, and waits until the kernel has accepted them all.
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

// tryWrite sends c.out.unsent without blocking. It returns false to wait for the socket to become writable.
func (c *Conn) tryWrite(fd uintptr) (done bool) {
	out := &c.out
	for {
		var count int
		count, out.err = send(fd, out.unsent)
		out.sent += int64(count)
		out.unsent = out.unsent[count:]
		if out.err != nil || len(out.unsent) == 0 {
			return out.err != error(errWouldBlock) //nolint:errorlint // The error is never wrapped.
		}
	}
}
