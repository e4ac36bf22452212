package nginx

import (
	"testing"

	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/routing/capability"
	"github.com/berth-lb/berth/test/contract"
)

func TestContract(t *testing.T) {
	t.Parallel()
	declared, _ := capability.Named("nginx")
	driver := Driver(contract.Program(t, "nginx"), Settings{Workers: 2})
	contract.Run(t, declared, func(t *testing.T, options contract.Options) contract.Server {
		return supervisor.New(supervisor.Options{
			Driver:    driver,
			Dir:       t.TempDir(),
			Logger:    options.Logger,
			AccessLog: options.AccessLog,
			Listen:    options.Listen,
			ListenUDP: options.ListenUDP,
		})
	})
}
