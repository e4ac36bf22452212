package traffic

import (
	"errors"
	"net"
	"sync/atomic"
)

// ending is why a keep-alive client's connection ended. net/http also drops one by itself,
// if its writer has not reported within 50 ms of the answer to a POST, as when it is starved of CPU.
type ending struct{ cause atomic.Pointer[string] }

// note keeps the first cause. It does nothing on nil.
func (e *ending) note(cause string) {
	if e != nil {
		e.cause.CompareAndSwap(nil, &cause)
	}
}

// take gives the cause, and makes room for that of the next connection. There is none if the client dropped it unprompted.
func (e *ending) take() string {
	if cause := e.cause.Swap(nil); cause != nil {
		return *cause
	}
	return ""
}

// watchedConn notes what reads and writes say of the other side.
type watchedConn struct {
	net.Conn
	ending *ending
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
