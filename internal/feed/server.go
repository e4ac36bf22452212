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
	"github.com/berth-lb/berth/internal/feed/trafficapi"
)

// This file has the operator's end of the feed. The operator publishes one document for each topic, such as the
// speakers' config or one load balancer's route table. An Edition is one version of a document. Each connected speaker
// or proxy (a receiver) has a session, in which it gets the updates of its topic and sends its reports.

// maxTokenReviews limits how many tokens are checked at once. Each check can call the API server, and anyone who
// reaches the port can send a token.
const maxTokenReviews = 16

// Identity says who a receiver is. The server derives it from the token alone, and trusts nothing else that the
// receiver sends.
type Identity struct {
	// Topic names the only document that the receiver may have.
	Topic string `json:"topic"`
	Pod   string `json:"pod,omitempty"`
	Node  string `json:"node,omitempty"`
}

// ServerOptions connect a Server to the operator.
type ServerOptions struct {
	Logger *slog.Logger
	// Authenticate checks a receiver's token. The text of its error is sent to the receiver.
	Authenticate func(ctx context.Context, token secret.Bytes) (Identity, error)
	// OnReport is called with each report of a session, and with a nil report when the session ends. The session
	// pointer is the same in all calls for one session.
	OnReport func(session *Identity, report *Report)
	// OnTraffic, if set, is called with each traffic report of a session.
	OnTraffic func(session Identity, report trafficapi.Report)
	// AdminPolicy, if set, is called before each message. When its result changes, the message includes the new policy.
	AdminPolicy func() adminauth.Policy
}

// Server is the operator's end of the feed. It keeps one document for each topic, and sends each receiver the document
// of its topic.
type Server struct {
	options ServerOptions
	// tokenReviews is a semaphore with maxTokenReviews places.
	tokenReviews chan struct{}

	mu       sync.Mutex
	topics   map[string]published
	sessions map[*session]bool
}

// published is a topic's current document.
type published struct {
	edition  *Edition
	revision uint64
}

// session is the connection of one authenticated receiver.
type session struct {
	topic   string
	changed Signal
	end     context.CancelFunc
}

// NewServer returns a server with no topics.
func NewServer(options ServerOptions) *Server {
	return &Server{
		options:      options,
		tokenReviews: make(chan struct{}, maxTokenReviews),
		topics:       map[string]published{},
		sessions:     map[*session]bool{},
	}
}

// Publish sets a topic's document. If the content has changed, the topic's receivers are sent the change. The revision
// says how recent this replica's view of the cluster is, so that a receiver can refuse a replica that lags behind.
func (s *Server) Publish(topic string, edition *Edition, revision uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	earlier := s.topics[topic].edition
	if edition.equal(earlier) {
		// Sessions still refer to the earlier edition. Keeping it avoids a second copy in memory.
		s.topics[topic] = published{earlier, revision}
		return
	}
	s.topics[topic] = published{edition, revision}
	for each := range s.sessions {
		if each.topic == topic {
			each.changed.Raise()
		}
	}
}

// Edition returns a topic's current document. For an unknown topic it returns an empty document.
func (s *Server) Edition(topic string) *Edition {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.topics[topic].edition, &Edition{})
}

// Withdraw removes a topic. Its receivers keep the document that they have.
func (s *Server) Withdraw(topic string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.topics, topic)
}

// Disconnect ends every session, so that each receiver dials a replica and authenticates again. Nothing that is
// published after the call is sent in the ended sessions.
func (s *Server) Disconnect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for each := range s.sessions {
		each.end()
	}
}

// Serve accepts receivers from a TLS listener. When the context ends, it closes the listener and waits for the sessions
// to end.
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
			err := s.serveSession(ctx, conn)
			s.options.Logger.Debug("feed session ended", "peer", conn.RemoteAddr(), "error", err)
		})
	}
}

// serveSession authenticates one receiver. It then sends updates and reads reports until the connection fails or the
// session is ended.
func (s *Server) serveSession(ctx context.Context, conn net.Conn) error {
	ctx, end := context.WithCancel(ctx)
	defer end()
	group, ctx := errgroup.WithContext(ctx)
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	defer conn.Close()

	w := newWire(conn, receiverIdleTimeout)
	// A client that sends a byte now and then never reaches the idle timeout. So the hello message and the
	// authentication have a deadline of their own.
	overdue := time.AfterFunc(receiverIdleTimeout, end)
	greeting, err := receive[hello](w, maxHelloBytes)
	if err != nil {
		return err
	}
	identity, err := s.authenticate(ctx, greeting)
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
	group.Go(func() error { return s.sendUpdates(ctx, w, current, greeting.Digest) })
	group.Go(func() error {
		for {
			report, err := receive[Report](w, maxReportBytes)
			if err != nil {
				return err
			}
			if report.Traffic != nil && s.options.OnTraffic != nil {
				s.options.OnTraffic(identity, *report.Traffic)
			}
			report.Traffic = nil
			if report.Stamp != 0 { // A report with no stamp is only a ping.
				s.options.OnReport(&identity, &report)
			}
		}
	})
	return group.Wait()
}

// authenticate checks the receiver's version of the feed, and then its token.
func (s *Server) authenticate(ctx context.Context, greeting hello) (Identity, error) {
	if greeting.Version != version {
		return Identity{}, fmt.Errorf("the pod speaks version %d of the feed, and this operator version %d; "+
			"finish the upgrade or the rollback", greeting.Version, version)
	}
	select {
	case s.tokenReviews <- struct{}{}:
		defer func() { <-s.tokenReviews }()
		return s.options.Authenticate(ctx, greeting.Token)
	case <-ctx.Done():
		return Identity{}, ctx.Err()
	}
}

// sendUpdates keeps one receiver's document up to date, and pings the receiver in between. Each update is the
// difference between the last document sent and the latest one, so a slow receiver skips editions and nothing is queued
// for it. helloDigest identifies the document that the receiver had when it connected.
func (s *Server) sendUpdates(ctx context.Context, w *wire, current *session, helloDigest string) error {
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
			// The first update of a session is a snapshot, or only the digest if the receiver is already up to date.
			switch {
			case sent != nil:
				message = latest.edition.updateFrom(sent)
			case helloDigest != digest:
				message = update{Snapshot: true, Set: latest.edition.Document()}
			}
			message.Digest = digest
			message.Revision = latest.revision
			sent = latest.edition
		}
		if s.options.AdminPolicy != nil {
			policy := s.options.AdminPolicy()
			if !policy.Equal(sentPolicy) {
				message.AdminPolicy = &policy
				sentPolicy = policy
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

// pause waits for the duration, or until the context ends.
func pause(ctx context.Context, duration time.Duration) {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-timer.C:
	}
}
