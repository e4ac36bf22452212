package standalone

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

const (
	// DefaultHeartbeatPort is not a cluster's, whose speaker may run on the same host.
	DefaultHeartbeatPort = speakerapi.HeartbeatPort + 1
	shortestKey          = 32
	keyRemedy            = "make one with `(umask 077; head -c 32 /dev/urandom | base64 >%s)`, and copy it to every host"
)

// Group is the hosts that serve the same files, and elect a holder for each address. The zero value is one host alone.
type Group struct {
	// Peers has one address of each host, this one included. It is also the host's name in the election.
	Peers []netip.Addr
	// KeyFile holds the key that signs heartbeats.
	KeyFile string
	// Port is that of the heartbeats.
	Port uint16
}

func (g Group) exists() bool { return len(g.Peers) > 0 }

// Validate looks at no file and no interface, so it holds for any host.
func (g Group) Validate() error {
	for i, peer := range g.Peers {
		if !peer.IsGlobalUnicast() || peer.Zone() != "" || peer.Is4In6() {
			return fmt.Errorf("--peer %s is not an address that another host can reach; give the host's own address on the LAN", peer)
		}
		if slices.Contains(g.Peers[:i], peer) {
			return fmt.Errorf("--peer %s is given twice; name each host once", peer)
		}
	}
	switch {
	case !g.exists() && g.KeyFile != "":
		return errors.New("--key-file has no use on one host; name every host with --peer, or remove it")
	case !g.exists():
	case len(g.Peers) == 1:
		return fmt.Errorf("--peer names only %s; name every host, this one included, or none", g.Peers[0])
	case g.KeyFile == "":
		return fmt.Errorf("--peer needs --key-file; "+keyRemedy, "FILE")
	case g.Port == 0 || g.Port == speakerapi.HeartbeatPort:
		return fmt.Errorf("--heartbeat-port is %d; choose one from 1 to 65535 other than %d, which a cluster's speakers use", g.Port, speakerapi.HeartbeatPort)
	}
	return nil
}

// readKey ignores space at either end, which editors and copying add.
func (g Group) readKey() ([]byte, error) {
	key, err := os.ReadFile(g.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("cannot read the key: %w; "+keyRemedy, err, g.KeyFile)
	}
	if key = bytes.TrimSpace(key); len(key) < shortestKey {
		return nil, fmt.Errorf("the key in %s has %d bytes, and needs %d; "+keyRemedy, g.KeyFile, len(key), shortestKey, g.KeyFile)
	}
	return key, nil
}

// identify finds this host among the peers, or says why it cannot.
func (g Group) identify(own []netip.Addr) (self netip.Addr, problem error) {
	mine := slices.DeleteFunc(slices.Clone(g.Peers), func(peer netip.Addr) bool { return !slices.Contains(own, peer) })
	switch len(mine) {
	case 0:
		return self, fault.Errorf("this host has none of the addresses %s", joinAddresses(g.Peers)).
			WithRemedy("Berth waits for one, so bring up its interface or add its address with --peer")
	case 1:
		return mine[0], nil
	}
	return self, fault.Errorf("%s are all addresses of this host", joinAddresses(mine)).WithRemedy("name each host once")
}

func joinAddresses(addresses []netip.Addr) string {
	texts := make([]string, len(addresses))
	for i, address := range addresses {
		texts[i] = address.String()
	}
	return strings.Join(texts, ", ")
}
