package nginx

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/internal/routing"
)

const (
	// maxAnswerDelay is how long a query may wait for a change. nginx repeats a query after 5 s.
	maxAnswerDelay = 3 * time.Second
	// maxDatagram is the largest UDP answer that nginx reads. For a larger answer nginx asks again over TCP.
	maxDatagram = 4096
	// maxRecords limits an upstream's endpoints, so that the answer fits in one DNS message over TCP.
	maxRecords = 1000
	// maxOutbox limits the answers that wait to be sent. Further answers are dropped, and nginx repeats its query.
	maxOutbox = 16384
)

// resolver is a DNS server that gives nginx the endpoints of its upstreams, as SRV records. The workers of each
// configuration have their own resolver.
//
// nginx queries again one second after it has applied an answer, so the next query confirms that answer. The resolver
// leaves that query pending until the endpoints change, so most changes reach nginx at once.
type resolver struct {
	datagrams *net.UDPConn
	streams   net.Listener
	running   sync.WaitGroup
	stop      context.CancelFunc

	mu      sync.Mutex
	records map[string]*record
	// outbox holds the answers that wait to be sent, and wake tells the method send about them.
	outbox []datagram
	wake   chan struct{}
	// progress is closed and replaced whenever a record is confirmed.
	progress chan struct{}
}

type datagram struct {
	packet []byte
	to     netip.AddrPort
}

// record is the state of one upstream.
type record struct {
	endpoints []routing.Endpoint
	// sent is true once these endpoints have been sent to nginx.
	// confirmed is true once nginx has queried again after that.
	sent, confirmed bool
	// sentID is the ID of the query that was answered with these endpoints.
	sentID uint16
	// pending is nginx's latest query, if it has not been answered yet.
	pending *question
}

// question is one DNS query, with its sender and its time of arrival.
type question struct {
	dnsmessage.Question
	id   uint16
	from netip.AddrPort
	at   time.Time
}

func newResolver(upstreams map[string][]routing.Endpoint) (*resolver, error) {
	r := &resolver{records: map[string]*record{}, progress: make(chan struct{}), wake: make(chan struct{}, 1)}
	for name, endpoints := range upstreams {
		r.records[name] = &record{endpoints: endpoints}
	}
	for tries := 0; r.datagrams == nil; tries++ { // The port must be free in both protocols.
		streams, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return nil, fmt.Errorf("open a loopback port for the DNS server that gives nginx its endpoints: %w", err)
		}
		r.streams = streams
		address := net.UDPAddrFromAddrPort(netip.MustParseAddrPort(streams.Addr().String()))
		r.datagrams, err = net.ListenUDP("udp4", address)
		if err != nil {
			_ = streams.Close()
			if tries > 20 {
				return nil, fmt.Errorf("open a loopback port for the DNS server that gives nginx its endpoints: %w", err)
			}
		}
	}
	_ = r.datagrams.SetReadBuffer(4 << 20) // New workers send all queries at once, and repeat any that are lost.
	ctx, stop := context.WithCancel(context.Background())
	r.stop = stop
	r.running.Go(r.serveDatagrams)
	r.running.Go(func() { r.serveStreams(ctx) })
	r.running.Go(func() { r.answerOverdue(ctx) })
	r.running.Go(func() { r.send(ctx) })
	return r, nil
}

func (r *resolver) close() {
	r.stop()
	_, _ = r.datagrams.Close(), r.streams.Close()
	r.running.Wait()
}

// set updates the endpoints of the upstreams that the resolver knows, and returns the names of those that changed.
func (r *resolver) set(upstreams map[string][]routing.Endpoint) (changed []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, endpoints := range upstreams {
		if upstream := r.records[name]; upstream != nil && !slices.Equal(upstream.endpoints, endpoints) {
			upstream.endpoints = endpoints
			upstream.sent = false
			upstream.confirmed = false
			r.answerPending(upstream)
			changed = append(changed, name)
		}
	}
	return changed
}

// await returns when nginx uses the latest endpoints of these upstreams.
func (r *resolver) await(ctx context.Context, names []string) error {
	for {
		r.mu.Lock()
		for len(names) > 0 && r.records[names[0]].confirmed {
			names = names[1:]
		}
		progress := r.progress
		r.mu.Unlock()
		if len(names) == 0 {
			return nil
		}
		select {
		case <-progress:
		case <-ctx.Done():
			return fmt.Errorf("nginx has not confirmed the new endpoints: %w", context.Cause(ctx))
		}
	}
}

// answerPending answers an upstream's pending query, if it has one. The caller holds mu.
func (r *resolver) answerPending(upstream *record) {
	if q := upstream.pending; q != nil {
		upstream.pending = nil
		upstream.sent = true
		upstream.sentID = q.id
		r.queueAnswer(*q, upstream)
	}
}

// queueAnswer puts the answer to a query into the outbox. The caller holds mu.
func (r *resolver) queueAnswer(q question, upstream *record) {
	if len(r.outbox) < maxOutbox {
		r.outbox = append(r.outbox, datagram{answer(q, upstream, maxDatagram), q.from})
	}
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// send writes the queued answers at a limited rate. A burst would overflow nginx's socket, and nginx waits 5 s before it
// repeats a query whose answer was lost.
func (r *resolver) send(ctx context.Context) {
	// Pause after each burst of bytes. overhead is added for each packet, since a packet takes more of a socket's
	// buffer than its length.
	const burst, overhead, pause = 32 << 10, 1 << 10, 10 * time.Millisecond
	for sent := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-r.wake:
		}
		r.mu.Lock()
		waiting := r.outbox
		r.outbox = nil
		r.mu.Unlock()
		for _, each := range waiting {
			_, _ = r.datagrams.WriteToUDPAddrPort(each.packet, each.to) // If the write fails, nginx repeats its query.
			sent += overhead + len(each.packet)
			if sent > burst {
				sent = 0
				if !wait.For(ctx, pause) {
					return
				}
			}
		}
	}
}

