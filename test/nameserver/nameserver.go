// Package nameserver answers DNS queries for a test.
package nameserver

import (
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// Lookup gives the IPv4 address of a name that has no final dot, or the zero address if there is no such name.
type Lookup func(name string) netip.Addr

// Start serves on a free port of loopback until the test ends, and returns the address with that port.
func Start(t testing.TB, lookup Lookup) string {
	t.Helper()
	socket, err := net.ListenPacket("udp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	Serve(t, socket, lookup)
	return socket.LocalAddr().String()
}

// Serve answers on the socket, and closes it when the test ends.
func Serve(t testing.TB, socket net.PacketConn, lookup Lookup) {
	var running sync.WaitGroup
	t.Cleanup(func() {
		_ = socket.Close()
		running.Wait()
	})
	running.Go(func() {
		for buffer := make([]byte, 1500); ; {
			n, peer, err := socket.ReadFrom(buffer)
			if err != nil {
				return
			}
			if reply := answer(buffer[:n], lookup); reply != nil {
				_, _ = socket.WriteTo(reply, peer) // The asker tries again.
			}
		}
	})
}

func answer(query []byte, lookup Lookup) []byte {
	var message dnsmessage.Message
	if message.Unpack(query) != nil || len(message.Questions) != 1 {
		return nil
	}
	question := message.Questions[0]
	message.Response = true
	message.Authoritative = true
	message.Additionals = nil
	if address := lookup(strings.TrimSuffix(question.Name.String(), ".")); !address.IsValid() {
		message.RCode = dnsmessage.RCodeNameError
	} else if question.Type == dnsmessage.TypeA {
		message.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}, Body: &dnsmessage.AResource{A: address.As4()},
		}}
	}
	packed, _ := message.Pack() // What was unpacked packs.
	return packed
}
