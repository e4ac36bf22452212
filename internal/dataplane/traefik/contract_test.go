package traefik_test

import (
	"testing"

	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/dataplane/traefik"
	"github.com/berth-lb/berth/internal/routing/capability"
	"github.com/berth-lb/berth/test/contract"
)

func TestContract(t *testing.T) {
	declared, _ := capability.Named("traefik")
	program := contract.Program(t, "traefik")
	contract.Run(t, declared, func(t *testing.T, options contract.Options) contract.Server {
		return supervisor.New(supervisor.Options{
			Driver: traefik.Driver(program, traefik.Settings{}), Dir: t.TempDir(),
			Logger: options.Logger, AccessLog: options.AccessLog, Listen: options.Listen, ListenUDP: options.ListenUDP,
		})
	})
}
