package layer2

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/mdlayher/ndp"
	"golang.org/x/sys/unix"
)

// groupsPerSocket stays within net.core.optmem_max, which is 20 KiB on older kernels.
const groupsPerSocket = 128

// groups are an interface's memberships of solicited-node groups.
type groups struct {
	index   int
	sockets []*groupSocket
	joined  map[netip.Addr]*groupSocket
}

type groupSocket struct{ fd, groups int }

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
			errs = errors.Join(errs, g.change(socket, unix.IPV6_LEAVE_GROUP, group))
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
	socket, err := g.socketWithRoom()
	if err != nil {
		return err
	}
	if err := g.change(socket, unix.IPV6_JOIN_GROUP, group); err != nil {
		return err
	}
	socket.groups++
	g.joined[group] = socket
	return nil
}

func (g *groups) socketWithRoom() (*groupSocket, error) {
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

func (g *groups) change(socket *groupSocket, option int, group netip.Addr) error {
	return unix.SetsockoptIPv6Mreq(socket.fd, unix.IPPROTO_IPV6, option, &unix.IPv6Mreq{Multiaddr: group.As16(), Interface: uint32(g.index)})
}

func (g *groups) close() {
	for _, socket := range g.sockets {
		_ = unix.Close(socket.fd)
	}
}
