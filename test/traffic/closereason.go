package traffic

import (
	"errors"
	"net"
	"sync/atomic"
)

// closeReason records why a keep-alive client's connection ended. net/http can also drop a connection by itself, if its
// writer has not finished within 50 ms of the response to a POST. That happens when the client is short of CPU.
type closeReason struct{ cause atomic.Pointer[string] }

// note records the cause, unless one is already recorded. It does nothing on a nil receiver.
func (e *closeReason) note(cause string) {
	if e != nil {
		e.cause.CompareAndSwap(nil, &cause)
	}
}

// take returns the cause and clears it for the next connection. There is no cause if the client dropped the connection
// itself.
func (e *closeReason) take() string {
	if cause := e.cause.Swap(nil); cause != nil {
		return *cause
	}
	return ""
}

// watchedConn records a read or write error as the reason that the connection ended.
type watchedConn struct {
	net.Conn
	ending *closeReason
}

func (c watchedConn) Read(into []byte) (int, error) {
	return c.noted(c.Conn.Read(into))
}

func (c watchedConn) Write(data []byte) (int, error) {
	return c.noted(c.Conn.Write(data))
}

func (c watchedConn) noted(count int, err error) (int, error) {
	if err != nil && !errors.Is(err, net.ErrClosed) {
		c.ending.note(err.Error())
	}
	return count, err
}
