package layer2

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/mdlayher/ndp"
	"golang.org/x/sys/unix"
)

// groupsPerSocket limits the groups that one socket joins. Memberships count against net.core.optmem_max, which is 20
// KiB on older kernels.
const groupsPerSocket = 128

// groups keeps an interface in the solicited-node multicast groups of some IPv6 addresses. Each IPv6 address has such a
// group, to which neighbours send their requests for its MAC. A network card or a switch may drop those requests for a
// node that has not joined.
type groups struct {
	// index is the interface's index.
	index   int
	sockets []*groupSocket
	// joined has the socket that joined each group.
	joined map[netip.Addr]*groupSocket
}

// groupSocket is a socket that exists only to join groups, with the number of groups that it has joined.
type groupSocket struct{ fd, groups int }

// set joins the groups of the addresses, and leaves all other groups.
func (g *groups) set(addresses []netip.Addr) error {
	wanted := map[netip.Addr]bool{}
	for _, address := range addresses {
		if group, err := ndp.SolicitedNodeMulticast(address); err == nil {
			wanted[group] = true
		}
	}
	var errs error
	for group, socket := range g.joined {
		if !wanted[group] {
			errs = errors.Join(errs, g.setMembership(socket, unix.IPV6_LEAVE_GROUP, group))
			socket.groups--
			delete(g.joined, group)
		}
	}
	for group := range wanted {
		if g.joined[group] == nil {
			if err := g.join(group); err != nil {
				return fmt.Errorf("join multicast group %s: %w", group, err)
			}
		}
	}
	return errs
}

func (g *groups) join(group netip.Addr) error {
	socket, err := g.socketWithCapacity()
	if err != nil {
		return err
	}
	if err := g.setMembership(socket, unix.IPV6_JOIN_GROUP, group); err != nil {
		return err
	}
	socket.groups++
	g.joined[group] = socket
	return nil
}

// socketWithCapacity returns a socket that can join another group. It opens a new socket if all are full.
func (g *groups) socketWithCapacity() (*groupSocket, error) {
	for _, socket := range g.sockets {
		if socket.groups < groupsPerSocket {
			return socket, nil
		}
	}
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	socket := &groupSocket{fd: fd}
	g.sockets = append(g.sockets, socket)
	return socket, nil
}

// setMembership joins or leaves a group. option is IPV6_JOIN_GROUP or IPV6_LEAVE_GROUP.
func (g *groups) setMembership(socket *groupSocket, option int, group netip.Addr) error {
	request := &unix.IPv6Mreq{Multiaddr: group.As16(), Interface: uint32(g.index)}
	return unix.SetsockoptIPv6Mreq(socket.fd, unix.IPPROTO_IPV6, option, request)
}

func (g *groups) close() {
	for _, socket := range g.sockets {
		_ = unix.Close(socket.fd)
	}
}