// answerOverdue answers the queries that have been pending for maxAnswerDelay, until ctx ends.
func (r *resolver) answerOverdue(ctx context.Context) {
	for wait.For(ctx, time.Second) {
		r.mu.Lock()
		for _, upstream := range r.records {
			if upstream.pending != nil && time.Since(upstream.pending.at) > maxAnswerDelay {
				r.answerPending(upstream)
			}
		}
		r.mu.Unlock()
	}
}

// parse decodes a query. upstream is the record that the query asks for, or nil if it asks for anything else.
func (r *resolver) parse(packet []byte) (q question, upstream *record, ok bool) {
	var parser dnsmessage.Parser
	header, err := parser.Start(packet)
	if err != nil || header.Response {
		return q, nil, false
	}
	q.Question, err = parser.Question()
	if err != nil {
		return q, nil, false
	}
	q.id = header.ID
	if q.Type == dnsmessage.TypeSRV {
		upstream = r.records[strings.TrimSuffix(strings.TrimPrefix(q.Name.String(), "_berth._tcp."), ".")]
	}
	return q, upstream, true
}

func (r *resolver) serveDatagrams() {
	packet := make([]byte, 512)
	for {
		size, from, err := r.datagrams.ReadFromUDPAddrPort(packet)
		if err != nil {
			return
		}
		q, upstream, ok := r.parse(packet[:size])
		if !ok {
			continue
		}
		q.from = from
		q.at = time.Now()
		r.mu.Lock()
		if upstream != nil {
			upstream.pending = &q
		}
		switch {
		case upstream == nil:
			r.queueAnswer(q, nil)
		case !upstream.sent || upstream.sentID == q.id: // The same ID again means that the answer was lost.
			r.answerPending(upstream)
		case !upstream.confirmed: // A new query shows that nginx has applied the answer. The query stays pending.
			upstream.confirmed = true
			close(r.progress)
			r.progress = make(chan struct{})
		}
		r.mu.Unlock()
	}
}

func (r *resolver) serveStreams(ctx context.Context) {
	for {
		conn, err := r.streams.Accept()
		if err != nil {
			return
		}
		r.running.Go(func() {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			for r.serveStream(conn) {
			}
		})
	}
}

// serveStream answers one query over TCP, and reports whether the connection can take another.
func (r *resolver) serveStream(conn net.Conn) bool {
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	var size uint16
	if binary.Read(conn, binary.BigEndian, &size) != nil || size > 512 {
		return false
	}
	packet := make([]byte, size)
	if _, err := io.ReadFull(conn, packet); err != nil {
		return false
	}
	q, upstream, ok := r.parse(packet)
	if !ok {
		return false
	}
	r.mu.Lock()
	reply := answer(q, upstream, 1<<16-1)
	r.mu.Unlock()
	_, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
	return err == nil
}

// answer builds the reply to a query: an upstream's SRV records, or the address of an SRV target. A target's name is
// its IP address and port in hexadecimal, so the address never changes and nginx may cache it for a day. A reply of
// more than limit bytes is sent empty and marked as truncated.
func answer(q question, upstream *record, limit int) []byte {
	reply := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: q.id, Response: true, Authoritative: true},
		Questions: []dnsmessage.Question{q.Question},
	}
	add := func(ttl uint32, body dnsmessage.ResourceBody) {
		reply.Answers = append(reply.Answers, dnsmessage.Resource{
			Header: dnsmessage.ResourceHeader{Name: q.Name, Class: dnsmessage.ClassINET, TTL: ttl},
			Body:   body,
		})
	}
	label, _, _ := strings.Cut(q.Name.String(), "-")
	switch address, _ := hex.DecodeString(label); {
	case upstream != nil:
		endpoints := upstream.endpoints[:min(len(upstream.endpoints), maxRecords)]
		if len(endpoints) == 0 {
			endpoints = []routing.Endpoint{{Address: placeholderEndpoint()}}
		}
		for _, endpoint := range endpoints {
			// nginx's consistent hash uses this name, so the name includes the port.
			target := fmt.Sprintf("%x-%x.", endpoint.Address.Addr().AsSlice(), endpoint.Address.Port())
			service := &dnsmessage.SRVResource{Weight: 1, Port: endpoint.Address.Port(), Target: dnsmessage.MustNewName(target)}
			if endpoint.LastResort {
				service.Priority = 1
			}
			add(0, service)
		}
	case q.Type == dnsmessage.TypeA && len(address) == 4:
		add(86400, &dnsmessage.AResource{A: [4]byte(address)})
	case q.Type == dnsmessage.TypeAAAA && len(address) == 16:
		add(86400, &dnsmessage.AAAAResource{AAAA: [16]byte(address)})
	}
	packet, _ := reply.Pack() // Pack fails only for a malformed name, and nginx asks for none.
	if len(packet) > limit {
		reply.Truncated = true
		reply.Answers = nil
		packet, _ = reply.Pack()
	}
	return packet
}
