// Command echo is the backend of the end-to-end tests. It answers every HTTP request and UDP
// datagram with what it received, on ten ports, so that one pod can stand behind ten Services.
package main

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"time"

	"github.com/berth-lb/berth/test/echo/reply"
)

func main() {
	failed := make(chan error)
	// The first TCP port opens last, so a successful probe of that port means that all ports are open.
	for port := reply.FirstPort + reply.Ports - 1; port >= reply.FirstPort; port-- {
		socket, err := net.ListenUDP("udp", &net.UDPAddr{Port: port})
		if err != nil {
			log.Fatal(err)
		}
		go func() { failed <- echoDatagrams(socket, port) }()

		listener, err := net.Listen("tcp", fmt.Sprintf(":%d", port))
		if err != nil {
			log.Fatal(err)
		}
		server := &http.Server{Handler: echoRequests(port), ReadHeaderTimeout: time.Minute}
		go func() { failed <- server.Serve(listener) }()
	}
	log.Fatal(<-failed)
}

func newReply(port int, peer netip.AddrPort) reply.Reply {
	return reply.Reply{
		Namespace: os.Getenv("POD_NAMESPACE"),
		Pod:       os.Getenv("POD_NAME"),
		Port:      port,
		Peer:      netip.AddrPortFrom(peer.Addr().Unmap(), peer.Port()),
	}
}

func echoRequests(port int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if text := r.URL.Query().Get(reply.DelayParameter); text != "" {
			delay, err := time.ParseDuration(text)
			if err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
				return
			}
			select {
			case <-time.After(delay):
			case <-r.Context().Done():
				return
			}
		}
		sum := crc32.NewIEEE()
		length, err := io.Copy(sum, r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		// A TCP listener's peers always parse.
		peer, _ := netip.ParseAddrPort(r.RemoteAddr)
		answer := newReply(port, peer)
		answer.Method = r.Method
		answer.Host = r.Host
		answer.URI = r.RequestURI
		answer.Proto = r.Proto
		answer.Header = r.Header
		answer.BodyLength, answer.BodySum = length, sum.Sum32()
		w.Header().Set("Content-Type", "application/json")
		// An error means that the client has gone.
		_ = json.NewEncoder(w).Encode(answer)
	}
}

func echoDatagrams(socket *net.UDPConn, port int) error {
	buffer := make([]byte, 1<<16)
	for {
		size, peer, err := socket.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return err
		}
		answer := newReply(port, peer)
		answer.Proto, answer.Payload = "UDP", string(buffer[:size])
		encoded, err := json.Marshal(answer)
		if err != nil {
			return err
		}
		if _, err := socket.WriteToUDPAddrPort(encoded, peer); err != nil {
			log.Print(err)
		}
	}
}
