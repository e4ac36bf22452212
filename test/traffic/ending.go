package traffic

import (
	"errors"
	"net"
	"sync/atomic"
)

// ending is why a keep-alive client's connection ended. net/http also drops one by itself, as when it is starved of CPU.
type ending struct{ cause atomic.Pointer[string] }

// note keeps the first cause. It does nothing on nil.
func (e *ending) note(cause string) {
	if e != nil {
		e.cause.CompareAndSwap(nil, &cause)
	}
}

// take gives the cause, and makes room for that of the next connection.
func (e *ending) take() string {
	if cause := e.cause.Swap(nil); cause != nil {
		return *cause
	}
	return "the client dropped it, with no word from the server"
}

// watchedConn notes what a read says of the other side.
type watchedConn struct {
	net.Conn
	ending *ending
}

func (c watchedConn) Read(into []byte) (int, error) {
	count, err := c.Conn.Read(into)
	if err != nil && !errors.Is(err, net.ErrClosed) {
		c.ending.note(err.Error())
	}
	return count, err
}
