// Package team lets a team inspect its own routes, on whichever load balancer serves them. A team cannot read the
// objects that decide how its routes are served, so the operator answers for it, and the CLI asks through the API server.
//
// Start with Handler in server.go, which berth-operator serves. logs.go filters the proxies' logs, and client.go is the
// CLI's side. Package scope decides what a team may see.
//
// The API server does not tell the operator who is asking. So the CLI sends a short-lived token of one of the
// namespace's ServiceAccounts. The token is for Audience, so the API server itself would not accept it.
package team

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/inspect/explain"
	"github.com/berth-lb/berth/internal/inspect/overview"
	"github.com/berth-lb/berth/internal/inspect/scope"
)

const (
	// Audience is the audience of a team's token, and TokenHeader carries the token. The API server removes Authorization.
	Audience    = "berth.dev/teams"
	TokenHeader = "X-Berth-Token"
	// Port is where every operator replica answers teams.
	Port = 8443

	overviewPath = "/overview"
	explainPath  = "/explain"
	logsPath     = "/logs"

	maxQueryBytes = 64 << 10
	// maxTokenReviews limits the calls to the API server, because any pod can reach the port.
	maxTokenReviews = 8
	// maxLogStreams is how many logs one namespace may read at once, and maxAllLogStreams is the limit for all together.
	maxLogStreams    = 16
	maxAllLogStreams = 256
)

// Operator is what the handler needs from an operator replica.
type Operator interface {
	Cluster() (*snapshot.Snapshot, resolve.Resolution, error)
	Traffic(claims []*plan.Claim) map[types.NamespacedName]trafficapi.Evidence
	NamespaceOfToken(ctx context.Context, token, audience string) (string, error)
	HasObject(object objectref.Ref) bool
}

// server answers teams.
type server struct {
	operator Operator
	// pods are the pods of Berth's namespace.
	pods         corev1client.PodInterface
	tokenReviews *semaphore.Weighted
	// computing lets one answer be computed at a time, so teams cannot take more than one core from the operator.
	computing *semaphore.Weighted

	mu sync.Mutex
	// waiting has a lock for each namespace that has asked. A namespace has one request in line at a time, so a team
	// that asks without pause delays another team by one answer.
	waiting map[string]*semaphore.Weighted
	// logStreams counts the open logs by namespace, and allLogStreams counts all of them.
	logStreams    map[string]int
	allLogStreams int
}

// request is a team's request whose token has been checked, with the cluster as it was when the request's turn came.
type request struct {
	*http.Request
	namespace string
	// whole has every team's routes, so nothing of it may be shown. The View is what the namespace may see.
	whole resolve.Resolution
	scope.View
}

// Handler answers a team's CLI. Each answer is about the namespace of the request's token.
func Handler(operator Operator, pods corev1client.PodInterface) http.Handler {
	s := &server{
		operator: operator, pods: pods,
		tokenReviews: semaphore.NewWeighted(maxTokenReviews), computing: semaphore.NewWeighted(1),
		waiting: map[string]*semaphore.Weighted{}, logStreams: map[string]int{},
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+overviewPath, s.serveOverview)
	mux.HandleFunc("POST "+explainPath, s.serveExplanation)
	mux.HandleFunc("POST "+logsPath, s.serveLog)
	mux.Handle("POST "+validatePath, &validator{server: s})
	return mux
}

// refusal is an error with the HTTP status to answer it with.
type refusal struct {
	status int
	error
}

// refuse answers with an error. The body is a Kubernetes Status, whose message the CLI's client passes on.
func refuse(w http.ResponseWriter, err error) {
	status := http.StatusBadRequest
	if refused, hasStatus := errors.AsType[refusal](err); hasStatus {
		status = refused.status
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(metav1.Status{ // An error means that the client has disconnected.
		TypeMeta: metav1.TypeMeta{Kind: "Status", APIVersion: "v1"},
		Status:   metav1.StatusFailure, Code: int32(status), Message: err.Error(),
	})
}

// authenticate returns the namespace of a request's token.
func (s *server) authenticate(r *http.Request) (string, error) {
	if err := s.tokenReviews.Acquire(r.Context(), 1); err != nil {
		return "", err
	}
	defer s.tokenReviews.Release(1)
	namespace, err := s.operator.NamespaceOfToken(r.Context(), r.Header.Get(TokenHeader), Audience)
	if err != nil {
		return "", refusal{http.StatusUnauthorized, err}
	}
	return namespace, nil
}

// compute waits for a namespace's turn, and then calls a function with what the namespace may see.
func compute[T any](s *server, r *http.Request, namespace string, answer func(request) (T, error)) (result T, err error) {
	s.mu.Lock()
	s.waiting[namespace] = cmp.Or(s.waiting[namespace], semaphore.NewWeighted(1))
	turn := s.waiting[namespace]
	s.mu.Unlock()
	for _, lock := range []*semaphore.Weighted{turn, s.computing} {
		if err := lock.Acquire(r.Context(), 1); err != nil {
			return result, err
		}
		defer lock.Release(1)
	}
	objects, resolved, err := s.operator.Cluster()
	if err != nil {
		return result, refusal{http.StatusServiceUnavailable, err}
	}
	return answer(request{r, namespace, resolved, scope.Of(objects, resolved, namespace)})
}

func decodeBody[T any](w http.ResponseWriter, r *http.Request, into *T) error {
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxQueryBytes)).Decode(into); err != nil {
		return fmt.Errorf("cannot read the request, which may have at most %d KiB: %w", maxQueryBytes>>10, err)
	}
	return nil
}

// serveJSON answers a request with the result of a function. The request's body, if it has one, is decoded as the query.
// No lock is held while the body is read or the answer is sent, so a slow client delays nobody.
func serveJSON[Query, Answer any](s *server, w http.ResponseWriter, r *http.Request, answer func(request, Query) (Answer, error)) {
	namespace, err := s.authenticate(r)
	if err != nil {
		refuse(w, err)
		return
	}
	var query Query
	if r.Method == http.MethodPost {
		if err := decodeBody(w, r, &query); err != nil {
			refuse(w, err)
			return
		}
	}
	result, err := compute(s, r, namespace, func(r request) (Answer, error) { return answer(r, query) })
	if err != nil {
		refuse(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(result) // An error means that the client has disconnected.
}

func (s *server) serveOverview(w http.ResponseWriter, r *http.Request) {
	serveJSON(s, w, r, func(r request, _ struct{}) (overview.Overview, error) {
		live := overview.Live{Now: time.Now(), Traffic: s.operator.Traffic(r.Resolved.Plan.Claims)}
		view := overview.Build(r.Objects, r.Resolved, live)
		view.CountOtherIngresses(r.namespace, r.Objects.Claims)
		view.NotShown = []string{"pools, and the routes of other namespaces"}
		return view, nil
	})
}

// explanation is an explain.Report with the titles that its JSON leaves out, in the order of its load balancers.
type explanation struct {
	explain.Report
	Titles []string `json:"titles"`
}

func (s *server) serveExplanation(w http.ResponseWriter, r *http.Request) {
	serveJSON(s, w, r, func(r request, query explain.Query) (answer explanation, err error) {
		in := explain.NewInput(r.Objects, r.Resolved, s.operator.Traffic(r.Resolved.Plan.Claims), time.Now())
		in.Team = &explain.Team{Namespace: r.namespace, WholeTables: r.whole.Routes.Tables}
		answer.Report, err = query.Explain(in)
		for _, balancer := range answer.LoadBalancers {
			answer.Titles = append(answer.Titles, balancer.Title)
		}
		return answer, err
	})
}
