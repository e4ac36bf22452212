package pod

import (
	"encoding/binary"
	"errors"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// freeBind lets a socket take an address that its node does not have yet, as just after boot. It needs no privilege.
func freeBind(_, _ string, raw syscall.RawConn) error {
	var setErr error
	err := raw.Control(func(fd uintptr) { setErr = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
	return errors.Join(err, setErr)
}

// lastReceived returns the arrival time of the last datagram that was read from a socket, or the zero time. The kernel
// records arrival times only after the first call. An earlier datagram gets the time of that call.
func lastReceived(socket syscall.Conn) time.Time {
	raw, err := socket.SyscallConn()
	if err != nil {
		return time.Time{}
	}
	var stamp unix.Timeval
	var errno syscall.Errno
	err = raw.Control(func(fd uintptr) {
		_, _, errno = unix.Syscall(unix.SYS_IOCTL, fd, unix.SIOCGSTAMP, uintptr(unsafe.Pointer(&stamp)))
	})
	if err != nil || errno != 0 {
		return time.Time{}
	}
	return time.Unix(stamp.Unix())
}

// allowLowPorts gives a program the file capability CAP_NET_BIND_SERVICE.
func allowLowPorts(program string) error {
	// The attribute is the kernel's struct vfs_cap_data: a word with the revision and flags, and then the permitted
	// set.
	const revision2, effective = 0x02000000, 1
	capability := make([]byte, 20)
	binary.LittleEndian.PutUint32(capability, revision2|effective)
	binary.LittleEndian.PutUint32(capability[4:], 1<<unix.CAP_NET_BIND_SERVICE)
	return unix.Setxattr(program, "security.capability", capability, 0)
}
