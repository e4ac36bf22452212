package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/feed/adminauth"
)

// maxReviews bounds the load that strangers can put on the API server by sending tokens.
const maxReviews = 16

// Identity is who a receiver is. The server decides it from the token; nothing that the receiver says counts.
type Identity struct {
	// Topic is the one document that it may have.
	Topic string `json:"topic"`
	Pod   string `json:"pod,omitempty"`
	Node  string `json:"node,omitempty"`
}

// ServerOptions connect a server to the operator.
type ServerOptions struct {
	Logger       *slog.Logger
	Authenticate func(ctx context.Context, token secret.Bytes) (Identity, error)
	// OnReport gets each report of a session, and then nil when the session ends.
	OnReport func(session *Identity, report *Report)
	// AdminPolicy, if set, is asked before each message. Receivers are sent its changes.
	AdminPolicy func() adminauth.Policy
}

// Server hands each receiver the document of its topic.
type Server struct {
	options ServerOptions
	reviews chan struct{}

	mu       sync.Mutex
	topics   map[string]published
	sessions map[*session]bool
}

type published struct {
	edition  *Edition
	revision uint64
}

type session struct {
	topic   string
	changed Signal
	end     context.CancelFunc
}

// NewServer makes a server with no topics.
func NewServer(options ServerOptions) *Server {
	return &Server{options: options, reviews: make(chan struct{}, maxReviews), topics: map[string]published{}, sessions: map[*session]bool{}}
}

// Publish sets a topic's document.
func (s *Server) Publish(topic string, edition *Edition, revision uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	earlier := s.topics[topic].edition
	if edition.equal(earlier) {
		s.topics[topic] = published{earlier, revision} // Sessions have sent that copy, and keep it in memory.
		return
	}
	s.topics[topic] = published{edition, revision}
	for each := range s.sessions {
		if each.topic == topic {
			each.changed.Raise()
		}
	}
}

// Edition is a topic's present document, which is empty for an unknown topic.
func (s *Server) Edition(topic string) *Edition {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.topics[topic].edition, &Edition{})
}

// Withdraw forgets a topic. Its receivers keep what they have.
func (s *Server) Withdraw(topic string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.topics, topic)
}

// Disconnect ends every session, so that receivers choose a replica and show their tokens again.
// Nothing that is published afterwards is sent in those sessions.
func (s *Server) Disconnect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for each := range s.sessions {
		each.end()
	}
}

// Serve takes receivers from a TLS listener until the context ends, and closes it.
func (s *Server) Serve(ctx context.Context, listener net.Listener) {
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	var sessions sync.WaitGroup
	defer sessions.Wait()
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.options.Logger.Warn("cannot accept a feed connection", "error", err)
			pause(ctx, time.Second)
			continue
		}
		sessions.Go(func() {
			err := s.converse(ctx, conn)
			s.options.Logger.Debug("feed session ended", "peer", conn.RemoteAddr(), "error", err)
		})
	}
}

func (s *Server) converse(ctx context.Context, conn net.Conn) error {
	ctx, end := context.WithCancel(ctx)
	defer end()
	group, ctx := errgroup.WithContext(ctx)
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	defer conn.Close()

	w := newWire(conn, receiverSilence)
	// A stranger that trickles bytes is never silent, so its greeting has a deadline of its own.
	overdue := time.AfterFunc(receiverSilence, end)
	greeting, err := receive[hello](w, maxHello)
	if err != nil {
		return err
	}
	identity, err := s.admit(ctx, greeting)
	overdue.Stop()
	if err != nil {
		return errors.Join(err, writeUpdate(w, update{Refusal: err.Error()}))
	}

	current := &session{topic: identity.Topic, changed: NewSignal(), end: end}
	s.mu.Lock()
	s.sessions[current] = true
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		delete(s.sessions, current)
		s.mu.Unlock()
		s.options.OnReport(&identity, nil)
	}()
	group.Go(func() error { return s.stream(ctx, w, current, greeting.Digest) })
	group.Go(func() error {
		for {
			report, err := receive[Report](w, maxReport)
			if err != nil {
				return err
			}
			if report.Stamp != 0 {
				s.options.OnReport(&identity, &report)
			}
		}
	})
	return group.Wait()
}

func (s *Server) admit(ctx context.Context, greeting hello) (Identity, error) {
	if greeting.Version != version {
		return Identity{}, fmt.Errorf("the pod speaks version %d of the feed, and this operator version %d; finish the upgrade or the rollback",
			greeting.Version, version)
	}
	select {
	case s.reviews <- struct{}{}:
		defer func() { <-s.reviews }()
		return s.options.Authenticate(ctx, greeting.Token)
	case <-ctx.Done():
		return Identity{}, ctx.Err()
	}
}

// stream sends the difference between what the receiver has and the latest
// document, so a slow receiver skips states rather than queueing them. had is the digest from its greeting.
func (s *Server) stream(ctx context.Context, w *wire, current *session, had string) error {
	ticker := time.NewTicker(pingInterval)
	defer ticker.Stop()
	var sent *Edition
	var sentPolicy adminauth.Policy
	for {
		s.mu.Lock()
		latest, exists := s.topics[current.topic]
		s.mu.Unlock()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		var message update
		if exists && !latest.edition.equal(sent) {
			digest := latest.edition.Digest()
			switch {
			case sent != nil:
				message = latest.edition.deltaFrom(sent)
			case had != digest:
				message = update{Snapshot: true, Set: latest.edition.Document()}
			}
			message.Digest, message.Revision, sent = digest, latest.revision, latest.edition
		}
		if s.options.AdminPolicy != nil {
			policy := s.options.AdminPolicy()
			if !policy.Equal(sentPolicy) {
				message.AdminPolicy, sentPolicy = &policy, policy
			}
		}
		if err := writeUpdate(w, message); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-current.changed:
		case <-ticker.C:
		}
	}
}

func pause(ctx context.Context, duration time.Duration) {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-timer.C:
	}
}
