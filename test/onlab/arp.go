//go:build linux

package onlab

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ethernet"
	"github.com/mdlayher/ndp"
	"github.com/mdlayher/packet"
	"github.com/vishvananda/netns"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

const (
	ethernetHeader = 14
	ipv6Header     = 40
	ipv6NextHeader = 6
)

// Wiretap captures ARP and NDP on one of the lab's hosts, and records which hosts claim each address. Tests use it to
// find an address's holder without trusting Berth's status.
type Wiretap struct {
	conn   *packet.Conn
	mac    net.HardwareAddr
	v4, v6 netip.Addr
	reader sync.WaitGroup

	mu      sync.Mutex
	claimed map[netip.Addr][]string
}

// Tap starts a Wiretap on the host "client", "cp" or Witness. The caller must close it.
func Tap(host string) (*Wiretap, error) {
	octet := map[string]string{"client": "1", "cp": "2", Witness: witnessOctet}[host]
	w := &Wiretap{v4: netip.MustParseAddr("198.18.0." + octet), v6: netip.MustParseAddr("fd18::" + octet), claimed: map[netip.Addr][]string{}}
	opened := make(chan error)
	go func() { opened <- w.open("lab-" + host) }()
	if err := <-opened; err != nil {
		return nil, err
	}
	w.reader.Go(w.read)
	return w, nil
}

// open opens the capture socket in a network namespace. It must run in a goroutine of its own. It never unlocks its
// thread, so the thread ends with the goroutine and no other code runs in the namespace.
func (w *Wiretap) open(namespace string) error {
	runtime.LockOSThread()
	handle, err := netns.GetFromName(namespace)
	if err != nil {
		return err
	}
	defer handle.Close()
	if err := netns.Set(handle); err != nil {
		return err
	}
	lan, err := net.InterfaceByName("eth0")
	if err != nil {
		return err
	}
	arpOrICMPv6, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: ethernetHeader - 2, Size: 2},
		bpf.JumpIf{Val: unix.ETH_P_ARP, SkipTrue: 3},
		bpf.JumpIf{Val: unix.ETH_P_IPV6, SkipFalse: 3},
		bpf.LoadAbsolute{Off: ethernetHeader + ipv6NextHeader, Size: 1},
		bpf.JumpIf{Val: unix.IPPROTO_ICMPV6, SkipFalse: 1},
		bpf.RetConstant{Val: 1514},
		bpf.RetConstant{},
	})
	if err != nil {
		return err
	}
	w.mac = lan.HardwareAddr
	w.conn, err = packet.Listen(lan, packet.Raw, unix.ETH_P_ALL, &packet.Config{Filter: arpOrICMPv6})
	return err
}

// Close stops the capture. It is safe to call more than once.
func (w *Wiretap) Close() {
	_ = w.conn.Close() // it may be closed already
	w.reader.Wait()
}

func (w *Wiretap) read() {
	buffer := make([]byte, 1514)
	for {
		size, _, err := w.conn.ReadFrom(buffer)
		if err != nil {
			return
		}
		var frame ethernet.Frame
		if frame.UnmarshalBinary(buffer[:size]) != nil {
			continue
		}
		address := claimedBy(frame)
		host := HostWith(frame.Source)
		w.mu.Lock()
		if !slices.Contains(w.claimed[address], host) {
			w.claimed[address] = append(w.claimed[address], host)
		}
		w.mu.Unlock()
	}
}

// claimedBy returns the address that a frame's sender claims as its own, or the zero address.
func claimedBy(frame ethernet.Frame) netip.Addr {
	var message arp.Packet
	if frame.EtherType == ethernet.EtherTypeARP && message.UnmarshalBinary(frame.Payload) == nil {
		return message.SenderIP
	}
	if frame.EtherType == ethernet.EtherTypeIPv6 && len(frame.Payload) > ipv6Header {
		// A message that does not parse is not an advertisement, so the error is ignored.
		parsed, _ := ndp.ParseMessage(frame.Payload[ipv6Header:])
		if advertisement, ok := parsed.(*ndp.NeighborAdvertisement); ok {
			return advertisement.TargetAddress
		}
	}
	return netip.Addr{}
}

// HostWith returns the name of the node that has a MAC address. If no node has it, HostWith returns the MAC as text.
func HostWith(mac net.HardwareAddr) string {
	if len(mac) == 6 && bytes.HasPrefix(mac, []byte{2, 0x18, 0, 0, 0}) && mac[5] > 10 && mac[5] < 20 {
		return fmt.Sprint("node", mac[5]-10)
	}
	return mac.String()
}

// Claimants returns, sorted, the hosts that have claimed the address since the tap was opened or last reset.
func (w *Wiretap) Claimants(address netip.Addr) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Sorted(slices.Values(w.claimed[address]))
}

// Reset discards the claims recorded so far.
func (w *Wiretap) Reset() {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.claimed)
}

// Query sends three ARP or NDP queries for each address, and waits for the replies. Read them with Claimants.
func (w *Wiretap) Query(addresses ...netip.Addr) error {
	for range 3 {
		for _, address := range addresses {
			frame, err := w.queryFrame(address)
			if err != nil {
				return err
			}
			encoded, err := frame.MarshalBinary()
			if err != nil {
				return err
			}
			if _, err := w.conn.WriteTo(encoded, &packet.Addr{HardwareAddr: frame.Destination}); err != nil {
				return err
			}
		}
		time.Sleep(100 * time.Millisecond)
	}
	return nil
}

// queryFrame builds an ARP request or a neighbour solicitation for the address.
func (w *Wiretap) queryFrame(address netip.Addr) (ethernet.Frame, error) {
	if address.Is4() {
		message, err := arp.NewPacket(arp.OperationRequest, w.mac, w.v4, make(net.HardwareAddr, 6), address)
		if err != nil {
			return ethernet.Frame{}, err
		}
		payload, err := message.MarshalBinary()
		return ethernet.Frame{Destination: ethernet.Broadcast, Source: w.mac, EtherType: ethernet.EtherTypeARP, Payload: payload}, err
	}
	group, err := ndp.SolicitedNodeMulticast(address)
	if err != nil {
		return ethernet.Frame{}, err
	}
	message, err := ndp.MarshalMessageChecksum(&ndp.NeighborSolicitation{
		TargetAddress: address, Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: w.mac}},
	}, w.v6, group)
	if err != nil {
		return ethernet.Frame{}, err
	}
	header := append(binary.BigEndian.AppendUint16([]byte{6 << 4, 0, 0, 0}, uint16(len(message))), unix.IPPROTO_ICMPV6, ndp.HopLimit)
	return ethernet.Frame{
		Destination: append(net.HardwareAddr{0x33, 0x33}, group.AsSlice()[12:]...), Source: w.mac, EtherType: ethernet.EtherTypeIPv6,
		Payload: slices.Concat(header, w.v6.AsSlice(), group.AsSlice(), message),
	}, nil
}
