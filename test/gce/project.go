// Package gce simulates the parts of a Google Cloud project that a global external Application Load Balancer needs,
// for tests of the gcp driver and the operator. It serves the Compute Engine API and the load balancer's traffic, on
// loopback only. It refuses any input that it does not model, and does not depend on the driver.
//
// Start reading at project.go. api.go and store.go implement the API, and faults.go injects failures into it.
// discovery.go and limits.go validate requests. traffic.go, requests.go and health.go serve clients.
package gce

import (
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"sync"
	"testing"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/remoteapi"
)

// ProjectID and Zone are the project and the zone that Settings returns.
const (
	ProjectID = "simulated"
	Zone      = "europe-west1-b"
)

// linkPrefix starts the URL of every resource, whichever API endpoint the client uses.
const linkPrefix = "https://www.googleapis.com/compute/v1/projects/" + ProjectID + "/"

// Resource is a resource's JSON.
type Resource = map[string]any

// Project is one simulated project. It names a resource by its path, such as global/urlMaps/shop.
type Project struct {
	t       testing.TB
	api     *httptest.Server
	account *account
	spec    *discovery
	traffic *traffic

	mu          sync.Mutex
	resources   map[string]Resource
	endpoints   map[string][]endpoint
	keys        map[string]string
	machines    map[string][]netip.Addr
	operations  map[string]*operation
	byRequestID map[string]*operation
	busy        map[string]*operation
	tokens      map[string]bool
	quotas      map[string]int
	calls       []Call
	faults      func(Call) Fault
	unreachable bool
	serial      int
}

// Call is a request to the API that was authorized and well-formed.
type Call struct {
	// ID is the method's ID in the discovery document, such as compute.urlMaps.insert.
	ID           string
	Method, Path string
	// Target is the resource or collection that the call is about. For a wait, it is the operation's target.
	Target string
	Body   []byte
	Write  bool
}

// Start returns an empty project, which ends with the test.
func Start(t testing.TB) *Project {
	t.Helper()
	shared, err := fixtures()
	if err != nil {
		t.Fatal(err)
	}
	p := &Project{
		t: t, spec: shared.spec, account: shared.account, traffic: newTraffic(),
		resources:   map[string]Resource{},
		endpoints:   map[string][]endpoint{},
		keys:        map[string]string{},
		machines:    map[string][]netip.Addr{},
		operations:  map[string]*operation{},
		byRequestID: map[string]*operation{},
		busy:        map[string]*operation{},
		tokens:      map[string]bool{},
		quotas:      map[string]int{},
	}
	p.api = httptest.NewUnstartedServer(http.HandlerFunc(p.serve))
	p.api.Config.ErrorLog = log.New(io.Discard, "", 0)
	p.api.StartTLS()
	t.Cleanup(func() {
		p.api.Close()
		p.traffic.close()
	})
	return p
}

// Settings returns the GCP settings of a class that uses the project, with hybrid endpoints.
func (p *Project) Settings(clusterName string) berthv1.GCP {
	return berthv1.GCP{
		Remote:     berthv1.Remote{ClusterName: clusterName},
		Project:    ProjectID,
		HybridZone: Zone,
		Endpoint:   p.api.URL + "/compute/v1/",
	}
}

// Credentials returns a service account key whose token_uri points at the simulator, and the CA that verifies the API.
func (p *Project) Credentials() remoteapi.Credentials {
	return remoteapi.Credentials{
		ServiceAccountKey: p.account.keyFile(p.api.URL + tokenPath),
		CA:                pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.api.Certificate().Raw}),
	}
}

// Resources returns the sorted paths of all resources.
func (p *Project) Resources() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Sorted(maps.Keys(p.resources))
}

// Get returns a copy of a resource, or nil.
func (p *Project) Get(path string) Resource {
	p.mu.Lock()
	defer p.mu.Unlock()
	return as[Resource](p.resources[path])
}

// Endpoints lists the addresses and ports in a network endpoint group, sorted.
func (p *Project) Endpoints(path string) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	var all []string
	for _, each := range p.endpoints[path] {
		all = append(all, each.address())
	}
	slices.Sort(all)
	return all
}

// AddMachine adds a VM with its primary and alias addresses.
func (p *Project) AddMachine(zone, name string, addresses ...netip.Addr) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.machines[zone+"/"+name] = addresses
}

// SetReachable disconnects or reconnects the API. Client traffic is not affected.
func (p *Project) SetReachable(reachable bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unreachable = !reachable
}

// SetQuota limits how many resources a collection, such as backendServices, may have.
func (p *Project) SetQuota(collection string, limit int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.quotas[collection] = limit
}

// Edit changes a resource as a person would, and creates the resource if it is absent. The change is not validated,
// and is not counted as a write.
func (p *Project) Edit(path string, edit func(Resource)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	resource := Resource{}
	maps.Copy(resource, p.resources[path])
	edit(resource)
	p.store(path, as[Resource](resource))
	p.syncDataPlane()
}

// Delete removes a resource as a person would, even if it is in use. It is not counted as a write.
func (p *Project) Delete(path string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drop(path)
	p.syncDataPlane()
}

// DetachAll empties a network endpoint group as a person would.
func (p *Project) DetachAll(path string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.endpoints, path)
	p.syncDataPlane()
}

// Calls lists the requests so far, in order.
func (p *Project) Calls() []Call {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.calls)
}

// Writes counts the requests that asked for a change.
func (p *Project) Writes() int {
	return len(slices.DeleteFunc(p.Calls(), func(call Call) bool { return !call.Write }))
}

// as converts a value to type T through JSON. Errors are ignored, since requests were validated against the discovery
// document.
func as[T any](value any) (converted T) {
	text, _ := json.Marshal(value)
	_ = json.Unmarshal(text, &converted)
	return converted
}
