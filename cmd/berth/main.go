// Command berth is Berth's command-line tool. It installs and inspects Berth on a cluster, and `berth run` serves claims
// from files with no cluster. The commands are in internal/cli; start in cli.go there.
package main

import (
	"os"

	"github.com/berth-lb/berth/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
