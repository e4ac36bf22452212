package demo

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"text/template"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/berth-lb/berth/internal/standalone/manifest"
)

//go:embed team.yaml.tmpl
var teamTemplate string

// team is one of the demo's two teams. team.yaml.tmpl uses the exported fields by name.
type team struct {
	Name, Host           string
	HTTP, HTTPS, Backend netip.AddrPort

	// file is the path of the team's manifest.
	file string
	// existed is true if the file is from an earlier demo. The user may have edited it, so it is not overwritten.
	existed bool
}

// prepareTeams gives each team a loopback address, and writes the team's manifest unless the folder has it already.
func prepareTeams(folder string, ports reservations) ([]team, error) {
	addresses := loopbackAddresses()
	if len(addresses) < 2 {
		return nil, errors.New("the demo needs two of the loopback addresses 127.0.0.1, 127.0.0.2 and ::1; " +
			"bring up the loopback interface, or add 127.0.0.2 to it")
	}
	var teams []team
	for i, name := range []string{"shop", "blog"} {
		t := team{Name: name, Host: host, file: filepath.Join(folder, name+".yaml")}
		if _, err := os.Lstat(t.file); !errors.Is(err, fs.ErrNotExist) {
			t.existed = true
			t.Backend = readBackendAddress(t.file)
		} else if err := t.write(addresses[i], ports); err != nil {
			return nil, fmt.Errorf("cannot set up team %s: %w", name, err)
		}
		teams = append(teams, t)
	}
	return teams, nil
}

// write reserves the ports of the team's listeners and backend, and writes the team's manifest.
func (t *team) write(address netip.Addr, ports reservations) error {
	var failures [3]error
	t.HTTP, failures[0] = ports.reserve(address, 8080)
	t.HTTPS, failures[1] = ports.reserve(address, 8443)
	t.Backend, failures[2] = ports.reserve(netip.MustParseAddr("127.0.0.1"), 18080)
	if err := errors.Join(failures[:]...); err != nil {
		return err
	}
	file, err := os.OpenFile(t.file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	err = template.Must(template.New("team").Parse(teamTemplate)).Execute(file, t)
	return errors.Join(err, file.Close())
}

// readBackendAddress returns the first endpoint of the EndpointSlice echo in an existing manifest.
// It returns the zero value if the file is broken or that endpoint is not a loopback address.
func readBackendAddress(file string) netip.AddrPort {
	set, err := manifest.Load([]string{file}, nil)
	if err != nil {
		return netip.AddrPort{}
	}
	for _, slice := range manifest.All[*discoveryv1.EndpointSlice](set) {
		if slice.Name != "echo" || len(slice.Endpoints) == 0 || len(slice.Ports) == 0 || slice.Ports[0].Port == nil {
			continue
		}
		if address, err := netip.ParseAddr(slice.Endpoints[0].Addresses[0]); err == nil && address.IsLoopback() {
			return netip.AddrPortFrom(address, uint16(*slice.Ports[0].Port))
		}
	}
	return netip.AddrPort{}
}
