//go:build e2e

package e2e

import (
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// nameServer knows siteHost alone.
type nameServer struct {
	address  string
	address4 atomic.Pointer[netip.Addr]
}

func startNameServer(t *testing.T) *nameServer {
	socket, err := net.ListenPacket("udp4", "127.0.0.1:0")
	must(t, err)
	server := &nameServer{address: socket.LocalAddr().String()}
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
			_, _ = socket.WriteTo(server.answer(buffer[:n]), peer) // The asker tries again.
		}
	})
	return server
}

func (s *nameServer) answer(query []byte) []byte {
	var message dnsmessage.Message
	if message.Unpack(query) != nil || len(message.Questions) != 1 {
		return nil
	}
	question, address := message.Questions[0], s.address4.Load()
	message.Response, message.Authoritative, message.Additionals = true, true, nil
	if question.Name.String() != siteHost+"." || address == nil {
		message.RCode = dnsmessage.RCodeNameError
	} else if question.Type == dnsmessage.TypeA {
		message.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}, Body: &dnsmessage.AResource{A: address.As4()},
		}}
	}
	packed, _ := message.Pack() // What was unpacked packs.
	return packed
}
