package apiserver

import (
	"errors"
	"sync"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// Pool lends servers with Berth's kinds to the tests of one package, since starting a server takes seconds of CPU.
// A server has one test at a time, because Berth plans over the whole cluster.
// The package's TestMain must call Stop. The zero value is an empty pool.
type Pool struct {
	mu   sync.Mutex
	idle []*pooledServer
}

type pooledServer struct {
	environment *envtest.Environment
	baseline    *baseline
}

// Borrow returns a server that holds only what prepare put there. Every caller must pass the same prepare,
// since it runs only on a new server. When the test ends, the objects that it added are deleted.
// If that would not undo what the test did, the server is stopped instead.
func (p *Pool) Borrow(t *testing.T, prepare func(*testing.T, Server)) Server {
	t.Helper()
	pooled := p.takeIdle()
	if pooled == nil {
		pooled = &pooledServer{environment: launch(t, Assets(t), true, nil)}
	}
	t.Cleanup(func() { p.takeBack(t, pooled) })
	server := describe(t, pooled.environment)
	if pooled.baseline == nil {
		prepare(t, server)
		recorded, err := recordBaseline(t.Context(), server.Admin)
		must(t, err)
		pooled.baseline = recorded
	}
	return server
}

func (p *Pool) takeIdle() *pooledServer {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	pooled := p.idle[0]
	p.idle = p.idle[1:]
	return pooled
}

func (p *Pool) takeBack(t *testing.T, pooled *pooledServer) {
	// A test that failed may have stopped before the baseline was recorded, or may have left something running.
	if t.Failed() {
		must(t, pooled.environment.Stop())
		return
	}
	err := pooled.baseline.restore()
	if err != nil {
		t.Logf("the API server will not be used again: %v", err)
		must(t, pooled.environment.Stop())
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, pooled)
}

// Stop stops the servers that no test has borrowed.
func (p *Pool) Stop() error {
	var failures []error
	for pooled := p.takeIdle(); pooled != nil; pooled = p.takeIdle() {
		failures = append(failures, pooled.environment.Stop())
	}
	return errors.Join(failures...)
}
