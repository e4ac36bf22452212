package feed

import "github.com/berth-lb/berth/internal/routing"

// WithBackends returns a copy of a proxy's document in which the given backends are replaced. The operator uses it to
// publish new endpoints without encoding the whole route table.
func (e *Edition) WithBackends(backends map[string]routing.Backend) (*Edition, error) {
	next := e.fork()
	for name, backend := range backends {
		if err := encode(next, keyBackend+name, backend, true); err != nil {
			return nil, err
		}
	}
	return next, nil
}

// Backend decodes one backend of a proxy's document. It returns nil if no backend has that name.
func (e *Edition) Backend(name string) (*routing.Backend, error) {
	return decode[routing.Backend](e, keyBackend+name)
}
