//go:build !linux

package standalone

import "syscall"

// freeBind does nothing on this system. The speaker runs only on Linux, so no address is added after its port is opened.
func freeBind(_, _ string, _ syscall.RawConn) error { return nil }

// sharePort does nothing on this system. The system's own rules decide whether one program can bind a port on one
// address while another program binds that port on the wildcard address.
func sharePort(_, _ string, _ syscall.RawConn) error { return nil }
