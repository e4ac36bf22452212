package feed

import "github.com/berth-lb/berth/internal/routing"

// WithBackends is a proxy's document with some of its backends replaced.
func (e *Edition) WithBackends(backends map[string]routing.Backend) (*Edition, error) {
	next := e.fork()
	for name, backend := range backends {
		if err := encode(next, keyBackend+name, backend, true); err != nil {
			return nil, err
		}
	}
	return next, nil
}

// Backend reads one backend of a proxy's document. It is nil if there is none of that name.
func (e *Edition) Backend(name string) (*routing.Backend, error) {
	return decode[routing.Backend](e, keyBackend+name)
}
