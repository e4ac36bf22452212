package standalone

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

const (
	// DefaultHeartbeatPort differs from the port of a cluster's speakers, because one of those may run on the same host.
	DefaultHeartbeatPort = speakerapi.HeartbeatPort + 1
	minKeyBytes          = 32
)

// Group is a set of hosts that serve the same files and elect a holder for each address.
// The zero value means that this host runs alone.
type Group struct {
	// Peers has one address of each host, including this host. That address is also the host's name in the election.
	Peers []netip.Addr
	// KeyFile is the path of the key that signs heartbeats.
	KeyFile string
	// Port is the UDP port for heartbeats.
	Port uint16
}

func (g Group) hasPeers() bool { return len(g.Peers) > 0 }

// Validate checks the flags that describe the group. It reads no file and no interface, so `berth generate` can use it
// to check the flags for another host.
func (g Group) Validate() error {
	if !g.hasPeers() {
		if g.KeyFile != "" {
			return errors.New("--key-file needs --peer; name every host with --peer, or remove --key-file")
		}
		return nil
	}
	for i, peer := range g.Peers {
		if !peer.IsGlobalUnicast() || peer.Zone() != "" || peer.Is4In6() {
			return fmt.Errorf("--peer %s is not an address that another host can reach; give the host's own address on the LAN", peer)
		}
		if slices.Contains(g.Peers[:i], peer) {
			return fmt.Errorf("--peer %s is given twice; name each host once", peer)
		}
	}
	switch {
	case len(g.Peers) == 1:
		return fmt.Errorf("--peer names only %s; name every host, including this one, or remove --peer", g.Peers[0])
	case g.KeyFile == "":
		return fmt.Errorf("--peer needs --key-file; %s", keyRemedy("FILE"))
	case g.Port == 0 || g.Port == speakerapi.HeartbeatPort:
		return fmt.Errorf("--heartbeat-port is %d; choose one from 1 to 65535 other than %d, which a cluster's speakers use",
			g.Port, speakerapi.HeartbeatPort)
	}
	return nil
}

// readKey reads the key file. It drops white space at either end, which editors and copying often add.
func (g Group) readKey() ([]byte, error) {
	content, err := os.ReadFile(g.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("cannot read the key: %w; %s", err, keyRemedy(g.KeyFile))
	}
	key := bytes.TrimSpace(content)
	if len(key) < minKeyBytes {
		return nil, fmt.Errorf("the key in %s has %d bytes, but needs at least %d; %s", g.KeyFile, len(key), minKeyBytes, keyRemedy(g.KeyFile))
	}
	return key, nil
}

func keyRemedy(path string) string {
	return "make one with `(umask 077; head -c 32 /dev/urandom | base64 >" + path + ")`, and copy it to every host"
}

// findSelf returns the peer that is this host. It fails unless exactly one peer is among the host's addresses.
func (g Group) findSelf(hostAddresses []netip.Addr) (netip.Addr, error) {
	var matches []netip.Addr
	for _, peer := range g.Peers {
		if slices.Contains(hostAddresses, peer) {
			matches = append(matches, peer)
		}
	}
	switch len(matches) {
	case 0:
		return netip.Addr{}, fault.Errorf("this host has none of the --peer addresses %s", joinAddresses(g.Peers)).
			WithRemedy("bring up the interface that has one of them (Berth keeps waiting), or add this host's address with --peer")
	case 1:
		return matches[0], nil
	}
	return netip.Addr{}, fault.Errorf("%s are all addresses of this host", joinAddresses(matches)).WithRemedy("name each host once")
}

// joinAddresses lists addresses for a message. A long list is cut off.
func joinAddresses(addresses []netip.Addr) string {
	texts := make([]string, len(addresses))
	for i, address := range addresses {
		texts[i] = address.String()
	}
	return joinFirst(texts, ", ")
}
